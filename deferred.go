package chainsink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// deferredTask builds a destination's deferred indexes. The catalog is its only state: an index
// that a crash left invalid is dropped and built again.
type deferredTask struct {
	*Chain
	destination *destination
}

// startDeferred starts the task once in a run, when the destination has been handed over.
func (s *step) startDeferred(m *member) {
	id := s.taskID(KindDeferred, m.destination)
	if s.run != nil && len(m.deferred) > 0 && m.status == StatusSuccess && !s.started[id] {
		s.started[id] = true
		s.run.start(deferredTask{s.Chain, m.destination})
	}
}

func (t deferredTask) ID() TaskID { return t.taskID(KindDeferred, t.destination) }

func (t deferredTask) Step(ctx context.Context) (Progress, error) {
	done, err := t.buildAll(ctx)
	switch {
	case err == nil || ctx.Err() != nil:
		return Progress{Converged: done, Finished: done, Wait: time.Second}, err
	case isTransient(err, false):
		t.reportFault(Fault{t.ID(), err, false})
		return Progress{}, err
	}
	return Progress{Finished: true}, t.fail(ctx, t.ID(), t.destination.blame(err))
}

func (t deferredTask) buildAll(ctx context.Context) (done bool, err error) {
	// A build can take hours, so its connection leaves the pool, which opens another in its place.
	pooled, err := t.db.pool.Acquire(ctx)
	if err != nil {
		return false, classify(err, nil)
	}
	conn := pooled.Hijack()
	defer conn.Close(ctx)
	for _, index := range t.destination.deferred {
		if done, err := t.build(ctx, conn, index); err != nil {
			return false, classify(fmt.Errorf("build index %q on %s: %w", index.Name, index.Table, err), conn)
		} else if !done {
			return false, nil
		}
	}
	return true, nil
}

// indexState is what the catalog says of a deferred index.
type indexState struct {
	// table is quoted for SQL, and so is index, which is empty if there is none of that name.
	table, index string
	onTable      bool
	valid        bool
	// busy is set while any process builds an index on the table.
	busy bool
}

func readIndexState(ctx context.Context, conn *pgx.Conn, index DeferredIndex) (s indexState, err error) {
	err = conn.QueryRow(ctx, `
		SELECT t.oid::regclass::text, coalesce(c.oid::regclass::text, ''), coalesce(i.indrelid = t.oid, false), coalesce(i.indisvalid, false),
			EXISTS (SELECT FROM pg_locks l JOIN pg_stat_progress_create_index p USING (pid)
				WHERE l.relation = t.oid AND p.datname = current_database())
		FROM pg_class t
		LEFT JOIN pg_class c ON c.relnamespace = t.relnamespace AND c.relname = $2::text
		LEFT JOIN pg_index i ON i.indexrelid = c.oid
		WHERE t.oid = $1::text::regclass`, index.Table, index.Name).Scan(&s.table, &s.index, &s.onTable, &s.valid, &s.busy)
	return s, err
}

func (t deferredTask) build(ctx context.Context, conn *pgx.Conn, index DeferredIndex) (done bool, err error) {
	state, err := readIndexState(ctx, conn, index)
	switch {
	case err != nil:
		return false, err
	case state.index != "" && !state.onTable:
		return false, errors.New("something else has that name")
	case state.valid || state.busy:
		return state.valid, nil
	case state.index != "":
		if _, err := conn.Exec(ctx, "DROP INDEX CONCURRENTLY IF EXISTS "+state.index); err != nil {
			return false, err
		}
	}

	log := t.config.Logger.With("task", t.ID().String(), "index", index.Name)
	log.Info("building an index")
	began, kind := time.Now(), "INDEX"
	if index.Unique {
		kind = "UNIQUE INDEX"
	}
	_, buildErr := conn.Exec(ctx, fmt.Sprintf("CREATE %s CONCURRENTLY IF NOT EXISTS %s ON %s %s",
		kind, pgx.Identifier{index.Name}.Sanitize(), state.table, index.Definition))

	// Another process may have been first with that name, and may have failed since.
	state, err = readIndexState(ctx, conn, index)
	if buildErr != nil {
		// What a failed build leaves would slow writes, or refuse them.
		if err == nil && state.onTable && !state.valid && !state.busy {
			_, _ = conn.Exec(ctx, "DROP INDEX CONCURRENTLY IF EXISTS "+state.index)
		}
		return false, buildErr
	}
	if state.valid {
		log.Info("built an index", "took", time.Since(began).Round(time.Millisecond))
	}
	return state.valid, err
}
