package chainsink_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/pgtest"
)

// TestModel drives two rival processes through forks, gaps, lagging heads, crashes, lost commit
// replies, backfills, failures and an operator's changes. Whenever they converge, the tables must
// equal a fresh index of the chain, and in the end a fork under the floor must change nothing.
//
// For a longer search: go test -run TestModel -rapid.checks 200 -rapid.seed 0
func TestModel(t *testing.T) {
	t.Parallel()
	for _, batchSize := range []uint64{1, 7, 1000} {
		t.Run(fmt.Sprint("batch size ", batchSize), func(t *testing.T) {
			t.Parallel()
			db, fresh := pgtest.New(t), pgtest.New(t)
			rapid.Check(t, func(t *rapid.T) {
				w := newWorld(t, db, fresh, batchSize)
				defer w.pool.Close()
				for range 40 {
					w.act()
				}
				w.checkConverged()
				w.checkDeepFork()
			})
		})
	}
}

type world struct {
	t         *rapid.T
	db, fresh *pgtest.DB
	wire      wire
	pool      *pgxpool.Pool

	batchSize, depth, stop uint64
	starts                 map[string]uint64
	bothClocks             bool
	indexes                map[string]chainsink.Index[row]
	processes              [2]*process

	broken  atomic.Bool
	watched map[string]uint64
	floors  map[string]uint64
	shares  []chainsink.Share

	// interruption runs before the source call at which callsLeft reaches zero.
	callsLeft    atomic.Int64
	interruption func() error

	// mu guards the making of blocks.
	mu      sync.Mutex
	chain   *testChain
	random  *rand.Rand
	highest uint64
}

type process struct {
	chain *chainsink.Chain
	names []string
	tasks []chainsink.Task
}

func newWorld(t *rapid.T, db, fresh *pgtest.DB, batchSize uint64) *world {
	w := &world{t: t, db: db, fresh: fresh, batchSize: batchSize, chain: newTestChain(), starts: map[string]uint64{}, watched: map[string]uint64{}, floors: map[string]uint64{}}
	// Rapid favours small values, which would make for dull histories. So it draws only the seed.
	w.random = rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), batchSize))
	w.pool = w.wire.pool(t, db.URL, 8)
	w.depth, w.bothClocks = 2+w.upTo(5), w.upTo(1) == 0
	w.chain.BeforeCall = func(context.Context, string) error {
		if w.callsLeft.Add(-1) == 0 {
			return w.interruption()
		}
		return nil
	}
	w.mine(w.depth + 4 + w.upTo(20))
	for _, name := range append(modelLedgers, "state", "clock") {
		if name != "ledger" && w.upTo(2) == 0 {
			w.starts[name] = w.upTo(w.highest)
		}
	}
	w.stop = w.starts["bounded"] + w.upTo(w.highest)
	w.indexes = w.modelIndexes()
	w.empty(db)
	w.restart(0)
	w.restart(1)
	return w
}

func (w *world) upTo(n uint64) uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.Uint64N(n + 1)
}

func pick[T any](w *world, from []T) T { return from[w.upTo(uint64(len(from)-1))] }

func (w *world) empty(db *pgtest.DB) {
	schema := query(w.t, db.Pool, "SELECT current_schema()")[0]
	sql := fmt.Sprintf("DROP SCHEMA IF EXISTS %[1]s, %[2]s CASCADE; CREATE SCHEMA %[1]s;", schema[1:len(schema)-1], db.Schema) + modelState
	for _, name := range modelLedgers {
		sql += ledgerTable(name)
	}
	_, err := db.Pool.Exec(context.Background(), sql)
	require.NoError(w.t, err)
}

// mine adds n blocks, some after empty heights.
func (w *world) mine(n uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	topics := []string{"a", "a", "b", "b", "c", "c", "k0", "k1", "k2", "k3", "k4", "k5"}
	for range n {
		if w.random.IntN(6) == 0 {
			w.chain.Skip(1 + w.random.Uint64N(2))
		}
		events := make([]event, w.random.IntN(2)*w.random.IntN(6))
		for i := range events {
			events[i] = event{topics[w.random.IntN(len(topics))], 1 + w.random.Int64N(1000)}
		}
		w.highest = max(w.highest, w.chain.Mine(events...).Height)
	}
}

// fork replaces blocks within the bound, with a chain that may be shorter, as long or longer.
func (w *world) fork() {
	height := w.highest + 1 - w.depth + w.upTo(w.depth-1)
	w.t.Logf("fork at %d of %d", height, w.chain.Next()-1)
	w.chain.ForkAt(height)
	w.mine(1 + w.upTo(w.depth))
}

func (w *world) newChain(pool *pgxpool.Pool, schema string, batchSize uint64, names []string) *chainsink.Chain {
	var indexes []chainsink.Registration
	for _, name := range names {
		indexes = append(indexes, w.indexes[name])
	}
	chain := chainsink.NewChain(chainsink.Config{
		Name: "1", DB: pool, Schema: schema, MaxReorgDepth: w.depth, MaxBatchBlocks: batchSize, Logger: slog.New(slog.DiscardHandler),
		MaxBufferBytes: pick(w, []int{2000, 0, 0}),
		OnError: func(err *chainsink.DestinationError) error {
			if errors.Is(err, errBroken) {
				return nil
			}
			return err
		},
	}, w.chain, indexes...)
	chain.SetHandoverGap(4)
	return chain
}

func (w *world) everyName() []string { return slices.Sorted(maps.Keys(w.indexes)) }

// restart replaces a process with one that has forgotten everything, and has other destinations.
func (w *world) restart(i int) {
	p := &process{names: slices.DeleteFunc(w.everyName(), func(name string) bool { return name != "ledger" && w.upTo(3) == 0 })}
	p.chain = w.newChain(w.pool, w.db.Schema, w.batchSize, p.names)
	for _, name := range p.names {
		p.tasks = append(p.tasks, p.chain.Backfill(name))
	}
	w.processes[i] = p
	w.t.Logf("process %d has %v", i, p.names)
}

// work is a step of one of a process's tasks, or a share.
func (w *world) work(i int) func(context.Context) error {
	p := w.processes[i]
	if len(w.shares) > 0 && slices.Contains(p.names, "unordered") && w.upTo(3) == 0 {
		share := pick(w, w.shares)
		w.t.Logf("process %d: %+v", i, share)
		return func(ctx context.Context) error { return p.chain.IndexShare(ctx, share) }
	}
	task := chainsink.Task(p.chain)
	var behind []chainsink.Task
	for _, state := range w.states() {
		if at := slices.Index(p.names, state.Name); at >= 0 && (state.Task.Kind == chainsink.KindBackfill || state.Name == "watched") {
			behind = append(behind, p.tasks[at])
		}
	}
	if len(behind) > 0 && w.upTo(1) == 0 {
		task = pick(w, behind)
	}
	w.t.Logf("process %d: %s", i, task.ID())
	return func(ctx context.Context) error {
		_, err := task.Step(ctx)
		return err
	}
}

func (w *world) states() []chainsink.State {
	states, err := w.newChain(w.db.Pool, w.db.Schema, 0, nil).List(context.Background())
	require.NoError(w.t, err)
	return states
}

// step does some work of one process, with something going wrong in the middle of it.
func (w *world) step() {
	i := int(w.upTo(1))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	stepCtx, crash := context.WithCancel(ctx)
	defer crash()
	work, call := w.work(i), int64(1+w.upTo(4))

	var rivalErr error
	interrupt := func(what string, interruption func() error) {
		w.t.Logf("  before call %d: %s", call, what)
		w.interruption = interruption
		w.callsLeft.Store(call)
	}
	switch w.upTo(8) {
	case 0:
		interrupt("a fork", func() error { w.fork(); return nil })
	case 1, 2:
		rival := w.work(1 - i)
		interrupt("the rival's work", func() error { rivalErr = rival(ctx); return nil })
	case 3:
		interrupt("a crash", func() error { crash(); return nil })
	case 4:
		interrupt("a fault of the node", func() error { return errors.New("node fault") })
	case 5:
		w.t.Logf("  a cut connection")
		w.wire.cutIn.Store(int64(1 + w.upTo(60)))
	case 6:
		w.t.Logf("  a lost commit reply")
		w.wire.loseCommitIn.Store(int64(1 + w.upTo(3)))
	}
	err := work(stepCtx)
	w.callsLeft.Store(0)
	w.wire.cutIn.Store(0)
	w.wire.loseCommitIn.Store(0)

	require.NoError(w.t, ctx.Err())
	require.False(w.t, chainsink.IsPermanent(rivalErr), "%v", rivalErr)
	if stepCtx.Err() != nil || err != nil && w.upTo(1) == 0 {
		w.restart(i)
	}
	require.False(w.t, chainsink.IsPermanent(err) && stepCtx.Err() == nil, "%v", err)
}

// operate makes one of an operator's changes.
func (w *world) operate() {
	ctx := context.Background()
	chain, name := w.newChain(w.db.Pool, w.db.Schema, 0, w.everyName()), pick(w, w.everyName())
	var err error
	switch height := w.upTo(w.highest); w.upTo(4) {
	case 0:
		// A destination on an orphaned fork must be rewound to before it.
		height = min(height, w.floors[name], w.floors["counts"])
		w.t.Logf("rewind %s to %d", name, height)
		if err = chain.Rewind(ctx, name, height); errors.Is(err, chainsink.ErrBeyondJournal) || errors.Is(err, chainsink.ErrNotReached) {
			err = nil
		}
		clear(w.floors)
	case 1:
		w.t.Logf("reset %s", name)
		if _, exists := w.floors[name]; exists && name != "ledger" && name != "watched" && w.upTo(1) == 0 {
			require.NoError(w.t, chain.Remove(ctx, name))
		}
		err = chain.Reset(ctx, name)
		clear(w.floors)
	case 2:
		key := fmt.Sprint("k", w.upTo(5))
		w.t.Logf("watch %s from %d", key, height)
		if from, ok := w.watched[key]; !ok || height < from {
			w.watched[key] = height
		}
		err = chain.Watch(ctx, "watched", height, []byte(key))
	default:
		var shares []chainsink.Share
		shares, err = chain.Shares(ctx, "unordered", 1+w.upTo(6))
		w.shares = append(w.shares, shares...)
	}
	require.NoError(w.t, err)
}

func (w *world) act() {
	switch roll := w.upTo(39); {
	case roll < 5:
		w.mine(1 + w.upTo(3))
	case roll < 6:
		w.mine(w.depth + w.upTo(10))
	case roll < 11:
		w.fork()
	case roll < 12:
		w.chain.Lag(pick(w, []uint64{0, 0, 1, 3, 100}))
		w.chain.LimitLoads(pick(w, []uint64{0, 1, 3}))
	case roll < 13:
		w.broken.Store(!w.broken.Load())
	case roll < 14:
		w.restart(int(w.upTo(1)))
	case roll < 17:
		w.operate()
	case roll < 18:
		w.checkConverged()
	default:
		w.step()
	}

	for _, state := range w.states() {
		require.GreaterOrEqual(w.t, state.Floor, w.floors[state.Name], "the floor of %s fell", state.Name)
		w.floors[state.Name] = state.Floor
	}
}

func (w *world) converge(chain *chainsink.Chain) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return chainsink.Converge(ctx, chain)
}

// checkConverged lets two processes race to the head, and compares every table.
func (w *world) checkConverged() {
	w.t.Logf("converge")
	w.chain.Lag(0)
	w.broken.Store(false)
	// Converge waits for a stop, and a chain that ends below a start proves nothing about it.
	for w.chain.Next() <= max(w.stop, slices.Max(append(slices.Collect(maps.Values(w.starts)), 0))) {
		w.mine(1)
	}
	var racers errgroup.Group
	for range 2 {
		chain := w.newChain(w.pool, w.db.Schema, w.batchSize, w.everyName())
		racers.Go(func() error { return w.converge(chain) })
	}
	require.NoError(w.t, racers.Wait(), "%+v", w.states())

	for _, state := range w.states() {
		require.Equal(w.t, chainsink.StatusSuccess, state.Status, state.Name)
		end := w.chain.Next()
		if state.Name == "confirmed" {
			require.GreaterOrEqual(w.t, state.Next+w.depth, end)
			end = min(state.Next, w.highest+1-w.depth)
		}
		if slices.Contains(modelLedgers, state.Name) {
			require.Equal(w.t, w.expected(state.Name, end), dump(w.t, w.db.Pool, state.Name), state.Name)
		}
	}

	w.empty(w.fresh)
	require.NoError(w.t, w.converge(w.newChain(w.fresh.Pool, w.fresh.Schema, 0, []string{"state", "clock"})))
	for _, table := range []string{"accounts", "notes", "trace", "clock"} {
		require.Equal(w.t, dump(w.t, w.fresh.Pool, table), dump(w.t, w.db.Pool, table), table)
	}
	require.Equal(w.t, dump(w.t, w.fresh.Pool, w.fresh.Schema+".timers"), dump(w.t, w.db.Pool, w.db.Schema+".timers"))
}

func (w *world) checkDeepFork() {
	snapshot := func() (all []string) {
		for _, table := range append(modelLedgers, "accounts", "notes", "trace", "clock") {
			all = append(all, fmt.Sprint(table, dump(w.t, w.db.Pool, table)))
		}
		return all
	}
	for w.chain.Next() <= w.highest {
		w.mine(1)
	}
	require.NoError(w.t, w.converge(w.newChain(w.pool, w.db.Schema, w.batchSize, w.everyName())))
	before := snapshot()

	w.chain.ForkAt(w.highest - w.depth - w.upTo(1))
	for end := w.highest + w.upTo(2); w.chain.Next() <= end; {
		w.chain.Mine(event{"a", 1})
	}
	// Confirmations, a stop or committed ranges would refuse the fork wherever the others' floors were.
	prunable := []string{"ledger", "counts", "running", "factory", "state", "clock"}
	err := w.converge(w.newChain(w.pool, w.db.Schema, w.batchSize, prunable))
	require.ErrorAs(w.t, err, new(*chainsink.DeepReorgError))
	require.Equal(w.t, before, snapshot())
}
