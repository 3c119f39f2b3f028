package chainsink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ErrBeyondJournal is returned by [Chain.Rewind] for a height that the journal no longer covers.
var ErrBeyondJournal = errors.New("the journal does not reach back that far: reset the destination instead")

// Rewind undoes height and everything above it in a destination and in those that depend on it,
// which must be registered too. Running tasks, in any process, then index those blocks again.
//
// It may go below the floor, unless there are journaled tables or timers. The library cannot check
// what it holds down there, so after a [DeepReorgError] choose a height before the fork.
func (c *Chain) Rewind(ctx context.Context, name string, height uint64) error {
	affected, err := c.withDependents(name)
	if err != nil {
		return err
	}
	if _, err := c.open(ctx, affected...); err != nil {
		return err
	}
	head, err := c.node.head(ctx, TagLatest)
	if err != nil {
		return err
	}
	// Floors only rise, so whether the node is needed may change before the cursors are locked.
	var parent *ref
	for {
		err := c.operate(ctx, affected, func(ctx context.Context, tx pgx.Tx, cursors map[string]stored) error {
			if err := c.rewind(ctx, tx, affected, cursors, height, parent); err != nil {
				return err
			}
			return c.lowerMain(ctx, tx, head)
		})
		if !errors.Is(err, errNeedsParent) {
			return err
		}
		header, err := c.node.at(ctx, height-1)
		if err != nil {
			return err
		}
		parent = new(header.ref())
	}
}

var errNeedsParent = errors.New("no checkpoint is kept that low")

func (c *Chain) rewind(ctx context.Context, tx pgx.Tx, affected []*destination, cursors map[string]stored, height uint64, parent *ref) error {
	var moves []move
	for _, d := range affected {
		from := cursors[d.name].cursor
		f := fork{height: max(from.start, min(height, from.next))}
		switch {
		case f.height == from.next && from.recorded == never || from.status == StatusRemoved:
			continue
		case !d.canPrune():
			return d.blame(d.invalid("Undo", errNoUndo))
		case f.height >= from.floor:
			checkpoints, err := collect(ctx, tx, scanRef, c.db.sql(selectCheckpoints), from.id, from.revision)
			if err != nil {
				return err
			}
			f = from.forkAt(f.height, checkpoints)
		case d.journaled():
			return d.blame(fmt.Errorf("rewind to block %d, below the floor at %d: %w", f.height, from.floor, ErrBeyondJournal))
		case f.height > from.start && parent == nil:
			return errNeedsParent
		case f.height > from.start:
			f.parent = parent
		}
		to := from.pruned(f)
		to.revision++
		to.floor, to.status = min(from.floor, f.height), StatusInProgress
		moves = append(moves, move{member: &member{destination: d, cursor: from}, fork: &f, to: to})
	}
	if len(moves) == 0 {
		return nil
	}
	return c.apply(ctx, tx, moves, cursors)
}

// Reset deletes all that a destination has written, and starts it over with the settings that it
// is registered with here. So it does for those that depend on it, which must be registered too.
// Their journaled tables are emptied, and a Prune of their own is called with their old start.
// Tasks that still run with the old settings stop with a [MismatchError].
func (c *Chain) Reset(ctx context.Context, name string) error {
	affected, err := c.withDependents(name)
	if err != nil {
		return err
	}
	if _, err := c.open(ctx); err != nil {
		return err
	}
	head, err := c.node.head(ctx, TagLatest)
	if err != nil {
		return err
	}
	starts, known := map[*destination]uint64{}, map[uint64]uint64{}
	for _, d := range affected {
		if !d.canPrune() {
			return d.blame(d.invalid("Undo", errNoUndo))
		}
		if starts[d], err = c.resolveStart(ctx, d, known); err != nil {
			return err
		}
	}
	return c.operate(ctx, affected, func(ctx context.Context, tx pgx.Tx, cursors map[string]stored) error {
		for _, d := range slices.Backward(affected) {
			if row, ok := cursors[d.name]; ok {
				if err := c.reset(ctx, tx, d, row.cursor, starts[d]); err != nil {
					return err
				}
			}
		}
		return c.lowerMain(ctx, tx, head)
	})
}

// lowerMain brings the main task's position down to the head, once no destination holds a block
// above that. Otherwise the node of a chain that became much shorter would count as behind for good.
func (c *Chain) lowerMain(ctx context.Context, tx pgx.Tx, head Header) error {
	_, err := tx.Exec(ctx, c.db.sql(`
		UPDATE {schema}.chains SET next = $2::bigint + 1, head = $2::bigint
		WHERE name = $1::text AND next > $2::bigint + 1 AND NOT EXISTS (
			SELECT FROM {schema}.destinations WHERE chain = $1::text AND status <> 'removed' AND tip_height > $2::bigint)`),
		c.config.Name, head.Height)
	return err
}

func (c *Chain) reset(ctx context.Context, tx pgx.Tx, d *destination, old cursor, start uint64) error {
	var statements pgx.Batch
	statements.Queue(c.db.sql(`
		UPDATE {schema}.destinations
		SET version = $2::bigint, filter = $3::text, asked_start = $4::text, start = $5::bigint, next = $5::bigint, floor = $5::bigint,
			tip_height = NULL, tip_hash = NULL, revision = revision + 1, generation = generation + 1,
			task = 'main', status = 'not_started', error = '', handed_over = false, updated_at = now()
		WHERE id = $1::bigint`), old.id, d.version, d.fingerprint, d.startText(), start)
	statements.Queue(c.db.sql(`DELETE FROM {schema}.keys WHERE destination = $1::bigint AND NOT by_host`), old.id)
	c.queueForget(&statements, d.name, old.id)
	c.queueNotify(&statements, d.name, "prune", Range{old.start, max(old.next, old.start+1) - 1})
	if err := tx.SendBatch(ctx, &statements).Close(); err != nil {
		return err
	}

	// Declaring first refuses a table that is now another destination's.
	set := c.undoSet(d, old.id)
	if err := c.declare(ctx, tx, d, old.id); err != nil {
		return err
	}
	if err := c.callPrune(ctx, tx, d, old.start); err != nil {
		return d.blame(err)
	}
	from := min(old.start, start)
	if d.hasTimers() {
		from = 0 // one that was set for the past may have added a row below the start
	}
	if err := set.Clear(ctx, tx, from); err != nil {
		return d.blame(err)
	}
	return nil
}

// queueForget deletes the records that go with a cursor's position.
func (c *Chain) queueForget(statements *pgx.Batch, name string, id int64) {
	for _, table := range []string{"catchups", "checkpoints", "ranges"} {
		statements.Queue(c.db.sql(`DELETE FROM {schema}.`+table+` WHERE destination = $1::bigint`), id)
	}
	statements.Queue(c.db.sql(`DELETE FROM {schema}.timers WHERE chain = $1::text AND destination = $2::text`), c.config.Name, name)
}

// Remove stops a destination for good, in every process, and frees its tables for others. It need
// not be registered here, but nothing may depend on it.
//
// Its rows stay, for the host to drop. Its name stays too, so that registering it again is refused
// until [Chain.Reset] has deleted them.
func (c *Chain) Remove(ctx context.Context, name string) error {
	if err := c.openSchema(ctx); err != nil {
		return err
	}
	d := &destination{name: name}
	return c.operate(ctx, []*destination{d}, func(ctx context.Context, tx pgx.Tx, cursors map[string]stored) error {
		row, ok := cursors[name]
		if !ok {
			return &ConfigError{"name", fmt.Errorf("no destination %q is stored for chain %s", name, c.config.Name)}
		}
		var statements pgx.Batch
		statements.Queue(c.db.sql(`
			UPDATE {schema}.destinations
			SET status = 'removed', error = '', revision = revision + 1, generation = generation + 1, updated_at = now()
			WHERE id = $1::bigint`), row.id)
		statements.Queue(c.db.sql(`DELETE FROM {schema}.keys WHERE destination = $1::bigint`), row.id)
		c.queueForget(&statements, name, row.id)
		if err := tx.SendBatch(ctx, &statements).Close(); err != nil {
			return err
		}
		return c.undoSet(d, row.id).Release(ctx, tx)
	})
}

// withDependents returns a destination and all that depend on it, in dependency order.
func (c *Chain) withDependents(name string) ([]*destination, error) {
	if _, err := c.find(name); err != nil {
		return nil, err
	}
	var all []*destination
	for _, d := range c.destinations {
		if d.name == name || slices.ContainsFunc(all, func(earlier *destination) bool { return slices.Contains(d.dependsOn, earlier.name) }) {
			all = append(all, d)
		}
	}
	return all, nil
}

// operate runs an operator's change with the affected cursors locked. It refuses if that would
// leave out a stored dependent.
func (c *Chain) operate(ctx context.Context, affected []*destination, change func(context.Context, pgx.Tx, map[string]stored) error) error {
	var names []string
	for _, d := range affected {
		names = append(names, d.name)
	}
	defer signal(c.main.wake)
	for tries := 0; ; tries++ {
		err := c.db.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
			if err := c.db.lockSchema(ctx, tx); err != nil {
				return err
			}
			cursors, err := c.lockCursors(ctx, tx, names)
			if err != nil {
				return err
			}
			for _, name := range names {
				for _, dependent := range dependentsIn(cursors, name) {
					if !slices.Contains(names, dependent) {
						return fmt.Errorf("destination %q depends on %q: remove it first or, to rewind or reset, register it here too", dependent, name)
					}
				}
			}
			return change(ctx, tx, cursors)
		})
		// A deadlock with a running task has changed nothing.
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != "40P01" || tries == 3 {
			return err
		}
	}
}

func dependentsIn(cursors map[string]stored, name string) (dependents []string) {
	for _, other := range slices.Sorted(maps.Keys(cursors)) {
		if cursors[other].status != StatusRemoved && slices.Contains(cursors[other].dependsOn, name) {
			dependents = append(dependents, other)
		}
	}
	return dependents
}
