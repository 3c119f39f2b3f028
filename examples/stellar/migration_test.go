package main

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/stellar"
	st "github.com/chainsink/chainsink/stellar/stellartest"
)

var allCursors = []string{"SEP41-history", "SEP41-current-state", "COUNTER-history", "COUNTER-current-state"}

func (x indexer) checkAgainst(t *testing.T, w *world, historyStart, stateStart uint64) {
	history, balances, allowances := w.expected(historyStart, stateStart)
	require.NotEmpty(t, allowances)
	assert.Equal(t, history, x.lines(t, `
		SELECT format('%s %s %s %s>%s %s', ledger, token, kind, sender, recipient, amount) FROM sep41_history ORDER BY operation_id, event_index`))
	assert.ElementsMatch(t, balances, x.lines(t, `SELECT concat_ws(' ', token, holder, balance, ledger) FROM sep41_balances`))
	assert.ElementsMatch(t, allowances, x.lines(t, `SELECT concat_ws(' ', token, owner, spender, amount, live_until, ledger) FROM sep41_allowances`))
}

// knownFrom returns a run that knew the protocols from its first ledger.
func knownFrom(t *testing.T, node *st.Node, first, last uint64) indexer {
	x := newIndexer(t, node).starting(first)
	x.to, x.run = &last, chainsink.Converge
	require.NoError(t, x.everything(patient(t)))
	return x
}

// The world has contracts and code older than every start, upgrades into and out of the protocol
// before, between and after the starts, deployments during the backfills, and failed transactions.
func TestMigrationEqualsARunThatAlwaysKnew(t *testing.T) {
	t.Parallel()
	for seed, starts := range []struct{ live, state uint64 }{{100, 20}, {30, 110}} {
		t.Run(fmt.Sprint(starts), func(t *testing.T) {
			t.Parallel()
			w := newWorld(uint64(seed))
			w.growTo(260)
			node := serve(t, &w.chain, st.Config{})
			x := newIndexer(t, node)
			x.config.MaxBatchBlocks = 23
			ctx := patient(t)

			require.NoError(t, x.oldRelease().migrate(ctx, 0))
			stopOld := background(t, x.oldRelease().starting(starts.live).live)
			x.await(t, w.head, "live")
			require.NoError(t, x.migrate(ctx, 0))
			require.NoError(t, x.setUp(ctx))
			w.growTo(300) // The old release records these after the backlog was classified.
			x.await(t, w.head, "live")
			stopOld()
			background(t, x.live)

			// Two copies of each backfill begin at once, and a ledger closes at each of their commits.
			commits := make(chan struct{}, 1)
			rival := x
			rival.config.OnEvent = func(event chainsink.Event) {
				if _, ok := event.(chainsink.Inserted); ok {
					select {
					case commits <- struct{}{}:
					default:
					}
				}
			}
			backfills, running := errgroup.WithContext(ctx)
			for range 2 {
				backfills.Go(func() error { return rival.backfillHistory(running) })
				backfills.Go(func() error { return rival.starting(starts.state).backfillState(running) })
			}
			go func() { _ = backfills.Wait() }()
			for running.Err() == nil && w.head < 340 {
				select {
				case <-commits:
					w.growTo(w.head + 1)
				case <-running.Done():
				}
			}
			require.NoError(t, backfills.Wait())
			assert.Equal(t, []string{"success"}, x.lines(t, `SELECT DISTINCT status FROM protocol_statuses`))
			w.growTo(350)
			x.await(t, w.head, allCursors...)

			x.checkAgainst(t, w, starts.live, starts.state)
			for first, tables := range map[uint64][]string{
				starts.live:  {"sep41_history", "counter_history"},
				starts.state: {"sep41_balances", "sep41_allowances", "counters"},
			} {
				reference := knownFrom(t, node, first, w.head)
				for _, table := range tables {
					all := "SELECT t::text FROM " + table + " t ORDER BY 1"
					assert.NotEmpty(t, x.lines(t, all))
					assert.Equal(t, reference.lines(t, all), x.lines(t, all), table)
				}
			}
			assert.Empty(t, x.lines(t, `SELECT wasm_hash::text FROM code EXCEPT SELECT wasm_hash::text FROM code_protocols`), "a gap in classification")
		})
	}
}

// tokenStory is a chain on which tests script one token, indexed by a release without protocols.
type tokenStory struct {
	indexer
	t     *testing.T
	chain *st.Chain
	node  *st.Node
	head  uint64
}

func newStory(t *testing.T) *tokenStory {
	chain := new(st.Chain)
	node := serve(t, chain, st.Config{})
	s := &tokenStory{indexer: newIndexer(t, node), t: t, chain: chain, node: node}
	s.chosen = []protocol{sep41}
	require.NoError(t, s.migrate(t.Context(), 0))
	return s
}

func mint(amount int64) st.Action {
	return st.Emit(demoToken, st.Int128(amount), st.Symbol("mint"), st.Address(demoHolders[0]))
}

// at closes empty ledgers, and then the given one with the actions.
func (s *tokenStory) at(ledger uint64, actions ...st.Action) {
	for max(s.head, 1)+1 < ledger {
		s.head = uint64(s.chain.CloseLedger())
	}
	s.head = uint64(s.chain.CloseLedger(actions...))
}

// ingest runs the old release from a ledger to the head, and then protocol-setup.
func (s *tokenStory) ingest(from uint64) {
	stop := background(s.t, s.oldRelease().starting(from).live)
	s.await(s.t, s.head, "live")
	stop()
	require.NoError(s.t, s.setUp(s.t.Context()))
}

func (s *tokenStory) balance() []string {
	return s.lines(s.t, `SELECT balance || ' ' || complete FROM sep41_balances JOIN protocol_contracts ON contract_id = token`)
}

func (s *tokenStory) stateStatus() []string {
	return s.lines(s.t, `SELECT status || ' ' || next_ledger FROM protocol_statuses WHERE protocol_id = 'SEP41' AND kind = 'current-state'`)
}

func TestSetupClassifiesTheBacklog(t *testing.T) {
	t.Parallel()
	s := newStory(t)
	s.at(2, st.Upload(tokenCode), st.Upload(counterCode), st.Upload([]byte("no module")), st.Upload(st.WASM(nil)))
	s.at(3, st.ArchiveCode(st.WASM(nil)))
	stop := background(t, s.oldRelease().live)
	s.await(t, 3, "live")
	stop()

	status := `SELECT classification_status FROM protocols ORDER BY id`
	s.node.Configure(func(c *st.Config) {
		c.Hook = func(st.Call) *st.Error { return &st.Error{Code: -32603, Message: "down"} }
	})
	require.ErrorContains(t, s.setUp(t.Context()), "down")
	assert.Equal(t, []string{"not_started", "failed"}, s.lines(t, status))
	s.node.Configure(func(c *st.Config) { c.Hook = nil })
	require.NoError(t, s.setUp(t.Context()))
	assert.Equal(t, []string{"not_started", "success"}, s.lines(t, status))

	verdicts := `SELECT count(*) || ' examined, ' || count(*) FILTER (WHERE matches) FROM code_protocols WHERE protocol_id = 'SEP41'`
	assert.Equal(t, []string{"3 examined, 1"}, s.lines(t, verdicts))
	background(t, s.live)
	s.at(4, st.RestoreCode(st.WASM(nil)), st.Upload(st.WASM(st.Spec(append(tokenFunctions, increment)...))))
	s.await(t, 4, "live")
	assert.Equal(t, []string{"5 examined, 2"}, s.lines(t, verdicts))
}

func TestBackfillWaitsForLiveIngestion(t *testing.T) {
	t.Parallel()
	s := newStory(t)
	s.at(200)
	s.ingest(2)
	s.at(210, st.Upload(tokenCode), st.Deploy(demoToken, tokenCode), mint(7))

	polls := make(chan struct{})
	waiting := s.starting(2)
	waiting.config.OnEvent = func(event chainsink.Event) {
		if seen, ok := event.(chainsink.HeadSeen); ok && len(seen.Destinations) > 0 && seen.Destinations[0].Next > 200 {
			select {
			case polls <- struct{}{}:
			default:
			}
		}
	}
	backfill, running := errgroup.WithContext(patient(t))
	backfill.Go(func() error { return waiting.backfillState(running) })
	for range 3 {
		select {
		case <-polls:
		case <-running.Done():
			require.NoError(t, context.Cause(running))
		}
	}
	assert.Equal(t, []string{"in_progress 201"}, s.stateStatus())

	background(t, s.live)
	require.NoError(t, backfill.Wait())
	assert.Equal(t, []string{"7 true"}, s.balance())
}

func TestArchivedCodeIsReadFromItsUpload(t *testing.T) {
	t.Parallel()
	s := newStory(t)
	s.at(5, st.Upload(tokenCode), st.Deploy(demoToken, tokenCode))
	s.at(40, mint(7))
	s.at(200, st.ArchiveCode(tokenCode), st.ArchiveContract(demoToken))
	s.ingest(100)
	background(t, s.live)
	s.config.MaxBatchBlocks = 10
	require.NoError(t, s.starting(2).backfillState(patient(t)))
	assert.Equal(t, []string{"7 true"}, s.balance())
}

func TestWhatTheNodeCannotTellFailsUntilRestored(t *testing.T) {
	t.Parallel()
	s := newStory(t)
	s.chain.Seed(st.Upload(tokenCode), st.Deploy(demoToken, tokenCode))
	s.at(10, mint(7))
	s.at(200, st.ArchiveCode(tokenCode), st.ArchiveContract(demoToken))
	s.ingest(100)
	background(t, s.live)
	backfill := func() error { return s.starting(2).backfillState(patient(t)) }

	require.ErrorContains(t, backfill(), "cannot tell which code contract "+demoToken+" ran at ledger 10")
	assert.Contains(t, s.stateStatus()[0], "failed")
	s.at(201, st.RestoreContract(demoToken))
	require.ErrorContains(t, backfill(), "no longer has code")
	s.at(202, st.RestoreCode(tokenCode), mint(1))
	s.await(t, 202, "live")
	require.NoError(t, backfill())
	assert.Equal(t, []string{"8 false"}, s.balance())
}

// Another backfill has noted the contract's code at ledger 10 and got no further. This one starts
// after an upgrade that nobody has seen, so it must not trust that row.
func TestOldSightingsAreNotTrusted(t *testing.T) {
	t.Parallel()
	s := newStory(t)
	s.chain.Seed(st.Upload(tokenCode), st.Upload(counterCode), st.Deploy(demoToken, counterCode))
	s.at(20, st.Deploy(demoToken, tokenCode))
	s.at(40, mint(7))
	s.at(200)
	s.ingest(100)
	other, seen := migration{counter.id, currentState, 2, 100}, emitter{demoToken, stellar.Position{Ledger: 10, Tx: 1, Op: 1}}
	require.NoError(t, s.identify(t.Context(), other, []emitter{seen}, nil))
	assert.Equal(t, []string{"COUNTER"}, s.lines(t, `SELECT protocol_id FROM protocol_contracts`))

	background(t, s.live)
	require.NoError(t, s.starting(30).backfillState(patient(t)))
	assert.Equal(t, []string{"7 false"}, s.balance())
}

func TestALateStartIsFlaggedAndCanBeReset(t *testing.T) {
	t.Parallel()
	s := newStory(t)
	s.at(5, st.Upload(tokenCode), st.Deploy(demoToken, tokenCode), mint(10))
	s.at(15, st.Emit(demoToken, st.Int128(3), st.Symbol("burn"), st.Address(demoHolders[0])))
	s.at(200)
	s.ingest(2)
	background(t, s.live)
	ctx := patient(t)

	assert.ErrorIs(t, s.starting(1).backfillState(ctx), chainsink.ErrPruned)
	assert.ErrorIs(t, s.starting(999).backfillState(ctx), chainsink.ErrNotReached)
	require.NoError(t, s.starting(10).backfillState(ctx))
	assert.Equal(t, []string{"-3 false"}, s.balance())
	assert.ErrorContains(t, s.starting(5).backfillState(ctx), "began at ledger 10")

	again := s.starting(5)
	again.reset = true
	require.NoError(t, again.backfillState(ctx))
	assert.Equal(t, []string{"7 true"}, s.balance())
}
