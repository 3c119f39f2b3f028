package chainsink

import (
	"context"
	"encoding/hex"
	"fmt"
	"time"
)

// A Source reads one chain. Q is a filter, which says what to load, and T is a block's data.
//
// Its methods are called concurrently, and never with a transaction open. An error is taken for a
// passing fault and retried, unless it wraps [ErrPruned] or is marked by [Permanent]. Errors are
// logged and stored, so they must not hold the node's URL.
type Source[Q, T any] interface {
	// Network identifies the chain that the node is on.
	Network(ctx context.Context) (Network, error)

	// Head returns the block that tag names.
	Head(ctx context.Context, tag Tag) (Header, error)

	// At returns the canonical block at height, or the nearest one below if the height is empty.
	// For a height above the node's head it returns [ErrNotReached].
	At(ctx context.Context, height uint64) (Header, error)

	// Load returns the blocks of interest in the request's range, or in a leading part of it.
	// A range that the node lacks is [ErrNotReached] or [ErrPruned], never an empty span.
	Load(ctx context.Context, request Request[Q]) (Span[T], error)
}

// A Notifier is a [Source] that can tell when a new block may have arrived. Polling goes on
// regardless, so a missed notification costs only latency.
type Notifier interface {
	// Notify calls wake on each new head until ctx ends. It mends its own connection.
	Notify(ctx context.Context, wake func())
}

// Network identifies a chain.
type Network struct {
	// ID is stored on first use, and a node that later gives another is refused.
	ID string
	// Final is true if a block is never replaced, so that no block has to be undoable.
	Final bool
}

// A Tag names a block by its role.
type Tag int

// The blocks that [Source.Head] can name.
const (
	TagLatest    Tag = iota // the head of the chain
	TagFinalized            // the highest block that the chain calls final
	TagOldest               // the lowest block that the node can load
)

// Hash identifies a block.
type Hash [32]byte

// String returns the hash in hex.
func (h Hash) String() string { return "0x" + hex.EncodeToString(h[:]) }

// Header places a block in its chain.
type Header struct {
	Height uint64
	Hash   Hash
	// Parent is the previous block, which need not be one height lower. It may be left zero on
	// the blocks of a span that was not requested as linked.
	Parent Hash
	Time   time.Time
}

// Block is a header and the data that was loaded for it.
type Block[T any] struct {
	Header
	Data T
}

// Range is a run of heights that includes both ends.
type Range struct {
	First, Last uint64
}

// Len returns the number of heights in the range.
func (r Range) Len() uint64 { return r.Last - r.First + 1 }

// String returns the range as "first-last".
func (r Range) String() string { return fmt.Sprintf("%d-%d", r.First, r.Last) }

// Request asks a [Source] for a range of blocks.
type Request[Q any] struct {
	Range

	// Filters has the filter of each destination that has a feed, and can be empty. The span must
	// hold what any of them matches.
	Filters []Q

	// Linked is set where the chain may still change. The span must then hold every block of its
	// range, each with its parent, and each block's data must have been requested by its hash.
	// Otherwise the source must prove that the node which answered had the end of the range.
	Linked bool

	// Marks are ascending heights whose block must be in the span even if no filter matches it.
	// For an empty height, that is the next block in the range.
	Marks []uint64

	// Head is the latest block seen. A source may use it instead of asking for that header again.
	Head Header

	// Backfill is set when the request must not delay those that follow the head.
	Backfill bool
}

// Span is what a [Source] loaded. Spans join by hash, because heights can be empty.
type Span[T any] struct {
	// Range is the heights examined. It starts where the request does, and may end earlier.
	Range

	// Parent is the last block before the range, and zero for a range that starts at genesis.
	Parent Hash

	// Tip is the last block at or below the end of the range. If the range has no block at all,
	// that is the parent.
	Tip Header

	// Blocks are the blocks of interest in ascending order. The source must not reuse their memory.
	Blocks []Block[T]

	// Bytes is about how much was read from the node. It sizes later requests and bounds how far
	// loading runs ahead.
	Bytes int
}
