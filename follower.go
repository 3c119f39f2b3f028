package chainsink

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// A follower is a main task or a backfill: what it remembers between steps, and what it makes of
// a step's error.
type follower struct {
	*Chain
	id TaskID
	// only is the destination of a backfill, and nil for the main task.
	only *destination
	// spawned is set for a backfill that the main task started.
	spawned bool
	db      database
	log     *slog.Logger
	wake    chan struct{}

	// lastProgress is when the task last got something done, or found nothing to do.
	lastProgress atomic.Pointer[time.Time]
	lease        atomic.Pointer[lease]
	// nodeStuck is set while the node stays behind what is indexed, or has stopped following its chain.
	nodeStuck atomic.Bool

	// stepping makes steps take turns, and guards the rest.
	stepping sync.Mutex
	run      *run
	// started names what the task has started in this run.
	started  map[TaskID]bool
	pacer    *pacer
	poller   poller
	keys     map[int64]*Keys
	verified map[int64]verification
	// closeSince is when each backfill was first seen close to the main task.
	closeSince map[int64]time.Time
	// revisions is the sum over the cursors last read, which tells when a rival makes progress.
	revisions int64
	// setbacks counts the steps in a row that lost a race, and badSeams those in which settled
	// ranges did not join.
	setbacks, badSeams int
}

const (
	// stallTime is how long a step may run without a commit before that is reported.
	stallTime = 30 * time.Second
	// patience is how long a task may keep losing races before that is reported.
	patience = 10 * time.Second
)

var errStalled = errors.New("stalled: a call to the node, the database or a handler has not returned")

func (c *Chain) newFollower(only *destination) *follower {
	f := &follower{
		Chain: c, id: c.taskID(KindMain, nil), only: only, db: c.db, wake: make(chan struct{}, 1),
		started: map[TaskID]bool{}, pacer: newPacer(c.config), keys: map[int64]*Keys{}, verified: map[int64]verification{},
		closeSince: map[int64]time.Time{},
	}
	if only != nil {
		f.id, f.wake, f.db.background = c.taskID(KindBackfill, only), only.wake, true
	}
	f.log = c.config.Logger.With("task", f.id.String())
	return f
}

func (c *Chain) taskID(kind TaskKind, d *destination) TaskID {
	if d == nil {
		return TaskID{Chain: c.config.Name, Kind: kind}
	}
	return TaskID{c.config.Name, kind, d.name}
}

func (f *follower) ID() TaskID { return f.id }

func (f *follower) Step(ctx context.Context) (Progress, error) {
	if f.err != nil {
		return Progress{}, f.err
	}
	f.stepping.Lock()
	defer f.stepping.Unlock()
	if r := runFrom(ctx); r != f.run || f.lastProgress.Load() == nil {
		f.join(r)
	}
	defer f.watchForStall()()

	s := &step{follower: f}
	progress, err := s.take(ctx)
	if err == nil {
		f.progressed()
		f.setbacks, f.badSeams = 0, 0
	} else {
		// Keys may have been found ahead of what was committed.
		clear(f.keys)
		progress, err = f.recoverFrom(ctx, err)
	}
	progress.Advanced, progress.Wake = s.advanced.Load(), f.wake
	if f.only != nil && (progress.Advanced || progress.Finished) {
		signal(f.main.wake)
	}
	return progress, err
}

// join starts a new run, in which failed destinations get another chance.
func (f *follower) join(r *run) {
	f.run = r
	f.progressed()
	f.lease.Store(nil)
	clear(f.started)
	if !f.spawned {
		f.forgiveAll()
	}
}

func (f *follower) progressed() { f.lastProgress.Store(new(time.Now())) }

func (f *follower) sinceProgress() time.Duration { return time.Since(*f.lastProgress.Load()) }

func (f *follower) watchForStall() (stop func()) {
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(stallTime):
				if idle := f.sinceProgress(); idle >= stallTime {
					f.report(fmt.Errorf("%w; no progress for %s", errStalled, idle.Round(time.Second)), false)
				}
			}
		}
	})
	return func() {
		close(done)
		watcher.Wait()
	}
}

// recoverFrom turns a step's error into what the loop should do next.
func (f *follower) recoverFrom(ctx context.Context, err error) (Progress, error) {
	if ctx.Err() != nil {
		return Progress{}, ctx.Err()
	}
	if !isTransient(err, true) {
		err = f.fail(ctx, f.id, err)
		if err != nil {
			f.forget(ctx)
		}
		return Progress{}, err
	}

	// Losing a race to a reorg, a rival or a lagging node is normal, for a while.
	_, seam := errors.AsType[*seamError](err)
	if (seam || errors.Is(err, errStale) || errors.Is(err, ErrNotReached)) && f.sinceProgress() < patience {
		f.log.Debug("trying again", "reason", err)
		f.setbacks++
		return Progress{Wait: backoff(f.setbacks, 2*time.Millisecond, 250*time.Millisecond)}, nil
	}
	f.report(err, false)
	return Progress{}, Transient(err)
}

func (f *follower) report(err error, fatal bool) { f.reportFault(Fault{f.id, err, fatal}) }
