package main_test

import (
	"flag"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/evm/evmtest"
)

var faultSeed = flag.Uint64("faults.seed", 1, "the seed of TestFaults")

const (
	reorgBound = 256
	// history is long enough to have blocks on both sides of the reorg bound.
	history = 2 * reorgBound
)

// TestFaults runs the built example over HTTP against a node that misbehaves. Each scenario must end
// with exactly the transfers and balances of the final chain.
func TestFaults(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "erc20")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, ".").CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Logf("-faults.seed=%d", *faultSeed)

	// The scenarios mostly wait, so they all run at once, which t.Parallel would not allow.
	var scenarios sync.WaitGroup
	for name, scenario := range map[string]func(*rig){
		"random reorgs":                    randomReorgs,
		"shorter fork":                     shorterFork,
		"reorg before each call":           reorgBeforeEachCall,
		"reorgs between random calls":      reorgsBetweenRandomCalls,
		"backends 3 apart":                 laggingBackends(evmtest.Config{Lags: []uint64{0, 3}, ShortLogs: true, EmptyForUnknownHash: true}),
		"backends 3 apart in a batch":      laggingBackends(evmtest.Config{Lags: []uint64{0, 3}, ShortLogs: true, SplitBatches: true}),
		"backends 15000 apart":             laggingBackends(evmtest.Config{Lags: []uint64{0, 15_000}, ShortLogs: true, EmptyForUnknownHash: true}),
		"backends 15000 apart in a batch":  laggingBackends(evmtest.Config{Lags: []uint64{0, 15_000}, ShortLogs: true, SplitBatches: true}),
		"backends 15000 apart, no batches": laggingBackends(evmtest.Config{Lags: []uint64{0, 15_000}, ShortLogs: true, NoBatches: true}),
		"backends 3 apart and silent":      laggingBackends(evmtest.Config{Lags: []uint64{0, 3}, ShortLogs: true, SplitBatches: true, EmptyForUnknownHash: true}),
		"transport faults":                 transportFaults,
		"hung request":                     hang(evmtest.FaultHang),
		"hung body":                        hang(evmtest.FaultHangInBody),
		"killed again and again":           killedAgainAndAgain,
		"killed in a transaction":          killedInATransaction,
		"two copies racing":                twoCopiesRacing,
		"two copies following":             twoCopiesFollowing,
		"reorg past the bound":             reorgPastTheBound,
		"resyncing node":                   resyncingNode,
		"no idle transaction":              noIdleTransaction,
		"balances added":                   balancesAdded,
		"handover behind slow replies":     handoverBehindSlowReplies,
	} {
		scenarios.Go(func() { t.Run(name, func(t *testing.T) { scenario(newRig(t, binary, *faultSeed)) }) })
	}
	scenarios.Wait()
}

func randomReorgs(r *rig) {
	r.mine(history)
	r.start("-balances")
	for range 8 {
		for range 4 {
			r.churn()
			r.pause(100 * time.Millisecond)
		}
		r.awaitExact()
	}
	// The node goes from one fork to another and back.
	first := r.chain.Head()
	r.fork(3, 3)
	r.awaitExact()
	r.chain.SetHead(first)
	r.awaitExact()
}

func shorterFork(r *rig) {
	r.mine(history)
	r.start("-balances")
	r.awaitExact()
	for _, fork := range []struct{ depth, blocks int }{{10, 3}, {2, 1}, {1, 1}, {100, 1}} {
		r.fork(fork.depth, fork.blocks)
		r.awaitExact()
	}
}

// reorgBeforeEachCall lets the example find new blocks, and replaces them before the first call that
// it makes for them, then before the second, and so on.
func reorgBeforeEachCall(r *rig) {
	r.mine(history)
	r.start("-balances")
	r.awaitExact()
	for nth := range int64(8) {
		var calls atomic.Int64
		var forked atomic.Bool
		r.mine(3)
		r.node.Configure(func(c *evmtest.Config) {
			c.ForgetOrphans = nth%2 == 0
			c.Hook = func(evmtest.Call) *evmtest.Reply {
				if calls.Add(1) == nth+2 {
					r.fork(2+r.pick(4), 4)
					forked.Store(true)
				}
				return nil
			}
		})
		r.until("the fork is made", forked.Load)
		r.awaitExact()
	}
}

func reorgsBetweenRandomCalls(r *rig) {
	r.mine(history)
	var mu sync.Mutex
	left := 60
	r.node.Configure(func(c *evmtest.Config) {
		c.Hook = func(call evmtest.Call) *evmtest.Reply {
			mu.Lock()
			defer mu.Unlock()
			// Every poll finds a change, so that the example never rests.
			if left > 0 && (isPoll(call) || r.pick(16) == 0) {
				left--
				r.reorg()
			}
			return nil
		}
	})
	r.start("-balances")
	r.until("every fork is made", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return left == 0
	})
	r.awaitExact()
}

func isPoll(call evmtest.Call) bool {
	return call.Method == "eth_blockNumber" || call.Method == "eth_getBlockByNumber" && string(call.Params[0]) == `"latest"`
}

func laggingBackends(balancer evmtest.Config) func(*rig) {
	return func(r *rig) {
		r.chain.Fork(0, r.blocks(int(slices.Max(balancer.Lags)), 50)...)
		r.mine(history)
		balancer.Range.Max = 1000 // many ranges, each with its chance to meet the lagging backend
		r.node.Configure(func(c *evmtest.Config) { *c = balancer })
		r.start("-balances")
		for range 6 {
			r.awaitExact()
			r.churn()
		}
		r.awaitExact()
	}
}

func transportFaults(r *rig) {
	faults := []evmtest.Fault{
		evmtest.FaultBadGateway, evmtest.FaultHTML, evmtest.FaultCutOff,
		evmtest.FaultHalfJSON, evmtest.FaultReset, evmtest.FaultTooManyRequests,
	}
	var injected atomic.Int64
	r.mine(history)
	r.node.Configure(func(c *evmtest.Config) {
		c.Range.Max, c.Batch.Max, c.Shuffle, c.Timestamps = 100, 100, true, evmtest.TimestampAbsent
		c.Fault = func([]evmtest.Call) evmtest.Fault {
			if r.pick(4) > 0 {
				return evmtest.FaultNone
			}
			return faults[int(injected.Add(1)-1)%len(faults)]
		}
	})
	r.start("-balances")
	r.awaitExact()
	for rounds := 0; rounds < 3 || int(injected.Load()) < 2*len(faults); rounds++ {
		r.churn()
		r.awaitExact()
	}
}

// hang leaves the first request for logs unanswered for ever.
func hang(fault evmtest.Fault) func(*rig) {
	return func(r *rig) {
		var hung atomic.Bool
		r.mine(history)
		r.node.Configure(func(c *evmtest.Config) {
			c.Fault = func(calls []evmtest.Call) evmtest.Fault {
				forLogs := slices.ContainsFunc(calls, func(call evmtest.Call) bool { return call.Method == "eth_getLogs" })
				if forLogs && !hung.Swap(true) {
					return fault
				}
				return evmtest.FaultNone
			}
		})
		r.start("-balances")
		r.awaitExact()
		assert.True(r, hung.Load())
	}
}

func killedAgainAndAgain(r *rig) {
	// With a stop there is no lease to wait out after each kill.
	const last = 4 * history
	r.mine(history)
	r.node.Configure(func(c *evmtest.Config) { c.Range.Max = 40 })
	for round := range 20 {
		calls := r.node.Calls("eth_getLogs")
		c := r.start("-balances", "-to", strconv.Itoa(last))
		r.until("logs are requested", func() bool { return r.node.Calls("eth_getLogs") > calls })
		if round%4 == 3 {
			r.awaitHead()
			r.reorg()
		}
		r.pause(100 * time.Millisecond)
		r.kill(c)
		r.reorg()
		r.mine(1 + r.pick(50))
	}
	r.finishAt(last, r.start("-balances", "-to", strconv.Itoa(last)))
}

// killedInATransaction kills the example while it undoes a reorg and waits for a lock on one table.
func killedInATransaction(r *rig) {
	r.mine(history)
	c := r.start("-balances")
	for _, table := range []string{"erc20_balances", "erc20_transfers"} {
		r.awaitExact()
		lock, err := r.db.Pool.Begin(r.Context())
		require.NoError(r, err)
		defer lock.Rollback(r.Context()) //nolint:errcheck // only for a failed test
		_, err = lock.Exec(r.Context(), "LOCK TABLE "+table+" IN SHARE MODE")
		require.NoError(r, err)
		r.fork(5, 6)
		r.until("the example waits for the lock", func() bool {
			return r.holds("SELECT true FROM pg_stat_activity WHERE application_name = $1 AND wait_event = 'relation'", r.db.Schema)
		})
		r.kill(c)
		require.NoError(r, lock.Rollback(r.Context()))
		c = r.start("-balances")
	}
	r.awaitExact()
}

// twoCopiesRacing gives the copies a stop, so that they take no lease and both write.
func twoCopiesRacing(r *rig) {
	const last = 2 * history
	r.mine(history)
	r.node.Configure(func(c *evmtest.Config) { c.Range.Max = 40 })
	first, second := r.start("-balances", "-to", strconv.Itoa(last)), r.start("-balances", "-to", strconv.Itoa(last))
	for range 6 {
		for range 3 {
			r.churn()
			r.pause(100 * time.Millisecond)
		}
		r.awaitExact()
	}
	r.finishAt(last, first, second)
}

func twoCopiesFollowing(r *rig) {
	r.mine(history)
	copies := []*indexer{r.start("-balances"), r.start("-balances")}
	for _, c := range copies { // one of them holds the lease
		for range 3 {
			r.churn()
			r.awaitExact()
		}
		r.reorg()
		r.kill(c)
		r.start("-balances")
	}
	r.awaitExact()
}

func reorgPastTheBound(r *rig) {
	r.mine(history)
	c := r.start("-balances")
	r.awaitExact()
	r.fork(reorgBound, reorgBound)
	r.awaitExact()

	before, writers := r.chain.Blocks(), r.writers()
	r.fork(reorgBound+1, reorgBound+10)
	for restart := range 2 {
		if restart > 0 {
			c = r.start("-balances")
		}
		c.mayFail = true
		r.until("the example exits", c.exited)
		assert.Error(r, c.err)
		assert.Contains(r, c.log(), "nothing was deleted")
		require.NoError(r, r.checkTables(before))
		assert.Equal(r, writers, r.writers())
	}
}

func resyncingNode(r *rig) {
	r.chain.Fork(0, r.blocks(10_000, 50)...)
	r.mine(history)
	c := r.start("-balances")
	r.awaitExact()
	writers, head := r.writers(), r.chain.Head().Number

	for i, behind := range []uint64{10_000, reorgBound + 1, 100, 1} {
		var polls atomic.Int64
		r.node.Configure(func(c *evmtest.Config) {
			c.SyncedTo, c.ShortLogs = head-behind, true
			c.Hook = func(call evmtest.Call) *evmtest.Reply {
				if isPoll(call) {
					polls.Add(1)
				}
				return nil
			}
		})
		if i == 1 {
			r.interrupt(c)
			polls.Store(0)
			c = r.start("-balances")
		}
		r.until("the example has acted on the lower head", func() bool { return polls.Load() >= 3 })
		require.NoError(r, r.checkTables(r.chain.Blocks()))
		require.Equal(r, writers, r.writers())
	}
	r.node.Configure(func(c *evmtest.Config) { c.SyncedTo = 0 })
	r.mine(1)
	r.awaitExact()
}

const slowReply = 700 * time.Millisecond

// noIdleTransaction has the server end any transaction that waits for a reply, so that an example
// which needs one never finishes, and looks for any that comes close.
func noIdleTransaction(r *rig) {
	r.dbURL += "&idle_in_transaction_session_timeout=650"
	r.mine(history)
	r.node.Configure(func(c *evmtest.Config) { c.Latency = slowReply })

	var samples, idle int
	stop := r.every(50*time.Millisecond, func() {
		var sessions, found int
		assert.NoError(r, r.db.Pool.QueryRow(r.Context(), `SELECT count(*),
			count(*) FILTER (WHERE state LIKE 'idle in transaction%' AND state_change < now() - interval '550ms')
			FROM pg_stat_activity WHERE application_name = $1`, r.db.Schema).Scan(&sessions, &found))
		samples, idle = samples+sessions, idle+found
	})
	defer stop()
	c := r.start("-balances")
	r.awaitExact()
	r.fork(5, 6)
	r.awaitExact()
	stop()
	assert.Positive(r, samples)
	assert.Zero(r, idle, "a transaction sat idle")
	assert.NotContains(r, c.log(), "idle-in-transaction")
}
