package chainsink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// A Chain is a source and the destinations that it feeds. It is also their main task, which
// follows the head and starts a backfill for each destination that is behind.
type Chain struct {
	config Config
	db     database
	node   node
	// destinations are in dependency order.
	destinations []*destination
	byName       map[string]*destination
	// err is what is wrong with the arguments of NewChain.
	err error

	main     *follower
	notifier Notifier
	// handoverGap is the constant of that name, which tests lower.
	handoverGap uint64

	// opening guards the fields below it. It is held across I/O, so it can be waited for with a context.
	opening  *semaphore.Weighted
	migrated bool
	network  *Network
	opened   map[*destination]bool

	mu       sync.Mutex
	failures map[*destination]failure

	// sharePace is what the last share learned, for the next one to start from.
	sharePace atomic.Pointer[pacer]
}

// NewChain registers indexes on the chain that source reads. It does no I/O. If an argument is
// invalid, the chain's tasks and methods return a [ConfigError].
func NewChain[Q, T any](config Config, source Source[Q, T], indexes ...Registration) *Chain {
	config = config.withDefaults()
	c := &Chain{
		config: config, db: database{pool: config.DB, schema: config.Schema}, node: eraseSource(source),
		byName: map[string]*destination{}, opening: semaphore.NewWeighted(1), opened: map[*destination]bool{},
		failures: map[*destination]failure{}, handoverGap: handoverGap,
	}
	c.notifier, _ = source.(Notifier)
	c.main = c.newFollower(nil)

	if c.err = config.validate(); c.err == nil && source == nil {
		c.err = &ConfigError{"source", errRequired}
	}
	for _, index := range indexes {
		if c.err == nil {
			c.err = c.add(index, func(s selector) bool {
				_, ok := s.filter.(Q)
				return (ok || s.filter == nil) && s.accepts([]Block[T](nil))
			})
		}
	}
	if c.err == nil {
		c.destinations, c.err = inDependencyOrder(c.byName)
	}
	c.err = Permanent(c.err)
	return c
}

func (c *Chain) add(index Registration, fitsSource func(selector) bool) error {
	if index == nil {
		return &ConfigError{"indexes", errors.New("one is nil")}
	}
	d := index.erase()
	switch {
	case d.err != nil:
		return d.err
	case c.byName[d.name] != nil:
		return d.invalid("Name", errors.New("it is registered twice"))
	case d.hasFeed() && !fitsSource(d.selector):
		return d.invalid("Feed", errors.New("it is for another kind of source"))
	}
	d.chain, d.wake = c.config.Name, make(chan struct{}, 1)
	c.byName[d.name] = d
	return nil
}

// Config returns the chain's settings, with the defaults filled in.
func (c *Chain) Config() Config { return c.config }

// ID returns the id of the main task, such as "1-main".
func (c *Chain) ID() TaskID { return c.main.id }

// Step runs the main task once. Outside [Converge] and [Follow], it starts no other task.
func (c *Chain) Step(ctx context.Context) (Progress, error) { return c.main.Step(ctx) }

// Backfill returns the task that brings a destination up to the main task, for a host that wants
// it to run in another process. It never passes the main task, waits while that is down, and is
// finished once the destination has been handed over or has reached its stop.
func (c *Chain) Backfill(name string) Task {
	d, err := c.find(name)
	if err != nil {
		return invalidTask{TaskID{c.config.Name, KindBackfill, name}, err}
	}
	return c.newFollower(d)
}

type invalidTask struct {
	id  TaskID
	err error
}

func (t invalidTask) ID() TaskID                             { return t.id }
func (t invalidTask) Step(context.Context) (Progress, error) { return Progress{}, t.err }

func (c *Chain) find(name string) (*destination, error) {
	if c.err != nil {
		return nil, c.err
	}
	if d := c.byName[name]; d != nil {
		return d, nil
	}
	return nil, Permanent(&ConfigError{"name", fmt.Errorf("no index %q is registered on chain %s", name, c.config.Name)})
}

// signal wakes whoever waits on wake, now or next.
func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
