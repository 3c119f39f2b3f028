package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/schedule"
)

// baseline fills the example's tables the way Chainquery fills its own: a block at a time, its
// transactions on one worker for each core, each row written in autocommit after a look-up, and
// balances kept by a trigger. Unlike Chainquery it makes no RPC call for each transaction. It
// shares no logic with the example, so it is also the tests' second opinion.
func (r *rig) baseline(first, last uint64) *rig {
	for _, index := range r.index.Deferred {
		r.exec(fmt.Sprintf("CREATE INDEX ON %s %s", index.Table, index.Definition))
	}
	r.exec(`
		CREATE UNIQUE INDEX ON utxo_entries (txid, address);
		CREATE FUNCTION keep_balance() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO utxo_balances AS b VALUES (NEW.address, NEW.credit - NEW.debit - coalesce(OLD.credit - OLD.debit, 0))
			ON CONFLICT (address) DO UPDATE SET balance = b.balance + excluded.balance;
			RETURN NULL;
		END $$;
		CREATE TRIGGER keep_balance AFTER INSERT OR UPDATE ON utxo_entries FOR EACH ROW EXECUTE FUNCTION keep_balance()`)

	ctx, pool := r.t.Context(), new(schedule.Pool)
	for height := first; height <= last; height++ {
		span, err := r.source.Load(ctx, chainsink.Request[bitcoin.Filter]{Range: chainsink.Range{First: height, Last: height}})
		require.NoError(r.t, err)
		b := span.Blocks[0]
		r.exec("INSERT INTO utxo_blocks VALUES ($1, $2, $3, $4, $5, $6)", height, b.Time, b.Data.Size, len(b.Data.Txs), b.Hash[:], b.Parent[:])
		require.NoError(r.t, schedule.Run(ctx, pool, func(yield func(schedule.Item[[32]byte]) bool) {
			for position, tx := range b.Data.Txs {
				item := schedule.Item[[32]byte]{Writes: [][32]byte{tx.ID}, Do: func(ctx context.Context) error {
					w := rowWriter{ctx: ctx, db: r.Pool, height: height, txid: bitcoin.Display(tx.ID)}
					w.transaction(b.Data, position)
					return w.err
				}}
				for _, in := range tx.TxIn {
					item.Reads = append(item.Reads, in.PreviousOutPoint.Hash)
				}
				if !yield(item) {
					return
				}
			}
		}))
	}
	r.exec("DELETE FROM utxo_balances WHERE balance = 0")
	return r
}

// A rowWriter writes one transaction, and stops at the first error.
type rowWriter struct {
	ctx    context.Context
	db     *pgxpool.Pool
	height uint64
	txid   chainsink.Hash
	err    error
}

func (w *rowWriter) transaction(b *bitcoin.Block, position int) {
	tx, txid := b.Txs[position], w.txid[:]
	var value, spent int64
	for _, out := range tx.TxOut {
		value += out.Value
	}
	if !w.find(nil, "SELECT FROM utxo_transactions WHERE txid = $1", txid) {
		w.exec("INSERT INTO utxo_transactions VALUES ($1, $2, $3, $4, $5)", w.height, position, tx.Size, txid, value)
	}

	complete := position > 0
	for vin, in := range tx.TxIn {
		prev, vout := bitcoin.Display(in.PreviousOutPoint.Hash), int64(in.PreviousOutPoint.Index)
		var height, amount int64
		var address *string
		switch {
		case w.find(nil, "SELECT FROM utxo_inputs WHERE txid = $1 AND vin = $2", txid, vin):
		case position == 0:
			w.exec("INSERT INTO utxo_inputs VALUES ($1, $2, $3, 'coinbase')", w.height, vin, txid)
		case !w.find([]any{&height, &amount, &address}, "SELECT height, value, address FROM utxo_outputs WHERE txid = $1 AND vout = $2", prev[:], vout):
			complete = false
			w.exec("INSERT INTO utxo_inputs VALUES ($1, $2, $3, 'unresolved', $4, $5)", w.height, vin, txid, prev[:], vout)
		default:
			spent += amount
			w.exec("INSERT INTO utxo_inputs VALUES ($1, $2, $3, 'resolved', $4, $5, $6, $7, $8)", w.height, vin, txid, prev[:], vout, height, amount, address)
			w.exec("DELETE FROM utxo_unspent WHERE txid = $1 AND vout = $2", prev[:], vout)
			w.entry(address, amount, 0)
		}
	}

	for vout, out := range tx.TxOut {
		var address *string
		if text := b.Address(out.PkScript); text != "" {
			address = &text
		}
		if !w.find(nil, "SELECT FROM utxo_outputs WHERE txid = $1 AND vout = $2", txid, vout) {
			// Chainquery has one row for both, so this is one statement.
			w.exec(`WITH o AS (INSERT INTO utxo_outputs VALUES ($1, $2, $3, $4, $5, $6) RETURNING *)
				INSERT INTO utxo_unspent SELECT txid, vout, value, address, height FROM o`, w.height, vout, txid, out.Value, address, out.PkScript)
			w.entry(address, 0, out.Value)
		}
	}
	if complete {
		w.exec("UPDATE utxo_transactions SET fee = $2 WHERE txid = $1", txid, spent-value)
	}
}

func (w *rowWriter) entry(address *string, debit, credit int64) {
	switch {
	case address == nil:
	case w.find(nil, "SELECT FROM utxo_entries WHERE txid = $1 AND address = $2", w.txid[:], address):
		w.exec("UPDATE utxo_entries SET debit = debit + $3, credit = credit + $4 WHERE txid = $1 AND address = $2", w.txid[:], address, debit, credit)
	default:
		w.exec("INSERT INTO utxo_entries VALUES ($1, $2, $3, $4, $5)", w.height, w.txid[:], address, debit, credit)
	}
}

func (w *rowWriter) find(into []any, sql string, args ...any) bool {
	if w.err != nil {
		return false
	}
	if err := w.db.QueryRow(w.ctx, sql, args...).Scan(into...); !errors.Is(err, pgx.ErrNoRows) {
		w.err = err
		return err == nil
	}
	return false
}

func (w *rowWriter) exec(sql string, args ...any) {
	if w.err == nil {
		_, w.err = w.db.Exec(w.ctx, sql, args...)
	}
}
