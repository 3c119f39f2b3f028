package chainsink

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// A move is what one transaction does to one destination: a prune, an insert, both or neither.
type move struct {
	*member
	// fork, if set, is where to prune.
	fork *fork
	// dependents are the cursors that the prune must not leave ahead of this one.
	dependents []cursor
	// batch, if set, is what to insert, and part the destination's share of it.
	batch *batch
	part  part
	// to is the cursor afterwards.
	to cursor
}

// A fork is where a prune cuts: the first height to undo, and the last block below it.
type fork struct {
	height uint64
	parent *ref
}

// pruned returns the cursor after a prune at f.
func (c cursor) pruned(f fork) cursor {
	c.next, c.tip, c.recorded = f.height, f.parent, never
	c.generation++
	return c
}

// newMove works out where a member's cursor goes. With a batch, part is its index in the batch.
func (s *step) newMove(m *member, f *fork, b *batch, part int) move {
	mv := move{member: m, fork: f, batch: b, to: m.cursor}
	to := &mv.to
	to.revision++
	if f != nil {
		*to = to.pruned(*f)
	}
	if b != nil {
		mv.part = b.parts[part]
		to.next, to.tip = b.Last+1, new(b.tip.ref())
		to.floor = max(to.floor, b.settledEnd, minus(to.next, s.config.MaxReorgDepth))
		if m.confirmed() {
			to.floor = to.next
		}
	}
	if s.isLevel(m, *to) {
		to.status, to.handedOver = StatusSuccess, true
	} else if to.status != StatusSuccess || to.task == KindBackfill {
		to.status = StatusInProgress
	}
	return mv
}

// minus stops at zero.
func minus(a, b uint64) uint64 { return a - min(a, b) }

// commit applies moves in one transaction. They are in dependency order.
func (s *step) commit(ctx context.Context, moves []move) error {
	reached := s.mainReached(moves)
	err := s.commitGroup(ctx, moves, reached)
	if err == nil {
		s.mainNext = max(s.mainNext, reached)
	}
	return err
}

// commitGroup also takes the main task to reached, if that is further. It may run concurrently for
// different members.
func (s *step) commitGroup(ctx context.Context, moves []move, reached uint64) error {
	began := time.Now()
	if err := s.db.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
		if err := s.apply(ctx, tx, moves, s.cursors); err != nil {
			return err
		}
		return s.finishCommit(ctx, tx, moves, reached)
	}); err != nil {
		return err
	}
	s.announce(moves, time.Since(began))
	for _, mv := range moves {
		mv.cursor, mv.moved = mv.to, true
		if mv.keys != nil {
			mv.keys.revision = mv.to.revision
		}
	}
	return nil
}

// apply swaps the cursors, prunes and inserts. The swaps come first, so that a writer that is
// going to lose touches no row. others are the chain's cursors, for the ids of dependencies.
func (c *Chain) apply(ctx context.Context, tx pgx.Tx, moves []move, others map[string]stored) error {
	var statements pgx.Batch
	// Locking in the order of ids keeps rivals from deadlocking.
	for _, mv := range slices.SortedFunc(slices.Values(moves), func(a, b move) int { return cmp.Compare(a.id, b.id) }) {
		if mv.unordered || mv.fork != nil {
			c.db.queueExcludeRanges(&statements, mv)
		}
		c.db.queueSwap(&statements, mv.cursor, mv.to)
	}
	for _, mv := range moves {
		if mv.fork != nil {
			c.queuePrune(&statements, mv)
		}
		if mv.batch != nil || mv.to.floor != mv.floor {
			c.db.queueCheckpoints(&statements, mv.id, mv.checkpoints(), mv.to.floor)
		}
		if mv.batch != nil {
			c.queueInsert(&statements, mv, others)
		}
	}
	if err := tx.SendBatch(ctx, &statements).Close(); err != nil {
		return err
	}

	for _, mv := range slices.Backward(moves) {
		if mv.fork != nil {
			if err := c.pruneRows(ctx, tx, mv.destination, mv.id, mv.fork.height); err != nil {
				return mv.blame(err)
			}
		}
	}
	for _, mv := range moves {
		if mv.batch != nil {
			if err := c.deliver(ctx, tx, mv); err != nil {
				return mv.blame(err)
			}
		}
		if mv.to.handedOver && !mv.handedOver && mv.onHandover != nil {
			if err := callHandler(tx, func(tx pgx.Tx) error { return mv.onHandover(ctx, tx) }); err != nil {
				return mv.blame(fmt.Errorf("handover: %w", err))
			}
		}
	}
	return nil
}

func (mv move) checkpoints() []ref {
	switch {
	case mv.batch != nil:
		return mv.batch.checkpoints
	case mv.to.tip != nil:
		return []ref{*mv.to.tip}
	}
	return nil
}

// queuePrune cuts the library's own records at the fork.
func (c *Chain) queuePrune(statements *pgx.Batch, mv move) {
	for _, statement := range []string{
		`DELETE FROM {schema}.checkpoints WHERE destination = $1::bigint AND height >= $2::bigint`,
		`DELETE FROM {schema}.checkpoints WHERE destination = $1::bigint AND $2::bigint <= (SELECT start FROM {schema}.destinations WHERE id = $1::bigint)`,
		`DELETE FROM {schema}.keys WHERE destination = $1::bigint AND since >= $2::bigint AND NOT by_host`,
		`DELETE FROM {schema}.catchups WHERE destination = $1::bigint AND next >= $2::bigint`,
		`UPDATE {schema}.catchups SET until = $2::bigint WHERE destination = $1::bigint AND until > $2::bigint`,
	} {
		statements.Queue(c.db.sql(statement), mv.id, mv.fork.height)
	}
	// A dependent's own task may have carried it past the fork since this prune was planned.
	for _, dependent := range mv.dependents {
		statements.Queue(c.db.sql(`
			SELECT next <= $2::bigint OR tip_hash IS NULL OR generation > $3::bigint FROM {schema}.destinations WHERE id = $1::bigint`),
			dependent.id, mv.fork.height, dependent.generation).QueryRow(staleUnlessTrue)
	}
	c.queueNotify(statements, mv.name, "prune", Range{mv.fork.height, max(mv.next, mv.fork.height+1) - 1})
}

// queueInsert checks the dependencies, and writes the library's own records of a batch.
func (c *Chain) queueInsert(statements *pgx.Batch, mv move, others map[string]stored) {
	for _, name := range mv.dependsOn {
		// The lock keeps the dependency from being pruned meanwhile. Under its floor there is no
		// need, and a backfill does not hold up the head.
		statements.Queue(c.db.sql(`SELECT FROM {schema}.destinations WHERE id = $1::bigint AND floor <= $2::bigint FOR SHARE`),
			others[name].id, mv.batch.Last)
		c.db.queueHolds(statements, others[name].id, mv.batch)
	}
	c.db.queueKeys(statements, mv.id, mv.part.found, false)
	c.queueNotify(statements, mv.name, "insert", mv.batch.Range)
}

// finishCommit trims the journals and, last of all because every writer on the chain shares that
// row, moves the main task's position.
func (s *step) finishCommit(ctx context.Context, tx pgx.Tx, moves []move, reached uint64) error {
	var statements pgx.Batch
	for _, mv := range moves {
		if mv.journaled() && mv.to.floor > mv.floor {
			s.undoSet(mv.destination, mv.id).QueueTrim(&statements, mv.floor, mv.to.floor)
		}
	}
	if reached > s.mainNext {
		statements.Queue(s.db.sql(advanceMain), s.config.Name, reached, s.head.Height)
	}
	if statements.Len() == 0 {
		return nil
	}
	return tx.SendBatch(ctx, &statements).Close()
}

// mainReached is how far moves take the main task, which is nowhere if they are a backfill's.
func (s *step) mainReached(moves []move) (next uint64) {
	for _, mv := range moves {
		if mv.batch != nil && s.id.Kind == KindMain {
			next = max(next, mv.to.next)
		}
	}
	return next
}
