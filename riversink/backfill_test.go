package riversink_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/riversink"
)

// A chain of 650 blocks has six whole shares.
var hundreds = riversink.Config{ShareBlocks: 100}

func newSmallRig(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, newSource(650, 2))
}

// behind puts the main task at the head, so that it cannot index the destination itself.
func (r *rig) behind() *rig {
	_, err := r.chain("", nil).Shares(r.t.Context(), "events", 100)
	require.NoError(r.t, err)
	return r
}

func TestWorkersIndexAndMainTakesOver(t *testing.T) {
	r := newSmallRig(t).behind()
	r.work(workerFor(r.chain("worker", nil)))
	wait, _ := r.coordinate(r.chain("main", nil), hundreds)
	require.NoError(t, wait())
	r.requireExact()
	assert.Zero(t, r.count("events WHERE height < 500 AND writer <> 'worker'"))
	assert.Empty(t, r.faults)
}

func TestJobTwiceLateAndAfterReset(t *testing.T) {
	r := newSmallRig(t)
	chain := r.chain("worker", nil)
	shares, err := chain.Shares(t.Context(), "events", 100)
	require.NoError(t, err)
	runAll := func() {
		var jobs sync.WaitGroup
		for _, share := range slices.Backward(slices.Concat(shares, shares)) {
			jobs.Go(func() {
				assert.NoError(t, workerFor(chain).Work(t.Context(), &river.Job[riversink.Args]{Args: riversink.Args{Chain: "test", Share: share}}))
			})
		}
		jobs.Wait()
	}

	runAll()
	require.Equal(t, 2*int(shares[len(shares)-1].Last), r.count("events"))
	require.NoError(t, chainsink.Converge(t.Context(), chain))
	runAll()
	r.requireExact()

	require.NoError(t, chain.Reset(t.Context(), "events"))
	runAll()
	require.Zero(t, r.count("events"))
	require.NoError(t, chainsink.Converge(t.Context(), chain))
	r.requireExact()
}

func TestRestartAddsNoJobsAndNoWorkerIsReported(t *testing.T) {
	r := newSmallRig(t).behind()
	_, stop := r.coordinate(r.chain("main", nil), hundreds)
	r.await("river_job", 6)
	stop()

	wait, _ := r.coordinate(r.chain("main", nil), riversink.Config{ShareBlocks: 100, StallAfter: time.Millisecond})
	r.awaitFault(`no worker has taken it from the queue "default"`)
	require.Equal(t, 6, r.count("river_job"))
	r.work(workerFor(r.chain("worker", nil)))
	require.NoError(t, wait())
	r.requireExact()
}

func TestLostJobsAreEnqueuedAgain(t *testing.T) {
	r := newSmallRig(t).behind()
	chain := r.chain("main", nil)
	wait, _ := r.coordinate(chain, hundreds)
	const queued = "river_job WHERE state = 'available'"
	r.await(queued, 6)

	jobs, err := r.client.JobList(t.Context(), river.NewJobListParams())
	require.NoError(t, err)
	for _, job := range slices.Backward(jobs.Jobs) {
		_, err := r.client.JobCancel(t.Context(), job.ID)
		require.NoError(t, err)
	}
	r.awaitFault("was cancelled")
	r.await(queued, 6)

	r.exec("UPDATE river_job SET state = 'discarded', finalized_at = now()")
	r.awaitFault("was discarded")
	r.await(queued, 6)

	r.exec("DELETE FROM river_job")
	r.awaitFault("was deleted")
	r.await(queued, 6)

	require.NoError(t, chain.Reset(t.Context(), "events"))
	r.await(queued+" AND args->>'generation' = '1'", 6)

	r.work(workerFor(r.chain("worker", nil)))
	require.NoError(t, wait())
	r.requireExact()
	assert.Zero(t, r.count("events WHERE height < 500 AND writer <> 'worker'"))
}

var errBadBlock = errors.New("bad block")

func failAt250(_ context.Context, heights chainsink.Range) error {
	if heights.First <= 250 && 250 <= heights.Last {
		return errBadBlock
	}
	return nil
}

func TestPermanentErrorReachesTheHost(t *testing.T) {
	r := newSmallRig(t).behind()
	r.work(workerFor(r.chain("worker", failAt250)))
	wait, _ := r.coordinate(r.chain("main", failAt250), hundreds)
	require.ErrorIs(t, wait(), errBadBlock)
	var failed *chainsink.DestinationError
	require.ErrorAs(t, wait(), &failed)
	assert.Equal(t, 1, r.count(r.Schema+".destinations WHERE status = 'failed'"))
	assert.Equal(t, 1, r.count("river_job WHERE state = 'cancelled' AND attempt = 1"))
}

func TestErrorOfOneWorkerIsReportedAndMadeGood(t *testing.T) {
	r := newSmallRig(t).behind()
	r.work(workerFor(r.chain("worker", failAt250)))
	wait, _ := r.coordinate(r.chain("main", nil), hundreds)
	require.NoError(t, wait())
	r.awaitFault("bad block")
	r.requireExact()
}

func TestPassingErrorIsRetried(t *testing.T) {
	r := newSmallRig(t).behind()
	var mended atomic.Bool
	r.work(workerFor(r.chain("worker", func(ctx context.Context, heights chainsink.Range) error {
		if mended.Load() {
			return nil
		}
		return chainsink.Transient(failAt250(ctx, heights))
	})))
	wait, _ := r.coordinate(r.chain("main", nil), riversink.Config{ShareBlocks: 100, MaxAttempts: 2})
	r.awaitFault("bad block")
	mended.Store(true)
	require.NoError(t, wait())
	r.requireExact()
	assert.Equal(t, 2, r.count("events WHERE height = 250 AND writer = 'worker'"))
}

func TestJobOutOfTimeKeepsItsAttempt(t *testing.T) {
	r := newSmallRig(t).behind()
	var hung atomic.Bool
	chain := r.chain("worker", func(ctx context.Context, heights chainsink.Range) error {
		if failAt250(ctx, heights) != nil && !hung.Swap(true) {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	r.work(&riversink.Worker{Chains: []*chainsink.Chain{chain}, JobTimeout: 2 * time.Second})
	wait, _ := r.coordinate(r.chain("main", nil), hundreds)
	require.NoError(t, wait())
	r.requireExact()
	assert.NotZero(t, r.count("river_job WHERE metadata ? 'snoozes'"))
	assert.Zero(t, r.count("river_job WHERE attempt > 1"))
}

func TestAJobThatNeverHasTimeIsReportedAsSuch(t *testing.T) {
	r := newSmallRig(t).behind()
	r.work(&riversink.Worker{Chains: []*chainsink.Chain{r.chain("worker", nil)}, JobTimeout: time.Nanosecond})
	r.coordinate(r.chain("main", nil), riversink.Config{ShareBlocks: 100, StallAfter: time.Millisecond})
	r.awaitFault("has run out of Worker.JobTimeout")
}

func TestWhatRiverAlwaysRefusesEndsTheRun(t *testing.T) {
	r := newSmallRig(t).behind()
	wait, _ := r.coordinate(r.chain("main", nil), riversink.Config{ShareBlocks: 100, Queue: "Back Fill"})
	assert.ErrorContains(t, wait(), "riversink.Config.Queue")

	r.exec("ALTER TABLE river_job RENAME TO elsewhere")
	wait, _ = r.coordinate(r.chain("main", nil), hundreds)
	assert.ErrorContains(t, wait(), "apply River's migrations")
}

func TestRefusals(t *testing.T) {
	r := newSmallRig(t)
	ordered := newIndex(r.source, "", nil)
	ordered.OrderIndependent = false
	chain, config := chainsink.NewChain(r.config(), r.source, ordered), riversink.Config{Client: r.client}
	for want, task := range map[string]chainsink.Task{
		"OrderIndependent":             riversink.Backfill(chain, "events", config),
		`no index "other"`:             riversink.Backfill(chain, "other", config),
		"riversink.Config.Client":      riversink.Backfill(chain, "events", riversink.Config{}),
		"riversink.Config.ShareBlocks": riversink.Backfill(chain, "events", riversink.Config{Client: r.client, ShareBlocks: 1 << 63}),
	} {
		assert.ErrorContains(t, chainsink.Converge(t.Context(), task), want)
	}
	job := &river.Job[riversink.Args]{Args: riversink.Args{Chain: "other"}}
	assert.ErrorContains(t, workerFor(chain).Work(t.Context(), job), `chain "other"`)
}

func TestSharesAreNotHeldBackByAnotherDestination(t *testing.T) {
	r := newSmallRig(t)
	r.exec("CREATE TABLE others (height bigint PRIMARY KEY)")
	other := newIndex(r.source, "", nil)
	other.Name, other.Undo = "other", chainsink.Rows{Table: "others", Height: "height"}
	shares, err := chainsink.NewChain(r.config(), r.source, newIndex(r.source, "", nil), other).Shares(t.Context(), "events", 100)
	require.NoError(t, err)
	assert.Len(t, shares, 7)
}
