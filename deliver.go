package chainsink

import (
	"context"
	"fmt"
	"sort"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink/internal/undo"
)

// A delivery hands one batch to one destination. It inserts as many blocks at once as it can, and
// stops wherever a handler is due or the journal needs to know the height.
type delivery struct {
	move
	tx      pgx.Tx
	scope   Scope
	journal undo.Set

	// journalFrom is the first height whose writes must be journaled, and journalAt the height
	// that they are journaled at now. Either can be never.
	journalFrom, journalAt uint64
	// inserted counts the rows that the destination has had, and from is the height after theirs.
	inserted int
	from     uint64
	// appended checks the append-only tables, once a handler has run where a reorg can reach.
	appended undo.Check
}

func (c *Chain) deliver(ctx context.Context, tx pgx.Tx, mv move) error {
	d := delivery{
		move: mv, tx: tx, scope: Scope{Chain: c.config.Name, Live: mv.handedOver},
		journal: c.undoSet(mv.destination, mv.id), journalFrom: never, journalAt: never, from: mv.batch.First,
	}
	if mv.journaled() {
		d.journalFrom = mv.to.floor
	}
	if mv.hasTimers() {
		var err error
		if d.scope.Timers, err = c.readTimers(ctx, tx, mv.destination, mv.batch); err != nil {
			return err
		}
	}
	if err := d.run(ctx); err != nil {
		return err
	}
	if d.appended != nil {
		if err := d.appended(); err != nil {
			return err
		}
	}
	if err := d.scope.Timers.flush(ctx, tx); err != nil || d.journalAt == never {
		return err
	}
	return d.journal.Pause(ctx, tx)
}

func (d *delivery) run(ctx context.Context) error {
	// previous is the block before this one, as far as a block handler can tell.
	previous := int64(d.start) - 1
	if parent := d.parent(); parent != nil {
		previous = max(previous, int64(parent.height))
	}
	for i, block := range d.batch.headers {
		due := d.onBlock != nil && (previous < 0 || block.Height/d.every > uint64(previous)/d.every)
		previous = int64(block.Height)
		if !due && !d.hasTimers() && block.Height < d.journalFrom {
			continue
		}
		if block.Height >= d.journalFrom && i > 0 {
			if err := d.insert(ctx, d.part.ends[i-1], block.Height-1); err != nil {
				return err
			}
		}
		if err := d.block(ctx, block, d.part.ends[i], due); err != nil {
			return err
		}
	}
	if err := d.insert(ctx, d.part.rows.count(), d.batch.Last); err != nil {
		return err
	}
	if tip := d.batch.tip; tip.Height >= d.from {
		if err := d.fire(ctx, tip.Height+1, &tip); err != nil {
			return err
		}
	}
	return d.fire(ctx, d.batch.Last+1, nil)
}

// parent is the last block before the batch, if there is one.
func (mv move) parent() *ref {
	if mv.fork != nil {
		return mv.fork.parent
	}
	return mv.tip
}

// block delivers the timers before a block, its rows up to end, its handler, and the timers at it.
func (d *delivery) block(ctx context.Context, block Header, end int, handlerDue bool) error {
	if err := d.fire(ctx, block.Height, nil); err != nil {
		return err
	}
	if err := d.fire(ctx, block.Height, &block); err != nil {
		return err
	}
	if err := d.insert(ctx, end, block.Height); err != nil {
		return err
	}
	if handlerDue {
		if err := d.call(ctx, block.Height, func(tx pgx.Tx) error { return d.onBlock(ctx, tx, d.scope, block) }); err != nil {
			return fmt.Errorf("handle block %d: %w", block.Height, err)
		}
	}
	return d.fire(ctx, block.Height+1, &block)
}

// insert delivers the rows up to end, which come from heights up to last.
func (d *delivery) insert(ctx context.Context, end int, last uint64) error {
	heights, from := Range{d.from, last}, d.inserted
	if end == from {
		return nil
	}
	d.inserted, d.from = end, last+1
	// Rows that were held back for one call are all below the journal's first height.
	at := d.batch.headers[sort.SearchInts(d.part.ends, end)].Height
	if err := d.call(ctx, at, func(tx pgx.Tx) error { return d.part.rows.insert(ctx, tx, d.scope, heights, from, end) }); err != nil {
		return fmt.Errorf("insert blocks %s: %w", heights, err)
	}
	return nil
}

// fire calls the timers that are due below the height end and, at a block, before its time.
func (d *delivery) fire(ctx context.Context, end uint64, block *Header) error {
	timers := d.scope.Timers
	for timers != nil && ctx.Err() == nil {
		t, ok := timers.takeDue(end, block)
		if !ok {
			return nil
		}
		at, handler := uint64(t.due), func(tx pgx.Tx) error { return d.heightDue(ctx, tx, t.key, uint64(t.due)) }
		if t.byTime {
			handler = func(tx pgx.Tx) error { return d.onTime(ctx, tx, d.scope, t.key, time.UnixMicro(t.due).UTC()) }
		}
		if block != nil {
			at = block.Height
		}
		if err := d.call(ctx, at, func(tx pgx.Tx) error { return timers.firing(t, func() error { return handler(tx) }) }); err != nil {
			return fmt.Errorf("timer %q: %w", t.key, err)
		}
	}
	return ctx.Err()
}

// heightDue calls the handler of a timer by height.
func (d *delivery) heightDue(ctx context.Context, tx pgx.Tx, key string, due uint64) error {
	handler := func(tx pgx.Tx) error { return d.onHeight(ctx, tx, d.scope, key, due) }
	if d.journalAt == never || due >= d.journalAt {
		return handler(tx)
	}
	check, err := d.journal.WatchHeight(ctx, tx, due)
	if err != nil {
		return err
	}
	if err := callHandler(d.tx, handler); err != nil {
		return err
	}
	return check()
}

// call runs a handler whose writes belong to the given height. Heights only rise: a timer that was
// set for the past is undone with the block that set it.
func (d *delivery) call(ctx context.Context, height uint64, handler func(pgx.Tx) error) (err error) {
	if d.appended == nil && height >= max(d.to.floor, d.batch.settledEnd) {
		if d.appended, err = d.journal.WatchRewrites(ctx, d.tx); err != nil {
			return err
		}
	}
	if height >= d.journalFrom && (d.journalAt == never || height > d.journalAt) {
		if err := d.scope.Timers.flush(ctx, d.tx); err != nil {
			return err
		}
		if err := d.journal.Record(ctx, d.tx, height); err != nil {
			return err
		}
		d.journalAt = height
	}
	if err := callHandler(d.tx, handler); err != nil || d.scope.Timers == nil {
		return err
	}
	return d.scope.Timers.err
}
