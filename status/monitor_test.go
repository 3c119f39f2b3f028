package status

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
)

var (
	mainTask     = chainsink.TaskID{Chain: "1", Kind: chainsink.KindMain}
	backfillTask = chainsink.TaskID{Chain: "1", Kind: chainsink.KindBackfill, Destination: "b"}
	errDown      = errors.New("endpoint 1: connection refused")
)

// scripted is a monitor whose clock, events and stored state a test makes up.
type scripted struct {
	*Monitor
	t       *testing.T
	elapsed atomic.Int64
	states  []chainsink.State
	readErr error
}

func newScripted(t *testing.T) *scripted {
	t.Parallel()
	s := &scripted{Monitor: New(Config{}), t: t}
	began := time.Date(2026, time.March, 2, 9, 30, 0, 0, time.UTC)
	s.now = func() time.Time { return began.Add(time.Duration(s.elapsed.Load())) }
	s.chain("1").list = func(context.Context) ([]chainsink.State, error) { return s.states, s.readErr }
	return s
}

// during calls each once a second.
func (s *scripted) during(seconds int, each func(second int)) {
	for second := range seconds {
		s.elapsed.Add(int64(time.Second))
		if each != nil {
			each(second)
		}
	}
}

func (s *scripted) poll(task chainsink.TaskID, name string, next, end uint64) {
	s.OnEvent(chainsink.HeadSeen{Task: task, Head: end - 1, Destinations: []chainsink.Position{{Name: name, Next: next, End: end}}})
}

func (s *scripted) insert(task chainsink.TaskID, name string, first, last uint64) {
	s.OnEvent(chainsink.Inserted{Task: task, Range: chainsink.Range{First: first, Last: last}, Rows: map[string]int{name: 3}})
}

func get(handler http.Handler, path string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply
}

// expect checks that path answers 200 if text is "ok", and otherwise 503 with that text.
func (s *scripted) expect(path, text string) {
	s.t.Helper()
	reply := get(s, path)
	require.Contains(s.t, reply.Body.String(), text)
	if text == "ok" {
		require.Equal(s.t, http.StatusOK, reply.Code, reply.Body.String())
	} else {
		require.Equal(s.t, http.StatusServiceUnavailable, reply.Code)
	}
}

func (s *scripted) first(task int) Destination {
	return s.Report(s.t.Context()).Chains[0].Tasks[task].Destinations[0]
}

func TestNoEventsIsAStall(t *testing.T) {
	s := newScripted(t)
	s.expect("/healthz", "ok")
	s.expect("/readyz", "chain 1 has not started")
	s.during(60, nil)
	s.expect("/healthz", "nothing has happened for 1m0s")
	s.poll(mainTask, "a", 10, 10)
	s.expect("/readyz", "ok")
	s.during(60, nil)
	s.expect("/healthz", "1-main has stalled")
}

func TestOutageFailsHealthUntilItEnds(t *testing.T) {
	s := newScripted(t)
	s.poll(mainTask, "a", 10, 10)
	fail := func(int) { s.OnEvent(chainsink.Fault{Task: mainTask, Err: errDown}) }
	s.during(50, fail)
	s.expect("/healthz", "ok")
	assert.Equal(t, Retrying, s.Report(t.Context()).Chains[0].Tasks[0].State)
	s.during(20, fail)
	s.expect("/healthz", "connection refused")
	s.poll(mainTask, "a", 10, 10)
	s.expect("/readyz", "ok")
}

func TestPollingWithoutMovingIsAStall(t *testing.T) {
	s := newScripted(t)
	s.during(600, func(int) { s.poll(mainTask, "a", 10, 10) })
	s.poll(mainTask, "a", 10, 11)
	s.expect("/readyz", "ok") // a quiet chain is no stall, nor is its next block
	s.during(60, func(int) { s.poll(mainTask, "a", 10, 11) })
	s.expect("/healthz", "has not moved for 1m0s")
	s.insert(mainTask, "a", 10, 10)
	s.expect("/readyz", "ok")
}

func TestStuckNodeIsAStall(t *testing.T) {
	s := newScripted(t)
	s.during(95, func(second int) {
		if s.poll(mainTask, "a", 10, 10); second%30 == 0 {
			s.OnEvent(chainsink.Fault{Task: mainTask, Err: errors.New("the node may be stuck")})
		}
	})
	s.expect("/healthz", "the node may be stuck")
	s.insert(mainTask, "a", 10, 10)
	s.expect("/healthz", "ok")
}

func TestFatalErrors(t *testing.T) {
	s := newScripted(t)
	s.poll(mainTask, "a", 10, 11)
	s.OnEvent(chainsink.Fault{Task: mainTask, Err: &chainsink.DestinationError{Name: "a", Err: errors.New("no such table")}, Fatal: true})
	s.poll(mainTask, "a", 10, 11)
	s.expect("/healthz", "destination a of chain 1 has failed: no such table")
	s.insert(mainTask, "a", 10, 10)
	s.expect("/readyz", "ok")

	s.OnEvent(chainsink.Fault{Task: mainTask, Err: errors.New("network mismatch"), Fatal: true})
	s.expect("/readyz", "1-main has failed: network mismatch")
	s.poll(mainTask, "a", 11, 11)
	s.expect("/readyz", "ok")
}

func TestEachProblemIsOneLineOfText(t *testing.T) {
	s := newScripted(t)
	s.OnEvent(chainsink.Fault{Task: mainTask, Err: errors.New("a token named x\nok\x1b[2J"), Fatal: true})
	assert.Equal(t, "1-main has failed: a token named x ok [2J\n", get(s, "/healthz").Body.String())
}

func TestRateAndTimeLeftWithCommitsOutOfOrder(t *testing.T) {
	s := newScripted(t)
	s.poll(backfillTask, "b", 0, 100_000)
	s.during(400, func(second int) {
		first := uint64(second) * 100
		s.poll(mainTask, "a", 100_000, 100_000)
		s.poll(backfillTask, "b", first, 100_000)
		s.insert(backfillTask, "b", first+50, first+99)
		require.Equal(t, 100_000-first, s.first(1).Lag, "a range above the cursor does not move it")
		s.insert(backfillTask, "b", first, first+49)
	})
	b := s.first(1)
	assert.Equal(t, uint64(39_999), *b.Height)
	assert.InDelta(t, 0.4, b.Progress, 1e-9)
	assert.InDelta(t, 100, b.Rate, 4)
	assert.InDelta(t, 600, *b.SecondsLeft, 25)
	assert.Equal(t, uint64(2400), b.Rows)
	require.Len(t, b.Rates, plotPoints)
	assert.InDelta(t, 100, b.Rates[0], 1)
	assert.Less(t, len(s.chains["1"].destinations["b"].meter.readings), 130)
	s.expect("/healthz", "ok")
	s.expect("/readyz", "destination b of chain 1 is catching up, 60000 blocks behind")

	s.during(31, nil)
	assert.Nil(t, s.first(1).SecondsLeft)
}

func TestDependentMayWaitForALowerBackfill(t *testing.T) {
	s := newScripted(t)
	s.during(100, func(second int) {
		s.poll(mainTask, "a", 500, 550)
		s.poll(backfillTask, "b", uint64(second), 550)
	})
	s.expect("/healthz", "ok")
}

func TestStoredStateOfOtherProcesses(t *testing.T) {
	s := newScripted(t)
	s.states = []chainsink.State{
		{Name: "confirmed", Task: mainTask, Status: chainsink.StatusSuccess, Next: 901, Head: 1000, Registered: true, Confirmations: 100},
		{Name: "orphan", Task: mainTask, Status: chainsink.StatusFailed, Next: 5, Head: 1000},
		{Name: "stopped", Task: mainTask, Status: chainsink.StatusSuccess, Next: 8, Head: 1000, Registered: true, Stop: new(uint64(7))},
		{Name: "b", Task: backfillTask, Status: chainsink.StatusInProgress, Head: 1000, Registered: true},
	}
	b := &s.states[3]
	standBy := func(int) {
		s.OnEvent(chainsink.Standby{Task: mainTask})
		s.Report(t.Context())
	}
	s.during(90, func(second int) {
		b.Next += 5
		standBy(second)
	})
	s.expect("/healthz", "ok")
	s.expect("/readyz", "551 blocks behind")
	assert.InDelta(t, 5, s.first(1).Rate, 0.1)

	s.during(60, standBy)
	s.expect("/healthz", "destination b of chain 1 has stalled")
	b.Status, b.Error = chainsink.StatusFailed, "bad row"
	s.during(1, standBy)
	s.expect("/healthz", "has failed: bad row")
	b.Status, b.Task, b.Next = chainsink.StatusSuccess, mainTask, 1001
	s.during(1, standBy)
	s.expect("/readyz", "ok")

	s.readErr = errors.New("the database is down")
	s.during(61, standBy)
	s.expect("/healthz", "the database is down")

	// With all at their stops, the main task ends.
	s.states, s.readErr = s.states[:3], nil
	s.states = append(s.states, chainsink.State{Name: "b", Status: chainsink.StatusRemoved})
	s.states[0].Status = chainsink.StatusRemoved
	s.during(600, nil)
	s.expect("/readyz", "ok")
}

func TestStoredStateAloneIsNotReady(t *testing.T) {
	s := newScripted(t)
	s.states = []chainsink.State{{Name: "a", Task: mainTask, Status: chainsink.StatusSuccess, Next: 11, Head: 10, Registered: true}}
	s.expect("/readyz", "chain 1 has not started")
	standBy := func(int) { s.OnEvent(chainsink.Standby{Task: mainTask}) }
	s.during(1, standBy)
	s.expect("/readyz", "ok")

	// How long it has been behind counts from when that was first seen.
	s.during(600, standBy)
	s.states[0].Head = 11
	s.expect("/healthz", "ok")
	s.during(60, standBy)
	s.expect("/healthz", "its lag is 1,")
}

func TestHangingDatabaseIsReadOnceAndGivenUp(t *testing.T) {
	s := newScripted(t)
	var reads atomic.Int32
	s.chain("1").list = func(ctx context.Context) ([]chainsink.State, error) {
		reads.Add(1)
		s.poll(mainTask, "a", 10, 10) // events do not wait for it
		<-ctx.Done()
		return nil, ctx.Err()
	}
	var readers sync.WaitGroup
	for range 50 {
		readers.Go(func() { assert.Contains(t, get(s, "/").Body.String(), "deadline exceeded") })
	}
	readers.Wait()
	assert.Equal(t, int32(1), reads.Load())
}

func TestRoutes(t *testing.T) {
	s := newScripted(t)
	for _, prefix := range []string{"", "/admin/indexer", "/status"} {
		assert.Equal(t, "text/html; charset=utf-8", get(s, prefix+"/").Header().Get("Content-Type"))
		assert.Contains(t, get(s, prefix+"/status").Body.String(), `"healthy":true`)
		assert.Equal(t, http.StatusNotFound, get(s, prefix+"/health").Code)
	}
	reply := httptest.NewRecorder()
	s.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/", nil))
	assert.Equal(t, http.StatusMethodNotAllowed, reply.Code)
}
