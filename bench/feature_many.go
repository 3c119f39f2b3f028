package main

import (
	"context"
	"fmt"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
)

const destinationCount, chainCount = 50, 20

func itemTables(count int) []string {
	tables := make([]string, count)
	for i := range tables {
		tables[i] = fmt.Sprint(itemTable, i)
	}
	return tables
}

// playDestinations spreads the transfers over tokens, whose first byte is their destination's number.
func playDestinations(ctx context.Context, s *scene) error {
	tables := itemTables(destinationCount)
	blocks := s.mineLogs(s.chain, s.size, func(n int) []evmtest.Log {
		logs := s.transfers(n)
		for i := range logs {
			logs[i].Address = common.Address{byte(s.IntN(len(tables))), 1}
		}
		return logs
	})
	eachLog(blocks, func(l *types.Log) { s.expectItem(tables[l.Address[0]], minedItem(l)) })
	return s.backfill(ctx, blocks, s.createItems(tables...), s.converge, s.check, s.copyFloor(tables...))
}

func destinationsHost(h *host) []chainsink.Task {
	var indexes []chainsink.Registration
	for i, table := range itemTables(destinationCount) {
		indexes = append(indexes, itemIndex(table, h.Stops[0], evm.Logs(transfersOf(common.Address{byte(i), 1}), loadedItem)))
	}
	return h.on(indexes...)
}

func playChains(ctx context.Context, s *scene) error {
	tables := itemTables(chainCount)
	stages := []stage{s.createItems(tables...), s.converge, s.check, s.copyFloor(tables...)}
	for i, table := range tables {
		chain := evmtest.NewChain(evmtest.ChainConfig{ID: uint64(1000 + i)})
		blocks := s.mineLogs(chain, max(1, s.size/chainCount), s.transfers)
		eachLog(blocks, func(l *types.Log) { s.expectItem(table, minedItem(l)) })
		node, err := s.serve(chain, blocks, evmtest.Config{})
		if err != nil {
			return err
		}
		stages = append(stages, s.parseFloor(node, blocks, blockLogs))
	}
	return inTurn(ctx, stages...)
}

func chainsHost(h *host) (tasks []chainsink.Task) {
	for i, table := range itemTables(chainCount) {
		index := itemIndex(table, h.Stops[i], evm.Logs(transfersOf(token), loadedItem))
		tasks = append(tasks, chainOf(h, fmt.Sprint(i), h.sources[i], index)...)
	}
	return tasks
}

func playHandover(ctx context.Context, s *scene) error {
	blocks := s.mineLogs(s.chain, s.size, s.transfers)
	eachLog(blocks, func(l *types.Log) { s.expectItem(itemTable, minedItem(l)) })
	s.expect("SELECT items::text FROM handovers", "%d", s.Events)
	return s.backfill(ctx, blocks, s.createItems("live", itemTable), s.exec("CREATE TABLE handovers (items bigint)"),
		s.converge, s.check, s.copyFloor(itemTable))
}

// handoverHost adds an index to a chain whose main task is already at the head.
func handoverHost(h *host) []chainsink.Task {
	live := itemIndex("live", 0, evm.Logs(transfersOf(token), loadedItem))
	live.Start, live.Stop = chainsink.Latest, nil
	alone := h.on(live)
	h.setUp = append(h.setUp, func(ctx context.Context) error { return chainsink.Converge(ctx, alone...) })

	added := h.transferIndex()
	added.Stop = nil
	added.OnHandover = func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO handovers SELECT count(*) FROM items")
		return err
	}
	return h.on(live, added)
}
