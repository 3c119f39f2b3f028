package chainsink

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/chainsink/chainsink/internal/undo"
)

// A Destination writes rows of type R to the host's tables. It is registered through an [Index].
//
// Both methods run in a transaction that also moves the cursor, and which the library ends. A
// transaction can be rolled back and tried again, so all state belongs in it, and none in memory.
// An error or a panic rolls the transaction back and is returned as a [DestinationError].
type Destination[R any] interface {
	// Insert writes a batch. The result must not depend on where batches begin and end.
	Insert(ctx context.Context, tx pgx.Tx, batch Batch[R]) error

	// Prune undoes what was inserted at the fork's height and above. It runs before the tables
	// named in [Index.Undo] are restored, and must leave those alone.
	Prune(ctx context.Context, tx pgx.Tx, fork Fork) error
}

// InsertFunc is a [Destination] that leaves all pruning to [Index.Undo].
type InsertFunc[R any] func(ctx context.Context, tx pgx.Tx, batch Batch[R]) error

// Insert calls f.
func (f InsertFunc[R]) Insert(ctx context.Context, tx pgx.Tx, batch Batch[R]) error {
	return f(ctx, tx, batch)
}

// Prune does nothing.
func (f InsertFunc[R]) Prune(context.Context, pgx.Tx, Fork) error { return nil }

// Batch is a destination's rows for a range of heights.
type Batch[R any] struct {
	Scope
	// Range is the heights that the rows come from.
	Range
	// Rows are in chain order, and never empty.
	Rows []R
}

// Scope is what every handler knows about the transaction that it runs in.
type Scope struct {
	// Chain is the chain's name.
	Chain string
	// Live is false until the destination has caught up for the first time.
	Live bool
	// Timers is nil unless the index has a timer handler.
	Timers *Timers
}

// Fork says what to undo.
type Fork struct {
	// Chain is the chain's name.
	Chain string
	// Height is the first height to undo.
	Height uint64
}

// lentTx is a transaction that a handler may use but not end.
type lentTx struct{ pgx.Tx }

var (
	errEndedTx     = errors.New("the library ends this transaction, because it also moves the cursor")
	errSwallowedTx = errors.New("a handler returned nil after a statement of its transaction had failed")
)

func (lentTx) Commit(context.Context) error   { return errEndedTx }
func (lentTx) Rollback(context.Context) error { return errEndedTx }

// callHandler runs the host's code in tx, and checks that it left the transaction usable.
func callHandler(tx pgx.Tx, handler func(pgx.Tx) error) error {
	if err := guard(func() error { return handler(lentTx{tx}) }); err != nil {
		return undo.Explain(err)
	}
	switch conn := tx.Conn().PgConn(); {
	case conn.IsClosed():
		return pgconn.ErrConnClosed
	case conn.IsBusy():
		return Permanent(errors.New("a handler returned without closing its rows or batch results"))
	case conn.TxStatus() == 'E':
		return errSwallowedTx
	case conn.TxStatus() != 'T':
		return errEndedTx
	}
	return nil
}
