package chainsinktest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chainsink/chainsink"
)

// A DestinationTest tells [CheckDestination] how to run a host's indexes, on a chain of any kind.
// NewChain and Mine are required.
type DestinationTest struct {
	// Tables is SQL that creates the host's tables. It runs in each of several empty schemas, so
	// neither it nor the indexes may name a schema.
	Tables string

	// NewChain stands for a start of the host's process. It must pass config on to
	// [chainsink.NewChain], and should make its destinations anew, as that process would.
	NewChain func(config chainsink.Config) *chainsink.Chain

	// Mine adds one block. It should draw what is in it from random, and leave few blocks without
	// rows. It may skip heights first.
	Mine func(random *rand.Rand)

	// Fork drops the last depth blocks. It is nil for a chain that never forks.
	Fork func(depth int)

	// Blocks is how many to mine before the first comparison. Default: 30.
	Blocks int

	// Depth is the deepest fork, which must not exceed an index's Confirmations. Default: 4.
	Depth int

	// Ignore names what may differ from a fresh index, as "table" or "table.column". Columns that
	// are filled from a sequence are always ignored.
	Ignore []string

	// Seed picks the blocks, forks and restarts.
	Seed uint64
}

// CheckDestination checks that a host's indexes give the same tables whatever the batch size, and
// after crashes, restarts and forks. On the first difference from a fresh index it fails the test,
// and names what was tried, the table and the row. It uses [Postgres].
//
// A crash is a connection that breaks after the handlers have run, just before the commit.
func CheckDestination(t testing.TB, test DestinationTest) {
	t.Helper()
	test.Blocks, test.Depth = cmp.Or(test.Blocks, 30), cmp.Or(test.Depth, 4)
	c := &destinationCheck{t: t, DestinationTest: test, random: rand.New(rand.NewPCG(test.Seed, 0))}
	if err := c.run(); err != nil {
		t.Errorf("chainsinktest: %v (seed %d)", err, test.Seed)
	}
}

type destinationCheck struct {
	DestinationTest
	t      testing.TB
	random *rand.Rand
}

const (
	// rounds is how often the chain grows or forks between two comparisons.
	rounds = 6
	// patience is how long a run may take. Only one that retries a fault for ever comes near it.
	patience = 2 * time.Minute
)

// run tries one thing at a time, so that a difference points to its cause.
func (c *destinationCheck) run() error {
	if c.NewChain == nil || c.Mine == nil || c.Blocks < 0 || c.Depth < 0 {
		return errors.New("a DestinationTest needs NewChain and Mine, and no negative number")
	}
	c.mine(max(c.Blocks, c.Depth))
	want, err := c.fresh()
	if err != nil {
		return err
	}
	if want.empty() {
		return errors.New("a fresh index has no rows, so nothing can be checked: Mine must make blocks that the indexes match")
	}

	for _, size := range []uint64{1, 3} {
		h := c.newHost(chainsink.Config{MaxReorgDepth: 1, MaxBatchBlocks: size})
		if err := cmp.Or(h.converge(), h.compare(want)); err != nil {
			return fmt.Errorf("with a batch size of %d: %w", size, err)
		}
	}

	// The default depth leaves all blocks of a short chain undoable.
	h := c.newHost(chainsink.Config{MaxBatchBlocks: 5})
	if err := c.crashAndRestart(h); err != nil {
		return fmt.Errorf("after crashes and restarts: %w", err)
	}
	if c.Fork == nil {
		return nil
	}
	if err := c.fork(h); err != nil {
		return fmt.Errorf("after forks: %w", err)
	}
	h.crashes.armed.Store(true)
	if err := c.fork(h); err != nil {
		return fmt.Errorf("after forks with crashes: %w", err)
	}
	return nil
}

func (c *destinationCheck) mine(blocks int) {
	for range blocks {
		c.Mine(c.random)
	}
}

// fresh indexes the chain with nearly all of it settled, and so in the largest batches.
func (c *destinationCheck) fresh() (snapshot, error) {
	h := c.newHost(chainsink.Config{MaxReorgDepth: 1})
	if err := h.converge(); err != nil {
		return nil, fmt.Errorf("a fresh index failed: %w", err)
	}
	return takeSnapshot(c.t.Context(), h.db.Pool, c.Ignore)
}

func (c *destinationCheck) compareWithFresh(h *host) error {
	want, err := c.fresh()
	if err != nil {
		return err
	}
	return h.compare(want)
}

func (c *destinationCheck) crashAndRestart(h *host) error {
	h.crashes.armed.Store(true)
	defer h.crashes.armed.Store(false)
	for range rounds {
		h.chain = nil
		c.mine(1 + c.random.IntN(3))
		if err := h.converge(); err != nil {
			return err
		}
	}
	return c.compareWithFresh(h)
}

// fork makes forks of the least depth, the greatest and others. A new branch is first indexed while
// it is shorter than the old one or as long, and then outgrows it.
func (c *destinationCheck) fork(h *host) error {
	for round := range rounds {
		depth := []int{1, c.Depth, 1 + c.random.IntN(c.Depth)}[min(round, 2)]
		c.Fork(depth)
		first := 1 + c.random.IntN(depth)
		for _, blocks := range []int{first, depth - first + 1 + c.random.IntN(3)} {
			c.mine(blocks)
			if err := h.converge(); err != nil {
				return err
			}
		}
	}
	return c.compareWithFresh(h)
}

// A host is the host's program on a database of its own.
type host struct {
	check   *destinationCheck
	db      *DB
	config  chainsink.Config
	crashes crasher
	// chain is nil before a start.
	chain     *chainsink.Chain
	lastFault atomic.Pointer[error]
}

func (c *destinationCheck) newHost(config chainsink.Config) *host {
	h := &host{check: c, db: Postgres(c.t), config: config}
	h.config.Name, h.config.Schema, h.config.Logger = "test", h.db.Schema, slog.New(slog.DiscardHandler)
	h.config.OnEvent = func(event chainsink.Event) {
		if fault, ok := event.(chainsink.Fault); ok {
			h.lastFault.Store(&fault.Err)
		}
	}
	return h
}

func (h *host) connect(ctx context.Context) (err error) {
	if _, err := h.db.Pool.Exec(ctx, h.check.Tables); err != nil {
		return fmt.Errorf("create the tables: %w", err)
	}
	settings := h.db.Pool.Config()
	settings.ConnConfig.Tracer = &h.crashes
	if h.config.DB, err = pgxpool.NewWithConfig(h.check.t.Context(), settings); err == nil {
		h.check.t.Cleanup(h.config.DB.Close)
	}
	return err
}

func (h *host) converge() error {
	ctx, cancel := context.WithTimeout(h.check.t.Context(), patience)
	defer cancel()
	if h.config.DB == nil {
		if err := h.connect(ctx); err != nil {
			return err
		}
	}
	if h.chain == nil {
		h.chain = h.check.NewChain(h.config)
	}
	err := chainsink.Converge(ctx, h.chain)
	if fault := h.lastFault.Load(); fault != nil && errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("it did not converge in %s; the last fault: %w", patience, *fault)
	}
	return err
}

func (h *host) compare(want snapshot) error {
	got, err := takeSnapshot(h.check.t.Context(), h.db.Pool, h.check.Ignore)
	if err != nil {
		return err
	}
	return got.compare(want)
}
