package status_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/chainsink/chainsink/status"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestLeaderAndStandby(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	_, err := db.Pool.Exec(t.Context(), "CREATE TABLE events (height bigint PRIMARY KEY)")
	require.NoError(t, err)
	var nodeDown, broken atomic.Bool
	source := &chainsinktest.Chain[int]{BeforeCall: func(context.Context, string) error {
		if nodeDown.Load() {
			return errors.New("the node is down")
		}
		return nil
	}}
	for range 500 {
		source.Mine(1)
	}

	var replicas sync.WaitGroup
	t.Cleanup(replicas.Wait)
	replica := func(config status.Config) http.Handler {
		monitor := status.New(config)
		chain := chainsink.NewChain(chainsink.Config{
			Name: "1", DB: db.Pool, Schema: db.Schema, Logger: slog.New(slog.DiscardHandler), OnEvent: monitor.OnEvent,
			OnError: func(*chainsink.DestinationError) error { return nil },
		}, source, chainsink.Index[int]{
			Name: "events", Undo: chainsink.Rows{Table: "events", Height: "height"},
			Feed: chainsinktest.Feed(source, nil, func(_ chainsink.Header, e int) int { return e }),
			Destination: chainsink.InsertFunc[int](func(context.Context, pgx.Tx, chainsink.Batch[int]) error {
				if broken.Load() {
					return errors.New("a bad row")
				}
				return nil
			}),
		})
		monitor.Add(chain)
		replicas.Go(func() { assert.ErrorIs(t, chainsink.Follow(t.Context(), chain), context.Canceled) })
		return monitor
	}
	await := func(handler http.Handler, check func(*assert.CollectT, status.Report, status.Task)) {
		t.Helper()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			reply := httptest.NewRecorder()
			handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/status", nil))
			var report status.Report
			require.NoError(t, json.Unmarshal(reply.Body.Bytes(), &report))
			check(t, report, report.Chains[0].Tasks[0])
		}, time.Minute, 20*time.Millisecond)
	}
	readyAt := func(height uint64, state status.State) func(*assert.CollectT, status.Report, status.Task) {
		return func(t *assert.CollectT, report status.Report, main status.Task) {
			require.True(t, report.Ready, report.Problems)
			assert.Equal(t, state, main.State)
			assert.Equal(t, &height, main.Destinations[0].Height)
		}
	}

	leader := replica(status.Config{StallAfter: time.Second})
	await(leader, readyAt(500, status.Running))
	standby := replica(status.Config{})
	await(standby, readyAt(500, status.Standby))

	source.ForkAt(499)
	source.Mine(2)
	await(leader, func(t *assert.CollectT, report status.Report, _ status.Task) {
		require.Len(t, report.Chains[0].Reorgs, 1)
		assert.Equal(t, uint64(2), report.Chains[0].Reorgs[0].Depth)
	})
	await(standby, readyAt(499, status.Standby))

	broken.Store(true)
	source.Mine(3)
	for _, handler := range []http.Handler{leader, standby} {
		await(handler, func(t *assert.CollectT, report status.Report, _ status.Task) {
			require.False(t, report.Healthy)
			assert.Contains(t, report.Problems[0], "a bad row")
		})
	}
	broken.Store(false)
	await(leader, readyAt(500, status.Running))
	await(standby, readyAt(500, status.Standby))

	nodeDown.Store(true)
	await(leader, func(t *assert.CollectT, report status.Report, main status.Task) {
		assert.False(t, report.Healthy)
		assert.Equal(t, status.Stalled, main.State)
	})
	nodeDown.Store(false)
	await(leader, readyAt(500, status.Running))
}
