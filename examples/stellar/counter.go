package main

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/stellar"
)

var increment = stellar.Function{Name: "increment", Outputs: types{u32}}

// counter is a second protocol: contracts that publish their count each time that it rises.
var counter = protocol{
	id:      "COUNTER",
	matches: func(spec stellar.Spec) bool { return spec.Has(increment) },
	history: projection[stellar.Event]{
		events: []string{"COUNTER"}, decode: decodeCount, undo: chainsink.Rows{Table: "counter_history", Height: "ledger"},
		insert: func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[stellar.Event]) error {
			var statements pgx.Batch
			for _, e := range batch.Rows {
				statements.Queue(`INSERT INTO counter_history VALUES ($1, $2, $3, $4, $5)`, e.Ledger, e.ID(), e.Index, e.Contract, int64(*e.Data.U32))
			}
			return tx.SendBatch(ctx, &statements).Close()
		},
	},
	currentState: projection[stellar.Event]{
		events: []string{"COUNTER"}, decode: decodeCount, undo: chainsink.Journal{Table: "counters"},
		insert: func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[stellar.Event]) error {
			var statements pgx.Batch
			for _, e := range batch.Rows {
				statements.Queue(`INSERT INTO counters VALUES ($1, $2) ON CONFLICT (contract_id) DO UPDATE SET count = $2`, e.Contract, int64(*e.Data.U32))
			}
			return tx.SendBatch(ctx, &statements).Close()
		},
	},
}

func decodeCount(event stellar.Event) (stellar.Event, bool) { return event, event.Data.U32 != nil }
