// Package erc20check compares an ERC-20 indexer's tables with the chain that it indexed. Every log
// of the chain must be a Transfer.
package erc20check

import (
	"context"
	"fmt"
	"iter"
	"math/big"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/ethereum/go-ethereum/common"
	"github.com/jackc/pgx/v5"
)

// The queries that read the tables of the erc20 example.
const (
	ExampleTransfers = `SELECT block_number, log_index, extract(epoch FROM block_time), tx_hash, token, sender, recipient, amount
		FROM erc20_transfers`
	ExampleBalances = `SELECT token, holder, balance FROM erc20_balances`
)

// Querier is a connection or a pool.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// transfer is a comparable row. Hashes and addresses are raw bytes.
type transfer struct {
	block, index, time           int64
	tx, token, sender, recipient string
	amount                       string
}

func (t transfer) String() string {
	return fmt.Sprintf("{block %d, log %d, time %d, tx %x, token %x, from %x, to %x, amount %s}",
		t.block, t.index, t.time, t.tx, t.token, t.sender, t.recipient, t.amount)
}

func transfers(blocks []*evmtest.Block) iter.Seq2[transfer, *big.Int] {
	address := func(topic common.Hash) string { return string(topic[common.HashLength-common.AddressLength:]) }
	return func(yield func(transfer, *big.Int) bool) {
		for _, block := range blocks {
			for _, log := range block.Logs() {
				amount := new(big.Int).SetBytes(log.Data)
				row := transfer{
					int64(log.BlockNumber), int64(log.Index), int64(log.BlockTimestamp), string(log.TxHash[:]),
					string(log.Address[:]), address(log.Topics[1]), address(log.Topics[2]), amount.String(),
				}
				if !yield(row, amount) {
					return
				}
			}
		}
	}
}

// Transfers returns the first difference between the blocks' transfers and the query's rows, which
// are block, log index, Unix time, transaction hash, token, sender, recipient and amount.
func Transfers(ctx context.Context, db Querier, query string, blocks []*evmtest.Block) error {
	rows, err := db.Query(ctx, `SELECT b::bigint, i::bigint, t::bigint, tx, token, sender, recipient, amount::text
		FROM (`+query+`) AS q (b, i, t, tx, token, sender, recipient, amount) ORDER BY b, i`)
	if err != nil {
		return err
	}
	defer rows.Close()
	next, stop := iter.Pull2(transfers(blocks))
	defer stop()

	var got transfer
	var tx, token, sender, recipient []byte
	targets := []any{&got.block, &got.index, &got.time, &tx, &token, &sender, &recipient, &got.amount}
	_, err = pgx.ForEachRow(rows, targets, func() error {
		got.tx, got.token, got.sender, got.recipient = string(tx), string(token), string(sender), string(recipient)
		switch want, _, more := next(); {
		case !more:
			return fmt.Errorf("extra transfer %v", got)
		case got != want:
			return fmt.Errorf("wrong transfer: have %v, want %v", got, want)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if want, _, more := next(); more {
		return fmt.Errorf("missing transfer %v", want)
	}
	return nil
}

type account struct{ token, holder string }

func (a account) String() string { return fmt.Sprintf("%x in token %x", a.holder, a.token) }

// Balances returns a difference between the net of the blocks' transfers and the query's rows, which
// are token, holder and balance. Each address that a transfer names must have one row, even at zero.
func Balances(ctx context.Context, db Querier, query string, blocks []*evmtest.Block) error {
	net := map[account]*big.Int{}
	balanceOf := func(a account) *big.Int {
		if net[a] == nil {
			net[a] = new(big.Int)
		}
		return net[a]
	}
	for row, amount := range transfers(blocks) {
		sender, recipient := balanceOf(account{row.token, row.sender}), balanceOf(account{row.token, row.recipient})
		sender.Sub(sender, amount)
		recipient.Add(recipient, amount)
	}

	rows, err := db.Query(ctx, `SELECT token, holder, balance::text FROM (`+query+`) AS q (token, holder, balance)`)
	if err != nil {
		return err
	}
	var token, holder []byte
	var got string
	_, err = pgx.ForEachRow(rows, []any{&token, &holder, &got}, func() error {
		key := account{string(token), string(holder)}
		switch want := net[key]; {
		case want == nil:
			return fmt.Errorf("extra balance of %v: %s", key, got)
		case want.String() != got:
			return fmt.Errorf("wrong balance of %v: have %s, want %s", key, got, want)
		}
		delete(net, key)
		return nil
	})
	if err != nil {
		return err
	}
	for key, want := range net {
		return fmt.Errorf("missing balance of %v: want %s", key, want)
	}
	return nil
}
