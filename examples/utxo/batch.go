package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/schedule"
)

// A batch is one attempt to insert some blocks. However many they are, it reads the database once
// and writes each table once.
type batch struct {
	tx     pgx.Tx
	pool   *schedule.Pool
	blocks []*block

	earlier []*input // the inputs whose outputs are not in the batch
	unspent []input  // the outputs that the batch leaves unspent
	changes []change // of balances
}

type entry struct {
	address       string
	debit, credit int64
}

type change struct {
	address string
	amount  int64
}

// insert lists its steps in serial order. The scheduler overlaps the database's work with the rest.
func (x indexer) insert(ctx context.Context, tx pgx.Tx, rows chainsink.Batch[*block]) error {
	b := &batch{tx: tx, pool: x.pool, blocks: rows.Rows}
	return schedule.Run(ctx, x.pool, slices.Values([]schedule.Item[string]{
		{Do: b.writeOutputs, Writes: []string{"tx"}},
		{Do: b.link, Writes: []string{"sources"}},
		{Do: b.spendEarlier, Writes: []string{"tx", "sources"}},
		{Do: b.writeInputs, Reads: []string{"sources"}, Writes: []string{"tx"}},
		{Do: b.account, Reads: []string{"sources"}, Writes: []string{"accounts"}},
		{Do: b.writeAccounts, Reads: []string{"accounts"}, Writes: []string{"tx"}},
	}))
}

// link resolves the inputs that spend outputs of the same batch. Those never reach utxo_unspent.
func (b *batch) link(context.Context) error {
	coins := map[outPoint]*coin{}
	spend := func(inputs []input) {
		for i := range inputs {
			in := &inputs[i]
			if in.source = coins[in.outPoint]; in.source == nil {
				b.earlier = append(b.earlier, in)
			}
			delete(coins, in.outPoint)
		}
	}
	for _, block := range b.blocks {
		// A repeated coinbase takes the place of the first, whose coins are lost, as in Bitcoin Core.
		coinbase := &block.txs[0]
		coinbase.replaced = make([]input, len(coinbase.outputs))
		for vout := range coinbase.replaced {
			coinbase.replaced[vout].outPoint = outPoint{coinbase.id, uint32(vout)}
		}
		spend(coinbase.replaced)

		// Outputs come first, because some chains put a child before its parent.
		for _, tx := range block.txs {
			for vout := range tx.outputs {
				point := outPoint{tx.id, uint32(vout)}
				if coins[point] != nil {
					return fmt.Errorf("transaction %x repeats one that is not spent", tx.id[:])
				}
				coins[point] = &tx.outputs[vout].coin
			}
		}
		for _, tx := range block.txs[1:] {
			spend(tx.inputs)
		}
	}
	b.unspent = make([]input, 0, len(coins))
	for point, coin := range coins {
		b.unspent = append(b.unspent, input{point, coin})
	}
	// In the index's order, each of its pages is visited once.
	slices.SortFunc(b.unspent, func(a, b input) int { return a.compare(&b.outPoint) })
	slices.SortStableFunc(b.earlier, func(a, b *input) int { return a.compare(&b.outPoint) })
	return nil
}

func (p *outPoint) compare(other *outPoint) int {
	return cmp.Or(bytes.Compare(p.txid[:], other.txid[:]), cmp.Compare(p.vout, other.vout))
}

// spendEarlier is the batch's one look-up. It finds the outputs by deleting them.
func (b *batch) spendEarlier(ctx context.Context) error {
	var round bulk.Round
	coins := bulk.Lookup(&round, scanCoin, `
		DELETE FROM utxo_unspent u USING unnest($1::bytea[], $2::bigint[]) spent(txid, vout)
		WHERE (u.txid, u.vout) = (spent.txid, spent.vout)
		RETURNING u.txid, u.vout, u.height, u.value::bigint, coalesce(u.address, '')`,
		bulk.Array(b.earlier, func(in **input) []byte { return (*in).txid[:] }),
		bulk.Array(b.earlier, func(in **input) int64 { return int64((*in).vout) }))
	if err := round.Send(ctx, b.tx); err != nil {
		return err
	}
	for _, in := range b.earlier {
		in.source = coins[in.outPoint]
		delete(coins, in.outPoint)
	}
	return nil
}

func scanCoin(row pgx.CollectableRow) (outPoint, *coin, error) {
	var txid []byte
	var vout int32
	var height int64
	var c coin
	if err := row.Scan(&txid, &vout, &height, &c.value, &c.address); err != nil {
		return outPoint{}, nil, err
	}
	c.height = uint64(height)
	return outPoint{chainsink.Hash(txid), uint32(vout)}, &c, nil
}

// account works out each transaction's fee and entries, and what they do to the balances.
func (b *batch) account(ctx context.Context) error {
	if err := schedule.Each(ctx, b.pool, len(b.blocks), func(ctx context.Context, i int) error {
		txs := b.blocks[i].txs
		return schedule.Each(ctx, b.pool, len(txs), func(_ context.Context, position int) error {
			return txs[position].account(position == 0)
		})
	}); err != nil {
		return err
	}
	sums := map[string]int64{}
	for _, tx := range b.transactions() {
		for _, e := range tx.entries {
			sum := sums[e.address]
			if !add(&sum, e.credit-e.debit) {
				return tx.outOfRange()
			}
			sums[e.address] = sum
		}
	}
	for address, amount := range sums {
		if amount != 0 {
			b.changes = append(b.changes, change{address, amount})
		}
	}
	slices.SortFunc(b.changes, func(a, b change) int { return strings.Compare(a.address, b.address) })
	return nil
}

func (tx *transaction) account(coinbase bool) error {
	inputs := tx.inputs
	if coinbase {
		inputs = tx.replaced
	}
	entries := make([]entry, 0, len(inputs)+len(tx.outputs))
	var spent int64
	tx.hasFee = !coinbase
	for _, in := range inputs {
		if in.source == nil {
			tx.hasFee = false
			continue
		}
		if !add(&spent, in.source.value) {
			return tx.outOfRange()
		}
		entries = append(entries, entry{address: in.source.address, debit: in.source.value})
	}
	for _, out := range tx.outputs {
		entries = append(entries, entry{address: out.address, credit: out.value})
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.address, b.address) })

	tx.fee, tx.entries = spent-tx.value, entries[:0]
	for _, e := range entries {
		if last := len(tx.entries) - 1; last >= 0 && tx.entries[last].address == e.address {
			tx.entries[last].debit += e.debit
			tx.entries[last].credit += e.credit
		} else if e.address != "" {
			tx.entries = append(tx.entries, e)
		}
	}
	return nil
}

// A place is where a transaction is in the chain.
type place struct {
	height   uint64
	position int
}

func (b *batch) transactions() iter.Seq2[place, *transaction] {
	return func(yield func(place, *transaction) bool) {
		for _, block := range b.blocks {
			for position := range block.txs {
				if !yield(place{block.Height, position}, &block.txs[position]) {
					return
				}
			}
		}
	}
}
