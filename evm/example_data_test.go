package evm_test

import (
	"context"
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/evm"
)

func ExampleTransactions() {
	type approval struct {
		Spender common.Address
		Value   uint256.Int
	}
	approve, err := evm.NewInputDecoder[approval]("approve(address spender, uint256 value)")
	if err != nil {
		panic(err)
	}
	filter := evm.CallFilter{To: []common.Address{common.HexToAddress(usdc)}, Selectors: [][4]byte{approve.Selector()}}
	feed := evm.Transactions([]evm.CallFilter{filter}, evm.Parts{Receipt: true}, func(tx *evm.Transaction) (approval, bool, error) {
		row, err := approve.Decode(tx.Input) // anyone can send calldata that does not fit
		receipt := tx.Receipt()
		return row, err == nil && receipt != nil && receipt.Status == evm.StatusSucceeded, nil
	})
	fmt.Println(feed.Err)
	// Output: <nil>
}

func ExampleSource_Call() {
	source := evm.NewSource(chainsink.RPC{URLs: []string{"http://localhost:8545"}})
	type mint struct {
		*evm.Log
		supply *big.Int
	}
	var index chainsink.Index[mint]

	totalSupply, err := evm.NewOutputDecoder[*big.Int]("totalSupply() returns (uint256)")
	if err != nil {
		panic(err)
	}
	calldata, _ := totalSupply.Pack()
	index.Prepare = func(ctx context.Context, rows []mint) error {
		calls := make([]evm.Call, len(rows))
		for i, row := range rows {
			calls[i] = evm.Call{BlockHash: row.BlockHash, To: row.Address, Data: calldata}
		}
		if err := source.Call(ctx, calls); err != nil {
			return err
		}
		for i, call := range calls {
			if !call.Reverted {
				rows[i].supply, _ = totalSupply.Decode(call.Output) // nil if it does not fit
			}
		}
		return nil
	}
}

func ExampleWatched() {
	var (
		ctx         context.Context
		pool        *pgxpool.Pool
		source      *evm.Source
		insertLogs  chainsink.InsertFunc[*evm.Log]
		vault, safe common.Address
	)
	everyLog := evm.Filter{Logs: []evm.LogFilter{{}}}
	chain := chainsink.NewChain(chainsink.Config{Name: "1", DB: pool}, source, chainsink.Index[*evm.Log]{
		Name: "wallets", OrderIndependent: true, Destination: insertLogs,
		Feed: evm.Watched(everyLog, func(log *evm.Log) (*evm.Log, bool, error) { return log, true, nil }),
		Undo: chainsink.Rows{Table: "wallet_logs", Height: "block"},
	})
	if err := evm.Watch(ctx, chain, "wallets", chainsink.Latest, vault); err != nil { // from the next block on
		panic(err)
	}
	if err := evm.Watch(ctx, chain, "wallets", 19_000_000, safe); err != nil { // with its past
		panic(err)
	}
}

func ExampleEvents_deposits() {
	type payment struct {
		*evm.Log
		To    common.Address
		Value uint256.Int
	}
	deposits := chainsink.Index[payment]{
		Name: "deposits", Start: chainsink.Latest, Confirmations: 12,
		Feed: evm.Events[payment]("Transfer(address indexed from, address indexed to, uint256 value)", usdc),
		Undo: chainsink.Rows{Table: "deposits", Height: "block"},
		Destination: chainsink.InsertFunc[payment](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[payment]) error {
			_, err := tx.Exec(ctx, `
				INSERT INTO deposits (block, log_index, account, amount)
				SELECT block, log_index, a.account, amount::numeric
				FROM unnest($1::bigint[], $2::bigint[], $3::bytea[], $4::text[]) AS p (block, log_index, address, amount)
				JOIN deposit_addresses a USING (address)`,
				bulk.Array(batch.Rows, func(p *payment) uint64 { return p.BlockNumber }),
				bulk.Array(batch.Rows, func(p *payment) uint64 { return p.Index }),
				bulk.Array(batch.Rows, func(p *payment) []byte { return p.To[:] }),
				bulk.Array(batch.Rows, func(p *payment) string { return p.Value.Dec() }))
			return err
		}),
	}
	fmt.Println(deposits.Feed.Err)
	// Output: <nil>
}
