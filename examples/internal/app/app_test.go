package app

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// execute returns the exit status and the output.
func execute(ctx context.Context, t *testing.T, a *App, run func(context.Context) error, args ...string) (int, string) {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	require.NoError(t, err)
	defer out.Close()
	status := a.main(ctx, args, out, run)
	text, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	return status, string(text)
}

func nothing(context.Context) error { return nil }

func TestFailuresAreOneLine(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	missing, err := url.Parse(db.URL)
	require.NoError(t, err)
	missing.Path = "/no_such_database"
	for _, test := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"-from", "soon"}, 2, "not a block number"},
		{[]string{"-to", "-1"}, 2, "not a block number"},
		{[]string{"-from", "18446744073709551615"}, 2, "not a block number"},
		{[]string{"-from", "5", "-to", "4"}, 2, "-to 4 is below -from 5"},
		{[]string{"-log-level", "loud"}, 2, "-log-level"},
		{[]string{"-listen", "8080"}, 1, "-listen: listen tcp: address 8080: missing port"},
		{[]string{"-nope"}, 2, "not defined: -nope"},
		{[]string{"-to", "1", "https://node.invalid/secret"}, 2, "argument 3 is neither"},
		{[]string{"-rpc", ""}, 2, "-rpc is empty"},
		{[]string{"-db", ""}, 2, "-db is empty"},
		{[]string{"-db", "postgres//me:secret@host"}, 1, "-db is not a valid URL"},
		{[]string{"-db", strings.Replace(db.URL, "@", ":a@secret@", 1)}, 1, "%40"},
		{[]string{"-db", "postgres://" + missing.Host + "/secret@" + missing.Host + "/db"}, 1, "%2F"},
		{[]string{"-db", missing.String()}, 1, `"no_such_database" does not exist`},
		{[]string{"-db", strings.Replace(db.URL, "search_path=", "search_path=no_", 1)}, 1, "search_path"},
		{[]string{"-db", db.URL}, 1, "demo: first second"},
	} {
		status, out := execute(t.Context(), t, New("demo"), func(context.Context) error { return errors.New("first\nsecond") }, test.args...)
		assert.Equal(t, test.status, status, out)
		assert.Contains(t, out, test.want)
		assert.NotContains(t, out, "secret")
		assert.Equal(t, 1, strings.Count(out, "\n"), out)
	}
}

func TestCommandsAndEnvironment(t *testing.T) {
	db := pgtest.New(t)
	t.Setenv("DEMO_DB", db.URL)
	t.Setenv("DEMO_RPC", "secret")
	var ran bool
	newApp := func() *App {
		a := New("demo")
		a.Env("db", "DEMO_DB")
		a.Env("rpc", "DEMO_RPC")
		a.Command("ingest", "follow the chain", func(context.Context) error { ran = true; return nil })
		return a
	}
	a := newApp()
	status, out := execute(t.Context(), t, a, nil, "-rpc", "one", "ingest", "-rpc", "two", "-from", "latest", "-to", "0")
	require.Zero(t, status, out)
	assert.True(t, ran)
	assert.Equal(t, []string{"one", "two"}, a.RPC)
	assert.Equal(t, chainsink.Latest, a.From)
	assert.Equal(t, new(uint64(0)), a.To)
	assert.Equal(t, db.Schema, a.Config("1").Schema)

	status, out = execute(t.Context(), t, newApp(), nil, "injest")
	assert.Equal(t, 2, status)
	assert.Contains(t, out, "name one of the commands ingest")

	status, out = execute(t.Context(), t, newApp(), nil, "-help")
	assert.Zero(t, status)
	assert.Contains(t, out, "follow the chain")
	assert.Contains(t, out, "$DEMO_RPC")
	assert.NotContains(t, out, "secret")
}

func TestInterrupt(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for want, args := range [][]string{{"-db", db.URL}, {"-db", db.URL, "-to", "9"}} {
		ctx, interrupt := context.WithCancel(t.Context())
		status, out := execute(ctx, t, New("demo"), func(ctx context.Context) error { interrupt(); return ctx.Err() }, args...)
		assert.Equal(t, want, status, out)
	}
}

func TestCopiesCreateTablesAtOnce(t *testing.T) {
	t.Parallel()
	a := &App{DB: pgtest.New(t).Pool}
	var copies errgroup.Group
	for range 4 {
		copies.Go(func() error {
			return a.CreateTables(t.Context(), "CREATE TABLE IF NOT EXISTS t (); SELECT pg_sleep(0.05)")
		})
	}
	assert.NoError(t, copies.Wait())
}

func TestEmbeddedDatabaseIsKeptForARealNode(t *testing.T) {
	home, err := os.MkdirTemp("", "chainsink-home-") // only its owner can reach t.TempDir
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(home)) })
	require.NoError(t, os.Chmod(home, 0o711))
	t.Setenv("CHAINSINK_HOME", home)
	for _, sql := range []string{"CREATE TABLE kept ()", "TABLE kept"} {
		a := New("demo")
		status, out := execute(t.Context(), t, a, func(ctx context.Context) error { return a.CreateTables(ctx, sql) }, "-rpc", "unused")
		require.Zero(t, status, out)
		assert.Contains(t, out, "psql 'postgres://postgres@127.0.0.1:")
		assert.NotContains(t, out, a.DB.Config().ConnConfig.Password)
		assert.Equal(t, "chainsink", a.Config("1").Schema)
	}
}

func TestReach(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var a App
		var log bytes.Buffer
		a.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: &a.level}))
		hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		refuse := func(context.Context) error { a.Log.Warn("retrying"); return errors.New("connection refused") }
		calls := []func(context.Context) error{refuse, hang, refuse, refuse, refuse, nothing}
		assert.NoError(t, a.Reach(t.Context(), "the node", func(ctx context.Context) error {
			defer func() { calls = calls[1:] }()
			return calls[0](ctx)
		}))
		for _, call := range []func(context.Context) error{hang, refuse} {
			start := time.Now()
			assert.ErrorContains(t, a.Reach(t.Context(), "the node", call), "cannot reach the node")
			assert.WithinRange(t, time.Now(), start.Add(10*time.Second), start.Add(21*time.Second))
		}
		a.Log.Info("after")
		assert.Regexp(t, `^time=.*msg=after\n$`, log.String())
	})
}

func TestProgressBar(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		c := newConsole(os.Stderr, slog.LevelInfo)
		c.out, c.terminal = &out, true
		insert := func(first, last uint64) {
			time.Sleep(2 * time.Second)
			c.onEvent(chainsink.Inserted{Range: chainsink.Range{First: first, Last: last}, Rows: map[string]int{"a": 0}})
		}
		c.onEvent(chainsink.HeadSeen{Destinations: []chainsink.Position{{Name: "a", Next: 500, End: 1500}}})
		insert(500, 699)
		assert.Contains(t, out.String(), "(200/1000, 100 blocks/s) [2s:8s]")
		c.libraryLog.Info("a batch")
		c.libraryLog.Warn("a fault")
		assert.NotContains(t, out.String(), "a batch")
		assert.Regexp(t, `\rtime=.*a fault"\n$`, out.String())

		insert(700, 1499)
		out.Reset()
		c.onEvent(chainsink.HeadSeen{Destinations: []chainsink.Position{{Name: "a", Next: 1500, End: 1501}}})
		c.libraryLog.Info("at the head")
		assert.Regexp(t, `^time=.*at the head"\n$`, out.String())
	})
}
