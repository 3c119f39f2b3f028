// Package schedule runs work whose order matters only through keys.
//
// An [Item] names the keys that it reads and writes. [Run] starts it once the earlier items that
// it conflicts with have finished, so the result is that of running the items one by one. Any
// number of calls, with any types of key, share the workers of one [Pool], and may be nested.
package schedule

import (
	"context"
	"errors"
	"iter"
)

// An Item is a piece of work. Two items conflict if one writes a key that the other reads or
// writes. A key may be repeated, and may be in both lists.
type Item[K comparable] struct {
	// Reads and Writes are not kept, so their memory can be used again for the next item.
	Reads, Writes []K

	// Do does the work. To nest work, it passes its own ctx to [Run] or [Each]: that is how the
	// pool knows that the worker is free while it waits.
	Do func(ctx context.Context) error
}

// Run runs items on the pool with the same result as running them in order, and returns when none
// is running. An item sees all that was written by the earlier items that it conflicts with.
//
// The first error, or the end of ctx, cancels the context of the running items and drops the
// others. A panic in an item is returned as a [chainsink.PanicError].
//
// The sequence is read on the calling goroutine, at most [Pool.Window] items ahead, so it can be
// endless. Run cannot return while the sequence blocks.
func Run[K comparable](ctx context.Context, pool *Pool, items iter.Seq[Item[K]]) error {
	if err := pool.init(); err != nil {
		return err
	}
	if items == nil {
		return errors.New("schedule: the sequence is nil")
	}
	g := newGroup(ctx, pool)
	defer g.close()

	var keys keyTable[K]
	for item := range items {
		t := &task{Context: g.ctx, group: g, do: item.Do}
		if !g.add(t, func() { keys.order(t, item.Reads, item.Writes) }) {
			return context.Cause(g.ctx)
		}
	}
	if !g.drain() {
		return context.Cause(g.ctx)
	}
	return nil
}

// chunksPerWorker is enough to even out calls of unequal cost.
const chunksPerWorker = 4

// Each calls do for 0 to n-1 in any order, and is otherwise as [Run]. It hands the calls to the
// workers in chunks, so they can be very short.
func Each(ctx context.Context, pool *Pool, n int, do func(ctx context.Context, i int) error) error {
	if do == nil {
		return errors.New("schedule: Each has no function")
	}
	return Run(ctx, pool, func(yield func(Item[struct{}]) bool) {
		size := (n-1)/chunksPerWorker/pool.places + 1
		for first := 0; first < n; first += size {
			chunk := func(ctx context.Context) error {
				for i := range min(size, n-first) {
					if ctx.Err() != nil {
						return context.Cause(ctx)
					}
					if err := do(ctx, first+i); err != nil {
						return err
					}
				}
				return nil
			}
			if !yield(Item[struct{}]{Do: chunk}) {
				return
			}
		}
	})
}
