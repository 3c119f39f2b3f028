package schedule

import (
	"context"
	"errors"
)

var errNoDo = errors.New("schedule: an item has no Do function")

// A group is the items of one call of [Run]. The pool's lock guards the fields that change.
type group struct {
	pool   *Pool
	ctx    context.Context
	cancel context.CancelCauseFunc
	// owner is the task that made the call, if it is nested, and depth is how deep.
	owner *task
	depth int

	unfinished, running int

	// The caller sleeps on wake until at most wakeAt tasks are unfinished.
	sleeping bool
	wakeAt   int
	wake     chan struct{}
}

func newGroup(ctx context.Context, pool *Pool) *group {
	g := &group{pool: pool, wake: make(chan struct{}, 1)}
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	if owner, nested := ctx.Value(taskKey{pool}).(*task); nested {
		g.owner, g.depth = owner, owner.group.depth+1
	}
	return g
}

// add waits for room, calls order under the lock and queues t. It returns false if the group is
// cancelled.
func (g *group) add(t *task, order func()) bool {
	if t.do == nil {
		g.cancel(errNoDo)
	}
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	if window := g.pool.window(); g.unfinished >= window {
		// Waking for each free place would cost more than a short item does.
		g.sleep(window - max(window/4, 1))
	}
	if g.ctx.Err() != nil {
		return false
	}
	order()
	g.unfinished++
	if t.blockers == 0 {
		g.pool.enqueue(t)
		g.pool.dispatch()
	}
	return true
}

// drain waits until no task can run any more, and reports whether all of them succeeded.
func (g *group) drain() bool {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	g.sleep(0)
	return g.unfinished == 0
}

// close leaves nothing running, even when the host's sequence has panicked.
func (g *group) close() {
	g.cancel(nil)
	g.drain()
}

// sleep releases the lock until at most wakeAt tasks are unfinished or, if the group is cancelled,
// until none is running. A nested caller lends its worker's place to the pool meanwhile.
func (g *group) sleep(wakeAt int) {
	g.wakeAt = wakeAt
	if g.due() {
		return
	}
	g.sleeping = true
	g.pool.lend(g.owner)
	g.pool.mu.Unlock()
	select {
	case <-g.wake:
	case <-g.ctx.Done():
		// With no task running, nobody else would notice.
		g.pool.mu.Lock()
		g.wakeIfDue()
		g.pool.dispatch()
		g.pool.mu.Unlock()
		<-g.wake
	}
	g.pool.mu.Lock()
}

func (g *group) due() bool {
	if g.ctx.Err() != nil {
		return g.running == 0
	}
	return g.unfinished <= g.wakeAt
}

func (g *group) wakeIfDue() {
	if !g.sleeping || !g.due() {
		return
	}
	g.sleeping = false
	if g.owner == nil {
		g.wake <- struct{}{}
	} else {
		g.pool.resuming = append(g.pool.resuming, g)
	}
}
