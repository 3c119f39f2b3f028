package evmtest

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

// ChainConfig describes a chain. The zero value is ready to use.
type ChainConfig struct {
	// ID is the chain id. The default is 1337.
	ID uint64
	// Genesis is the time of block 0. The default is the start of 2024, UTC.
	Genesis time.Time
	// BlockTime is how much later each height is stamped, before rounding down to a second.
	// The default is 12 seconds.
	BlockTime time.Duration
}

// Chain is a tree of blocks with one canonical branch. It is safe for concurrent use, also from a
// hook, and the same calls in the same order give the same hashes.
type Chain struct {
	config ChainConfig

	mu        sync.Mutex
	canonical branch
	byHash    map[common.Hash]*Block
	skipped   uint64        // null rounds before the next block
	changed   chan struct{} // closed when the head changes; nil while nobody waits
}

// NewChain returns a chain that holds only an empty block 0.
func NewChain(config ChainConfig) *Chain {
	config.ID = cmp.Or(config.ID, 1337)
	config.BlockTime = cmp.Or(config.BlockTime, 12*time.Second)
	if config.Genesis.IsZero() {
		config.Genesis = time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	genesis := &Block{Hash: derive(common.Hash{}, 'g', config.ID), Time: config.timeAt(0)}
	return &Chain{config: config, canonical: branch{genesis}, byHash: map[common.Hash]*Block{genesis.Hash: genesis}}
}

func (c ChainConfig) timeAt(height uint64) time.Time {
	return c.Genesis.Add(time.Duration(height) * c.BlockTime).Truncate(time.Second).UTC()
}

// Mine adds a block with the given logs and returns it. The chain keeps the logs without copying
// them, so they must not be changed afterwards.
func (c *Chain) Mine(logs ...Log) *Block { return c.Fork(0, logs) }

// MineEmpty adds n blocks without logs and returns the head.
func (c *Chain) MineEmpty(n int) *Block { return c.Fork(0, make([][]Log, n)...) }

// Skip leaves n heights without a block (null rounds) before the next block to be mined.
func (c *Chain) Skip(n uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.skipped += n
}

// Fork orphans the last depth blocks and mines one block for each list of logs, as one step that no
// call can see half done. The new chain may be longer, as long, or shorter. Fork returns its head,
// and panics if depth would orphan block 0.
func (c *Chain) Fork(depth int, blocks ...[]Log) *Block {
	c.mu.Lock()
	defer c.mu.Unlock()
	if depth < 0 || depth >= len(c.canonical) {
		panic(fmt.Sprintf("evmtest: cannot orphan %d of %d blocks", depth, len(c.canonical)-1))
	}
	if depth > 0 {
		// Calls in progress still read the old branch, so appending must copy.
		c.canonical = slices.Clip(c.canonical[:len(c.canonical)-depth])
	}
	for _, logs := range blocks {
		parent := c.canonical.head()
		number := parent.Number + 1 + c.skipped
		block := &Block{
			Number:     number,
			Hash:       derive(parent.Hash, 'b', uint64(len(c.byHash))),
			ParentHash: parent.Hash,
			Time:       c.config.timeAt(number),
			parent:     parent,
			logs:       logs,
		}
		c.skipped = 0
		c.byHash[block.Hash] = block
		c.canonical = append(c.canonical, block)
	}
	c.announce()
	return c.canonical.head()
}

// SetHead makes any block of this chain the head, which is how an orphaned branch returns.
func (c *Chain) SetHead(head *Block) {
	var blocks branch
	for block := head; block != nil; block = block.parent {
		blocks = append(blocks, block)
	}
	slices.Reverse(blocks)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.canonical = blocks
	c.announce()
}

// Head returns the last canonical block.
func (c *Chain) Head() *Block { return c.snapshot().head() }

// At returns the canonical block at height, or nil if there is none.
func (c *Chain) At(height uint64) *Block {
	if block := c.snapshot().through(height).head(); block.Number == height {
		return block
	}
	return nil
}

// ByHash returns the block with that hash, canonical or not, or nil if there is none.
func (c *Chain) ByHash(hash common.Hash) *Block {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byHash[hash]
}

// Blocks returns the canonical blocks, from block 0.
func (c *Chain) Blocks() []*Block { return slices.Clone(c.snapshot()) }

// Logs returns the logs of the canonical blocks, in order.
func (c *Chain) Logs() []types.Log {
	var logs []types.Log
	for _, block := range c.snapshot() {
		logs = append(logs, block.Logs()...)
	}
	return logs
}

func (c *Chain) snapshot() branch {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.canonical
}

// nextChange returns a channel that is closed when the head next changes.
func (c *Chain) nextChange() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.changed
}

func (c *Chain) announce() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// A branch is the blocks from block 0 to some head. Its elements are never overwritten.
type branch []*Block

func (b branch) head() *Block { return b[len(b)-1] }

// through returns the blocks at or below height, of which block 0 is always one.
func (b branch) through(height uint64) branch {
	if height < uint64(len(b)) && b[height].Number == height {
		return b[:height+1]
	}
	return b[:sort.Search(len(b), func(i int) bool { return b[i].Number > height })]
}

// between returns the blocks from first to last, both included.
func (b branch) between(first, last uint64) []*Block {
	blocks := b.through(last)
	return blocks[sort.Search(len(blocks), func(i int) bool { return blocks[i].Number >= first }):]
}
