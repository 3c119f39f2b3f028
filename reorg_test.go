package chainsink_test

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
)

func TestForks(t *testing.T) {
	t.Parallel()
	// Block 20 is the head and heights 16 and 17 are empty. With a depth of 10, the floor is 11.
	for name, tc := range map[string]struct {
		at, skip uint64
		grow     int
		pruned   chainsink.Range
		tooDeep  bool
	}{
		"longer":                   {at: 19, grow: 5, pruned: chainsink.Range{First: 19, Last: 20}},
		"same height":              {at: 20, grow: 1, pruned: chainsink.Range{First: 20, Last: 20}},
		"shorter":                  {at: 13, grow: 1, pruned: chainsink.Range{First: 13, Last: 20}},
		"parent skips our tip":     {at: 20, skip: 1, grow: 1, pruned: chainsink.Range{First: 20, Last: 20}},
		"block at an empty height": {at: 17, grow: 1, pruned: chainsink.Range{First: 16, Last: 20}},
		"one inside the bound":     {at: 12, grow: 10, pruned: chainsink.Range{First: 12, Last: 20}},
		"at the bound":             {at: 11, grow: 11, pruned: chainsink.Range{First: 11, Last: 20}},
		"past the bound":           {at: 10, grow: 12, tooDeep: true},
		"past the bound, shorter":  {at: 5, grow: 6, tooDeep: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.grow(15)
			f.Skip(2)
			f.grow(3)
			require.NoError(t, f.converge(f.ledger()))
			before := f.rows("ledger")

			f.ForkAt(tc.at)
			f.Skip(tc.skip)
			f.grow(tc.grow)
			err := f.converge(f.ledger())
			if tc.tooDeep {
				assert.Equal(t, uint64(11), requireAs[*chainsink.DeepReorgError](t, err).Floor)
				assert.Equal(t, before, f.rows("ledger"))
				require.NoError(t, f.chain(f.ledger()).Rewind(f.ctx(), "ledger", 4))
				require.NoError(t, f.converge(f.ledger()))
			} else {
				require.NoError(t, err)
				require.Len(t, eventsOf[chainsink.Pruned](f), 1)
				assert.Equal(t, tc.pruned, eventsOf[chainsink.Pruned](f)[0].Range)
			}
			f.requireExact("ledger")
		})
	}
}

func TestSmallPrunesDoNotAddUp(t *testing.T) {
	f := newFixture(t)
	f.grow(30)
	require.NoError(t, f.converge(f.ledger()))
	for _, height := range []uint64{27, 24, 21} {
		f.ForkAt(height)
		f.grow(1)
		require.NoError(t, f.converge(f.ledger()))
	}
	f.ForkAt(20)
	f.grow(1)
	require.ErrorAs(t, f.converge(f.ledger()), new(*chainsink.DeepReorgError))
}

func TestNodeThatIsBehindProvesNothing(t *testing.T) {
	f := newFixture(t)
	f.grow(50)
	require.NoError(t, f.converge(f.ledger()))
	for _, lag := range []uint64{1, 10, 11, 50, 0} {
		f.Lag(lag)
		require.NoError(t, f.converge(f.ledger()))
		f.requireExact("ledger")
	}
	assert.Empty(t, eventsOf[chainsink.Pruned](f))
	assert.Contains(t, f.logs.String(), "the node is at block 0, behind block 50")
}

func TestForkUnderTheStartPrunesFromTheStart(t *testing.T) {
	f := newFixture(t)
	f.grow(30)
	x := f.ledger()
	x.Start = 28
	require.NoError(t, f.converge(x))
	f.ForkAt(25)
	f.grow(8)
	require.NoError(t, f.converge(x))
	assert.Equal(t, f.canonical(28, 32), f.rows("ledger"))
}

func TestForkUnderAStop(t *testing.T) {
	f := newFixture(t)
	f.grow(10)
	x := f.ledger()
	x.Stop = new(uint64(8))
	require.NoError(t, f.converge(x))
	f.ForkAt(7)
	f.grow(30)
	require.NoError(t, chainsink.Follow(f.ctx(), f.chain(x)))
	assert.Equal(t, f.canonical(0, 8), f.rows("ledger"))
}

func TestConfirmationsAndFinality(t *testing.T) {
	f := newFixture(t, "confirmed", "final", "prunable")
	f.grow(20)
	f.Finalize(9)
	confirmed, final, prunable := ledger(f.testChain, "confirmed"), ledger(f.testChain, "final"), ledger(f.testChain, "prunable")
	confirmed.Confirmations, final.Finalized, final.Undo = 3, true, nil
	prunable.Confirmations, prunable.PruneConfirmed = 1, true
	converge := func() error { return f.converge(f.ledger(), confirmed, final, prunable) }
	require.NoError(t, converge())

	f.ForkAt(18)
	f.grow(4)
	f.Finalize(12)
	require.NoError(t, converge())
	f.requireExact("ledger")
	assert.Equal(t, f.canonical(0, 18), f.rows("confirmed"))
	assert.Equal(t, f.canonical(0, 12), f.rows("final"))
	assert.Equal(t, f.canonical(0, 20), f.rows("prunable"))

	before := f.rows("confirmed")
	f.ForkAt(18)
	f.grow(6)
	err := converge()
	require.ErrorAs(t, err, new(*chainsink.DeepReorgError))
	assert.Equal(t, "confirmed", requireAs[*chainsink.DestinationError](t, err).Name)
	assert.Equal(t, before, f.rows("confirmed"))
}

func TestPruneAndReplacementShareATransaction(t *testing.T) {
	f := newFixture(t)
	f.grow(20)
	f.config.MaxBatchBlocks = 1
	require.NoError(t, f.converge(f.ledger()))
	before := f.rows("ledger")
	f.ForkAt(15)
	f.grow(6)

	listener, err := pgx.Connect(f.ctx(), f.db.URL)
	require.NoError(t, err)
	defer listener.Close(f.ctx())
	_, err = listener.Exec(f.ctx(), "LISTEN "+f.db.Schema)
	require.NoError(t, err)

	require.ErrorIs(t, f.converge(then(f.ledger(), func(context.Context, pgx.Tx, chainsink.Batch[row]) error { return errBroken })), errBroken)
	assert.Equal(t, before, f.rows("ledger"))
	require.NoError(t, f.converge(f.ledger()))
	f.requireExact("ledger")

	for _, action := range []string{"prune", "insert"} {
		sent, err := listener.WaitForNotification(f.ctx())
		require.NoError(t, err)
		var got chainsink.Notification
		require.NoError(t, json.Unmarshal([]byte(sent.Payload), &got))
		assert.Equal(t, chainsink.Notification{Chain: "1", Destination: "ledger", Action: action, First: 15, Last: 20}, got)
	}
}

func TestNoConnectionIsHeldWhileAForkIsSearched(t *testing.T) {
	f := newFixture(t)
	f.grow(20)
	require.NoError(t, f.converge(f.ledger()))
	f.ForkAt(12)
	f.grow(9)
	var calls atomic.Int32
	f.BeforeCall = func(context.Context, string) error {
		assert.Zero(t, f.db.Pool.Stat().AcquiredConns())
		if calls.Add(1) == 5 {
			return errors.New("the node fails in the middle")
		}
		return nil
	}
	require.NoError(t, f.converge(f.ledger()))
	assert.Greater(t, calls.Load(), int32(5))
	f.requireExact("ledger")
}

func TestTruncateInAJournaledTableIsRefusedByName(t *testing.T) {
	f := newFixture(t)
	f.exec(`ALTER TABLE ledger ADD PRIMARY KEY (value)`)
	f.grow(2)
	x := then(f.ledger(), func(ctx context.Context, tx pgx.Tx, _ chainsink.Batch[row]) error {
		_, err := tx.Exec(ctx, "TRUNCATE ledger")
		return err
	})
	x.Undo = chainsink.Journal{Table: "ledger"}
	assert.Contains(t, requireAs[*chainsink.TableError](t, f.converge(x)).Table, "ledger")
}

func TestBookkeepingStaysBoundedWhileFollowing(t *testing.T) {
	f := newFixture(t)
	f.exec(`ALTER TABLE ledger ADD PRIMARY KEY (value)`)
	x := f.ledger()
	x.Undo = chainsink.Journal{Table: "ledger"}
	chain := f.chain(x)
	f.grow(100)
	for range 30 {
		f.grow(2)
		require.NoError(t, chainsink.Converge(f.ctx(), chain))
		assert.Len(t, f.rows(f.db.Schema+".checkpoints"), 11)
		assert.Equal(t, []string{"(10)"}, f.query("SELECT count(DISTINCT height) FROM "+f.db.Schema+".journal"))
	}
}
