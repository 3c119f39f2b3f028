package main

import (
	_ "embed"
	"runtime"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/schedule"
)

//go:embed schema.sql
var schema string

// bufferBytes is a few full blocks. That keeps the database busy, and their rows take several
// times as much memory.
const bufferBytes = 16 << 20

// An indexer decodes and writes blocks. It keeps nothing between batches.
type indexer struct {
	pool *schedule.Pool
}

func newIndex(from uint64, to *uint64) chainsink.Index[*block] {
	// One worker spends most of its time waiting for the database.
	x := indexer{&schedule.Pool{Workers: runtime.GOMAXPROCS(0) + 1}}
	return chainsink.Index[*block]{
		Name: "utxo", Start: from, Stop: to,
		Feed:        bitcoin.Blocks(x.decode),
		Destination: chainsink.InsertFunc[*block](x.insert),
		Undo: chainsink.Tables{
			chainsink.Rows{Table: "utxo_blocks", Height: "height"},
			chainsink.Rows{Table: "utxo_transactions", Height: "height"},
			chainsink.Rows{Table: "utxo_outputs", Height: "height"},
			chainsink.Rows{Table: "utxo_inputs", Height: "height"},
			chainsink.Rows{Table: "utxo_entries", Height: "height"},
			chainsink.Journal{Table: "utxo_unspent"},
			chainsink.Journal{Table: "utxo_balances"},
		},
		// Only readers need these.
		Deferred: []chainsink.DeferredIndex{
			{Name: "utxo_blocks_hash", Table: "utxo_blocks", Definition: "(hash)"},
			{Name: "utxo_transactions_txid", Table: "utxo_transactions", Definition: "(txid)"},
			{Name: "utxo_outputs_txid", Table: "utxo_outputs", Definition: "(txid, vout)"},
			{Name: "utxo_inputs_txid", Table: "utxo_inputs", Definition: "(txid)"},
			{Name: "utxo_inputs_prev", Table: "utxo_inputs", Definition: "(prev_txid, prev_vout)"},
			{Name: "utxo_entries_address", Table: "utxo_entries", Definition: "(address, height)"},
			{Name: "utxo_unspent_address", Table: "utxo_unspent", Definition: "(address)"},
		},
	}
}
