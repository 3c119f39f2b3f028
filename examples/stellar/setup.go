package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// setUp classifies the code that live ingestion recorded before it knew the protocols. Should an
// older release still be recording, no gap is left: a backfill classifies what it meets.
func (x indexer) setUp(ctx context.Context) error {
	if _, err := x.classification(ctx); err != nil {
		return err
	}
	mark := func(status string) error {
		_, err := x.db.Exec(context.WithoutCancel(ctx), `
			UPDATE protocols SET classification_status = $2 WHERE id = ANY($1) AND classification_status <> 'success'`, ids(x.chosen), status)
		return err
	}
	if err := mark("in_progress"); err != nil {
		return err
	}
	if err := x.classifyBacklog(ctx); err != nil {
		return errors.Join(err, mark("failed"))
	}
	return mark("success")
}

func (x indexer) classifyBacklog(ctx context.Context) error {
	rows, _ := x.db.Query(ctx, `SELECT wasm_hash FROM code UNION SELECT wasm_hash FROM contracts WHERE wasm_hash IS NOT NULL`)
	hashes, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
	if err != nil {
		return err
	}
	missing, err := x.classify(ctx, hashes)
	if err != nil {
		return err
	}
	x.log.Info("classified the recorded code", "protocols", ids(x.chosen), "modules", len(hashes)-missing)
	if missing > 0 {
		x.log.Warn("the node no longer has some code, which will be classified from the ledger that uploads or restores it", "modules", missing)
	}
	return nil
}

// classification reports whether protocol-setup has succeeded for all the chosen protocols.
func (x indexer) classification(ctx context.Context) (done bool, err error) {
	var registered int
	err = x.db.QueryRow(ctx, `SELECT count(*), bool_and(classification_status = 'success') IS TRUE FROM protocols WHERE id = ANY($1)`,
		ids(x.chosen)).Scan(&registered, &done)
	if err == nil && registered < len(x.chosen) {
		err = fmt.Errorf("not all of %q are registered: run migrate without -steps", ids(x.chosen))
	}
	return done, needsMigrate(err)
}

// needsMigrate says what to do about a missing table.
func needsMigrate(err error) error {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == "42P01" {
		return fmt.Errorf("run migrate first: %w", err)
	}
	return err
}
