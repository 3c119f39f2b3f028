package evm

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"

	"github.com/chainsink/chainsink"
)

// NativeTransfer is a movement of the chain's own coin that took effect.
type NativeTransfer struct {
	BlockNumber uint64
	BlockHash   common.Hash
	BlockTime   time.Time
	// Index is the position among all the block's transfers, and a key with BlockNumber.
	Index uint64

	Kind NativeKind
	// TxHash is zero for a withdrawal.
	TxHash common.Hash
	// From is zero for a withdrawal and for a mint.
	From, To common.Address
	// Value is in wei, and never zero.
	Value uint256.Int
}

// NativeKind is what caused a [NativeTransfer].
type NativeKind string

// The causes of a transfer.
const (
	NativeCall         NativeKind = "call" // a transaction, or a call within one
	NativeCreate       NativeKind = "create"
	NativeSelfDestruct NativeKind = "selfdestruct"
	NativeMint         NativeKind = "mint" // an OP Stack deposit
	NativeWithdrawal   NativeKind = "withdrawal"
)

// NativeTransfers returns a feed of the transfers from or to any of the addresses or, with none, of
// them all. It needs traces. Fees and miners' rewards are not transfers. decode is as for [Logs].
func NativeTransfers[R any](addresses []common.Address, decode func(*NativeTransfer) (row R, ok bool, err error)) chainsink.Feed[R] {
	if decode == nil {
		return chainsink.Feed[R]{Err: errNoDecode}
	}
	addresses = union(addresses)
	filter := Filter{Traces: []CallFilter{{From: addresses}, {To: addresses}}, Layout: "native transfers"}.canonical()
	return chainsink.NewFeed(filter, func(_ context.Context, block chainsink.Block[Block], rows []R) ([]R, error) {
		transfers, err := block.Data.nativeTransfers()
		if err != nil {
			return rows, err
		}
		return appendRows(rows, func(yield func(*NativeTransfer) bool) {
			for i := range transfers {
				if t := &transfers[i]; (accepts(addresses, t.From) || accepts(addresses, t.To)) && !yield(t) {
					return
				}
			}
		}, decode)
	})
}

func (t *NativeTransfer) where() string { return fmt.Sprintf("transfer %d", t.Index) }

// On Gnosis and its test chain, a withdrawal pays a token instead of the coin.
var tokenWithdrawalChains = []uint64{100, 10200}

// nativeTransfers returns the transfers in order, of a block that was loaded with traces.
func (b *Block) nativeTransfers() (transfers []NativeTransfer, err error) {
	add := func(kind NativeKind, tx common.Hash, from, to common.Address, value *uint256.Int) {
		if value != nil && !value.IsZero() {
			transfers = append(transfers, NativeTransfer{
				b.Header.Number, b.Header.Hash, b.Header.Time, uint64(len(transfers)), kind, tx, from, to, *value,
			})
		}
	}
	// A deposit mints before it runs, and keeps the mint if it fails.
	pending := b.Transactions
	mintThrough := func(index uint64) {
		const deposit = 0x7e
		for ; len(pending) > 0 && pending[0].Index <= index; pending = pending[1:] {
			if tx := &pending[0]; tx.Type == deposit {
				add(NativeMint, tx.Hash, common.Address{}, tx.From, tx.Extra.Uint256("mint"))
			}
		}
	}
	for i := range b.Traces {
		t := &b.Traces[i]
		mintThrough(t.TxIndex)
		switch {
		case t.Reverted || t.Type != TraceCall && t.Type != TraceCreate && t.Type != TraceSelfDestruct:
		case t.To != nil:
			add(NativeKind(t.Type), t.TxHash, t.From, *t.To, &t.Value)
		case t.Type == TraceSelfDestruct || !t.Value.IsZero():
			return nil, fmt.Errorf("%s: the node's tracer does not say who was paid: use a newer node", t.where())
		}
	}
	mintThrough(^uint64(0))

	if !slices.Contains(tokenWithdrawalChains, b.parts.chainID) {
		for _, w := range b.Header.Withdrawals {
			wei := uint256.NewInt(w.Gwei)
			add(NativeWithdrawal, common.Hash{}, common.Address{}, w.Address, wei.Mul(wei, uint256.NewInt(1e9)))
		}
	}
	return transfers, nil
}
