package chainsink

import (
	"context"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
)

// Starts that are resolved on the first run, and then stored.
const (
	Latest uint64 = math.MaxUint64     // the head of the chain
	Oldest uint64 = math.MaxUint64 - 1 // the lowest block that the node keeps
)

// An Index registers a [Destination] on a chain: what it is fed, from where, and how it is undone.
// R is the host's own row type. Name, Feed and Destination are required, except that an
// Index[struct{}] with OnBlock needs only its Name.
type Index[R any] struct {
	// Name keys the destination's cursor on its chain. It has up to 100 letters, digits and "_.:-".
	Name string

	// Version is for the host to raise when a change to its code makes the stored rows wrong. As
	// with a changed start or filter, the old cursor is then refused until [Chain.Reset].
	Version int

	// Start is the first height, or [Latest] or [Oldest]. Default: genesis.
	Start uint64

	// Stop is the last height, such as new(uint64(1000)). Default: none.
	Stop *uint64

	// Confirmations holds a block back until that many blocks follow it, and Finalized until the
	// chain calls it final. Either way the destination is never pruned: a reorg that reaches it is
	// a [DeepReorgError], unless PruneConfirmed is set.
	Confirmations  uint64
	Finalized      bool
	PruneConfirmed bool

	// Feed is the destination's filter and decoder.
	Feed Feed[R]

	// Prepare completes decoded rows in place, for instance with contract calls. It runs on the
	// load side: concurrently, out of order, with no transaction open, and perhaps on rows that
	// are never inserted.
	Prepare func(ctx context.Context, rows []R) error

	// Destination writes the rows.
	Destination Destination[R]

	// Undo names the tables that the library prunes.
	Undo Undo

	// DependsOn names indexes on the same chain whose tables this one reads. It never runs ahead
	// of them and is pruned before them. They can be ahead of it, so it must read their rows by
	// height, and they cannot have journaled tables.
	DependsOn []string

	// OrderIndependent declares that batches give the same tables in any order. Settled ranges may
	// then commit in parallel, and on several machines.
	OrderIndependent bool

	// OnBlock is called after the rows of each block. If Every is more than 1, it is called only at
	// heights that are multiples of Every or, where such a height is empty, for the next block.
	OnBlock func(ctx context.Context, tx pgx.Tx, scope Scope, block Header) error
	Every   uint64

	// OnHeight and OnTime are called for the [Timers] that fall due. With either one set, Insert
	// gets one block at a time.
	OnHeight func(ctx context.Context, tx pgx.Tx, scope Scope, key string, due uint64) error
	OnTime   func(ctx context.Context, tx pgx.Tx, scope Scope, key string, due time.Time) error

	// OnHandover is called once, in the transaction in which the destination first becomes level
	// with the head or reaches its stop. It is the place to switch a view to a new version.
	OnHandover func(ctx context.Context, tx pgx.Tx) error

	// Deferred are database indexes to build after the handover, so that the backfill does not
	// have to maintain them.
	Deferred []DeferredIndex
}

// DeferredIndex is a database index that is built without blocking writes.
type DeferredIndex struct {
	// Name is the index's name, and Table its table as written in SQL.
	Name, Table string
	// Definition is the SQL after the table's name, such as "(sender, block_number)".
	Definition string
	Unique     bool
}
