package chainsink

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// A pipeline loads a range ahead of its writers. Loads overlap, and reach the writers in order.
//
// One goroutine owns all of its state. Loads, decodes and writes run in others, and each hands
// back a function for the owner to call.
type pipeline struct {
	*step
	members []*member
	// next is the first height that no job has, and end the first that the pipeline leaves alone.
	next, end uint64
	// deadline, if set, is when the pipeline stops taking on heights.
	deadline time.Time
	// parents are what the next batch must build on.
	parents []Hash

	lanes []*lane
	// nudge says that a lane has gathered for long enough.
	nudge chan struct{}

	// jobs are consecutive ranges that no lane has yet.
	jobs        []*job
	busy, loads int
	// bytes counts what is loaded and not yet committed.
	bytes int
	// err is a writer's failure.
	err error

	goroutines sync.WaitGroup
	results    chan func()
}

type jobState int

const (
	jobPending jobState = iota
	jobBusy             // being loaded or decoded
	jobLoaded           // waiting for its turn to discover keys
	jobReady
	jobFailed
)

type job struct {
	Range
	state    jobState
	failures int
	err      error
	// loaded is nil until the source has answered, and bytes is its share of the buffer.
	loaded *loaded
	bytes  int
}

// loadTries is how often a range is tried before the step gives up what was loaded beyond it.
const loadTries = 3

var errGoexit = Permanent(errors.New("the host's code ended its goroutine"))

func (s *step) newPipeline(members []*member, next, end uint64, lanes ...*lane) *pipeline {
	return &pipeline{step: s, members: members, next: next, end: end, lanes: lanes, nudge: make(chan struct{}, 1)}
}

// buildOn requires the first batch to build on parent, if there is one.
func (p *pipeline) buildOn(parent *ref) {
	if parent != nil {
		p.parents = append(p.parents, parent.hash)
	}
}

// run returns once everything is written, or once everything before a failed load is.
func (p *pipeline) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer p.goroutines.Wait()
	defer cancel()
	p.results = make(chan func())
	for _, l := range p.lanes {
		p.gather(l)
	}

	for p.err == nil {
		p.discoverKeys(ctx)
		p.deal()
		for _, l := range p.lanes {
			p.startWrite(ctx, l)
		}
		if len(p.jobs) > 0 && p.jobs[0].state == jobFailed && !slices.ContainsFunc(p.lanes, (*lane).busy) {
			return p.jobs[0].err
		}
		p.startLoads(ctx)
		if p.busy == 0 {
			return nil
		}
		select {
		case finish := <-p.results:
			p.busy--
			finish()
		case <-p.nudge:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return p.err
}

// spawn runs work in a goroutine, and then finish in the pipeline's own.
func (p *pipeline) spawn(ctx context.Context, work func() error, finish func(error)) {
	p.busy++
	p.goroutines.Go(func() {
		err := errGoexit
		defer func() {
			select {
			case p.results <- func() { finish(err) }:
			case <-ctx.Done():
			}
		}()
		err = work()
	})
}

// startLoads starts the lowest pending ranges, as far as the pacer and the buffer allow.
func (p *pipeline) startLoads(ctx context.Context) {
	if !p.deadline.IsZero() && time.Now().After(p.deadline) {
		p.end = p.next
	}
	for i := 0; i < len(p.jobs) || p.next < p.end; i++ {
		if i < len(p.jobs) && p.jobs[i].state == jobFailed {
			return
		}
		if i < len(p.jobs) && p.jobs[i].state != jobPending {
			continue
		}
		if p.busy > 0 && (p.loads >= p.pacer.loads || !p.makeRoom(i)) {
			return
		}
		if i == len(p.jobs) {
			end := min(p.end, p.next+p.pacer.loadBlocks(p.next >= p.settledEnd))
			if p.next < p.settledEnd {
				end = min(end, p.settledEnd)
			}
			p.jobs = append(p.jobs, &job{Range: Range{p.next, end - 1}})
			p.next = end
		}
		j := p.jobs[i]
		p.cut(j, j.First+p.pacer.loadBlocks(j.First >= p.settledEnd)-1)
		p.startLoad(ctx, j)
	}
}

// makeRoom reports whether the buffer can take a load for job i. When a quiet chain turns dense,
// wide loads come back cut short and far apart. Their results would fill the buffer long before
// their turn, so the furthest are dropped.
func (p *pipeline) makeRoom(i int) bool {
	// Ranges gain nothing from waiting, and would take the room that other lanes gather in.
	if slices.ContainsFunc(p.lanes, func(l *lane) bool { return l.writeRange != nil && l.queuedBytes() >= 2*rangeBytes }) {
		return false
	}
	limit := p.config.MaxBufferBytes
	fits := func() bool { return p.bytes+(p.loads+1)*p.pacer.expectedBytes() <= limit }
	beyond := 0
	for _, j := range p.jobs[i:] {
		beyond += j.bytes
	}
	for k := len(p.jobs) - 1; k > i && beyond > limit/2 && !fits(); k-- {
		if j := p.jobs[k]; j.state == jobReady || j.state == jobLoaded {
			beyond -= j.bytes
			p.unload(j)
		}
	}
	return fits()
}

func (p *pipeline) unload(j *job) {
	p.hold(j, 0)
	j.state, j.loaded = jobPending, nil
}

func (p *pipeline) hold(j *job, bytes int) {
	p.bytes += bytes - j.bytes
	j.bytes = bytes
}

func (p *pipeline) ready(j *job) {
	j.state = jobReady
	p.pacer.lastMemory, _ = j.loaded.memory()
	p.hold(j, p.pacer.lastMemory)
}

// cut ends j at last, and makes the rest a job of its own.
func (p *pipeline) cut(j *job, last uint64) {
	if last < j.Last {
		p.jobs = slices.Insert(p.jobs, slices.Index(p.jobs, j)+1, &job{Range: Range{last + 1, j.Last}})
		j.Last = last
	}
}

func (p *pipeline) startLoad(ctx context.Context, j *job) {
	j.state = jobBusy
	p.loads++
	l := newLoaded(p.members)
	request := Request[any]{Range: j.Range, Linked: j.First >= p.settledEnd, Head: p.head, Backfill: p.db.background}
	discovers := slices.ContainsFunc(p.members, func(m *member) bool { return m.discover != nil })
	failures := j.failures

	p.spawn(ctx, func() error {
		if failures > 0 {
			_ = sleep(ctx, backoff(failures, 25*time.Millisecond, time.Second), nil)
		}
		if err := l.load(ctx, p.node, request); err != nil || discovers {
			return err
		}
		return l.decode(ctx)
	}, func(err error) {
		p.loads--
		if err != nil {
			p.loadFailed(j, err)
			return
		}
		p.pacer.loaded(j.Len(), l.Len(), l.bytes)
		p.cut(j, l.Last)
		j.loaded, j.state = l, jobLoaded
		p.hold(j, l.bytes)
		if !discovers {
			p.ready(j)
		}
	})
}

func (p *pipeline) loadFailed(j *job, err error) {
	j.failures++
	// The source has already been given its second chances at a block that it lacks.
	if j.failures >= loadTries || !isTransient(err, true) || errors.Is(err, ErrNotReached) {
		j.state, j.err = jobFailed, err
		return
	}
	p.report(err, false)
	p.pacer.loadFailed()
	j.state = jobPending
}

// discoverKeys shows loaded ranges to the watching feeds in chain order. A range that needs a key
// which its filter lacked is loaded again.
func (p *pipeline) discoverKeys(ctx context.Context) {
	for _, j := range p.jobs {
		if j.loaded == nil || j.state == jobFailed {
			return
		}
		if j.state != jobLoaded {
			continue
		}
		covered, err := j.loaded.discover()
		if err != nil {
			j.state, j.err = jobFailed, err
			return
		}
		if !covered {
			p.unload(j)
			return
		}
		j.state = jobBusy
		p.spawn(ctx, func() error { return j.loaded.decode(ctx) }, func(err error) {
			if j.state, j.err = jobFailed, err; err == nil {
				p.ready(j)
			}
		})
	}
}
