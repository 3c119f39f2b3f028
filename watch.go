package chainsink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// A Watcher describes a feed that follows a growing set of keys, such as a factory's children.
// The library stores the set with the cursor, and prunes it with the rows. [Chain.Watch] adds keys
// from outside.
type Watcher[Q, T, R any] struct {
	// Identity stands for the filter in the sense of [NewFeed]. Seeds are part of the identity too.
	Identity Q

	// Seeds are the keys that are watched from the start.
	Seeds []string

	// Filter returns the filter for the given keys, which it must not change. If the filter would
	// serve for any keys at all, it is complete. If not, a range is loaded again when it turns out
	// to need a key that was found meanwhile.
	Filter func(keys []string) (filter Q, complete bool)

	// Discover, if set, adds the keys that a block creates. It gets blocks in chain order, and gets
	// a block again for as long as it finds new keys in it.
	Discover func(block Block[T], keys *Keys)

	// Decode is as in [NewFeed]. The keys are final up to the block's height.
	Decode func(ctx context.Context, block Block[T], keys *Keys, rows []R) ([]R, error)
}

// Feed returns the watcher as a feed.
func (w Watcher[Q, T, R]) Feed() Feed[R] {
	if w.Decode == nil {
		return Feed[R]{Err: errNoDecoder}
	}
	if w.Filter == nil {
		return Feed[R]{Err: fmt.Errorf("its filter: %w", errRequired)}
	}
	feed := newFeed(w.Identity, w.Decode)
	feed.seeds = w.Seeds
	feed.filterFor = func(keys []string) (any, bool) { return w.Filter(keys) }
	if w.Discover != nil {
		feed.discover = func(blocks any, keys *Keys) {
			for _, block := range blocks.([]Block[T]) {
				for before := -1; before != len(keys.found); {
					before = len(keys.found)
					w.Discover(block, keys)
				}
			}
		}
	}
	return feed
}

// Watch adds keys to a destination whose feed is a [Watcher], from any process and while it runs.
// They count from the height from or, with [Latest], from the first height not yet indexed. They
// stay through reorgs, rewinds and resets, and adding one again does no harm.
//
// A height that is indexed already needs an order-independent destination that no other depends
// on, and on which each row belongs to one key. Its backfill then loads the past for these keys.
func (c *Chain) Watch(ctx context.Context, name string, from uint64, keys ...[]byte) error {
	d, err := c.find(name)
	if err != nil {
		return err
	}
	if d.filterFor == nil {
		return d.invalid("Feed", errors.New("it watches no keys"))
	}
	if from > maxHeight && from != Latest {
		return &ConfigError{"from", errTooLarge}
	}
	for _, key := range keys {
		if err := checkKey(string(key)); err != nil {
			return &ConfigError{"keys", err}
		}
	}
	if _, err := c.open(ctx, d); err != nil || len(keys) == 0 {
		return err
	}

	defer signal(c.main.wake)
	return c.db.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
		cursors, err := c.lockCursors(ctx, tx, []string{name})
		if err != nil {
			return err
		}
		row := cursors[name]
		since := max(from, row.start)
		if from == Latest {
			since = row.next
		}
		var statements pgx.Batch
		var added []foundKey
		var fresh [][]byte
		for _, key := range keys {
			if !slices.Contains(d.seeds, string(key)) {
				added, fresh = append(added, foundKey{key: string(key), since: since}), append(fresh, key)
			}
		}
		if since < row.next {
			if !d.unordered || len(dependentsIn(cursors, name)) > 0 {
				return &ConfigError{"from", fmt.Errorf("block %d is indexed already, which needs an order-independent destination that no other depends on", since)}
			}
			// A key that is watched already lacks only the heights before that.
			statements.Queue(c.db.sql(`
				INSERT INTO {schema}.catchups (destination, keys, next, until)
				SELECT $1::bigint, array_agg(DISTINCT key), $3::bigint, until FROM (
					SELECT key, least($4::bigint, (SELECT min(since) FROM {schema}.keys k WHERE destination = $1::bigint AND k.key = added.key))
					FROM unnest($2::bytea[]) AS added (key)) AS lacking (key, until)
				WHERE until > $3::bigint GROUP BY until`), row.id, fresh, since, row.next)
		}
		c.db.queueKeys(&statements, row.id, added, true)
		// Whatever was loaded without the keys must lose its swap.
		statements.Queue(c.db.sql(`UPDATE {schema}.destinations SET revision = revision + 1 WHERE id = $1::bigint`), row.id)
		return tx.SendBatch(ctx, &statements).Close()
	})
}

// catchup is a row of the catchups table.
type catchup struct {
	id          int64
	keys        [][]byte
	next, until uint64
}

// catchUp indexes past blocks for keys that were added later, without moving the cursor.
func (s *step) catchUp(ctx context.Context, m *member) error {
	pending, err := fetch(ctx, s.db, func(row pgx.CollectableRow) (c catchup, err error) {
		err = row.Scan(&c.id, &c.keys, &c.next, &c.until)
		return c, err
	}, `SELECT id, keys, next, until FROM {schema}.catchups WHERE destination = $1::bigint ORDER BY id LIMIT 1`, m.id)
	if err != nil || len(pending) == 0 {
		return err
	}
	c := pending[0]
	alone := &member{destination: m.destination, cursor: m.cursor, keys: newKeys(nil)}
	for _, key := range c.keys {
		alone.keys.lower(string(key), 0)
	}

	p := s.newPipeline([]*member{alone}, c.next, c.until, &lane{write: func(ctx context.Context, b *batch) error {
		began := time.Now()
		mv := move{member: alone, batch: b, part: b.parts[0], to: m.cursor}
		if err := s.db.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
			// A prune cuts this row before it deletes anything, so the two take turns on it.
			var statements pgx.Batch
			statements.Queue(s.db.sql(`
				UPDATE {schema}.catchups SET next = $3::bigint + 1 WHERE id = $1::bigint AND next = $2::bigint AND until > $3::bigint`),
				c.id, b.First, b.Last).Exec(staleUnlessChanged)
			statements.Queue(s.db.sql(`DELETE FROM {schema}.catchups WHERE id = $1::bigint AND next >= until`), c.id)
			s.db.queueHolds(&statements, m.id, b)
			s.queueInsert(&statements, mv, s.cursors)
			if err := tx.SendBatch(ctx, &statements).Close(); err != nil {
				return err
			}
			if err := s.deliver(ctx, tx, mv); err != nil {
				return mv.blame(err)
			}
			return nil
		}); err != nil {
			return err
		}
		s.announce([]move{mv}, time.Since(began))
		return nil
	}})
	p.deadline = time.Now().Add(stepTime)
	return p.run(ctx)
}
