package riversink_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/chainsinktest"
	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/chainsink/chainsink/riversink"
)

const patience = 2 * time.Minute

var quiet = slog.New(slog.DiscardHandler)

// The table has no key, so that a row written twice would stay.
const eventsTable = `CREATE TABLE events (height bigint, value bigint, writer text); CREATE INDEX ON events (height)`

type event struct{ Height, Value uint64 }

// newSource returns the same chain in every process.
func newSource(blocks, eventsPerBlock int) *chainsinktest.Chain[uint64] {
	source, random := &chainsinktest.Chain[uint64]{}, rand.New(rand.NewPCG(1, 2))
	for range blocks {
		values := make([]uint64, eventsPerBlock)
		for i := range values {
			values[i] = random.Uint64() >> 1
		}
		source.Mine(values...)
	}
	return source
}

// newIndex signs its rows as writer, and calls afterInsert, if set, in their transaction.
func newIndex(source *chainsinktest.Chain[uint64], writer string, afterInsert func(context.Context, chainsink.Range) error) chainsink.Index[event] {
	return chainsink.Index[event]{
		Name: "events", OrderIndependent: true, Undo: chainsink.Rows{Table: "events", Height: "height"},
		Feed: chainsinktest.Feed(source, nil, func(h chainsink.Header, value uint64) event { return event{h.Height, value} }),
		Destination: chainsink.InsertFunc[event](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[event]) error {
			err := bulk.Copy(ctx, tx, "events", []string{"height", "value", "writer"}, batch.Rows, func(w *bulk.Row, e *event) {
				w.Uint64(e.Height)
				w.Uint64(e.Value)
				w.Text(writer)
			})
			if err != nil || afterInsert == nil {
				return err
			}
			return afterInsert(ctx, batch.Range)
		}),
	}
}

// rig is a database with River's tables, and a client that only inserts.
type rig struct {
	*pgtest.DB
	t      testing.TB
	source *chainsinktest.Chain[uint64]
	client *river.Client[pgx.Tx]

	mu     sync.Mutex
	faults []string
}

func newRig(t testing.TB, source *chainsinktest.Chain[uint64]) *rig {
	r := &rig{DB: pgtest.New(t), t: t, source: source}
	migrator, err := rivermigrate.New(riverpgxv5.New(r.Pool), &rivermigrate.Config{Logger: quiet})
	require.NoError(t, err)
	_, err = migrator.Migrate(t.Context(), rivermigrate.DirectionUp, nil)
	require.NoError(t, err)
	r.exec(eventsTable)
	r.client, err = river.NewClient(riverpgxv5.New(r.Pool), &river.Config{Logger: quiet})
	require.NoError(t, err)
	return r
}

func (r *rig) exec(sql string) {
	_, err := r.Pool.Exec(r.t.Context(), sql)
	require.NoError(r.t, err)
}

func (r *rig) count(query string) (n int) {
	assert.NoError(r.t, r.Pool.QueryRow(r.t.Context(), "SELECT count(*) FROM "+query).Scan(&n))
	return n
}

func (r *rig) await(query string, atLeast int) {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return r.count(query) >= atLeast }, patience, 20*time.Millisecond, query)
}

func chainConfig(pool *pgxpool.Pool, schema string) chainsink.Config {
	return chainsink.Config{Name: "test", DB: pool, Schema: schema, MaxReorgDepth: 8, Logger: quiet}
}

func (r *rig) config() chainsink.Config {
	config := chainConfig(r.Pool, r.Schema)
	config.OnEvent = func(e chainsink.Event) {
		if fault, ok := e.(chainsink.Fault); ok {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.faults = append(r.faults, fault.Err.Error())
		}
	}
	return config
}

func (r *rig) chain(writer string, afterInsert func(context.Context, chainsink.Range) error) *chainsink.Chain {
	return chainsink.NewChain(r.config(), r.source, newIndex(r.source, writer, afterInsert))
}

func (r *rig) awaitFault(text string) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		r.mu.Lock()
		defer r.mu.Unlock()
		assert.Contains(t, strings.Join(r.faults, "\n"), text)
	}, patience, 20*time.Millisecond)
}

// coordinate runs a chain with its River backfill, until it converges or is stopped.
func (r *rig) coordinate(chain *chainsink.Chain, config riversink.Config) (wait func() error, stop func()) {
	config.Client = r.client
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	done := make(chan error, 1)
	go func() { done <- chainsink.Converge(ctx, chain, riversink.Backfill(chain, "events", config)) }()
	wait = sync.OnceValue(func() error { return <-done })
	stop = func() {
		cancel()
		_ = wait()
	}
	r.t.Cleanup(stop)
	return wait, stop
}

func workerConfig(workers *river.Workers) *river.Config {
	return &river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2}}, Logger: quiet,
		FetchCooldown: 5 * time.Millisecond, FetchPollInterval: 100 * time.Millisecond,
	}
}

func (r *rig) start(workers *river.Workers) {
	client, err := river.NewClient(riverpgxv5.New(r.Pool), workerConfig(workers))
	require.NoError(r.t, err)
	require.NoError(r.t, client.Start(r.t.Context()))
	r.t.Cleanup(func() { <-client.Stopped() })
}

func (r *rig) work(worker *riversink.Worker) {
	workers := river.NewWorkers()
	river.AddWorker(workers, worker)
	r.start(workers)
}

func workerFor(chains ...*chainsink.Chain) *riversink.Worker {
	return &riversink.Worker{Chains: chains}
}

// requireExact checks the table against the chain, and that the main task has taken over.
func (r *rig) requireExact() {
	r.t.Helper()
	var want []event
	for _, block := range r.source.Blocks() {
		for _, value := range block.Data {
			want = append(want, event{block.Height, value})
		}
	}
	rows, _ := r.Pool.Query(r.t.Context(), "SELECT height, value FROM events")
	got, err := pgx.CollectRows(rows, pgx.RowToStructByPos[event])
	require.NoError(r.t, err)
	surplus := map[event]int{}
	for _, e := range got {
		surplus[e]++
	}
	for _, e := range want {
		require.Equal(r.t, 1, surplus[e], "rows for %v", e)
	}
	require.Len(r.t, got, len(want))
	require.Equal(r.t, 1, r.count(r.Schema+".destinations WHERE name = 'events' AND task = 'main' AND status = 'success'"))
	require.Zero(r.t, r.count(r.Schema+".ranges"))
}
