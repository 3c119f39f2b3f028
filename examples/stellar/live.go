package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/stellar"
)

// watchEvery is how soon live ingestion notices that a backfill has begun.
const watchEvery = 250 * time.Millisecond

// liveIndex writes the catalog.
func (x indexer) liveIndex(start uint64) chainsink.Index[findings] {
	return chainsink.Index[findings]{
		Name:  x.cursor,
		Start: start,
		Stop:  x.to,
		Feed: stellar.Ledgers(func(_ context.Context, ledger *stellar.Ledger, rows []findings) ([]findings, error) {
			f, err := x.find(ledger)
			if !f.empty() {
				rows = append(rows, f)
			}
			return rows, err
		}),
		// A contract can be deployed with code that was uploaded before the first ledger.
		Prepare: func(ctx context.Context, rows []findings) error {
			_, err := x.classify(ctx, merge(rows).deployedCode())
			return chainsink.Transient(err)
		},
		Destination: chainsink.InsertFunc[findings](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[findings]) error {
			return merge(batch.Rows).record(ctx, tx)
		}),
	}
}

func merge(rows []findings) (all findings) {
	for _, f := range rows {
		all.add(f)
	}
	return all
}

// chain registers live ingestion and the migrations' indexes, which depend on it.
func (x indexer) chain(start uint64, migrations []migration) *chainsink.Chain {
	indexes := []chainsink.Registration{x.liveIndex(start)}
	for _, m := range migrations {
		switch p, err := x.protocol(m.protocol); {
		case err != nil:
			x.log.Warn("only a newer release can take this backfill over", "index", m.name())
		case m.kind == history:
			indexes = append(indexes, p.history.index(x, m))
		default:
			indexes = append(indexes, p.currentState.index(x, m))
		}
	}
	return chainsink.NewChain(x.config, x.source, indexes...)
}

// live follows the head. It leaves each backfill to its own process, and takes it over at the end.
func (x indexer) live(ctx context.Context) error {
	x.config.ManualBackfills = true
	if x.to == nil {
		// One protocol's failure must not stop the others. It is stored, and tried again later.
		x.config.OnError = func(err *chainsink.DestinationError) error {
			if err.Name == x.cursor {
				return err
			}
			return nil
		}
	}
	return x.follow(ctx)
}

var errNewMigration = errors.New("the migrations have changed")

// follow runs the chain, and starts it again from its cursors whenever a migration has begun.
func (x indexer) follow(ctx context.Context) error {
	for {
		migrations, err := x.migrations(ctx)
		if err != nil {
			return err
		}
		start := x.from
		if stored, found, err := x.liveStart(ctx); err != nil {
			return err
		} else if found && start >= chainsink.Oldest {
			start = stored
		}

		running, stop := context.WithCancelCause(ctx)
		go x.watch(running, migrations, stop)
		err = x.run(running, x.chain(start, migrations))
		stop(nil)
		if !errors.Is(context.Cause(running), errNewMigration) {
			return err
		}
		x.log.Info("live ingestion has noticed a new migration")
	}
}

func (x indexer) watch(ctx context.Context, held []migration, stop context.CancelCauseFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(watchEvery):
		}
		// If the database is down, the chain's own task says so.
		if now, err := x.migrations(ctx); err == nil && !slices.Equal(now, held) {
			stop(errNewMigration)
		}
	}
}

// liveStart returns the first ledger of live ingestion, if that has ever run.
func (x indexer) liveStart(ctx context.Context) (start uint64, found bool, err error) {
	states, err := chainsink.NewChain(x.config, x.source).List(ctx)
	for _, state := range states {
		if state.Name == x.cursor {
			return state.Start, true, nil
		}
	}
	return 0, false, err
}
