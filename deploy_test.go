package chainsink_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/devdb"
	"github.com/chainsink/chainsink/internal/programs"
)

// exercise uses every kind of statement that the library sends: a backfill with parallel commits
// and a deferred index, a journal, timers, watched keys, a lease, a reorg and the operations.
// midway runs while the tasks follow the head.
func exercise(f *fixture, midway func()) {
	f.exec(ledgerTable("unordered") + ledgerTable("watched") + `CREATE TABLE journaled (height bigint, topic text, value bigint PRIMARY KEY)`)
	f.grow(300)
	require.NoError(f.t, f.converge(f.ledger()))

	unordered, watched := ledger(f.testChain, "unordered"), ledger(f.testChain, "watched")
	unordered.OrderIndependent = true
	unordered.Deferred = []chainsink.DeferredIndex{{Name: "by_value", Table: "unordered", Definition: "(value)"}}
	watched.Feed, watched.OrderIndependent = watcher([]string{"seed"}, false), true
	journaled := then(ledger(f.testChain, "journaled"), func(_ context.Context, _ pgx.Tx, b chainsink.Batch[row]) error {
		b.Timers.AtHeight(fmt.Sprint(b.Last), b.Last+2)
		return nil
	})
	journaled.Undo, journaled.DependsOn = chainsink.Journal{Table: "journaled"}, []string{"ledger"}
	journaled.OnHeight = func(context.Context, pgx.Tx, chainsink.Scope, string, uint64) error { return nil }
	chain := f.chain(f.ledger(), unordered, watched, journaled)

	stop := f.follow(chain)
	for _, name := range []string{"unordered", "watched", "journaled"} {
		f.waitForHead(name)
	}
	midway()
	f.ForkAt(296)
	f.grow(8)
	f.waitForHead("journaled")
	require.NoError(f.t, chain.Watch(f.ctx(), "watched", 0, []byte("a")))
	require.NoError(f.t, chain.Rewind(f.ctx(), "ledger", 299))
	require.NoError(f.t, chain.Reset(f.ctx(), "unordered"))
	require.ErrorIs(f.t, stop(), context.Canceled)
	require.NoError(f.t, chainsink.Converge(f.ctx(), chain))
	f.requireExact("ledger", "unordered", "watched", "journaled")
	require.NoError(f.t, chain.Remove(f.ctx(), "journaled"))
}

func TestThroughPgBouncer(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			f := newFixture(t)
			config := f.db.Pool.Config()
			config.ConnConfig.Host, config.ConnConfig.Port = "127.0.0.1", startPgBouncer(t, config.ConnConfig)
			config.ConnConfig.DefaultQueryExecMode, config.ConnConfig.TLSConfig, config.ConnConfig.Fallbacks = mode, nil, nil
			config.MaxConns = 6
			delete(config.ConnConfig.RuntimeParams, "search_path")
			f.config.DB = newPool(t, config)
			exercise(f, func() {})
		})
	}
}

// startPgBouncer runs one in transaction mode, with fewer server connections than clients.
func startPgBouncer(t *testing.T, server *pgx.ConnConfig) uint16 {
	program := programs.Find(t, "pgbouncer")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().(*net.TCPAddr)
	require.NoError(t, listener.Close())

	settings := fmt.Sprintf(`[databases]
* = host=%s port=%d user=%s password='%s' connect_query='SET search_path = %s'
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`, server.Host, server.Port, server.User, cmp.Or(server.Password, "none"), server.RuntimeParams["search_path"], address.Port)
	if os.Geteuid() == 0 {
		settings += "user = nobody\n"
	}
	file := filepath.Join(t.TempDir(), "pgbouncer.ini")
	require.NoError(t, os.WriteFile(file, []byte(settings), 0o600))
	var output logBuffer
	bouncer := exec.Command(program, file)
	bouncer.Stderr = &output
	require.NoError(t, bouncer.Start())
	t.Cleanup(func() {
		_ = bouncer.Process.Kill()
		_ = bouncer.Wait()
	})
	require.Eventually(t, func() bool { return strings.Contains(output.String(), "process up") }, patience, 10*time.Millisecond, &output)
	return uint16(address.Port)
}

func TestWithARoleThatOwnsOnlyItsSchema(t *testing.T) {
	f := newFixture(t)
	config := f.db.Pool.Config()
	schema := config.ConnConfig.RuntimeParams["search_path"]
	f.exec(fmt.Sprintf(`
		CREATE ROLE %[1]s LOGIN PASSWORD 'secret'; ALTER SCHEMA %[1]s OWNER TO %[1]s; ALTER TABLE ledger OWNER TO %[1]s`, schema))
	admin := f.db.Pool
	t.Cleanup(func() {
		_, err := admin.Exec(context.Background(), fmt.Sprintf(`REASSIGN OWNED BY %[1]s TO current_user; DROP ROLE %[1]s`, schema))
		assert.NoError(t, err)
	})
	config.ConnConfig.User, config.ConnConfig.Password = schema, "secret"
	f.db.Pool = newPool(t, config)
	f.config.DB = f.db.Pool
	require.ErrorContains(t, f.converge(f.ledger()), "permission denied", "it cannot create a schema")

	f.config.Schema = schema
	exercise(f, func() {})
}

func TestPoolOfTwoLeavesAConnectionToTheHost(t *testing.T) {
	f := newFixture(t, "second")
	config := f.db.Pool.Config()
	config.MaxConns = 2
	pool := newPool(t, config)
	f.config.DB = pool
	exercise(f, func() {})

	// Two chains both have work, and one of them hangs in its transaction.
	hung := make(chan struct{}, 2)
	hang := func(ctx context.Context, _ pgx.Tx, _ chainsink.Batch[row]) error {
		hung <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	}
	other := f.config
	other.Name = "2"
	f.grow(1)
	f.follow(f.chain(then(f.ledger(), hang)), chainsink.NewChain(other, f.testChain, then(ledger(f.testChain, "second"), hang)))
	<-hung
	for range 200 {
		require.NoError(t, pool.Ping(f.ctx()))
	}
	assert.Empty(t, hung)
}

func TestAcrossAPostgresRestart(t *testing.T) {
	f := newFixture(t)
	server, err := devdb.Start(f.ctx(), devdb.Config{Settings: map[string]string{"fsync": "off"}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	config, err := pgxpool.ParseConfig(server.URL)
	require.NoError(t, err)
	f.config.DB = newPool(t, config)
	// The test's own pool stays idle across the restart, and is then emptied.
	own := *f.db
	own.Pool = newPool(t, config.Copy())
	f.db = &own
	f.exec(ledgerTable("ledger"))

	exercise(f, func() {
		require.NoError(t, server.Stop())
		f.eventually(func() bool { return strings.Contains(f.logs.String(), "failed to connect") }, "the outage is logged")
		require.NoError(t, server.Restart(f.ctx()))
		own.Pool.Reset()
		f.config.DB.Reset()
	})
	assert.NotContains(t, f.logs.String(), config.ConnConfig.Password)
}

// counted is a source that counts its calls.
type counted struct {
	*testChain
	calls *atomic.Int64
}

func (s counted) Network(ctx context.Context) (chainsink.Network, error) {
	s.calls.Add(1)
	return s.testChain.Network(ctx)
}

func (s counted) Head(ctx context.Context, tag chainsink.Tag) (chainsink.Header, error) {
	s.calls.Add(1)
	return s.testChain.Head(ctx, tag)
}

func TestThreeReplicas(t *testing.T) {
	f := newFixture(t)
	f.grow(5)
	var calls [3]atomic.Int64
	var wires [3]wire
	var stops [3]func() error
	var standingBy [3]atomic.Bool
	for i := range 3 {
		config := f.config
		config.DB = wires[i].pool(t, f.db.URL, 4)
		t.Cleanup(config.DB.Close)
		t.Cleanup(wires[i].cutAll)
		config.OnEvent = func(e chainsink.Event) { _, standby := e.(chainsink.Standby); standingBy[i].Store(standby) }
		stops[i] = f.follow(chainsink.NewChain(config, counted{f.testChain, &calls[i]}, f.ledger()))
		f.waitForHead("ledger")
	}
	f.eventually(func() bool { return standingBy[1].Load() && standingBy[2].Load() }, "two stand by")
	f.grow(5)
	f.waitForHead("ledger")
	assert.Zero(t, calls[1].Load()+calls[2].Load())

	// The first is cut off, so its lease has to expire. The next one gives its lease up.
	wires[0].frozen.Store(true)
	f.eventually(func() bool { return calls[1].Load()+calls[2].Load() > 0 }, "one takes over")
	f.ForkAt(8)
	f.grow(5)
	f.waitForHead("ledger")
	leader := 1
	if calls[2].Load() > 0 {
		leader = 2
	}
	assert.Zero(t, calls[3-leader].Load())
	require.ErrorIs(t, stops[leader](), context.Canceled)
	f.grow(5)
	f.waitForHead("ledger")
	f.requireExact("ledger")
}

// resyncing is a node whose head can drop to genesis.
type resyncing struct {
	*testChain
	dropped *atomic.Bool
}

func (s resyncing) Head(ctx context.Context, tag chainsink.Tag) (chainsink.Header, error) {
	if s.dropped.Load() {
		return s.At(ctx, 0)
	}
	return s.testChain.Head(ctx, tag)
}

func TestAStandbyTakesOverFromAReplicaWhoseNodeIsBehind(t *testing.T) {
	f := newFixture(t)
	f.grow(30)
	var dropped atomic.Bool
	f.follow(chainsink.NewChain(f.config, resyncing{f.testChain, &dropped}, f.ledger()))
	f.waitForHead("ledger")
	f.follow(f.chain(f.ledger()))

	dropped.Store(true)
	f.grow(5)
	f.waitForHead("ledger")
	f.requireExact("ledger")
}
