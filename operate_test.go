package chainsink_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
)

func TestRewindOfJournaledTablesEndsAtTheFloor(t *testing.T) {
	f := newFixture(t)
	f.exec(`ALTER TABLE ledger ADD PRIMARY KEY (value)`)
	f.grow(30)
	x := f.ledger()
	x.Undo = chainsink.Journal{Table: "ledger"}
	chain := f.chain(x)
	require.NoError(t, chainsink.Converge(f.ctx(), chain))

	assert.ErrorIs(t, chain.Rewind(f.ctx(), "ledger", 20), chainsink.ErrBeyondJournal)
	require.NoError(t, chain.Rewind(f.ctx(), "ledger", 99))
	f.requireExact("ledger")
	require.NoError(t, chain.Rewind(f.ctx(), "ledger", 21))
	assert.Equal(t, f.canonical(0, 20), f.rows("ledger"))
	require.NoError(t, chain.Reset(f.ctx(), "ledger"))
	assert.Empty(t, f.rows("ledger"))
	assert.Equal(t, chainsink.StatusNotStarted, f.state("ledger").Status)
	require.NoError(t, chainsink.Converge(f.ctx(), chain))
	f.requireExact("ledger")
}

func TestResetAdoptsNewSettingsAndStopsTheOld(t *testing.T) {
	f := newFixture(t)
	f.grow(30)
	old := make(chan error, 1)
	go func() { old <- chainsink.Follow(f.ctx(), f.chain(f.ledger())) }()
	f.waitForHead("ledger")

	x := f.ledger()
	x.Version, x.Start, x.Undo = 2, 10, chainsink.Journal{Table: "ledger"}
	f.exec(`ALTER TABLE ledger ADD PRIMARY KEY (value)`)
	require.NoError(t, f.chain(x).Reset(f.ctx(), "ledger"))
	assert.Equal(t, "version", requireAs[*chainsink.MismatchError](t, <-old).What)
	require.NoError(t, f.converge(x))
	assert.Equal(t, f.canonical(10, 30), f.rows("ledger"))
}

func TestRemoveStopsADestinationAndKeepsItsRows(t *testing.T) {
	f := newFixture(t, "old")
	f.grow(5)
	old := ledger(f.testChain, "old")
	stop := f.follow(f.chain(f.ledger(), old))
	f.waitForHead("old")

	require.NoError(t, f.chain().Remove(f.ctx(), "old"))
	f.grow(5)
	f.waitForHead("ledger")
	_ = stop()
	assert.Equal(t, f.canonical(0, 5), f.rows("old"))
	assert.Equal(t, chainsink.StatusRemoved, f.state("old").Status)
	require.ErrorAs(t, f.chain().Remove(f.ctx(), "absent"), new(*chainsink.ConfigError))

	assert.Equal(t, "status", requireAs[*chainsink.MismatchError](t, f.converge(old)).What)
	require.NoError(t, f.chain(old).Reset(f.ctx(), "old"))
	require.NoError(t, f.converge(old))
	f.requireExact("old")
}

func TestStartingOverOnAMuchShorterChain(t *testing.T) {
	for name, undo := range map[string]func(context.Context, *chainsink.Chain) error{
		"reset":  func(ctx context.Context, c *chainsink.Chain) error { return c.Reset(ctx, "ledger") },
		"rewind": func(ctx context.Context, c *chainsink.Chain) error { return c.Rewind(ctx, "ledger", 3) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.grow(50)
			require.NoError(t, f.converge(f.ledger()))
			f.ForkAt(3)
			f.grow(5)
			require.NoError(t, undo(f.ctx(), f.chain(f.ledger())))
			require.NoError(t, f.converge(f.ledger()))
			f.requireExact("ledger")
		})
	}
}
