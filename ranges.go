package chainsink

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// An order-independent destination may commit settled ranges in any order, each with a record of
// itself. Its cursor is their unbroken prefix, and a record is deleted once the cursor has passed it.

// takesRanges leaves out watching feeds, since a key added later would be missing from the ranges.
func (d *destination) takesRanges() bool { return d.unordered && d.filterFor == nil }

// queueExcludeRanges makes an ordered commit wait for the ranges being committed. A prune then
// forgets all records, whose rows it deletes, and an insert checks that it overlaps none.
func (db database) queueExcludeRanges(statements *pgx.Batch, mv move) {
	statements.Queue(db.sql(`SELECT FROM {schema}.destinations WHERE id = $1::bigint FOR UPDATE`), mv.id)
	if mv.fork != nil {
		statements.Queue(db.sql(`DELETE FROM {schema}.ranges WHERE destination = $1::bigint`), mv.id)
	} else {
		statements.Queue(db.sql(`SELECT NOT EXISTS (SELECT FROM {schema}.ranges WHERE destination = $1::bigint AND first < $2::bigint)`),
			mv.id, mv.to.next).QueryRow(staleUnlessTrue)
	}
}

// commitRange writes a settled batch with its record, and leaves the members' cursors in memory as
// they were. It may run concurrently.
func (s *step) commitRange(ctx context.Context, members []*member, b *batch) error {
	began := time.Now()
	moves := make([]move, len(members))
	for i, m := range members {
		moves[i] = move{member: m, batch: b, part: b.parts[i], to: m.cursor}
	}
	byID := slices.SortedFunc(slices.Values(members), func(a, b *member) int { return cmp.Compare(a.id, b.id) })

	if err := s.db.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
		var statements pgx.Batch
		for _, m := range byID {
			s.db.queueClaim(&statements, m.cursor, b)
		}
		for _, mv := range moves {
			s.queueInsert(&statements, mv, s.cursors)
		}
		if err := tx.SendBatch(ctx, &statements).Close(); err != nil {
			return err
		}
		for _, mv := range moves {
			if err := s.deliver(ctx, tx, mv); err != nil {
				return mv.blame(err)
			}
		}
		for _, m := range byID {
			if _, err := s.fold(ctx, tx, m.name); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	s.announce(moves, time.Since(began))
	return nil
}

// resumeAt reads the cursors that ranges have moved, for an ordered commit of b.
func (s *step) resumeAt(ctx context.Context, members []*member, b *batch) error {
	cursors, err := s.readCursors(ctx, s.db)
	if err != nil {
		return err
	}
	for _, m := range members {
		now := cursors[m.name].cursor
		if now.generation != m.generation || now.task != m.task || now.next != b.First || now.tip == nil || now.tip.hash != b.parent {
			return errStale
		}
		m.cursor = now
	}
	return nil
}

// queueClaim records a range before any row is written. The checks come after the insert, which
// waits for a rival's overlapping record and for a cursor that is passing over one.
func (db database) queueClaim(statements *pgx.Batch, c cursor, b *batch) {
	// This lock shuts out ordered commits and prunes, but neither other ranges nor their folds.
	statements.Queue(db.sql(`SELECT FROM {schema}.destinations WHERE id = $1::bigint FOR KEY SHARE`), c.id)
	statements.Queue(db.sql(`
		INSERT INTO {schema}.ranges (destination, first, last, parent, tip_height, tip_hash)
		VALUES ($1::bigint, $2::bigint, $3::bigint, $4::bytea, $5::bigint, $6::bytea) ON CONFLICT DO NOTHING`),
		c.id, b.First, b.Last, b.parent[:], b.tip.Height, b.tip.Hash[:]).Exec(staleUnlessChanged)
	statements.Queue(db.sql(`SELECT generation = $2::bigint AND next <= $3::bigint FROM {schema}.destinations WHERE id = $1::bigint`),
		c.id, c.generation, b.First).QueryRow(staleUnlessTrue)
	statements.Queue(db.sql(`
		SELECT NOT EXISTS (SELECT FROM {schema}.destinations WHERE id = $1::bigint AND next = $2::bigint AND tip_hash <> $4::bytea)
		AND NOT EXISTS (SELECT FROM {schema}.ranges WHERE destination = $1::bigint
			AND (last + 1 = $2::bigint AND tip_hash <> $4::bytea OR first = $3::bigint + 1 AND parent <> $5::bytea))`),
		c.id, b.First, b.Last, b.parent[:], b.tip.Hash[:]).QueryRow(func(row pgx.Row) error {
		var joins bool
		if err := row.Scan(&joins); err != nil || joins {
			return err
		}
		return Transient(&seamError{b.Range})
	})
}

// record is a row of the ranges table.
type record struct {
	Range
	parent Hash
	tip    ref
}

const selectRecords = `SELECT first, last, parent, tip_height, tip_hash FROM {schema}.ranges WHERE destination = $1::bigint`

func scanRecord(row pgx.CollectableRow) (r record, err error) {
	var parent, tip []byte
	err = row.Scan(&r.First, &r.Last, &parent, &r.tip.height, &tip)
	copy(r.parent[:], parent)
	copy(r.tip.hash[:], tip)
	return r, err
}

// fold moves a cursor over the records that join on to it, and returns the cursor.
func (c *Chain) fold(ctx context.Context, tx pgx.Tx, name string) (cursor, error) {
	if _, err := tx.Exec(ctx, c.db.sql(`SELECT FROM {schema}.destinations WHERE chain = $1::text AND name = $2::text FOR NO KEY UPDATE`),
		c.config.Name, name); err != nil {
		return cursor{}, err
	}
	row, err := c.readCursor(ctx, tx, name)
	from := row.cursor
	if err != nil || from.recorded != from.next {
		return from, err
	}
	records, err := collect(ctx, tx, scanRecord, c.db.sql(selectRecords+` ORDER BY first`), from.id)
	if err != nil {
		return from, err
	}

	to := from
	to.revision++
	to.recorded = never
	for _, r := range records {
		if r.First != to.next || to.tip != nil && to.tip.hash != r.parent {
			to.recorded = r.First
			break
		}
		to.next, to.floor, to.tip = r.Last+1, r.Last+1, &r.tip
	}
	if to.next == from.next {
		return from, nil
	}
	if to.status != StatusSuccess || to.task == KindBackfill {
		to.status = StatusInProgress
	}
	var statements pgx.Batch
	c.db.queueSwap(&statements, from, to)
	c.db.queueCheckpoints(&statements, from.id, []ref{*to.tip}, to.floor)
	statements.Queue(c.db.sql(`DELETE FROM {schema}.ranges WHERE destination = $1::bigint AND first < $2::bigint`), from.id, to.next)
	return to, tx.SendBatch(ctx, &statements).Close()
}

// foldRecorded takes m over a record that an ordered commit has brought it up to.
func (s *step) foldRecorded(ctx context.Context, m *member) error {
	var folded cursor
	if err := s.db.transact(ctx, func(ctx context.Context, tx pgx.Tx) (err error) {
		folded, err = s.fold(ctx, tx, m.name)
		return err
	}); err != nil {
		return err
	}
	if folded.recorded == folded.next {
		return &seamError{Range{folded.next, folded.next}}
	}
	m.cursor = folded
	return nil
}
