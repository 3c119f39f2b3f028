// Package status shows how chains fare: as a page, as JSON, and as health and readiness checks.
//
// A [Monitor] learns from the events of this process's tasks, and from the stored state, which also
// covers what other processes do.
package status

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/chainsink/chainsink"
)

// Config holds the settings of a [Monitor]. The zero value is ready to use.
type Config struct {
	// StallAfter is how long a task may get nowhere before health fails. Default: one minute.
	StallAfter time.Duration

	// ReadyLag is how many blocks a destination that has caught up may fall back and still be ready.
	// Blocks that wait for confirmations or finality do not count. Default: 32.
	ReadyLag uint64
}

// A Monitor keeps what is known of some chains, and serves it over HTTP. It is safe for concurrent
// use, and starts no goroutine that outlasts a call.
type Monitor struct {
	config Config
	now    func() time.Time

	// reading is held while the stored state is read, and guards readAt.
	reading sync.Mutex
	readAt  time.Time

	mu     sync.Mutex
	chains map[string]*chain
}

const (
	// The stored state is read on demand: at most once in readEvery, and for at most readTimeout.
	readEvery   = time.Second
	readTimeout = 800 * time.Millisecond

	reorgsKept    = 10
	longestReason = 2000
)

// New returns a monitor. Give it each chain's events, and [Monitor.Add] the chain.
func New(config Config) *Monitor {
	config.StallAfter = cmp.Or(config.StallAfter, time.Minute)
	config.ReadyLag = cmp.Or(config.ReadyLag, 32)
	return &Monitor{config: config, now: time.Now, chains: map[string]*chain{}}
}

// Add makes the monitor expect chains to make progress from now on, and read their stored state.
func (m *Monitor) Add(chains ...*chainsink.Chain) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range chains {
		m.chain(c.ID().Chain).list = c.List
	}
}

// OnEvent is for [chainsink.Config.OnEvent]. It does not wait for the database or for a reader.
func (m *Monitor) OnEvent(event chainsink.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	switch e := event.(type) {
	case chainsink.HeadSeen:
		m.chain(e.Task.Chain).headSeen(e, now)
	case chainsink.Inserted:
		m.chain(e.Task.Chain).inserted(e, now)
	case chainsink.Pruned:
		m.chain(e.Task.Chain).pruned(e, now)
	case chainsink.Fault:
		m.chain(e.Task.Chain).faulted(e, now)
	case chainsink.Standby:
		t := m.chain(e.Task.Chain).heardFrom(e.Task, now)
		t.standby, t.faults = true, streak{}
	}
}

func (m *Monitor) chain(name string) *chain {
	if m.chains[name] == nil {
		m.chains[name] = &chain{name: name, aliveAt: m.now(), tasks: map[chainsink.TaskID]*task{}, destinations: map[string]*destination{}}
	}
	return m.chains[name]
}

// readStored makes callers share one reading, so that none waits for longer than readTimeout.
func (m *Monitor) readStored(ctx context.Context) {
	m.reading.Lock()
	defer m.reading.Unlock()
	began := m.now()
	if began.Sub(m.readAt) < readEvery {
		return
	}
	// A caller that hangs up must not make the database look dead to the others.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
	defer cancel()

	var reads sync.WaitGroup
	m.mu.Lock()
	for _, c := range m.chains {
		if list := c.list; list != nil {
			reads.Go(func() {
				states, err := list(ctx)
				m.mu.Lock()
				defer m.mu.Unlock()
				c.read(states, err, began, m.now())
			})
		}
	}
	m.mu.Unlock()
	reads.Wait()
	m.readAt = m.now()
}

// chain is what is known of one chain.
type chain struct {
	name string
	list func(context.Context) ([]chainsink.State, error)

	// head is as a task saw it at headAt or, if that is long ago, as it is stored.
	head   uint64
	headAt time.Time
	// alive is set once any task has got an answer or any cursor has moved. aliveAt is when that last
	// happened, or else when the chain became known.
	alive        bool
	aliveAt      time.Time
	tasks        map[chainsink.TaskID]*task
	destinations map[string]*destination
	// reorgs are newest first.
	reorgs []Reorg

	// readErr is why the stored state cannot be read, and since when.
	readErr *Error
}

// task is what a task of this process has told.
type task struct {
	// heardAt is when it last polled, committed or stood by, or else first failed to.
	heardAt time.Time
	standby bool
	// fatal is set if lastErr ended it.
	fatal   bool
	lastErr *Error
	faults  streak
}

// streak is a run of passing faults with no commit between them.
type streak struct {
	first, last time.Time
	// unanswered counts those since the task was last heard from.
	unanswered int
}

// streakGap ends a streak. A task repeats the report of a lasting stall twice a minute.
const streakGap = 45 * time.Second

func (c *chain) task(id chainsink.TaskID, now time.Time) *task {
	if c.tasks[id] == nil {
		c.tasks[id] = &task{heardAt: now}
	}
	return c.tasks[id]
}

func (c *chain) heardFrom(id chainsink.TaskID, now time.Time) *task {
	t := c.task(id, now)
	// A task that could not even poll has recovered. One that polls between its faults has not.
	if t.faults.unanswered > 1 {
		t.faults = streak{}
	}
	c.alive, c.aliveAt = true, now
	t.heardAt, t.standby, t.fatal, t.faults.unanswered = now, false, false, 0
	return t
}

func (c *chain) destination(name string, now time.Time) *destination {
	if c.destinations[name] == nil {
		c.destinations[name] = &destination{waitingSince: now, ahead: map[uint64]uint64{}}
	}
	return c.destinations[name]
}

func (c *chain) headSeen(e chainsink.HeadSeen, now time.Time) {
	c.heardFrom(e.Task, now)
	c.head, c.headAt = e.Head, now
	for _, p := range e.Destinations {
		c.destination(p.Name, now).polled(e.Task, p, now)
	}
}

func (c *chain) inserted(e chainsink.Inserted, now time.Time) {
	c.heardFrom(e.Task, now).faults = streak{}
	for name, rows := range e.Rows {
		c.destination(name, now).inserted(e.Range, rows, now)
	}
}

func (c *chain) pruned(e chainsink.Pruned, now time.Time) {
	c.heardFrom(e.Task, now)
	reorg := Reorg{At: now, First: e.Range.First, Last: e.Range.Last, Depth: e.Range.Len(), Destinations: slices.Clone(e.Destinations)}
	c.reorgs = append([]Reorg{reorg}, c.reorgs[:min(len(c.reorgs), reorgsKept-1)]...)
	for _, name := range e.Destinations {
		d := c.destination(name, now)
		d.eventAt = now
		d.moveTo(min(d.next, e.Range.First), now)
	}
}

func (c *chain) faulted(e chainsink.Fault, now time.Time) {
	t := c.task(e.Task, now)
	t.lastErr = newError(e.Err.Error(), now)
	if failed, ok := errors.AsType[*chainsink.DestinationError](e.Err); ok {
		d := c.destination(failed.Name, now)
		d.lastErr, d.failed, d.eventAt = newError(failed.Err.Error(), now), d.failed || e.Fatal, now
		d.task = cmp.Or(d.task, e.Task)
	} else if e.Fatal {
		t.fatal = true
	}
	if !e.Fatal {
		if now.Sub(t.faults.last) > streakGap {
			t.faults.first = now
		}
		t.faults.last = now
		t.faults.unanswered++
	}
}

// read takes in the stored state as it was at some time from began to now.
func (c *chain) read(states []chainsink.State, err error, began, now time.Time) {
	if err != nil {
		if c.readErr != nil {
			began = c.readErr.At
		}
		c.readErr = newError(err.Error(), began)
		return
	}
	c.readErr = nil
	for _, s := range states {
		if now.Sub(c.headAt) > streakGap {
			c.head = s.Head
		}
		if s.Status == chainsink.StatusRemoved {
			delete(c.destinations, s.Name)
		} else if c.destination(s.Name, now).read(s, began, now) {
			c.alive, c.aliveAt = true, now
			// Other processes may be the ones that commit for a backfill.
			if t := c.tasks[s.Task]; t != nil && s.Task.Kind == chainsink.KindBackfill {
				t.faults = streak{}
			}
		}
	}
}

func newError(text string, at time.Time) *Error {
	if len(text) > longestReason {
		text = text[:longestReason] + "…"
	}
	return &Error{At: at, Text: strings.ToValidUTF8(text, "\uFFFD")}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
