package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
)

// The kinds of migration.
const (
	history      = "history"
	currentState = "current-state"
)

// A migration is one of a protocol's two indexes, once an operator has begun it.
type migration struct {
	protocol, kind   string
	start, liveStart uint64
}

func (m migration) name() string { return m.protocol + "-" + m.kind }

func (x indexer) migrations(ctx context.Context) ([]migration, error) {
	rows, _ := x.db.Query(ctx, `
		SELECT protocol_id, kind, start, live_start FROM protocol_migrations WHERE live_cursor = $1 ORDER BY 1, 2`, x.cursor)
	migrations, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (m migration, err error) {
		err = row.Scan(&m.protocol, &m.kind, &m.start, &m.liveStart)
		return m, err
	})
	return migrations, needsMigrate(err)
}

func (x indexer) backfillHistory(ctx context.Context) error {
	if x.from != chainsink.Oldest {
		return errors.New("history takes no -from: it starts at live ingestion's first ledger")
	}
	return x.backfill(ctx, history)
}

func (x indexer) backfillState(ctx context.Context) error {
	if x.from >= chainsink.Oldest {
		return errors.New("current-state needs -from: a ledger at or before the deployment of the protocol's first contract")
	}
	if err := x.backfill(ctx, currentState); err != nil {
		return err
	}
	var partial int
	err := x.db.QueryRow(ctx, `SELECT count(*) FROM protocol_contracts WHERE protocol_id = ANY($1) AND NOT complete`, ids(x.chosen)).Scan(&partial)
	if partial > 0 {
		x.log.Warn("some contracts are older than -from or have run other code, so their state is partial: see protocol_contracts.complete",
			"contracts", partial)
	}
	return err
}

// backfill runs the chosen protocols' backfills until live ingestion has taken them over.
func (x indexer) backfill(ctx context.Context, kind string) error {
	if done, err := x.classification(ctx); err != nil {
		return err
	} else if !done {
		return fmt.Errorf("run protocol-setup for %q first", ids(x.chosen))
	}
	liveStart, found, err := x.liveStart(ctx)
	if err != nil {
		return err
	} else if !found {
		return fmt.Errorf("there is no cursor %q: start live ingestion first, or name its cursor with -cursor", x.cursor)
	}
	start := liveStart
	if kind == currentState {
		start = x.from
	}
	migrations, err := x.begin(ctx, kind, start, liveStart)
	if err != nil {
		return err
	}

	chain := x.chain(liveStart, migrations)
	var tasks []chainsink.Task
	for _, m := range migrations {
		if x.reset {
			if err := chain.Reset(ctx, m.name()); err != nil {
				return err
			}
		}
		tasks = append(tasks, chain.Backfill(m.name()))
	}
	return x.run(ctx, tasks...)
}

// begin stores the chosen protocols' migrations for live ingestion to find, or finds them stored.
func (x indexer) begin(ctx context.Context, kind string, start, liveStart uint64) ([]migration, error) {
	var wanted []migration
	for _, p := range x.chosen {
		wanted = append(wanted, migration{p.id, kind, start, liveStart})
	}
	stored, err := x.migrations(ctx)
	if err != nil || !slices.ContainsFunc(wanted, func(m migration) bool { return !slices.Contains(stored, m) }) {
		return wanted, err
	}
	// Live ingestion will act on the start, so first see that it can be used.
	if x.to != nil && *x.to < start {
		return nil, fmt.Errorf("-to %d is below the first ledger, %d", *x.to, start)
	} else if _, err := x.source.At(ctx, start); err != nil {
		return nil, err
	}
	return wanted, pgx.BeginFunc(ctx, x.db, func(tx pgx.Tx) error {
		// Of two processes that begin at once, one inserts and the other gets its row.
		rows, _ := tx.Query(ctx, `
			INSERT INTO protocol_migrations AS m SELECT id, $2, $3, $4, $5 FROM unnest($1::text[]) id ORDER BY id
			ON CONFLICT (protocol_id, kind) DO UPDATE SET start = CASE WHEN $6 THEN $4 ELSE m.start END
			RETURNING protocol_id, live_cursor, start`, ids(x.chosen), kind, x.cursor, start, liveStart, x.reset)
		var id, cursor string
		var first uint64
		_, err := pgx.ForEachRow(rows, []any{&id, &cursor, &first}, func() error {
			if cursor != x.cursor || first != start {
				return fmt.Errorf("the %s of %s began at ledger %d beside the cursor %q: give those, or -reset for another ledger", kind, id, first, cursor)
			}
			return nil
		})
		return err
	})
}
