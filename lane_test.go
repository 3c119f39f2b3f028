package chainsink_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
)

func TestSlowDestinationHoldsUpOnlyItsDependents(t *testing.T) {
	for name, unordered := range map[string]bool{"beside an ordered one": false, "beside ranges": true} {
		t.Run(name, func(t *testing.T) { testSlowDestination(t, unordered) })
	}
}

func testSlowDestination(t *testing.T, unordered bool) {
	f := newFixture(t, "slow", "dependent")
	f.grow(400)
	f.config.MaxBatchBlocks = 10
	quick := f.ledger()
	quick.OrderIndependent = unordered
	slow, dependent := ledger(f.testChain, "slow"), ledger(f.testChain, "dependent")
	dependent.DependsOn = []string{"slow"}

	// Its batch from 30 hangs until the crash.
	stop := f.follow(f.chain(quick, dependent, then(slow, func(ctx context.Context, _ pgx.Tx, b chainsink.Batch[row]) error {
		if b.First <= 30 && 30 <= b.Last {
			<-ctx.Done()
		}
		return ctx.Err()
	})))
	f.eventually(func() bool { return f.state("ledger").Next > 250 && f.state("slow").Next > 20 }, "the quick one runs ahead")
	require.ErrorIs(t, stop(), context.Canceled)
	next := f.state("slow").Next
	assert.LessOrEqual(t, next, uint64(30))
	assert.Equal(t, f.canonical(0, next-1), f.rows("slow"))
	assert.Equal(t, f.rows("slow"), f.rows("dependent"))

	require.NoError(t, f.converge(quick, slow, dependent))
	f.requireExact("ledger", "slow", "dependent")
}

func TestQuickLanesDoNotFreeWhatASlowOneKeeps(t *testing.T) {
	f := newFixture(t, "slow", "second", "third")
	f.grow(400)
	// The rows hold strings, and the source counts 200 bytes for a block.
	const bufferBlocks = 50
	f.config.MaxBufferBytes, f.config.MaxBatchBlocks = 200*bufferBlocks, 5
	f.config.DB = new(wire).pool(t, f.db.URL, 6)
	t.Cleanup(f.config.DB.Close)

	var quickAt atomic.Uint64
	quick := then(f.ledger(), func(_ context.Context, _ pgx.Tx, b chainsink.Batch[row]) error {
		quickAt.Store(b.Last)
		return nil
	})
	slow := then(ledger(f.testChain, "slow"), func(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
		_, err := tx.Exec(ctx, `SELECT pg_sleep(0.02)`)
		assert.Less(t, quickAt.Load(), b.First+bufferBlocks*3/2)
		return err
	})
	require.NoError(t, f.converge(quick, slow, ledger(f.testChain, "second"), ledger(f.testChain, "third")))
	f.requireExact("ledger", "slow", "second", "third")
}

func TestHeadIsListedDuringAFirstBackfill(t *testing.T) {
	for name, unordered := range map[string]bool{"in lanes": false, "in ranges": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "hung")
			f.grow(400)
			f.config.MaxBatchBlocks = 10
			quick, hung := f.ledger(), ledger(f.testChain, "hung")
			quick.OrderIndependent, hung.OrderIndependent = unordered, unordered
			f.follow(f.chain(quick, then(hung, func(ctx context.Context, _ pgx.Tx, b chainsink.Batch[row]) error {
				if b.Last > 100 {
					<-ctx.Done()
				}
				return ctx.Err()
			})))
			f.eventually(func() bool { return f.state("ledger").Next > 0 }, "a commit")
			assert.EqualValues(t, 400, f.state("ledger").Head)
		})
	}
}

func TestDestinationsThatDeadlockGetThrough(t *testing.T) {
	f := newFixture(t, "other")
	f.grow(400)
	f.exec(`CREATE TABLE names (name text PRIMARY KEY)`)
	adds := func(index chainsink.Index[row], names ...string) chainsink.Index[row] {
		return then(index, func(ctx context.Context, tx pgx.Tx, _ chainsink.Batch[row]) error {
			for _, name := range names {
				if _, err := tx.Exec(ctx, `INSERT INTO names VALUES ($1) ON CONFLICT DO NOTHING`, name); err != nil {
					return err
				}
				if _, err := tx.Exec(ctx, `SELECT pg_sleep(0.2)`); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, f.converge(adds(f.ledger(), "a", "b"), adds(ledger(f.testChain, "other"), "b", "a")))
	f.requireExact("ledger", "other")
}
