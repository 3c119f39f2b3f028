package chainsinktest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/chainsink/chainsink"
)

// A SourceTest tells [CheckSource] how to script the node that a source reads. Source, Mine and
// Items are required.
type SourceTest[Q, T any] struct {
	Source chainsink.Source[Q, T]

	// Filters go into every request.
	Filters []Q

	// Mine adds one block to the node, which must serve it at once. It returns the items in it that
	// the filters match, as any text, in order. It should put none in some blocks, and may skip
	// heights first.
	Mine func(random *rand.Rand) (items []string)

	// Items returns the same for a block that the source has loaded.
	Items func(block chainsink.Block[T]) []string

	// Fork drops the last depth blocks. It is nil for a chain that never forks.
	Fork func(depth int)

	// Blocks is how many to mine before the first check. Default: 20.
	Blocks int

	// Seed picks the blocks and the requests.
	Seed uint64
}

// CheckSource checks a source against the contract of [chainsink.Source] and against what was
// mined, before and after forks, with concurrent requests of many shapes. It fails the test with
// the first breach. It needs no database.
//
// The node must have a block to begin with, and must stay honest: that a source guards against a
// node that lags or forks in the middle of a call is for its own tests to show.
func CheckSource[Q, T any](t testing.TB, test SourceTest[Q, T]) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c := &sourceCheck[Q, T]{SourceTest: test, random: rand.New(rand.NewPCG(test.Seed, 0))}
	if err := c.run(ctx); err != nil {
		t.Errorf("chainsinktest: %v (seed %d)", err, test.Seed)
	}
}

type sourceCheck[Q, T any] struct {
	SourceTest[Q, T]
	random *rand.Rand
	// blocks are the canonical ones with their items. The first was there before, and is not loaded.
	blocks []chainsink.Block[[]string]
	// seen has each hash so far, orphans included.
	seen map[chainsink.Hash]bool
}

func (c *sourceCheck[Q, T]) run(ctx context.Context) error {
	if c.Source == nil || c.Mine == nil || c.Items == nil {
		return errors.New("a SourceTest needs Source, Mine and Items")
	}
	network, err := c.Source.Network(ctx)
	if err != nil {
		return fmt.Errorf("the call to Network failed: %w", err)
	}
	if network.Final && c.Fork != nil {
		return errors.New("the network is called final, but it can fork")
	}
	base, err := c.Source.Head(ctx, chainsink.TagLatest)
	if err != nil {
		return fmt.Errorf("the call to Head failed: %w", err)
	}
	c.blocks, c.seen = []chainsink.Block[[]string]{{Header: base}}, map[chainsink.Hash]bool{base.Hash: true, {}: true}

	if err := c.growAndCheck(ctx, max(4, cmp.Or(c.Blocks, 20))); err != nil {
		return err
	}
	if !slices.ContainsFunc(c.blocks, func(b chainsink.Block[[]string]) bool { return len(b.Data) > 0 }) {
		return errors.New("no block has an item, so the data cannot be checked")
	}
	for _, fork := range []struct{ depth, blocks int }{{1, 1}, {3, 1}, {2, 4}} {
		if c.Fork == nil {
			break
		}
		c.Fork(fork.depth)
		c.blocks = c.blocks[:len(c.blocks)-fork.depth]
		if err := c.growAndCheck(ctx, fork.blocks); err != nil {
			return fmt.Errorf("after a fork of depth %d: %w", fork.depth, err)
		}
	}

	if again, err := c.Source.Network(ctx); err != nil || again != network {
		return errors.Join(fmt.Errorf("the network was %+v, and is now %+v", network, again), err)
	}
	ended, cancel := context.WithCancel(ctx)
	cancel()
	if _, err := c.Source.Load(ended, c.request(c.blocks[0].Height+1, c.head().Height, true)); err == nil {
		return errors.New("a call to Load went on although its context had ended")
	}
	return nil
}

func (c *sourceCheck[Q, T]) head() chainsink.Header { return c.blocks[len(c.blocks)-1].Header }

// at returns the last block at or below a height.
func (c *sourceCheck[Q, T]) at(height uint64) chainsink.Header {
	i := len(c.blocks) - 1
	for c.blocks[i].Height > height {
		i--
	}
	return c.blocks[i].Header
}

func (c *sourceCheck[Q, T]) growAndCheck(ctx context.Context, blocks int) error {
	for range blocks {
		items, parent := c.Mine(c.random), c.head()
		head, err := c.Source.Head(ctx, chainsink.TagLatest)
		switch {
		case err != nil:
			return fmt.Errorf("the call to Head failed: %w", err)
		case head.Height <= parent.Height || c.seen[head.Hash]:
			return fmt.Errorf("a block was mined on block %d, but Head gives %s, which is not new", parent.Height, describe(head))
		case head.Parent != parent.Hash:
			return fmt.Errorf("the head, %s, does not build on %s", describe(head), describe(parent))
		}
		c.blocks, c.seen[head.Hash] = append(c.blocks, chainsink.Block[[]string]{Header: head, Data: items}), true
	}
	return cmp.Or(c.checkHeaders(ctx), c.checkLoads(ctx), c.checkEnds(ctx))
}

func describe(h chainsink.Header) string {
	return fmt.Sprintf("block %d (hash %.10s, parent %.10s, time %d)", h.Height, h.Hash, h.Parent, h.Time.Unix())
}

// same lets got leave out its parent, unless it must be linked.
func same(got, want chainsink.Header, linked bool) bool {
	return got.Height == want.Height && got.Hash == want.Hash && got.Time.Equal(want.Time) &&
		(got.Parent == want.Parent || !linked && got.Parent == chainsink.Hash{})
}

func (c *sourceCheck[Q, T]) checkHeaders(ctx context.Context) error {
	for height := c.blocks[0].Height; height <= c.head().Height; height++ {
		got, err := c.Source.At(ctx, height)
		if err != nil {
			return fmt.Errorf("the call At(%d) failed: %w", height, err)
		}
		if want := c.at(height); !same(got, want, true) {
			return fmt.Errorf("the call At(%d) gives %s, not %s", height, describe(got), describe(want))
		}
	}
	// A source may refuse to name a finalized block.
	for tag, name := range []string{chainsink.TagFinalized: "finalized", chainsink.TagOldest: "oldest"} {
		got, err := c.Source.Head(ctx, chainsink.Tag(tag))
		switch {
		case err != nil && chainsink.Tag(tag) == chainsink.TagOldest:
			return fmt.Errorf("the call to Head for the oldest block failed: %w", err)
		case err == nil && got.Height >= c.blocks[0].Height && !same(got, c.at(got.Height), false):
			return fmt.Errorf("the %s block, %s, is not on the chain", cmp.Or(name, "latest"), describe(got))
		}
	}
	return nil
}

// checkEnds asks for what lies above the head and below the oldest block.
func (c *sourceCheck[Q, T]) checkEnds(ctx context.Context) error {
	head := c.head().Height
	if _, err := c.Source.At(ctx, head+1); !errors.Is(err, chainsink.ErrNotReached) {
		return errors.Join(fmt.Errorf("the call At(%d), above the head, does not give ErrNotReached", head+1), err)
	}
	oldest, err := c.Source.Head(ctx, chainsink.TagOldest)
	if err != nil {
		return err
	}
	for _, linked := range []bool{false, true} {
		for _, first := range []uint64{head, head + 1} {
			request := c.request(first, head+3, linked)
			span, err := c.Source.Load(ctx, request)
			if err == nil && first == head && span.Last == head {
				err = c.checkSpan(request, span)
			} else if errors.Is(err, chainsink.ErrNotReached) {
				err = nil
			} else {
				err = errors.Join(fmt.Errorf("the head is block %d, but it does not give ErrNotReached", head), err)
			}
			if err != nil {
				return blame(request, err)
			}
		}
		if oldest.Height > 0 {
			request := c.request(oldest.Height-1, oldest.Height, linked)
			if _, err := c.Source.Load(ctx, request); !errors.Is(err, chainsink.ErrPruned) {
				return blame(request, errors.Join(fmt.Errorf("the oldest block is %d, but it does not give ErrPruned", oldest.Height), err))
			}
		}
	}
	return nil
}
