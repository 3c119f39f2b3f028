package main

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/evm"
)

const tradeTables = `
	CREATE TABLE IF NOT EXISTS swaps (
		block_number bigint      NOT NULL,
		log_index    bigint      NOT NULL,
		log_repeat   integer     NOT NULL,
		block_time   timestamptz NOT NULL,
		tx_hash      bytea       NOT NULL,
		pair         bytea       NOT NULL,
		sender       bytea       NOT NULL,
		recipient    bytea       NOT NULL,
		amount0_in   numeric     NOT NULL,
		amount1_in   numeric     NOT NULL,
		amount0_out  numeric     NOT NULL,
		amount1_out  numeric     NOT NULL,
		PRIMARY KEY (block_number, log_index, log_repeat)
	);
	CREATE TABLE IF NOT EXISTS reserves (
		pair         bytea   PRIMARY KEY,
		reserve0     numeric NOT NULL,
		reserve1     numeric NOT NULL,
		block_number bigint  NOT NULL
	);`

type swap struct {
	*evm.Log
	Sender, To                                   common.Address
	Amount0In, Amount1In, Amount0Out, Amount1Out uint256.Int
}

type reserves struct {
	*evm.Log
	Reserve0, Reserve1 uint256.Int
}

// trade is a pair's log: one of the two is set.
type trade struct {
	swap     *swap
	reserves *reserves
}

func tradesIndex(factories []common.Address) chainsink.Index[trade] {
	return chainsink.Index[trade]{
		Name:        "trades",
		Feed:        tradesFeed(factories),
		Destination: chainsink.InsertFunc[trade](insertTrades),
		Undo:        chainsink.Tables{chainsink.Rows{Table: "swaps", Height: "block_number"}, chainsink.Journal{Table: "reserves"}},
	}
}

func tradesFeed(factories []common.Address) chainsink.Feed[trade] {
	swaps, swapErr := evm.NewEventDecoder[swap](evm.EventFilter{
		Event: "Swap(address indexed sender, uint256 amount0In, uint256 amount1In, uint256 amount0Out, uint256 amount1Out, address indexed to)",
	})
	syncs, syncErr := evm.NewEventDecoder[reserves](evm.EventFilter{Event: "Sync(uint112 reserve0, uint112 reserve1)"})
	if err := cmp.Or(swapErr, syncErr); err != nil {
		return chainsink.Feed[trade]{Err: err}
	}
	ofSwaps, _ := swaps.Filter() // only an anonymous event's can fail
	ofSyncs, _ := syncs.Filter()
	decode := func(log *evm.Log) (trade, bool, error) {
		if s, ok, _ := swaps.Decode(log); ok {
			return trade{swap: new(s)}, true, nil
		}
		r, ok, err := syncs.Decode(log)
		return trade{reserves: &r}, ok, err
	}

	return evm.Factories(
		evm.Contracts[trade]{Kind: "factory", Addresses: factories, Creates: []evm.Creation{
			{Kind: "pair", Event: evm.EventFilter{Event: pairCreated}, Arguments: []string{"pair"}},
		}},
		evm.Contracts[trade]{Kind: "pair", Filter: ofSwaps.Or(ofSyncs), Decode: decode},
	)
}

func insertTrades(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[trade]) error {
	var swaps []*swap
	latest := map[common.Address]*reserves{}
	for _, row := range batch.Rows {
		if row.swap != nil {
			swaps = append(swaps, row.swap)
		} else {
			latest[row.reserves.Address] = row.reserves
		}
	}

	columns := []string{"block_number", "log_index", "log_repeat", "block_time", "tx_hash", "pair", "sender", "recipient",
		"amount0_in", "amount1_in", "amount0_out", "amount1_out"}
	if err := bulk.Copy(ctx, tx, "swaps", columns, swaps, func(w *bulk.Row, row **swap) {
		s := *row
		w.Uint64(s.BlockNumber)
		w.Uint64(s.Index)
		w.Int64(int64(s.Repeat))
		w.Time(s.BlockTime)
		w.Bytes(s.TxHash[:])
		w.Bytes(s.Address[:])
		w.Bytes(s.Sender[:])
		w.Bytes(s.To[:])
		w.Uint256(&s.Amount0In)
		w.Uint256(&s.Amount1In)
		w.Uint256(&s.Amount0Out)
		w.Uint256(&s.Amount1Out)
	}); err != nil {
		return err
	}

	changed := slices.Collect(maps.Values(latest))
	_, err := tx.Exec(ctx, `
		INSERT INTO reserves SELECT * FROM unnest($1::bytea[], $2::text[]::numeric[], $3::text[]::numeric[], $4::bigint[])
		ON CONFLICT (pair) DO UPDATE SET reserve0 = excluded.reserve0, reserve1 = excluded.reserve1, block_number = excluded.block_number`,
		bulk.Array(changed, func(r **reserves) []byte { return (*r).Address[:] }),
		bulk.Array(changed, func(r **reserves) string { return (*r).Reserve0.Dec() }),
		bulk.Array(changed, func(r **reserves) string { return (*r).Reserve1.Dec() }),
		bulk.Array(changed, func(r **reserves) int64 { return int64((*r).BlockNumber) }))
	return err
}
