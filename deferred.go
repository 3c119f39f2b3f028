package chainsink

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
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
	partitioned  bool
	// busy is set while any process builds an index on the table.
	busy bool
}

func readIndexState(ctx context.Context, conn *pgx.Conn, index DeferredIndex) (s indexState, err error) {
	err = conn.QueryRow(ctx, `
		SELECT t.oid::regclass::text, coalesce(c.oid::regclass::text, ''), coalesce(i.indrelid = t.oid, false), coalesce(i.indisvalid, false),
			t.relkind = 'p', EXISTS (SELECT FROM pg_locks l JOIN pg_stat_progress_create_index p USING (pid)
				WHERE l.relation = t.oid AND p.datname = current_database())
		FROM pg_class t
		LEFT JOIN pg_class c ON c.relnamespace = t.relnamespace AND c.relname = $2::text
		LEFT JOIN pg_index i ON i.indexrelid = c.oid
		WHERE t.oid = $1::text::regclass`, index.Table, index.Name).Scan(&s.table, &s.index, &s.onTable, &s.valid, &s.partitioned, &s.busy)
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
	case state.partitioned && state.index != "":
		return false, errors.New("an incomplete index has that name: drop it, or attach its partitions")
	case state.partitioned:
		return t.buildPartitioned(ctx, conn, index, state.table)
	case state.index != "":
		if _, err := conn.Exec(ctx, "DROP INDEX CONCURRENTLY IF EXISTS "+state.index); err != nil {
			return false, err
		}
	}

	log := t.config.Logger.With("task", t.ID().String(), "index", index.Name)
	log.Info("building an index")
	began := time.Now()
	_, buildErr := conn.Exec(ctx, index.createSQL("CONCURRENTLY", state.table))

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

func (index DeferredIndex) createSQL(manner, table string) string {
	kind := "INDEX"
	if index.Unique {
		kind = "UNIQUE INDEX"
	}
	return fmt.Sprintf("CREATE %s %s IF NOT EXISTS %s ON %s %s", kind, manner, pgx.Identifier{index.Name}.Sanitize(), table, index.Definition)
}

// buildPartitioned makes up for Postgres, which builds concurrently only on a partition. The index
// of the whole table then adopts those of its partitions, and has nothing to read.
func (t deferredTask) buildPartitioned(ctx context.Context, conn *pgx.Conn, index DeferredIndex, table string) (done bool, err error) {
	rows, _ := conn.Query(ctx, `
		SELECT relid::text FROM pg_partition_tree($1::text::regclass) JOIN pg_class c ON c.oid = relid WHERE relkind = 'r' ORDER BY c.oid`, table)
	parts, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (DeferredIndex, error) {
		part := index
		err := row.Scan(&part.Table)
		sum := sha256.Sum256([]byte(index.Name + "\x00" + part.Table))
		part.Name = fmt.Sprintf("%s_%x", strings.ToValidUTF8(index.Name[:min(len(index.Name), 50)], ""), sum[:6])
		return part, err
	})
	if err != nil {
		return false, err
	}
	// An index of the parent alone is made at once. Trying one finds a definition that suits the
	// partitions and not the whole, before any is built.
	if done, err := lockedBriefly(ctx, conn, "ONLY "+table, index.createSQL("", "ONLY "+table), pgx.Tx.Rollback); !done {
		return false, err
	}
	for _, part := range parts {
		if done, err := t.build(ctx, conn, part); !done {
			return false, err
		}
	}
	return lockedBriefly(ctx, conn, table, index.createSQL("", table), pgx.Tx.Commit)
}

// lockedBriefly runs a statement with writers and rivals locked out of a table. Writers queue behind
// a lock that waits, so it soon gives up and is not done.
func lockedBriefly(ctx context.Context, conn *pgx.Conn, table, sql string, end func(pgx.Tx, context.Context) error) (done bool, err error) {
	tx, err := conn.Begin(ctx)
	if err != nil {
		return false, err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // the connection is closed after any failure
	_, err = tx.Exec(ctx, "SET LOCAL lock_timeout = '500ms'; LOCK "+table+" IN SHARE ROW EXCLUSIVE MODE; "+sql)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == "55P03" {
		return false, nil
	}
	if err == nil {
		err = end(tx, ctx)
	}
	return err == nil, err
}
