package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
)

// A Pool bounds how many items run at once, over all the calls that share it. The zero value is
// ready to use. It has goroutines only while it has work, so it needs no closing. It must not be
// copied or changed after first use.
type Pool struct {
	// Workers is how many items run at once. One that waits for its nested work does not count.
	// Default: [runtime.GOMAXPROCS].
	Workers int

	// Window is how many unfinished items one call of [Run] holds. It bounds memory, and how far
	// ahead Run looks for an item that can start. Default: 1024.
	Window int

	places int // Workers, or its default
	once   sync.Once

	mu   sync.Mutex
	busy int // places taken
	// ready has a queue for each depth of nesting.
	ready []queue
	// resuming are nested calls that are done sleeping, and need their place back.
	resuming []*group
}

const defaultWindow = 1024

type queue struct{ first, last *task }

func (p *Pool) init() error {
	if p == nil {
		return errors.New("schedule: the pool is nil")
	}
	if p.Workers < 0 || p.Window < 0 {
		return fmt.Errorf("schedule: Pool.Workers (%d) and Pool.Window (%d) must not be negative", p.Workers, p.Window)
	}
	p.once.Do(func() { p.places = cmp.Or(p.Workers, runtime.GOMAXPROCS(0)) })
	return nil
}

func (p *Pool) window() int { return cmp.Or(p.Window, defaultWindow) }

func (p *Pool) enqueue(t *task) {
	for len(p.ready) <= t.group.depth {
		p.ready = append(p.ready, queue{})
	}
	q := &p.ready[t.group.depth]
	if q.first == nil {
		q.first = t
	} else {
		q.last.next = t
	}
	q.last = t
}

// take gives free places to nested calls that can resume, and then one to a ready task, which it
// returns. The deepest goes first: finishing what is begun keeps few calls open.
func (p *Pool) take() *task {
	for len(p.resuming) > 0 && p.busy < p.places {
		g := p.resuming[0]
		p.resuming = slices.Delete(p.resuming, 0, 1)
		p.reclaim(g.owner)
		g.wake <- struct{}{}
	}
	for depth := len(p.ready) - 1; depth >= 0 && p.busy < p.places; depth-- {
		for q := &p.ready[depth]; q.first != nil; {
			t := q.first
			if q.first, t.next = t.next, nil; q.first == nil {
				q.last = nil
			}
			if t.group.ctx.Err() == nil {
				p.busy++
				t.group.running++
				return t
			}
		}
	}
	return nil
}

// dispatch fills the free places.
func (p *Pool) dispatch() {
	for t := p.take(); t != nil; t = p.take() {
		go p.work(t)
	}
}

// work runs t, and further tasks for as long as one is ready.
func (p *Pool) work(t *task) {
	defer func() {
		if t == nil {
			return
		}
		// Only runtime.Goexit leaves the loop early.
		if next := p.finish(t, errGoexit); next != nil {
			go p.work(next)
		}
	}()
	for t != nil {
		t = p.finish(t, t.call())
	}
}

// finish records t's outcome, and returns the task that its worker runs next.
func (p *Pool) finish(t *task, err error) *task {
	g := t.group
	if err != nil {
		g.cancel(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.lent == 0 {
		p.busy--
	}
	t.finished, t.do = true, nil
	g.running--
	if err == nil {
		g.unfinished--
		t.release()
	}
	g.wakeIfDue()
	next := p.take()
	p.dispatch()
	return next
}

// lend frees the place of a task that is about to wait for nested work. The task's context can be
// in several goroutines at once, and can outlive it.
func (p *Pool) lend(owner *task) {
	if owner == nil {
		return
	}
	if owner.lent++; owner.lent == 1 && !owner.finished {
		p.busy--
		p.dispatch()
	}
}

// reclaim is the inverse of lend.
func (p *Pool) reclaim(owner *task) {
	if owner.lent--; owner.lent == 0 && !owner.finished {
		p.busy++
	}
}
