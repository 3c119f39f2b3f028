package chainsink_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
)

// spied is a source that shows each request first.
type spied struct {
	*testChain
	spy func(context.Context, chainsink.Request[chainsinktest.Filter])
}

func (s spied) Load(ctx context.Context, r chainsink.Request[chainsinktest.Filter]) (spanOf, error) {
	s.spy(ctx, r)
	return s.testChain.Load(ctx, r)
}

func TestMainLoadsOnceForAll(t *testing.T) {
	f := newFixture(t, "second", "later")
	f.grow(1000)
	later := ledger(f.testChain, "later", "a")
	later.Start = 400
	var loaded atomic.Uint64
	source := spied{f.testChain, func(_ context.Context, r chainsink.Request[chainsinktest.Filter]) {
		loaded.Add(r.Len())
		assert.False(t, r.Backfill)
		assert.Equal(t, r.First >= 400, len(r.Filters) == 3)
		assert.Equal(t, r.First >= 990, r.Linked)
	}}
	require.NoError(t, chainsink.Converge(f.ctx(), chainsink.NewChain(f.config, source, f.ledger(), ledger(f.testChain, "second", "b"), later)))
	assert.Equal(t, uint64(1001), loaded.Load())
	f.requireExact("ledger")
	assert.Empty(t, f.rows("second"))
	assert.Equal(t, f.canonical(400, 1000), f.rows("later"))
}

func TestNewVersionIsBuiltBesideLiveAndHandedOver(t *testing.T) {
	f := newFixture(t, "v2")
	f.exec(`CREATE VIEW current AS TABLE ledger; CREATE TABLE handovers (rows bigint)`)
	f.grow(500)
	require.NoError(t, f.converge(f.ledger()))

	var live []bool
	v2 := then(ledger(f.testChain, "v2", "a"), func(_ context.Context, _ pgx.Tx, b chainsink.Batch[row]) error {
		live = append(live, b.Live)
		return nil
	})
	v2.OnHandover = func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `CREATE OR REPLACE VIEW current AS TABLE v2; INSERT INTO handovers SELECT count(*) FROM v2`)
		return err
	}
	release := make(chan struct{})
	source := spied{f.testChain, func(ctx context.Context, r chainsink.Request[chainsinktest.Filter]) {
		if r.Backfill && r.First > 0 {
			assert.Equal(t, []chainsinktest.Filter{{"a"}}, r.Filters)
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
	}}
	stop := f.follow(chainsink.NewChain(f.config, source, f.ledger(), v2))

	// The main task goes on, through a reorg, while the backfill is stuck.
	require.NoError(t, chainsink.WaitFor(f.ctx(), f.config, "v2", 0))
	f.ForkAt(498)
	f.grow(10)
	f.waitForHead("ledger")
	state := f.state("v2")
	assert.Equal(t, "1-backfill-v2", state.Task.String())
	assert.Equal(t, chainsink.StatusInProgress, state.Status)

	close(release)
	f.eventually(func() bool { return f.state("v2").Status == chainsink.StatusSuccess }, "handed over")
	f.grow(1)
	f.waitForHead("v2")
	require.ErrorIs(t, stop(), context.Canceled)
	assert.Equal(t, "1-main", f.state("v2").Task.String())
	assert.Equal(t, []string{"(507)"}, f.rows("handovers"))
	assert.Equal(t, len(live)-1, slices.Index(live, true))
	f.exec(`DROP TABLE ledger`)
	f.requireExact("current")
}

func TestRivalBackfillsInOtherProcessesExitOnHandover(t *testing.T) {
	f := newFixture(t, "late")
	f.grow(600)
	require.NoError(t, f.converge(f.ledger()))
	f.grow(3)
	f.config.ManualBackfills, f.config.MaxBatchBlocks = true, 20
	newChain := func() *chainsink.Chain { return f.chain(f.ledger(), ledger(f.testChain, "late")) }

	var backfills errgroup.Group
	var exited atomic.Int32
	for range 2 {
		backfills.Go(func() error {
			defer exited.Add(1)
			return chainsink.Follow(f.ctx(), newChain().Backfill("late"))
		})
	}
	require.NoError(t, chainsink.WaitFor(f.ctx(), f.config, "late", 600))
	seen := len(eventsOf[chainsink.HeadSeen](f))
	f.eventually(func() bool { return len(eventsOf[chainsink.HeadSeen](f)) > seen+4 }, "more steps")
	state := f.state("late")
	assert.Equal(t, uint64(601), state.Next, "a backfill never passes main")
	assert.Equal(t, chainsink.StatusInProgress, state.Status)
	assert.Zero(t, exited.Load(), "losing to a rival is no handover")

	f.ForkAt(595)
	f.grow(20)
	f.follow(newChain())
	require.NoError(t, backfills.Wait())
	f.requireExact("late")
}

func TestOthersCarryOnWithoutAFailedDestination(t *testing.T) {
	f := newFixture(t, "flaky", "dependent")
	f.grow(20)
	var broken atomic.Bool
	flaky := then(ledger(f.testChain, "flaky"), func(context.Context, pgx.Tx, chainsink.Batch[row]) error {
		if broken.Load() {
			return errBroken
		}
		return nil
	})
	dependent := ledger(f.testChain, "dependent")
	dependent.DependsOn = []string{"flaky"}
	f.config.OnError = func(err *chainsink.DestinationError) error {
		assert.ErrorIs(t, err, errBroken)
		return nil
	}
	f.follow(f.chain(f.ledger(), flaky, dependent))
	f.waitForHead("dependent")

	broken.Store(true)
	f.ForkAt(18)
	f.grow(300)
	f.waitForHead("ledger")
	f.eventually(func() bool { return f.state("flaky").Status == chainsink.StatusFailed }, "failed")
	assert.Equal(t, uint64(21), f.state("dependent").Next)

	// Both are on a fork that was orphaned long ago.
	broken.Store(false)
	f.waitForHead("dependent")
	f.requireExact("ledger", "flaky", "dependent")
}

func TestDependentIsInsertedAfterAndPrunedBefore(t *testing.T) {
	f := newFixture(t, "child")
	f.exec(`ALTER TABLE ledger ADD PRIMARY KEY (value); ALTER TABLE child ADD FOREIGN KEY (value) REFERENCES ledger`)
	child := ledger(f.testChain, "child")
	child.DependsOn = []string{"ledger"}
	f.grow(400)
	require.NoError(t, f.converge(child, f.ledger()))
	f.ForkAt(395)
	f.grow(7)
	require.NoError(t, f.converge(child, f.ledger()))
	f.requireExact("ledger", "child")

	assert.ErrorContains(t, f.chain(f.ledger()).Rewind(f.ctx(), "ledger", 50), `"child" depends on "ledger"`)
	assert.ErrorContains(t, f.chain().Remove(f.ctx(), "ledger"), `"child" depends on "ledger"`)
	require.NoError(t, f.chain(child, f.ledger()).Rewind(f.ctx(), "ledger", 50))
	assert.Equal(t, f.canonical(0, 49), f.rows("child"))
	require.NoError(t, f.converge(child, f.ledger()))
	f.requireExact("ledger", "child")
}

func TestDependentBehindAnOrphanedDependencyDoesNotHoldUpItsPrune(t *testing.T) {
	f := newFixture(t, "child")
	child := ledger(f.testChain, "child")
	child.DependsOn = []string{"ledger"}
	f.grow(20)
	require.NoError(t, f.converge(child, f.ledger()))
	f.grow(3)
	require.NoError(t, f.converge(f.ledger()))

	// The fork is where the child stands, and the head is far away when both run again.
	f.ForkAt(f.Next() - 3)
	f.grow(300)
	require.NoError(t, f.converge(child, f.ledger()))
	f.requireExact("ledger", "child")
}

func TestDependencyIsNotPrunedUnderADependentThatEndsOnEmptyHeights(t *testing.T) {
	for name, later := range map[string]int{"above its floor": 1, "at its floor": 30} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "child")
			f.grow(20)
			f.Skip(2)
			fork := f.Next()
			f.grow(1)
			require.NoError(t, f.converge(f.ledger()))

			// The child indexes up to the fork, and so passes the last block that the chains share.
			f.ForkAt(fork)
			f.grow(later)
			child := ledger(f.testChain, "child")
			child.DependsOn, child.Stop = []string{"ledger"}, new(fork-1)
			require.NoError(t, f.converge(child, f.ledger()))
			f.requireExact("ledger")
			assert.Equal(t, f.canonical(0, fork-1), f.rows("child"))
		})
	}
}

func TestADependentWaitsAsLongAsItsDependency(t *testing.T) {
	for name, hold := range map[string]func(*chainsink.Index[row]){
		"confirmations": func(x *chainsink.Index[row]) { x.Confirmations = 5 },
		"finality":      func(x *chainsink.Index[row]) { x.Finalized = true },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "reader")
			f.grow(30)
			f.Finalize(25)
			base, reader := f.ledger(), ledger(f.testChain, "reader")
			hold(&base)
			handedOver := false
			reader.DependsOn = []string{"ledger"}
			reader.OnHandover = func(context.Context, pgx.Tx) error {
				handedOver = true
				return nil
			}
			require.NoError(t, f.converge(base, reader))
			assert.Equal(t, f.canonical(0, 25), f.rows("reader"))
			assert.True(t, handedOver)
		})
	}
}

func TestABackfillGoesOnWhenItsStopIsRaised(t *testing.T) {
	f := newFixture(t, "added")
	f.grow(400)
	require.NoError(t, f.converge(f.ledger()))
	x := ledger(f.testChain, "added")
	x.Stop = new(uint64(200))
	require.NoError(t, chainsink.Converge(f.ctx(), f.chain(x).Backfill("added")))

	x.Stop = nil
	progress, err := f.chain(x).Backfill("added").Step(f.ctx())
	require.NoError(t, err)
	assert.False(t, progress.Finished, "there has been no handover")
	assert.Equal(t, chainsink.StatusInProgress, f.state("added").Status)
}

func TestAFailedDependentIsPrunedBeforeItsDependency(t *testing.T) {
	f := newFixture(t, "reader")
	f.exec(`ALTER TABLE ledger ADD PRIMARY KEY (value); ALTER TABLE reader ADD FOREIGN KEY (value) REFERENCES ledger`)
	f.config.OnError = func(*chainsink.DestinationError) error { return nil }
	f.grow(8)
	reader := ledger(f.testChain, "reader")
	reader.DependsOn = []string{"ledger"}
	require.NoError(t, f.converge(f.ledger(), reader))

	f.ForkAt(6)
	f.grow(5)
	broken := reader
	broken.Destination = chainsink.InsertFunc[row](func(context.Context, pgx.Tx, chainsink.Batch[row]) error { return errors.New("broken") })
	require.NoError(t, f.converge(f.ledger(), broken))
	f.requireExact("ledger")
	assert.Equal(t, f.canonical(0, 5), f.rows("reader"))
	assert.Equal(t, chainsink.StatusFailed, f.state("reader").Status)
	assert.Contains(t, f.state("reader").Error, "broken")

	require.NoError(t, f.converge(f.ledger(), reader))
	f.requireExact("reader")
}
