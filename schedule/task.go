package schedule

import (
	"context"
	"errors"
	"runtime/debug"

	"github.com/chainsink/chainsink"
)

var errGoexit = errors.New("schedule: an item called runtime.Goexit")

// A task is an item in flight, and the context of its Do. One with no group is a gate, which
// stands for all that it waits for. The pool's lock guards the fields that change.
type task struct {
	context.Context
	group *group
	do    func(context.Context) error

	blockers int     // how many it waits for
	waiters  []*task // who waits for it
	next     *task   // the one behind it in the ready queue
	finished bool
	// lent counts its nested calls that sleep. While there are any, it holds no place in the pool.
	lent int
}

// taskKey finds the innermost task of a pool in a context.
type taskKey struct{ pool *Pool }

func (t *task) Value(key any) any {
	if key == (taskKey{t.group.pool}) {
		return t
	}
	return t.Context.Value(key)
}

func (t *task) waitFor(earlier *task) {
	t.blockers++
	earlier.waiters = append(earlier.waiters, t)
}

// release queues the tasks that waited only for t.
func (t *task) release() {
	for _, waiter := range t.waiters {
		waiter.blockers--
		switch {
		case waiter.blockers > 0:
		case waiter.group == nil:
			waiter.release()
		default:
			waiter.group.pool.enqueue(waiter)
		}
	}
	t.waiters = nil
}

// call runs the host's function, and turns a panic into an error.
func (t *task) call() (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &chainsink.PanicError{Value: value, Stack: debug.Stack()}
		}
	}()
	return t.do(t)
}
