package chainsink_test

import (
	"context"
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
