package chainsink

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

// Converge runs the tasks, and the backfills that they need, until each destination is at its stop
// or, having none, at the head. Passing faults are retried within their task. The first fatal
// error, or the end of ctx, stops all tasks and is returned.
func Converge(ctx context.Context, tasks ...Task) error {
	return runTasks(ctx, false, tasks)
}

// Follow is like [Converge], but keeps following the head. It returns nil only if every task is
// finished for good, as when each destination has a stop that no reorg can reach.
func Follow(ctx context.Context, tasks ...Task) error {
	return runTasks(ctx, true, tasks)
}

// A run is one call of Converge or Follow. Steps find it in their context, so it reaches a chain
// even through a task that the host has wrapped.
type run struct {
	follow bool

	tasksCtx context.Context
	tasks    *errgroup.Group
	// services are goroutines that last as long as the run, but do not keep it going.
	services sync.WaitGroup

	mu      sync.Mutex
	running map[TaskID]bool
	gates   map[*pgxpool.Pool]*gate
}

type runKey struct{}

// runFrom returns nil for a step that the host calls itself.
func runFrom(ctx context.Context) *run {
	r, _ := ctx.Value(runKey{}).(*run)
	return r
}

func runTasks(ctx context.Context, follow bool, tasks []Task) error {
	r := &run{follow: follow, running: map[TaskID]bool{}, gates: map[*pgxpool.Pool]*gate{}}
	if len(tasks) == 0 {
		return &ConfigError{"tasks", errors.New("there are none")}
	}
	for _, task := range tasks {
		if task == nil {
			return &ConfigError{"tasks", errors.New("one is nil")}
		}
		if r.running[task.ID()] {
			return &ConfigError{"tasks", fmt.Errorf("two have the id %s", task.ID())}
		}
		r.running[task.ID()] = true
	}

	r.tasks, r.tasksCtx = errgroup.WithContext(context.WithValue(ctx, runKey{}, r))
	for _, task := range tasks {
		r.launch(task)
	}
	err := r.tasks.Wait()
	r.services.Wait()
	return err
}

// start adds a task to the run, unless one with its id is running.
func (r *run) start(task Task) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.running[task.ID()] {
		r.running[task.ID()] = true
		r.launch(task)
	}
}

func (r *run) isRunning(id TaskID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.running[id]
}

func (r *run) launch(task Task) {
	r.tasks.Go(func() error {
		if err := r.repeat(r.tasksCtx, task); err != nil {
			return err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.running, task.ID())
		return nil
	})
}

// serve runs service until the run ends.
func (r *run) serve(service func(context.Context)) {
	r.services.Go(func() { service(r.tasksCtx) })
}

func (r *run) repeat(ctx context.Context, task Task) error {
	for failures := 0; ; {
		progress, err := task.Step(ctx)
		if err == nil || progress.Advanced {
			failures = 0
		}
		switch {
		case err == nil && (progress.Finished || progress.Converged && !r.follow):
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil && !isTransient(err, true):
			return fmt.Errorf("%s: %w", task.ID(), err)
		case err != nil:
			progress = Progress{Wait: backoff(failures, 50*time.Millisecond, 5*time.Second)}
			failures++
		}
		if err := sleep(ctx, progress.Wait, progress.Wake); err != nil {
			return err
		}
	}
}

// backoff doubles first for each earlier failure, up to limit, with a quarter taken off at random.
func backoff(failures int, first, limit time.Duration) time.Duration {
	wait := min(first<<min(failures, 20), limit)
	return wait - rand.N(wait/4)
}

func sleep(ctx context.Context, wait time.Duration, wake <-chan struct{}) error {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(wait):
	}
	return ctx.Err()
}
