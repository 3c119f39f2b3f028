package chainsink_test

import (
	"context"
	"errors"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
)

// then returns an index that runs more after each insert.
func then(x chainsink.Index[row], more chainsink.InsertFunc[row]) chainsink.Index[row] {
	first := x.Destination
	x.Destination = chainsink.InsertFunc[row](func(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
		if err := first.Insert(ctx, tx, b); err != nil {
			return err
		}
		return more(ctx, tx, b)
	})
	return x
}

func TestFailingDestinationRollsBackAndReachesTheCaller(t *testing.T) {
	f := newFixture(t)
	f.grow(3)
	var chain *chainsink.Chain
	for message, fault := range map[string]func(context.Context, pgx.Tx) error{
		"broken on purpose":     func(context.Context, pgx.Tx) error { return errBroken },
		"panic: oh no":          func(context.Context, pgx.Tx) error { panic("oh no") },
		"ends this transaction": func(ctx context.Context, tx pgx.Tx) error { return tx.Commit(ctx) },
		"after a statement of its transaction had failed": func(ctx context.Context, tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, "SELECT 1/0")
			return nil
		},
		"without closing its rows": func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Query(ctx, "SELECT 1")
			return err
		},
		"with rows open": func(ctx context.Context, tx pgx.Tx) error {
			_, _ = tx.Query(ctx, "SELECT 1")
			return errors.New("with rows open\x00\xff")
		},
		"cannot be called from a handler": func(ctx context.Context, _ pgx.Tx) error { return chain.Reset(ctx, "ledger") },
	} {
		chain = f.chain(then(f.ledger(), func(ctx context.Context, tx pgx.Tx, _ chainsink.Batch[row]) error { return fault(ctx, tx) }))
		err := chainsink.Follow(f.ctx(), chain)
		require.ErrorContains(t, requireAs[*chainsink.DestinationError](t, err), message)
		assert.Empty(t, f.rows("ledger"))
		state := f.state("ledger")
		assert.Equal(t, chainsink.StatusFailed, state.Status)
		assert.Contains(t, state.Error, message)
		assert.Zero(t, state.Next)
	}

	require.NoError(t, f.converge(f.ledger()))
	f.requireExact("ledger")
	assert.Equal(t, []string{`(success,"")`}, f.query("SELECT status, error FROM "+f.db.Schema+".destinations"))
}

func TestDecoderFaults(t *testing.T) {
	f := newFixture(t)
	f.grow(40)
	x := f.ledger()
	x.Feed = chainsinktest.Feed(f.testChain, nil, func(h chainsink.Header, e event) row {
		if h.Height == 35 {
			panic("bad block")
		}
		return row{h.Height, e}
	})
	assert.Contains(t, string(requireAs[*chainsink.PanicError](t, f.converge(x)).Stack), "TestDecoderFaults")
	assert.Equal(t, f.canonical(0, f.state("ledger").Next-1), f.rows("ledger"), "what came before is kept")

	var tries atomic.Int32
	x = f.ledger()
	x.Prepare = func(context.Context, []row) error {
		if tries.Add(1) < 5 {
			return chainsink.Transient(errors.New("the other service is down"))
		}
		return nil
	}
	require.NoError(t, f.converge(x))
	f.requireExact("ledger")
}

type spanOf = chainsink.Span[[]event]

// tampered is a source that changes what it loads.
type tampered struct {
	*testChain
	change func(*spanOf)
}

func (s tampered) Load(ctx context.Context, r chainsink.Request[chainsinktest.Filter]) (spanOf, error) {
	span, err := s.testChain.Load(ctx, r)
	if err == nil {
		s.change(&span)
	}
	return span, err
}

func TestSourceThatBreaksItsContractWritesNothing(t *testing.T) {
	f := newFixture(t)
	f.grow(4)
	require.NoError(t, f.converge(f.ledger()))
	before := f.rows("ledger")
	check := func(changes map[string]func(*spanOf)) {
		for reason, change := range changes {
			err := chainsink.Converge(f.ctx(), chainsink.NewChain(f.config, tampered{f.testChain, change}, f.ledger()))
			assert.Contains(t, requireAs[*chainsink.ContractError](t, err).Reason, reason)
			assert.Equal(t, before, f.rows("ledger"))
		}
	}

	f.grow(5)
	check(map[string]func(*spanOf){
		"returned the range 6-9":  func(s *spanOf) { s.First++ },
		"returned the range 5-10": func(s *spanOf) { s.Last++ },
		"past its end":            func(s *spanOf) { s.Last-- },
		"block 7 does not build":  func(s *spanOf) { s.Blocks = append(s.Blocks[:1], s.Blocks[2:]...) },
		"leaves out its tip":      func(s *spanOf) { s.Blocks = s.Blocks[:2] },
		"differs from its tip":    func(s *spanOf) { s.Tip.Hash[0]++ },
	})
	f.grow(40)
	check(map[string]func(*spanOf){
		"out of order":          func(s *spanOf) { s.Blocks[1], s.Blocks[2] = s.Blocks[2], s.Blocks[1] },
		"outside the span":      func(s *spanOf) { s.Blocks[0].Height = s.First - 1 },
		"still calls canonical": func(s *spanOf) { s.Parent[0]++; s.Blocks[0].Parent = s.Parent },
	})
}

func TestPassingFaultsAreRetriedAndLogged(t *testing.T) {
	f := newFixture(t)
	f.grow(30)
	var calls, inserts atomic.Int32
	f.BeforeCall = func(context.Context, string) error {
		if n := calls.Add(1); n < 10 && n%2 == 1 {
			return errors.New("the node hiccuped")
		}
		return nil
	}
	require.NoError(t, f.converge(then(f.ledger(), func(ctx context.Context, tx pgx.Tx, _ chainsink.Batch[row]) (err error) {
		switch inserts.Add(1) {
		case 1:
			_, err = tx.Exec(ctx, `DO $$ BEGIN RAISE 'deadlock detected' USING ERRCODE = '40P01'; END $$`)
		case 2:
			_, err = tx.Exec(ctx, `SELECT pg_terminate_backend(pg_backend_pid())`)
			err = errors.New("unwrapped: " + err.Error())
		}
		return err
	})))
	f.requireExact("ledger")
	for _, text := range []string{"the node hiccuped", "deadlock detected", "terminating connection"} {
		assert.Contains(t, f.logs.String(), text)
	}
}

func TestDeadNodeStopsNoOtherChain(t *testing.T) {
	f := newFixture(t, "other")
	var dead atomic.Bool
	dead.Store(true)
	second, config := &testChain{ID: "second"}, f.config
	config.Name = "2"
	second.BeforeCall = func(context.Context, string) error {
		if dead.Load() {
			return errors.New("connection refused")
		}
		return nil
	}
	f.follow(f.chain(f.ledger()), chainsink.NewChain(config, second, ledger(second, "other")))
	f.grow(3)
	f.waitForHead("ledger")
	f.eventually(func() bool {
		return strings.Contains(f.logs.String(), `task=2-main error="identify the network: connection refused"`)
	}, "logged")

	dead.Store(false)
	require.NoError(t, chainsink.WaitFor(f.ctx(), config, "other", second.Mine().Height))
	dead.Store(true)
	f.grow(3)
	f.waitForHead("ledger")
}

func TestCancellingReturnsWhileConnectionsHang(t *testing.T) {
	f := newFixture(t)
	f.grow(3)
	var w wire
	pool := w.pool(t, f.db.URL, 4)
	f.config.DB = pool
	frozen := make(chan struct{})
	stop := f.follow(f.chain(then(f.ledger(), func(ctx context.Context, tx pgx.Tx, _ chainsink.Batch[row]) error {
		w.frozen.Store(true)
		close(frozen)
		_, err := tx.Exec(ctx, "SELECT 1")
		return err
	})))
	<-frozen
	// Nothing would ever end the wait, so any bound shows that cancelling did.
	began := time.Now()
	assert.ErrorIs(t, stop(), context.Canceled)
	assert.Less(t, time.Since(began), 10*time.Second)
	w.cutAll()
	pool.Close()
	assert.Empty(t, f.rows("ledger"))
}

func TestNoGoroutineIsLeftBehind(t *testing.T) {
	f := newFixture(t, "late")
	f.grow(300)
	latest := f.ledger()
	latest.Start = chainsink.Latest
	var hung atomic.Bool
	f.BeforeCall = func(ctx context.Context, method string) error {
		if method == "Load" {
			hung.Store(true)
			<-ctx.Done()
		}
		return nil
	}
	var stop func() error
	pprof.Do(t.Context(), pprof.Labels("leak", "check"), func(context.Context) { stop = f.follow(f.chain(latest, ledger(f.testChain, "late"))) })
	ours := func() bool {
		var profile strings.Builder
		assert.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
		for stack := range strings.SplitSeq(profile.String(), "\n\n") {
			if strings.Contains(stack, `"leak":"check"`) && strings.Contains(stack, "chainsink/chainsink.") {
				return true
			}
		}
		return false
	}
	f.eventually(hung.Load, "a load hangs")
	assert.True(t, ours())
	assert.ErrorIs(t, stop(), context.Canceled)
	assert.False(t, ours())
}

func TestLoadingRunsAheadWithinItsBuffer(t *testing.T) {
	f := newFixture(t)
	for range 5000 {
		f.Mine()
	}
	for range 400 {
		f.Mine(make([]event, 9)...)
	}
	// The source counts a dense block as 1,000 bytes, and cuts its replies as real ones do.
	f.config.MaxBufferBytes, f.config.MaxLoads = 100_000, 4
	var waiting, most atomic.Int64
	source := tampered{f.testChain, func(s *spanOf) {
		if len(s.Blocks) > 10 {
			s.Blocks, s.Bytes = s.Blocks[:10], 10_000
			s.Tip = s.Blocks[9].Header
			s.Last = s.Tip.Height
		}
	}}
	x := then(f.ledger(), func(_ context.Context, _ pgx.Tx, b chainsink.Batch[row]) error {
		time.Sleep(20 * time.Millisecond)
		most.Store(max(most.Load(), waiting.Load()))
		waiting.Add(-int64(len(b.Rows)))
		return nil
	})
	x.Prepare = func(_ context.Context, rows []row) error {
		waiting.Add(int64(len(rows)))
		return nil
	}
	require.NoError(t, chainsink.Converge(f.ctx(), chainsink.NewChain(f.config, source, x)))
	assert.Len(t, f.rows("ledger"), 3600)
	assert.Greater(t, most.Load(), int64(20*9), "loading ran ahead")
	assert.Less(t, most.Load()-waiting.Load(), int64(140*9), "by no more than the buffer and the loads in flight")
}
