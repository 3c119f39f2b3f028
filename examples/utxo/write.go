package main

import (
	"context"
	"strings"

	"github.com/chainsink/chainsink/bulk"
)

// writeOutputs writes what needs no earlier block.
func (b *batch) writeOutputs(ctx context.Context) error {
	columns := strings.Fields("height time size transactions hash parent")
	if err := bulk.Copy(ctx, b.tx, "utxo_blocks", columns, b.blocks, func(w *bulk.Row, row **block) {
		block := *row
		w.Uint64(block.Height)
		w.Time(block.Time)
		w.Int64(int64(block.size))
		w.Int64(int64(len(block.txs)))
		w.Bytes(block.Hash[:])
		w.Bytes(block.Parent[:])
	}); err != nil {
		return err
	}
	return b.copyEach(ctx, "utxo_outputs", "vout value address script",
		func(tx *transaction) int { return len(tx.outputs) },
		func(w *bulk.Row, _ place, tx *transaction, vout int) {
			w.Int64(int64(vout))
			tx.outputs[vout].write(w)
			w.Bytes(tx.outputs[vout].script)
		})
}

// writeInputs writes the inputs, and the outputs that none of them spends.
func (b *batch) writeInputs(ctx context.Context) error {
	columns := strings.Fields("txid vout height value address")
	if err := bulk.Copy(ctx, b.tx, "utxo_unspent", columns, b.unspent, func(w *bulk.Row, row *input) { row.write(w) }); err != nil {
		return err
	}
	return b.copyEach(ctx, "utxo_inputs", "vin status prev_txid prev_vout prev_height value address",
		func(tx *transaction) int { return len(tx.inputs) },
		func(w *bulk.Row, at place, tx *transaction, vin int) {
			w.Int64(int64(vin))
			switch in := &tx.inputs[vin]; {
			case at.position == 0:
				w.Text("coinbase")
				nulls(w, 5)
			case in.source == nil:
				w.Text("unresolved")
				in.write(w)
			default:
				w.Text("resolved")
				in.write(w)
			}
		})
}

// writeAccounts writes the transactions with their fees, the entries and the balances.
func (b *batch) writeAccounts(ctx context.Context) error {
	if err := b.copyEach(ctx, "utxo_transactions", "position size value fee",
		func(*transaction) int { return 1 },
		func(w *bulk.Row, at place, tx *transaction, _ int) {
			w.Int64(int64(at.position))
			w.Int64(int64(tx.size))
			w.Int64(tx.value)
			if tx.hasFee {
				w.Int64(tx.fee)
			} else {
				w.Null()
			}
		}); err != nil {
		return err
	}
	if err := b.copyEach(ctx, "utxo_entries", "address debit credit",
		func(tx *transaction) int { return len(tx.entries) },
		func(w *bulk.Row, _ place, tx *transaction, i int) {
			w.Text(tx.entries[i].address)
			w.Int64(tx.entries[i].debit)
			w.Int64(tx.entries[i].credit)
		}); err != nil {
		return err
	}
	var round bulk.Round
	round.Exec(`
		MERGE INTO utxo_balances b USING unnest($1::text[], $2::bigint[]) change(address, amount) ON b.address = change.address
		WHEN NOT MATCHED THEN INSERT (address, balance) VALUES (change.address, amount)
		WHEN MATCHED AND balance + amount = 0 THEN DELETE
		WHEN MATCHED THEN UPDATE SET balance = balance + amount`,
		bulk.Array(b.changes, func(c *change) string { return c.address }),
		bulk.Array(b.changes, func(c *change) int64 { return c.amount }))
	return round.Send(ctx, b.tx)
}

// copyEach writes count rows for each transaction. Each has its height and txid, and then the
// columns that write gives.
func (b *batch) copyEach(ctx context.Context, table, columns string,
	count func(*transaction) int, write func(w *bulk.Row, at place, tx *transaction, i int),
) error {
	return bulk.Stream(ctx, b.tx, table, strings.Fields("height txid "+columns), func(w *bulk.Row) error {
		for at, tx := range b.transactions() {
			for i := range count(tx) {
				w.Uint64(at.height)
				w.Bytes(tx.id[:])
				write(w, at, tx, i)
				if err := w.End(); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// write gives the output's txid, vout, height, value and address.
func (in *input) write(w *bulk.Row) {
	w.Bytes(in.txid[:])
	w.Uint64(uint64(in.vout))
	if in.source == nil {
		nulls(w, 3)
		return
	}
	w.Uint64(in.source.height)
	in.source.write(w)
}

// write gives the value and the address.
func (c *coin) write(w *bulk.Row) {
	w.Int64(c.value)
	if c.address == "" {
		w.Null()
	} else {
		w.Text(c.address)
	}
}

func nulls(w *bulk.Row, count int) {
	for range count {
		w.Null()
	}
}
