package main

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/examples/internal/apptest"
	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/chainsink/chainsink/stellar"
	st "github.com/chainsink/chainsink/stellar/stellartest"
)

func TestMain(m *testing.M) { apptest.Main(m, main) }

// patient ends a test that hangs.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func serve(t *testing.T, chain *st.Chain, config st.Config) *st.Node {
	node := st.Serve(chain, config)
	t.Cleanup(node.Close)
	return node
}

// newIndexer returns the present release on a new database.
func newIndexer(t *testing.T, node *st.Node) indexer {
	db, log := pgtest.New(t), slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	source := stellar.NewSource(chainsink.RPC{URLs: []string{node.URL}, Logger: log})
	t.Cleanup(source.Close)
	return indexer{
		config: chainsink.Config{Name: "stellar", DB: db.Pool, Schema: db.Schema, Logger: log},
		db:     db.Pool, source: source, log: log, run: chainsink.Follow,
		known: protocols, chosen: protocols, cursor: "live", from: chainsink.Oldest,
	}
}

func (x indexer) starting(from uint64) indexer { x.from = from; return x }

func (x indexer) oldRelease() indexer { x.known = nil; return x }

// background runs a step until stop is called or the test ends.
func background(t *testing.T, step func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		assert.ErrorIs(t, step(ctx), context.Canceled)
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

func (x indexer) await(t *testing.T, ledger uint64, cursors ...string) {
	for _, cursor := range cursors {
		require.NoError(t, chainsink.WaitFor(patient(t), x.config, cursor, ledger))
	}
}

func (x indexer) lines(t *testing.T, sql string, args ...any) []string {
	return pgtest.Column(t, x.db, sql, args...)
}

func program(t *testing.T, db *pgtest.DB, rpc string, args ...string) *exec.Cmd {
	cmd := apptest.Command(t, args...)
	cmd.Env = append(cmd.Env, "DATABASE_URL="+db.URL, "RPC_URL="+rpc, "NETWORK_PASSPHRASE=")
	return cmd
}

// programDB returns a database for the program, and an indexer that reads it.
func programDB(t *testing.T) (*pgtest.DB, indexer) {
	db := pgtest.New(t)
	x := indexer{db: db.Pool}
	x.config = chainsink.Config{Name: "stellar", DB: db.Pool, Schema: x.lines(t, `SELECT current_schema() || '_chainsink'`)[0]}
	t.Cleanup(func() {
		_, err := db.Pool.Exec(context.Background(), "DROP SCHEMA IF EXISTS "+x.config.Schema+" CASCADE")
		assert.NoError(t, err)
	})
	return db, x
}

func TestDemo(t *testing.T) {
	t.Parallel()
	db, x := programDB(t)
	out, err := program(t, db, "").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "stellar-backfill-SEP41-history")
	assert.Equal(t, []string{"success"}, x.lines(t, `SELECT DISTINCT status FROM protocol_statuses`))
	assert.Equal(t, []string{"30000"}, x.lines(t, `SELECT sum(balance)::text FROM sep41_balances`))
}

func TestCommands(t *testing.T) {
	t.Parallel()
	w := newWorld(1)
	w.growTo(260)
	node := serve(t, &w.chain, st.Config{})
	db, x := programDB(t)
	succeeds := func(args ...string) string {
		out, err := program(t, db, node.URL, args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	fails := func(want string, args ...string) {
		out, err := program(t, db, node.URL, args...).CombinedOutput()
		require.Error(t, err, "%s", out)
		assert.Contains(t, string(out), want)
	}

	fails("run migrate first", "live")
	succeeds("migrate", "-steps", "1")
	assert.Empty(t, x.lines(t, `SELECT id FROM protocols`))
	fails("run migrate without -steps", "protocol-setup")
	succeeds("migrate")
	fails(`no protocol "NOPE"`, "history", "-protocol-id", "NOPE")
	fails(st.Passphrase, "live", "-passphrase", "another network")
	fails("run protocol-setup", "history")
	succeeds("protocol-setup", "-protocol-id", "SEP41", "-protocol-id", "SEP41")
	succeeds("live", "-cursor", "ingest", "-from", "50", "-to", "250")
	fails(`no cursor "live"`, "history", "-protocol-id", "SEP41")
	fails("needs -from", "current-state")

	// The backfill is killed once it has committed some ledgers and is waiting for more.
	var hold atomic.Bool
	hold.Store(true)
	node.Configure(func(c *st.Config) {
		c.MaxLedgers, c.Hook = 10, func(call st.Call) *st.Error {
			if from := call.Params.StartLedger; call.Method == "getLedgers" && from > 90 && from < 250 && hold.Load() {
				return &st.Error{Code: -32603, Message: "not now"}
			}
			return nil
		}
	})
	history := []string{"history", "-protocol-id", "SEP41", "-cursor", "ingest"}
	killed := program(t, db, node.URL, history...)
	require.NoError(t, killed.Start())
	x.await(t, 50, "SEP41-history")
	require.NoError(t, killed.Process.Kill())
	require.Error(t, killed.Wait())
	assert.Regexp(t, `SEP41 +success +history +in_progress +50`, succeeds("status"))
	hold.Store(false)

	live := program(t, db, node.URL, "live", "-cursor", "ingest")
	require.NoError(t, live.Start())
	succeeds(history...)
	succeeds("current-state", "-protocol-id", "SEP41", "-cursor", "ingest", "-from", "2")
	w.growTo(270)
	x.await(t, w.head, "SEP41-history", "SEP41-current-state")
	require.NoError(t, live.Process.Signal(os.Interrupt))
	require.NoError(t, live.Wait())
	x.checkAgainst(t, w, 50, 2)

	// With no command it resumes these, and begins the other protocol.
	w.growTo(280)
	succeeds("-cursor", "ingest", "-to", "280")
	x.checkAgainst(t, w, 50, 2)
	assert.Equal(t, []string{"success"}, x.lines(t, `SELECT DISTINCT status FROM protocol_statuses`))
}
