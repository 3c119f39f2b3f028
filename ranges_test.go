package chainsink_test

import (
	"context"
	"crypto/rand"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
)

func TestParallelCommitsKeepTheCursorAtTheUnbrokenPrefix(t *testing.T) {
	f := newFixture(t)
	f.grow(200)
	f.config.MaxBatchBlocks = 10
	x := f.ledger()
	x.OrderIndependent = true

	// The batch from 30 hangs until the crash, and later ones commit beside it.
	stop := f.follow(f.chain(then(x, func(ctx context.Context, _ pgx.Tx, b chainsink.Batch[row]) error {
		if b.First <= 30 && 30 <= b.Last {
			<-ctx.Done()
		}
		return ctx.Err()
	})))
	f.eventually(func() bool { return len(f.query(`SELECT FROM ledger WHERE height = 189`)) == 1 }, "a later range is committed")
	require.ErrorIs(t, stop(), context.Canceled)
	assert.Equal(t, uint64(30), f.state("ledger").Next)

	require.NoError(t, f.converge(x))
	f.requireExact("ledger")
	assert.Empty(t, f.rows(f.db.Schema+".ranges"))
}

func TestSharesWriteNothingTwice(t *testing.T) {
	f := newFixture(t)
	f.grow(500)
	x := f.ledger()
	_, err := f.chain(x).Shares(f.ctx(), "ledger", 100)
	assert.Equal(t, `Index["ledger"].OrderIndependent`, requireAs[*chainsink.ConfigError](t, err).Field)

	x.OrderIndependent = true
	chain := f.chain(x)
	shares, err := chain.Shares(f.ctx(), "ledger", 100)
	require.NoError(t, err)
	require.Len(t, shares, 5)
	assert.Equal(t, chainsink.Share{Destination: "ledger", First: 400, Last: 489}, shares[4])
	for _, share := range []chainsink.Share{shares[2], shares[2], {Destination: "ledger", First: 150, Last: 350}} {
		require.NoError(t, chain.IndexShare(f.ctx(), share))
	}
	assert.Equal(t, f.canonical(150, 350), f.rows("ledger"))
	assert.ErrorIs(t, chain.IndexShare(f.ctx(), chainsink.Share{Destination: "ledger", First: 480, Last: 495}), chainsink.ErrNotReached)

	require.NoError(t, chain.Reset(f.ctx(), "ledger"))
	require.NoError(t, chain.IndexShare(f.ctx(), shares[3]))
	assert.Empty(t, f.rows("ledger"))
	require.NoError(t, chainsink.Converge(f.ctx(), chain))
	f.requireExact("ledger")
}

func TestDeferredIndexSurvivesACrashAndBlocksNoWrites(t *testing.T) {
	f := newFixture(t)
	f.grow(50)
	x := then(f.ledger(), func(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) (err error) {
		var exists bool
		err = tx.QueryRow(ctx, `SELECT to_regclass('by_value') IS NOT NULL`).Scan(&exists)
		assert.True(t, b.Live || !exists, "the index is built after the backfill")
		return err
	})
	x.Deferred = []chainsink.DeferredIndex{{Name: "by_value", Table: "ledger", Definition: "(value)", Unique: true}}
	valid := func() []string {
		return f.query(`SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('by_value')`)
	}

	// A build waits for the writers that began before it.
	writer, err := f.db.Pool.Begin(f.ctx())
	require.NoError(t, err)
	_, err = writer.Exec(f.ctx(), `LOCK ledger IN ROW EXCLUSIVE MODE`)
	require.NoError(t, err)
	stop := f.follow(f.chain(x))
	f.eventually(func() bool { return len(valid()) == 1 }, "the build has begun")
	f.grow(3)
	f.waitForHead("ledger")

	require.ErrorIs(t, stop(), context.Canceled)
	f.exec(`SELECT pg_terminate_backend(pid, 10000) FROM pg_locks WHERE relation = 'ledger'::regclass AND mode = 'ShareUpdateExclusiveLock'`)
	require.NoError(t, writer.Rollback(f.ctx()))
	assert.Equal(t, []string{"(f)"}, valid())
	require.NoError(t, f.converge(x))
	assert.Equal(t, []string{"(t)"}, valid())
}

func TestDeferredIndexThatCannotBeBuiltIsNamed(t *testing.T) {
	f := newFixture(t)
	var long strings.Builder
	for long.Len() < 24_000 {
		long.WriteString(rand.Text())
	}
	f.Mine(event{long.String(), 1})
	x := f.ledger()
	x.Deferred = []chainsink.DeferredIndex{{Name: "by_topic", Table: "ledger", Definition: "(topic)"}}
	assert.ErrorContains(t, f.converge(x), `build index "by_topic" on ledger`)
	assert.Empty(t, f.query(`SELECT FROM pg_class WHERE oid = to_regclass('by_topic')`))
	f.requireExact("ledger")
}

func TestKeysAddedWhileRunning(t *testing.T) {
	f := newFixture(t, "unordered")
	mine := func(n int) {
		for range n {
			f.Mine(event{"seed", 1}, event{"added", 1})
		}
	}
	mine(20)
	ordered, unordered := f.ledger(), ledger(f.testChain, "unordered")
	ordered.Feed, unordered.Feed, unordered.OrderIndependent = watcher([]string{"seed"}, false), watcher([]string{"seed"}, false), true
	f.follow(f.chain(ordered, unordered))
	f.waitForHead("ledger")

	operator := f.chain(ordered, unordered)
	assert.Equal(t, "from", requireAs[*chainsink.ConfigError](t, operator.Watch(f.ctx(), "ledger", 5, []byte("added"))).Field)
	require.NoError(t, operator.Watch(f.ctx(), "ledger", chainsink.Latest, []byte("added")))
	require.NoError(t, operator.Watch(f.ctx(), "unordered", 5, []byte("added"), []byte("added"), []byte("seed")))
	mine(3)
	f.waitForHead("ledger")
	from := func(height uint64) []string {
		return expectRows(f.Blocks(), func(r row) bool { return r.Topic == "seed" || r.Height >= height })
	}
	assert.Equal(t, from(21), f.rows("ledger"))
	var got atomic.Value
	f.eventually(func() bool { got.Store(f.rows("unordered")); return len(got.Load().([]string)) >= len(from(5)) }, "caught up")
	assert.Equal(t, from(5), got.Load())
}

func TestDeferredIndexOnPartitions(t *testing.T) {
	f := newFixture(t)
	f.exec(`CREATE TABLE parted (height bigint, topic text, value bigint) PARTITION BY RANGE (height);
		CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
		CREATE TABLE high PARTITION OF parted DEFAULT PARTITION BY HASH (height);
		CREATE TABLE only_one PARTITION OF high FOR VALUES WITH (MODULUS 1, REMAINDER 0)`)
	f.grow(20)
	x := ledger(f.testChain, "parted")
	indexes := func() []string {
		return f.query(`SELECT relid::text, indisvalid FROM pg_partition_tree('parted') JOIN pg_index ON indrelid = relid ORDER BY 1`)
	}

	x.Deferred = []chainsink.DeferredIndex{{Name: "by_value", Table: "parted", Definition: "(value)", Unique: true}}
	require.ErrorContains(t, f.converge(x), "partitioning columns")
	assert.Empty(t, indexes())

	x.Deferred = []chainsink.DeferredIndex{{Name: strings.Repeat("é", 31), Table: "parted", Definition: "(lower(topic)) WHERE value > 0"}}
	rival := make(chan error, 1)
	go func() { rival <- f.converge(x) }()
	assert.NoError(t, f.converge(x))
	require.NoError(t, <-rival)
	assert.Equal(t, []string{"(high,t)", "(low,t)", "(only_one,t)", "(parted,t)"}, indexes())
	f.requireExact("parted")
}
