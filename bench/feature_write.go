package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math/big"
	"strings"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/eventtable"
	"github.com/chainsink/chainsink/evm/evmtest"
)

func bulkHost(h *host) []chainsink.Task { return h.on(h.transferIndex()) }

func pgxHost(h *host) []chainsink.Task {
	index := h.transferIndex()
	index.Destination = chainsink.InsertFunc[item](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[item]) error {
		_, err := tx.CopyFrom(ctx, pgx.Identifier{itemTable}, itemColumns,
			pgx.CopyFromSlice(len(batch.Rows), func(i int) ([]any, error) { return batch.Rows[i].values(), nil }))
		return err
	})
	return h.on(index)
}

// playHandlers takes the same INSERT for each event as its floor.
func playHandlers(ctx context.Context, s *scene) error {
	blocks := s.mineLogs(s.chain, s.size, s.transfers)
	var items []item
	eachLog(blocks, func(l *types.Log) {
		it := minedItem(l)
		items = append(items, it)
		s.expectItem(itemTable, it)
	})
	insertEach := s.transaction(func(ctx context.Context, tx pgx.Tx) error {
		for _, it := range items {
			if err := insertItem(ctx, tx, it); err != nil {
				return err
			}
		}
		return nil
	})
	return s.backfill(ctx, blocks, s.createItems(itemTable), s.converge, s.check, s.createItems(itemTable), timed(&s.PostgresSeconds, insertEach))
}

func handlersHost(h *host) []chainsink.Task {
	type transfer struct {
		*evm.Log
		From, To common.Address
		Value    uint256.Int
	}
	router := evm.Router{Addresses: []string{token.Hex()}, Handlers: []evm.Handler{
		evm.On(transferSignature, func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, t *transfer) error {
			return insertItem(ctx, tx, item{t.BlockNumber, t.Index, t.TxHash, t.To, t.Value})
		}),
	}}
	return h.on(chainsink.Index[evm.Routed]{
		Name: itemTable, Stop: &h.Stops[0], Feed: router.Feed(), Destination: evm.Dispatch(), Undo: chainsink.Rows{Table: itemTable, Height: "height"},
	})
}

const orderABI = `[{"type": "event", "name": "Orders", "inputs": [
	{"name": "maker", "type": "address", "indexed": true}, {"name": "note", "type": "string"}, {"name": "payload", "type": "bytes"},
	{"name": "amounts", "type": "uint256[]"},
	{"name": "legs", "type": "tuple[]", "components": [{"name": "asset", "type": "address"}, {"name": "amount", "type": "uint256"}]}]}]`

// playOrders has go-ethereum encode an event with a string, bytes, an array and an array of tuples.
func playOrders(ctx context.Context, s *scene) error {
	contract, err := abi.JSON(strings.NewReader(orderABI))
	if err != nil {
		return err
	}
	type leg struct {
		Asset  common.Address
		Amount *big.Int
	}
	var lines []string
	event := contract.Events["Orders"]
	blocks := s.mineLogs(s.chain, s.size, func(n int) []evmtest.Log {
		logs := s.transfers(n)
		for i, transfer := range logs {
			note, payload := strings.Repeat("für ", 1+s.IntN(10)), sha256.Sum256(transfer.Data)
			length, amounts, legs := s.IntN(len(payload)), []*big.Int{}, []leg{}
			var amountTexts, legTexts []string
			for range s.IntN(5) {
				l := leg{s.holder(), new(big.Int).SetUint64(s.Uint64())}
				amounts, amountTexts = append(amounts, l.Amount), append(amountTexts, l.Amount.String())
				legs, legTexts = append(legs, l), append(legTexts, fmt.Sprintf(`{"asset": "%#x", "amount": "%s"}`, l.Asset[:], l.Amount))
			}
			data, packErr := event.Inputs.NonIndexed().Pack(note, payload[:length], amounts, legs)
			logs[i], err = evmtest.Log{Address: token, Topics: []common.Hash{event.ID, transfer.Topics[1]}, Data: data}, cmp.Or(err, packErr)
			lines = append(lines, fmt.Sprintf(`\x%x %s \x%x {%s} [%s]`,
				transfer.Topics[1][12:], note, payload[:length], strings.Join(amountTexts, ","), strings.Join(legTexts, ", ")))
		}
		return logs
	})
	if err != nil {
		return err
	}
	eachLog(blocks, func(l *types.Log) {
		s.expect("SELECT concat_ws(' ', block_number, log_index, tx_hash, maker, note, payload, amounts, legs) FROM orders",
			`%d %d \x%x %s`, l.BlockNumber, l.Index, l.TxHash[:], lines[s.Events])
		s.Events++
	})
	return s.backfill(ctx, blocks, s.converge, s.check, s.copyFloor("orders"))
}

func ordersHost(h *host) []chainsink.Task {
	contract, abiErr := evm.ParseABI([]byte(orderABI))
	table, tableErr := eventtable.New(eventtable.Config{EventFilter: evm.EventFilter{ABI: contract, Event: "Orders", Addresses: []string{token.Hex()}}})
	if err := cmp.Or(abiErr, tableErr); err != nil {
		panic(err) // the ABI is a constant
	}
	h.setUp = append(h.setUp, func(ctx context.Context) error {
		_, err := table.Create(ctx, h.db)
		return err
	})
	index := table.Index()
	index.Stop = &h.Stops[0]
	return h.on(index)
}
