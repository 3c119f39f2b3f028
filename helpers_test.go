package chainsink_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestMain(m *testing.M) {
	// The command line can still choose others.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "8", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	pgtest.Main(m)
}

// patience bounds every wait. It is long only for the sake of loaded machines.
const patience = time.Minute

type event struct {
	Topic string
	Value int64
}

type row struct {
	Height uint64
	event
}

type testChain = chainsinktest.Chain[event]

func newTestChain() *testChain {
	return &testChain{ID: "test", Topic: func(e event) string { return e.Topic }}
}

func feed(chain *testChain, topics ...string) chainsink.Feed[row] {
	return chainsinktest.Feed(chain, topics, func(h chainsink.Header, e event) row { return row{h.Height, e} })
}

// ledgerTable has no key, so that a row written twice shows.
func ledgerTable(name string) string {
	return fmt.Sprintf(`CREATE TABLE %[1]s (height bigint, topic text, value bigint); CREATE INDEX ON %[1]s (height);`, name)
}

func insertInto(table string) chainsink.InsertFunc[row] {
	return func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[row]) error {
		_, err := tx.CopyFrom(ctx, pgx.Identifier{table}, []string{"height", "topic", "value"},
			pgx.CopyFromSlice(len(batch.Rows), func(i int) ([]any, error) {
				r := batch.Rows[i]
				if r.Height < batch.First || r.Height > batch.Last {
					return nil, fmt.Errorf("a row of block %d is in the batch %s", r.Height, batch.Range)
				}
				return []any{r.Height, r.Topic, r.Value}, nil
			}))
		return err
	}
}

// ledger is an index that appends its events to the table of its own name.
func ledger(chain *testChain, name string, topics ...string) chainsink.Index[row] {
	return chainsink.Index[row]{
		Name: name, Feed: feed(chain, topics...), Destination: insertInto(name), Undo: chainsink.Rows{Table: name, Height: "height"},
	}
}

// fixture is a chain and a database with a table named "ledger".
type fixture struct {
	*testChain
	t      *testing.T
	db     *pgtest.DB
	config chainsink.Config
	logs   *logBuffer

	mu     sync.Mutex
	events []chainsink.Event
}

func newFixture(t *testing.T, moreLedgers ...string) *fixture {
	t.Parallel()
	f := &fixture{testChain: newTestChain(), t: t, db: pgtest.New(t), logs: &logBuffer{}}
	f.config = chainsink.Config{
		Name: "1", DB: f.db.Pool, Schema: f.db.Schema, MaxReorgDepth: 10, Logger: slog.New(slog.NewTextHandler(f.logs, nil)),
		OnEvent: func(e chainsink.Event) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.events = append(f.events, e)
		},
	}
	for _, name := range append(moreLedgers, "ledger") {
		f.exec(ledgerTable(name))
	}
	return f
}

func (f *fixture) chain(indexes ...chainsink.Registration) *chainsink.Chain {
	return chainsink.NewChain(f.config, f.testChain, indexes...)
}

func (f *fixture) ledger() chainsink.Index[row] { return ledger(f.testChain, "ledger") }

// grow mines n blocks, each with an event that no other block has.
func (f *fixture) grow(n int) {
	for range n {
		f.Mine(event{"a", nextValue.Add(1)})
	}
}

var nextValue atomic.Int64

func (f *fixture) ctx() context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	f.t.Cleanup(cancel)
	return ctx
}

func (f *fixture) converge(indexes ...chainsink.Registration) error {
	return chainsink.Converge(f.ctx(), f.chain(indexes...))
}

// follow runs the tasks until the test ends or stop is called, which returns Follow's error.
func (f *fixture) follow(tasks ...chainsink.Task) (stop func() error) {
	ctx, cancel := context.WithCancel(f.ctx())
	done := make(chan error, 1)
	go func() { done <- chainsink.Follow(ctx, tasks...) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	f.t.Cleanup(func() { _ = stop() })
	return stop
}

func (f *fixture) exec(sql string, args ...any) {
	f.t.Helper()
	_, err := f.db.Pool.Exec(f.t.Context(), sql, args...)
	require.NoError(f.t, err)
}

func (f *fixture) query(sql string) []string { return query(f.t, f.db.Pool, sql) }

func (f *fixture) rows(table string) []string { return dump(f.t, f.db.Pool, table) }

// canonical is what a ledger of every event should hold for the heights from first to last.
func (f *fixture) canonical(first, last uint64) []string {
	return expectRows(f.Blocks(), func(r row) bool { return first <= r.Height && r.Height <= last })
}

func (f *fixture) requireExact(tables ...string) {
	f.t.Helper()
	for _, table := range tables {
		require.Equal(f.t, f.canonical(0, f.Next()), f.rows(table), table)
	}
}

func (f *fixture) eventually(condition func() bool, what string) {
	f.t.Helper()
	require.Eventually(f.t, condition, patience, 5*time.Millisecond, what)
}

func (f *fixture) waitForHead(name string) {
	f.t.Helper()
	require.NoError(f.t, chainsink.WaitFor(f.ctx(), f.config, name, f.Next()-1))
}

func (f *fixture) state(name string) chainsink.State {
	f.t.Helper()
	states, err := f.chain().List(f.ctx())
	require.NoError(f.t, err)
	for _, state := range states {
		if state.Name == name {
			return state
		}
	}
	return chainsink.State{}
}

func eventsOf[E chainsink.Event](f *fixture) (found []E) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range f.events {
		if typed, ok := e.(E); ok {
			found = append(found, typed)
		}
	}
	return found
}

// query returns a query's rows as text.
func query(t require.TestingT, pool *pgxpool.Pool, sql string) []string {
	return pgtest.Column(t, pool, "SELECT q::text FROM ("+sql+") q")
}

func dump(t require.TestingT, pool *pgxpool.Pool, table string) []string {
	return slices.Sorted(slices.Values(query(t, pool, "TABLE "+table)))
}

func expectRows(blocks []chainsink.Block[[]event], keep func(row) bool) (rows []string) {
	for _, block := range blocks {
		for _, e := range block.Data {
			if keep(row{block.Height, e}) {
				rows = append(rows, fmt.Sprintf("(%d,%s,%d)", block.Height, e.Topic, e.Value))
			}
		}
	}
	slices.Sort(rows)
	return rows
}

func requireAs[E error](t require.TestingT, err error) E {
	var typed E
	require.ErrorAs(t, err, &typed)
	return typed
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// wire injects faults into the real connections of a pool.
type wire struct {
	// cutIn counts down the writes until a connection is cut, and loseCommitIn the commits until
	// one succeeds with its reply lost.
	cutIn, loseCommitIn atomic.Int64
	// frozen makes everything that is sent vanish.
	frozen atomic.Bool
	conns  sync.Map
}

func (w *wire) cutAll() {
	w.frozen.Store(false)
	for conn := range w.conns.Range {
		_ = conn.(net.Conn).Close()
	}
}

func (w *wire) pool(t require.TestingT, url string, conns int32) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig(url)
	require.NoError(t, err)
	config.MaxConns = conns
	config.ConnConfig.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
		w.conns.Store(conn, nil)
		return &faultyConn{Conn: conn, wire: w}, nil
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(t, err)
	return pool
}

type faultyConn struct {
	net.Conn
	wire      *wire
	loseReply atomic.Bool
}

func (c *faultyConn) Write(p []byte) (int, error) {
	switch {
	case c.wire.frozen.Load():
		return len(p), nil
	case c.wire.cutIn.Add(-1) == 0:
		_ = c.Close()
	case bytes.HasSuffix(p, []byte("commit\x00")) && c.wire.loseCommitIn.Add(-1) == 0:
		c.loseReply.Store(true)
	}
	return c.Conn.Write(p)
}

func (c *faultyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.loseReply.Load() {
		_ = c.Close()
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

func newPool(t *testing.T, config *pgxpool.Config) *pgxpool.Pool {
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}
