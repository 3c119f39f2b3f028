// Package stellartest is a scripted Stellar network behind a Stellar RPC server, for tests and demos.
//
// Its ledgers are well-formed and linked by hash, and hold the meta of their transactions but no
// envelopes. No contract runs: a script says what each transaction did.
package stellartest

import (
	"crypto/sha256"
	"encoding"
	"encoding/base64"
	"fmt"
	"sync"

	"github.com/stellar/go-stellar-sdk/xdr"
)

// Passphrase is that of a [Node] whose config gives none.
const Passphrase = "Standalone Network ; February 2017"

const (
	firstLedger = 2 // Genesis has no meta, so no server has it.
	genesisTime = 1_700_000_000
	ledgerTime  = 5
)

// A Chain is a run of ledgers and the state that they leave. The zero value is an empty chain. It
// is safe for concurrent use, and its methods panic if the script makes no sense.
type Chain struct {
	mu       sync.Mutex
	ledgers  []ledger
	entries  map[string]xdr.LedgerEntry // by encoded key
	archived map[string]xdr.LedgerEntry
}

type ledger struct {
	header xdr.LedgerHeaderHistoryEntry
	meta   string
	events []xdr.ContractEvent
}

func (l ledger) sequence() uint32 { return uint32(l.header.Header.LedgerSeq) }

// CloseLedger adds a ledger that has one transaction for each action, and returns its sequence.
// The first is ledger 2.
func (c *Chain) CloseLedger(actions ...Action) uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	header := xdr.LedgerHeader{LedgerVersion: 23, LedgerSeq: firstLedger, PreviousLedgerHash: sha256.Sum256([]byte("genesis"))}
	if n := len(c.ledgers); n > 0 {
		header.LedgerSeq, header.PreviousLedgerHash = c.ledgers[n-1].header.Header.LedgerSeq+1, c.ledgers[n-1].header.Hash
	}
	header.ScpValue.CloseTime = genesisTime + ledgerTime*xdr.TimePoint(header.LedgerSeq)

	meta := xdr.LedgerCloseMetaV2{TxSet: xdr.GeneralizedTransactionSet{V: 1, V1TxSet: &xdr.TransactionSetV1{}}}
	var events []xdr.ContractEvent
	for i, action := range actions {
		op := c.run(action, uint32(header.LedgerSeq))
		result := xdr.TransactionResultResult{Code: xdr.TransactionResultCodeTxSuccess, Results: &[]xdr.OperationResult{}}
		if op.failed {
			result.Code = xdr.TransactionResultCodeTxFailed
		} else {
			events = append(events, op.Events...)
		}
		meta.TxProcessing = append(meta.TxProcessing, xdr.TransactionResultMetaV1{
			Result: xdr.TransactionResultPair{
				TransactionHash: sha256.Sum256(fmt.Append(nil, header.LedgerSeq, i)),
				Result:          xdr.TransactionResult{Result: result},
			},
			TxApplyProcessing: xdr.TransactionMeta{V: 4, V4: &xdr.TransactionMetaV4{Operations: []xdr.OperationMetaV2{op.OperationMetaV2}}},
		})
	}
	header.TxSetResultHash = sha256.Sum256(marshal(meta))
	meta.LedgerHeader = xdr.LedgerHeaderHistoryEntry{Hash: sha256.Sum256(marshal(header)), Header: header}
	c.ledgers = append(c.ledgers, ledger{meta.LedgerHeader, encode(xdr.LedgerCloseMeta{V: 2, V2: &meta}), events})
	return uint32(header.LedgerSeq)
}

// Append adds a recorded LedgerCloseMeta as it is. It changes no entry, and getEvents passes it over.
func (c *Chain) Append(meta []byte) {
	l := ledger{meta: base64.StdEncoding.EncodeToString(meta)}
	check(l.header.UnmarshalBinary(must(xdr.LedgerCloseMetaView(meta).LedgerHeader()).MustRaw()))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ledgers = append(c.ledgers, l)
}

// Seed gives the chain the entries that the actions leave, as if from before its first ledger.
func (c *Chain) Seed(actions ...Action) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.run(Together(actions...), 1)
}

func (c *Chain) run(action Action, sequence uint32) *operation {
	if c.entries == nil {
		c.entries, c.archived = map[string]xdr.LedgerEntry{}, map[string]xdr.LedgerEntry{}
	}
	op := &operation{chain: c, sequence: sequence}
	action(op)
	return op
}

func marshal(value encoding.BinaryMarshaler) []byte { return must(value.MarshalBinary()) }

func encode(value encoding.BinaryMarshaler) string {
	return base64.StdEncoding.EncodeToString(marshal(value))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic("stellartest: " + err.Error())
	}
}
