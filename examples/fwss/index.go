package main

import (
	"context"
	"math"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
)

const schema = `
CREATE TABLE IF NOT EXISTS data_sets (
	id                    numeric PRIMARY KEY,
	is_active             boolean NOT NULL,
	is_payment_active     boolean NOT NULL,
	pdp_payment_end_epoch numeric
);`

func newIndex(d deployment, stop *uint64) chainsink.Index[event] {
	return chainsink.Index[event]{
		Name: "data_sets", Start: d.start, Stop: stop, Feed: feed(d),
		Destination: chainsink.InsertFunc[event](insert),
		OnHeight:    expire,
		Undo:        chainsink.Journal{Table: "data_sets"},
	}
}

func insert(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[event]) (err error) {
	for _, e := range batch.Rows {
		switch e.kind {
		case dataSetCreated:
			_, err = tx.Exec(ctx, `INSERT INTO data_sets VALUES ($1, true, true)`, e.id)
		case paymentTerminated:
			err = endPayment(ctx, tx, batch.Timers, e)
		case serviceTerminated:
			batch.Timers.Cancel(e.id)
			_, err = tx.Exec(ctx, `UPDATE data_sets SET is_active = false, is_payment_active = false WHERE id = $1`, e.id)
		case dataSetDeleted:
			_, err = tx.Exec(ctx, `UPDATE data_sets SET is_active = false WHERE id = $1`, e.id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// endPayment stores the end epoch. Payment is active below it, and no longer at it.
func endPayment(ctx context.Context, tx pgx.Tx, timers *chainsink.Timers, e event) error {
	end := uint64(math.MaxUint64)
	if e.endEpoch.IsUint64() {
		end = e.endEpoch.Uint64()
	}
	updated, err := tx.Exec(ctx, `UPDATE data_sets SET pdp_payment_end_epoch = $2, is_payment_active = $3 WHERE id = $1`,
		e.id, e.endEpoch.String(), end > e.block)
	if end > e.block && updated.RowsAffected() > 0 {
		timers.AtHeight(e.id, end)
	} else {
		timers.Cancel(e.id)
	}
	return err
}

// expire runs when the chain reaches the end epoch, even if that is a null round. A data set has
// one timer, which moves with its end epoch, so none is ever stale.
func expire(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, id string, _ uint64) error {
	_, err := tx.Exec(ctx, `UPDATE data_sets SET is_payment_active = false WHERE id = $1`, id)
	return err
}
