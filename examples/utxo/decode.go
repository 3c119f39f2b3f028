package main

import (
	"bytes"
	"context"
	"fmt"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/schedule"
)

type block struct {
	chainsink.Header
	size int
	txs  []transaction // the first is the coinbase
}

type transaction struct {
	id      chainsink.Hash
	size    int
	value   int64 // of its outputs
	inputs  []input
	outputs []output

	// The rest depends on earlier blocks, so each attempt to insert works it out anew.
	replaced []input // for a coinbase, the unspent outputs of an earlier one with the same id
	fee      int64
	hasFee   bool
	entries  []entry
}

type outPoint struct {
	txid chainsink.Hash
	vout uint32
}

// A coin is what spending an output needs to know of it.
type coin struct {
	height  uint64
	value   int64
	address string // empty if there is none
}

type output struct {
	coin
	script []byte
}

type input struct {
	outPoint
	source *coin // nil if it is unresolved
}

// decode does all that needs no other block. Most of its time goes into spelling addresses.
func (x indexer) decode(ctx context.Context, from chainsink.Block[*bitcoin.Block], rows []*block) ([]*block, error) {
	b := &block{Header: from.Header, size: from.Data.Size, txs: make([]transaction, len(from.Data.Txs))}
	err := schedule.Each(ctx, x.pool, len(b.txs), func(_ context.Context, position int) error {
		raw, tx := &from.Data.Txs[position], &b.txs[position]
		tx.id, tx.size = bitcoin.Display(raw.ID), raw.Size
		tx.inputs, tx.outputs = make([]input, len(raw.TxIn)), make([]output, len(raw.TxOut))
		for i, in := range raw.TxIn {
			tx.inputs[i].outPoint = outPoint{bitcoin.Display(in.PreviousOutPoint.Hash), in.PreviousOutPoint.Index}
		}
		for i, out := range raw.TxOut {
			if out.Value < 0 || !add(&tx.value, out.Value) {
				return tx.outOfRange()
			}
			// The script shares its memory with the signatures, which are most of a block.
			tx.outputs[i] = output{coin{b.Height, out.Value, from.Data.Address(out.PkScript)}, bytes.Clone(out.PkScript)}
		}
		return nil
	})
	return append(rows, b), err
}

// add adds to a sum, and reports whether the result is exact. On a valid chain it always is.
func add(sum *int64, amount int64) bool {
	before := *sum
	*sum += amount
	return (*sum < before) == (amount < 0)
}

func (tx *transaction) outOfRange() error {
	return fmt.Errorf("transaction %x has an amount that no valid chain can hold", tx.id[:])
}
