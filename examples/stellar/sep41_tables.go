package main

import (
	"context"
	"math/big"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
)

func insertTokenHistory(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[tokenEvent]) error {
	columns := []string{
		"ledger", "operation_id", "event_index", "ledger_time", "tx_hash", "token", "kind",
		"amount", "sender", "recipient", "to_muxed_id", "live_until",
	}
	return bulk.Copy(ctx, tx, "sep41_history", columns, batch.Rows, func(w *bulk.Row, t *tokenEvent) {
		w.Int64(int64(t.Ledger))
		w.Int64(t.ID())
		w.Int64(int64(t.Index))
		w.Time(t.Time)
		w.Bytes(t.TxHash[:])
		w.Text(t.Contract)
		w.Text(t.Name)
		w.BigInt(t.amount)
		for _, optional := range []string{t.sender, t.recipient, t.muxedID} {
			if optional == "" {
				w.Null()
			} else {
				w.LossyText(optional)
			}
		}
		if t.Name == "approve" {
			w.Int64(int64(t.liveUntil))
		} else {
			w.Null()
		}
	})
}

func updateTokenState(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[tokenEvent]) error {
	var tokens, holders, changes []string
	var ledgers []int64
	change := func(t tokenEvent, holder string, by *big.Int) {
		if holder != "" {
			tokens, holders = append(tokens, t.Contract), append(holders, holder)
			changes, ledgers = append(changes, by.String()), append(ledgers, int64(t.Ledger))
		}
	}
	var statements pgx.Batch
	for _, t := range batch.Rows {
		if t.Name == "approve" {
			approve(&statements, batch.Timers, t)
			continue
		}
		change(t, t.sender, new(big.Int).Neg(t.amount))
		change(t, t.recipient, t.amount)
	}
	statements.Queue(`
		MERGE INTO sep41_balances b USING (
			SELECT token, holder, sum(change::numeric) AS change, max(ledger) AS ledger
			FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[]) c (token, holder, change, ledger) GROUP BY 1, 2
		) c ON b.token = c.token AND b.holder = c.holder
		WHEN MATCHED AND b.balance + c.change = 0 THEN DELETE
		WHEN MATCHED THEN UPDATE SET balance = b.balance + c.change, ledger = c.ledger
		WHEN NOT MATCHED AND c.change <> 0 THEN INSERT VALUES (c.token, c.holder, c.change, c.ledger)`,
		tokens, holders, changes, ledgers)
	return tx.SendBatch(ctx, &statements).Close()
}

const deleteAllowance = `DELETE FROM sep41_allowances WHERE token = $1 AND owner = $2 AND spender = $3`

// approve replaces an allowance, and the timer that ends it.
func approve(statements *pgx.Batch, timers *chainsink.Timers, t tokenEvent) {
	key := t.Contract + " " + t.sender + " " + t.recipient
	statements.Queue(deleteAllowance, t.Contract, t.sender, t.recipient)
	if t.amount.Sign() == 0 || t.liveUntil < t.Ledger {
		timers.Cancel(key)
		return
	}
	statements.Queue(`INSERT INTO sep41_allowances VALUES ($1, $2, $3, $4::text::numeric, $5, $6)`,
		t.Contract, t.sender, t.recipient, t.amount.String(), t.liveUntil, t.Ledger)
	timers.AtHeight(key, uint64(t.liveUntil)+1)
}

func expireAllowance(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, key string, _ uint64) error {
	parts := strings.Fields(key)
	_, err := tx.Exec(ctx, deleteAllowance, parts[0], parts[1], parts[2])
	return err
}
