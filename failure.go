package chainsink

import (
	"context"
	"errors"
	"slices"
	"time"
)

// failure is a destination that the host chose to carry on without.
type failure struct {
	count   int
	retryAt time.Time
}

const longestSuspension = time.Minute

func (c *Chain) reportFault(fault Fault) {
	if !fault.Fatal {
		c.config.Logger.Warn("retrying", "task", fault.Task.String(), "error", fault.Err)
	}
	c.emit(fault)
}

// fail handles an error that no retry will mend. It returns nil if only one destination is
// concerned and the host chooses to carry on without it. An error that it returns is not logged.
func (c *Chain) fail(ctx context.Context, task TaskID, err error) error {
	c.reportFault(Fault{task, err, true})
	failed, ok := errors.AsType[*DestinationError](err)
	if !ok || c.byName[failed.Name] == nil {
		return Permanent(err)
	}
	d := c.byName[failed.Name]
	log := c.config.Logger.With("task", task.String(), "destination", d.name)

	// A process with the wrong settings says nothing about the cursor of one with the right ones.
	if _, mismatch := errors.AsType[*MismatchError](err); !mismatch {
		if _, err := c.db.exec(ctx, `
			UPDATE {schema}.destinations SET status = 'failed', error = $3::text, updated_at = now()
			WHERE chain = $1::text AND name = $2::text AND status <> 'removed'`,
			c.config.Name, d.name, storable(failed.Err.Error())); err != nil {
			log.Warn("could not store the failure", "error", err)
		}
	}
	if c.config.OnError == nil {
		return Permanent(err)
	}
	if err := guard(func() error { return c.config.OnError(failed) }); err != nil {
		return Permanent(err)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.failures[d]
	if time.Since(last.retryAt) > 2*longestSuspension {
		last.count = 0
	}
	wait := backoff(last.count, time.Second, longestSuspension)
	c.failures[d] = failure{last.count + 1, time.Now().Add(wait)}
	log.Error("carrying on without a failed destination", "error", failed.Err, "retry_in", wait.Round(time.Second))
	return nil
}

func (c *Chain) forgiveAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.failures)
}

// active returns the destinations that have not just failed, and depend on none that has.
func (c *Chain) active() []*destination {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.failures) == 0 {
		return c.destinations
	}
	var active []*destination
	for _, d := range c.destinations {
		blocked := slices.ContainsFunc(d.dependsOn, func(name string) bool { return !slices.Contains(active, c.byName[name]) })
		if !blocked && !time.Now().Before(c.failures[d].retryAt) {
			active = append(active, d)
		}
	}
	return active
}
