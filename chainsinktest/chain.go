// Package chainsinktest helps a host test its own destinations and sources.
package chainsinktest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/chainsink/chainsink"
)

// Chain is a scriptable chain in memory, and a [chainsink.Source] for it. A block holds events of
// type E. The zero value is a chain with only its genesis block. The methods are safe for
// concurrent use, but the fields must not change once it is in use.
type Chain[E any] struct {
	// ID is its network's id, and Final says that the network never forks.
	ID    string
	Final bool
	// Topic gives the topic that a [Filter] selects an event by. Default: all have the topic "".
	Topic func(E) string
	// BeforeCall runs before each call to the source, with the method's name. It may script the
	// chain, and an error from it becomes the call's.
	BeforeCall func(ctx context.Context, method string) error

	mu sync.Mutex
	// blocks are the canonical ones, and next is the height of the one to be mined.
	blocks []chainsink.Block[[]E]
	next   uint64
	mined  int

	lag, finalized, oldest, longestLoad uint64
}

// Filter selects the events that have any of its topics. A nil filter selects all.
type Filter []string

// Genesis is the time of block 0. Each two heights add a second, so that blocks can share a time.
var Genesis = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

// lock also creates the genesis block on first use.
func (c *Chain[E]) lock() (unlock func()) {
	c.mu.Lock()
	if len(c.blocks) == 0 {
		c.mine(nil)
	}
	return c.mu.Unlock
}

func (c *Chain[E]) mine(events []E) chainsink.Header {
	header := chainsink.Header{Height: c.next, Time: Genesis.Add(time.Duration(c.next/2) * time.Second)}
	if len(c.blocks) > 0 {
		header.Parent = c.blocks[len(c.blocks)-1].Hash
	}
	header.Hash = sha256.Sum256(fmt.Appendf(nil, "%s %d", c.ID, c.mined))
	c.blocks = append(c.blocks, chainsink.Block[[]E]{Header: header, Data: slices.Clone(events)})
	c.next++
	c.mined++
	return header
}

// Mine adds a block with the given events.
func (c *Chain[E]) Mine(events ...E) chainsink.Header {
	defer c.lock()()
	return c.mine(events)
}

// Skip leaves the next n heights empty.
func (c *Chain[E]) Skip(n uint64) {
	defer c.lock()()
	c.next += n
}

// Next returns the height of the next block to be mined.
func (c *Chain[E]) Next() uint64 {
	defer c.lock()()
	return c.next
}

// ForkAt drops the blocks from height up, so that the next is mined there. Genesis always stays.
func (c *Chain[E]) ForkAt(height uint64) {
	defer c.lock()()
	c.next = min(c.next, max(1, height))
	c.blocks = c.blocks[:c.below(c.next)]
}

// Fork drops the last depth blocks, and the empty heights before them. Genesis always stays.
func (c *Chain[E]) Fork(depth int) {
	defer c.lock()()
	c.blocks = c.blocks[:max(1, len(c.blocks)-depth)]
	c.next = c.blocks[len(c.blocks)-1].Height + 1
}

// Blocks returns the canonical chain.
func (c *Chain[E]) Blocks() []chainsink.Block[[]E] {
	defer c.lock()()
	return slices.Clone(c.blocks)
}

// Lag makes the source answer as a node that is n blocks behind.
func (c *Chain[E]) Lag(n uint64) {
	defer c.lock()()
	c.lag = n
}

// Finalize sets the finalized height.
func (c *Chain[E]) Finalize(height uint64) {
	defer c.lock()()
	c.finalized = height
}

// Prune makes the source refuse to load the heights below oldest.
func (c *Chain[E]) Prune(oldest uint64) {
	defer c.lock()()
	c.oldest = oldest
}

// LimitLoads makes the source return at most n heights a call, or any number if n is 0.
func (c *Chain[E]) LimitLoads(n uint64) {
	defer c.lock()()
	c.longestLoad = n
}

// Feed returns a feed of the events that filter selects, each turned into a row by decode.
func Feed[E, R any](chain *Chain[E], filter Filter, decode func(chainsink.Header, E) R) chainsink.Feed[R] {
	return chainsink.NewFeed(filter, func(_ context.Context, block chainsink.Block[[]E], rows []R) ([]R, error) {
		for _, event := range block.Data {
			if chain.selects(filter, event) {
				rows = append(rows, decode(block.Header, event))
			}
		}
		return rows, nil
	})
}

func (c *Chain[E]) selects(filter Filter, event E) bool {
	topic := ""
	if c.Topic != nil {
		topic = c.Topic(event)
	}
	return filter == nil || slices.Contains(filter, topic)
}

// below counts the blocks under height.
func (c *Chain[E]) below(height uint64) int {
	return sort.Search(len(c.blocks), func(i int) bool { return c.blocks[i].Height >= height })
}

func (c *Chain[E]) head() chainsink.Header {
	return c.blocks[uint64(len(c.blocks))-1-min(c.lag, uint64(len(c.blocks))-1)].Header
}

func (c *Chain[E]) at(height uint64) (chainsink.Header, error) {
	if height > c.head().Height {
		return chainsink.Header{}, chainsink.ErrNotReached
	}
	return c.blocks[c.below(height+1)-1].Header, nil
}

func (c *Chain[E]) before(ctx context.Context, method string) error {
	if c.BeforeCall != nil {
		if err := c.BeforeCall(ctx, method); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Network implements [chainsink.Source].
func (c *Chain[E]) Network(ctx context.Context) (chainsink.Network, error) {
	return chainsink.Network{ID: c.ID, Final: c.Final}, c.before(ctx, "Network")
}

// Head implements [chainsink.Source].
func (c *Chain[E]) Head(ctx context.Context, tag chainsink.Tag) (chainsink.Header, error) {
	if err := c.before(ctx, "Head"); err != nil {
		return chainsink.Header{}, err
	}
	defer c.lock()()
	switch tag {
	case chainsink.TagFinalized:
		return c.at(min(c.finalized, c.head().Height))
	case chainsink.TagOldest:
		return c.blocks[min(c.below(c.oldest), len(c.blocks)-1)].Header, nil
	}
	return c.head(), nil
}

// At implements [chainsink.Source].
func (c *Chain[E]) At(ctx context.Context, height uint64) (chainsink.Header, error) {
	if err := c.before(ctx, "At"); err != nil {
		return chainsink.Header{}, err
	}
	defer c.lock()()
	return c.at(height)
}

// Load implements [chainsink.Source]. It returns no more than the contract demands, so that a
// test notices what was not asked for.
func (c *Chain[E]) Load(ctx context.Context, request chainsink.Request[Filter]) (span chainsink.Span[[]E], err error) {
	if err := c.before(ctx, "Load"); err != nil {
		return span, err
	}
	defer c.lock()()
	if request.First < c.oldest {
		return span, chainsink.ErrPruned
	}
	if span.Range = request.Range; c.longestLoad > 0 {
		span.Last = min(span.Last, span.First+c.longestLoad-1)
	}
	if span.Tip, err = c.at(span.Last); err != nil {
		return span, err
	}
	first := c.below(span.First)
	if first > 0 {
		span.Parent = c.blocks[first-1].Hash
	}

	marks := request.Marks
	for _, block := range c.blocks[first:c.below(span.Last+1)] {
		block.Data = slices.DeleteFunc(slices.Clone(block.Data), func(event E) bool {
			return !slices.ContainsFunc(request.Filters, func(filter Filter) bool { return c.selects(filter, event) })
		})
		passed, _ := slices.BinarySearch(marks, block.Height+1)
		if marks = marks[passed:]; request.Linked || passed > 0 || len(block.Data) > 0 {
			span.Blocks = append(span.Blocks, block)
			span.Bytes += 100 * (1 + len(block.Data))
		}
	}
	return span, nil
}
