package main

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm/evmtest"
)

// balancesHost follows the head, with items that are pruned by height and totals that are journaled.
func balancesHost(h *host) []chainsink.Task {
	index := h.transferIndex()
	index.Stop, index.Undo = nil, chainsink.Tables{index.Undo, chainsink.Journal{Table: "totals"}}
	index.Destination = chainsink.InsertFunc[item](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[item]) error {
		return writeWithTotals(ctx, tx, batch.Rows)
	})
	return h.on(index)
}

func writeWithTotals(ctx context.Context, tx pgx.Tx, items []item) error {
	accounts, amounts := make([][]byte, len(items)), make([]string, len(items))
	for i := range items {
		accounts[i], amounts[i] = items[i].account[:], items[i].amount.Dec()
	}
	if _, err := tx.Exec(ctx, `
		INSERT INTO totals SELECT account, sum(amount::numeric) FROM unnest($1::bytea[], $2::text[]) AS t (account, amount) GROUP BY account
		ON CONFLICT (account) DO UPDATE SET total = totals.total + excluded.total`, accounts, amounts); err != nil {
		return err
	}
	return copyItems(ctx, tx, itemTable, items)
}

func (s *scene) createWithTotals(ctx context.Context) error {
	return inTurn(ctx, s.createItems(itemTable),
		s.exec("DROP TABLE IF EXISTS totals; CREATE TABLE totals (account bytea PRIMARY KEY, total numeric NOT NULL)"))
}

func (s *scene) expectWithTotals(blocks []*evmtest.Block) {
	totals := map[common.Address]uint256.Int{}
	eachLog(blocks, func(l *types.Log) {
		it := minedItem(l)
		s.expectItem(itemTable, it)
		total := totals[it.account]
		totals[it.account] = *total.Add(&total, &it.amount)
	})
	for account, total := range totals {
		s.expect("SELECT concat_ws(' ', account, total) FROM totals", `\x%x %s`, account[:], total.Dec())
	}
}

// replay writes the blocks in one transaction, without the library.
func (s *scene) replay(blocks ...*evmtest.Block) stage {
	var items []item
	eachLog(blocks, func(l *types.Log) { items = append(items, minedItem(l)) })
	return s.transaction(func(ctx context.Context, tx pgx.Tx) error { return writeWithTotals(ctx, tx, items) })
}

func (s *scene) mineBlocks(count, transfers int) (blocks []*evmtest.Block) {
	for range count {
		blocks = append(blocks, s.chain.Mine(s.transfers(transfers)...))
	}
	return blocks
}

// playJournal reveals one block at a time. The journal is full from the start, so each commit trims it.
func playJournal(ctx context.Context, s *scene) error {
	earlier := s.mineBlocks(reorgDepth, min(s.size, transfersPerBlock))
	blocks := s.mineBlocks(max(1, s.size/transfersPerBlock), transfersPerBlock)
	s.expectWithTotals(slices.Concat(earlier, blocks))
	s.Events = len(blocks) * transfersPerBlock
	node, err := s.serve(s.chain, blocks, evmtest.Config{SyncedTo: reorgDepth})
	if err != nil {
		return err
	}
	var follow, floor []stage
	for _, block := range blocks {
		floor = append(floor, s.replay(block))
		follow = append(follow, func(ctx context.Context) error {
			node.Configure(func(c *evmtest.Config) { c.SyncedTo = block.Number })
			return s.converge(ctx)
		})
	}
	return inTurn(ctx, slices.Concat([]stage{s.createWithTotals, s.prepare}, follow, []stage{
		s.check, s.createWithTotals, s.replay(earlier...), timed(&s.PostgresSeconds, floor...), s.parseFloor(node, blocks, blockLogs),
	})...)
}

// playPrune replaces the upper half of a chain with empty blocks. An event is a transfer that is undone.
func playPrune(ctx context.Context, s *scene) error {
	const depth = 250
	each := max(1, s.size/depth)
	blocks := s.mineBlocks(2*depth, each)
	s.expectWithTotals(blocks[:depth])
	if _, err := s.serve(s.chain, blocks, evmtest.Config{}); err != nil {
		return err
	}
	fork := func(context.Context) error {
		s.chain.Fork(depth, make([][]evmtest.Log, depth+1)...)
		return nil
	}
	byHand := s.transaction(func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `
			WITH gone AS (DELETE FROM items WHERE height > $1 RETURNING account, amount)
			UPDATE totals SET total = total - amount FROM (SELECT account, sum(amount) AS amount FROM gone GROUP BY account) g
			WHERE totals.account = g.account`, depth)
		return err
	})
	return inTurn(ctx, s.createWithTotals, s.prepare, fork, s.converge, s.check,
		s.createWithTotals, s.replay(blocks...), s.exec("ANALYZE items, totals"), timed(&s.PostgresSeconds, byHand))
}

// dueOf spreads the timers over ten times the chain's length, so that about one in twenty fires.
func dueOf(it item, last uint64) uint64 {
	return it.height + 1 + binary.BigEndian.Uint64(it.tx[:])%(10*last)
}

// playTimers has each transfer set a timer, under its transaction's hash.
func playTimers(ctx context.Context, s *scene) error {
	blocks := s.mineLogs(s.chain, s.size, s.transfers)
	last := blocks[len(blocks)-1].Number
	eachLog(blocks, func(l *types.Log) {
		due := dueOf(minedItem(l), last)
		s.expect(`SELECT concat_ws(' ', key, due, 'true') FROM fired UNION ALL SELECT concat_ws(' ', key, due, 'false') FROM chainsink.timers`,
			`\x%x %d %t`, l.TxHash[:], due, due <= last)
		s.Events++
	})
	return s.backfill(ctx, blocks, s.exec("CREATE TABLE fired (due bigint, key bytea, PRIMARY KEY (due, key))"),
		s.converge, s.check, s.copyFloor("fired", "chainsink.timers"))
}

func timersHost(h *host) []chainsink.Task {
	index := h.transferIndex()
	index.Undo = chainsink.Rows{Table: "fired", Height: "due"}
	index.Destination = chainsink.InsertFunc[item](func(_ context.Context, _ pgx.Tx, batch chainsink.Batch[item]) error {
		for _, it := range batch.Rows {
			batch.Timers.AtHeight(string(it.tx[:]), dueOf(it, h.Stops[0]))
		}
		return nil
	})
	index.OnHeight = func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, key string, due uint64) error {
		_, err := tx.Exec(ctx, "INSERT INTO fired VALUES ($1, $2)", due, []byte(key))
		return err
	}
	return h.on(index)
}
