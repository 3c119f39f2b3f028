package undo

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

const (
	remedyReset  = "reset the index"
	remedyWriter = "undo that write or reset the index, and keep what others write in rows or tables of their own"
)

// Prune undoes the heights from the given one up, in all tables. Journaling must be paused. After
// an error the transaction must be rolled back.
func (s Set) Prune(ctx context.Context, tx pgx.Tx, from uint64) error {
	if err := s.prune(ctx, tx, int64(from)); err != nil {
		return fmt.Errorf("undo from block %d: %w", from, err)
	}
	return nil
}

// Clear deletes the destination's entries, its journaled rows, and its appended rows from the given
// height up. It refuses a shared table in which they cannot be told from another's.
func (s Set) Clear(ctx context.Context, tx pgx.Tx, from uint64) error {
	if err := s.clear(ctx, tx, from); err != nil {
		return fmt.Errorf("clear tables: %w", err)
	}
	return nil
}

func (s Set) prune(ctx context.Context, tx pgx.Tx, from int64) error {
	relations, err := s.resolve(ctx, tx)
	if err != nil {
		return err
	}
	stages, err := s.plan(ctx, tx, relations, from)
	if err != nil {
		return err
	}
	return s.run(ctx, tx, relations, stages, from)
}

func (s Set) clear(ctx context.Context, tx pgx.Tx, from uint64) error {
	relations, err := s.resolve(ctx, tx)
	if err != nil {
		return err
	}
	var all stage
	for _, r := range relations {
		claims, err := s.claims(ctx, tx, r)
		if err != nil {
			return err
		}
		for _, c := range claims {
			if err := s.checkApart(r, c); err != nil {
				return err
			}
		}
		where := s.owned(r)
		if !r.Journaled {
			// A row with a lower height, or none, is the application's own.
			where += fmt.Sprintf(" AND t.%s >= %d", ident(r.Height), from)
		}
		all = append(all, &change{relation: r, where: where})
	}
	return s.run(ctx, tx, relations, []stage{all}, 0)
}

// run applies the stages and forgets the entries from the given height up.
//
// What the host's triggers did to journaled tables is in the journal, so they must not run again.
// Where the host journals nothing, they do run, as they are then all that can undo their effects.
func (s Set) run(ctx context.Context, tx pgx.Tx, relations []*relation, stages []stage, from int64) error {
	tables := slices.Concat(stages...).tables()
	triggers, err := s.hostTriggers(ctx, tx, tables)
	if err != nil {
		return err
	}
	keys, err := s.foreignKeys(ctx, tx, tables)
	if err != nil {
		return err
	}
	var silenced []hostTrigger
	if slices.ContainsFunc(relations, func(r *relation) bool {
		return r.Journaled && !r.Internal
	}) {
		silenced = triggers
	}
	if err := s.alter(ctx, tx, tables, join(silenced, ";", func(t hostTrigger) string { return t.Disable })); err != nil {
		return blame(err, slices.Concat(stages...).names(), "its triggers cannot be held back", "connect as the table's owner")
	}
	for _, st := range stages {
		if err := s.apply(ctx, tx, st, keys); err != nil {
			return err
		}
		if len(silenced) < len(triggers) {
			if err := s.checkDeleted(ctx, tx, st); err != nil {
				return err
			}
		}
	}
	if err := s.alter(ctx, tx, tables, join(silenced, ";", func(t hostTrigger) string { return t.Enable })); err != nil {
		return blame(err, slices.Concat(stages...).names(), "its rows cannot be restored", remedyWriter)
	}
	_, err = tx.Exec(ctx, s.sql(`DELETE FROM {schema}.journal WHERE destination = $1 AND height >= $2`), s.ID, from)
	return err
}

// checkDeleted refuses a table in which a trigger kept rows or added them.
func (s Set) checkDeleted(ctx context.Context, tx pgx.Tx, st stage) error {
	for _, c := range st {
		if c.restore != nil {
			continue
		}
		left, err := s.query(ctx, tx, fmt.Sprintf("SELECT 1 FROM %s t WHERE %s LIMIT 1", c.SQLName, c.where))
		if err != nil {
			return err
		}
		if left != "" {
			return c.refuse("a trigger kept rows that had to be deleted", "let the trigger pass deletes")
		}
	}
	return nil
}

// query runs a query that gives at most one value. It returns "" for none.
func (s Set) query(ctx context.Context, tx pgx.Tx, query string) (result string, err error) {
	err = tx.QueryRow(ctx, s.sql(`SELECT coalesce({schema}.prune_query($1), '')`), query).Scan(&result)
	return result, err
}
