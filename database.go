package chainsink

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"
)

// database is the host's pool and the library's schema in it.
type database struct {
	pool   *pgxpool.Pool
	schema string
	// background is set for work that must leave a connection to the main tasks.
	background bool
}

// sql fills in the schema. Parameters are cast in the text, so that every query mode works.
func (db database) sql(query string) string {
	return strings.ReplaceAll(query, "{schema}", pgx.Identifier{db.schema}.Sanitize())
}

// A gate shares a pool among the tasks of a run. All of them together leave one connection to the
// host, and background work leaves one more to the main tasks, as far as the pool's size allows.
type gate struct {
	all, background *semaphore.Weighted
}

func backgroundConns(pool *pgxpool.Pool) int { return max(1, int(pool.Stat().MaxConns())-2) }

func (r *run) gate(pool *pgxpool.Pool) *gate {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.gates[pool] == nil {
		r.gates[pool] = &gate{
			all:        semaphore.NewWeighted(max(1, int64(pool.Stat().MaxConns())-1)),
			background: semaphore.NewWeighted(int64(backgroundConns(pool))),
		}
	}
	return r.gates[pool]
}

// inTransactionKey marks the context that handlers get.
type inTransactionKey struct{}

var errInHandler = errors.New("a chain's methods cannot be called from a handler, whose transaction they would wait for")

// use lends a connection. The error that it returns is marked as transient or permanent.
func (db database) use(ctx context.Context, work func(*pgxpool.Conn) error) error {
	if ctx.Value(inTransactionKey{}) != nil {
		return Permanent(errInHandler)
	}
	if r := runFrom(ctx); r != nil {
		g := r.gate(db.pool)
		if db.background {
			if err := g.background.Acquire(ctx, 1); err != nil {
				return err
			}
			defer g.background.Release(1)
		}
		if err := g.all.Acquire(ctx, 1); err != nil {
			return err
		}
		defer g.all.Release(1)
	}
	conn, err := db.pool.Acquire(ctx)
	if err != nil {
		return classify(err, nil)
	}
	defer conn.Release()
	return classify(work(conn), conn.Conn())
}

// transact runs work in a transaction. The swap needs READ COMMITTED, whatever the host's default.
func (db database) transact(ctx context.Context, work func(context.Context, pgx.Tx) error) error {
	return db.use(ctx, func(conn *pgxpool.Conn) error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
			// A rollback can close the connection, which would make any error look like a passing one.
			return classify(work(context.WithValue(ctx, inTransactionKey{}, true), tx), tx.Conn())
		})
	})
}

// exec runs one statement and returns how many rows it changed.
func (db database) exec(ctx context.Context, query string, args ...any) (changed int64, err error) {
	err = db.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, db.sql(query), args...)
		changed = tag.RowsAffected()
		return err
	})
	return changed, err
}

// querier is a connection or a transaction.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

func collect[T any](ctx context.Context, q querier, scan pgx.RowToFunc[T], query string, args ...any) ([]T, error) {
	rows, err := q.Query(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scan)
}

// fetch runs one query outside any transaction.
func fetch[T any](ctx context.Context, db database, scan pgx.RowToFunc[T], query string, args ...any) (all []T, err error) {
	err = db.use(ctx, func(conn *pgxpool.Conn) (err error) {
		all, err = collect(ctx, conn, scan, db.sql(query), args...)
		return err
	})
	return all, err
}

// passingStates are prefixes of the SQLSTATEs that a retry can mend.
var passingStates = []string{
	"08000", "08001", "08003", "08004", "08006", "08007", // connection exceptions
	"25006",          // read only, as during a failover
	"25P03", "25P04", // idle or transaction timeout
	"40001", "40003", "40P01", // serialization failure, unknown completion, deadlock
	"53",    // out of disk, memory or connections
	"55P03", // lock timeout
	"57",    // cancelled, shutting down, starting up
}

// mayHaveWaitedForLock reports a deadlock, a lock timeout or a statement timeout.
func mayHaveWaitedForLock(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains([]string{"40P01", "55P03", "57014"}, pgErr.Code)
}

// classify marks an error that arose on conn, which is nil if connecting failed.
func classify(err error, conn *pgx.Conn) error {
	if _, marked := errors.AsType[*markedError](err); marked || err == nil {
		return err
	}
	if conn != nil && conn.IsClosed() {
		return Transient(err)
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		// PgBouncer reports its own troubles as 08P01, which from Postgres is a malformed COPY.
		fromPooler := pgErr.Code == "08P01" && pgErr.Routine == ""
		return mark(err, fromPooler || slices.ContainsFunc(passingStates, func(state string) bool {
			return strings.HasPrefix(pgErr.Code, state)
		}))
	}
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	_, network := errors.AsType[net.Error](err)
	return mark(err, conn == nil && (connecting || network || errors.Is(err, io.ErrUnexpectedEOF)))
}

// storable makes any text fit for a text column.
func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}
