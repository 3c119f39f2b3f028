package undo

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// A Check compares the append-only tables with how they were when it was made, earlier in the same
// transaction. It refuses a write that deleting by height would not undo.
type Check func() error

// WatchRewrites returns a check that no row of an append-only table was updated or deleted. It reads
// the connection's own statistics, so it needs no trigger and does not see other writers.
func (s Set) WatchRewrites(ctx context.Context, tx pgx.Tx) (Check, error) {
	return s.watch(ctx, tx, "the index updated or deleted rows in it, which a prune by height cannot undo",
		"declare it as a Journal, or only insert into it", func(t Table) (string, []any) {
			return s.sql(`
				SELECT sum(pg_stat_get_xact_tuples_updated(rel) + pg_stat_get_xact_tuples_deleted(rel))::bigint
				FROM unnest({schema}.table_tree($1::text::regclass)) rel`), []any{t.Name}
		})
}

// WatchHeight returns a check that a late timer appends no row at its due height.
func (s Set) WatchHeight(ctx context.Context, tx pgx.Tx, due uint64) (Check, error) {
	problem := fmt.Sprintf("a timer that was set for the past added a row at height %d, which would outlive the block that set it", due)
	return s.watch(ctx, tx, problem, "declare it as a Journal, or set no timer below the current block", func(t Table) (string, []any) {
		// Only Postgres can spell the name for a statement.
		rest := fmt.Sprintf(" t WHERE %s AND t.%s = %d", s.owned(&relation{Table: t}), ident(t.Height), due)
		return s.sql(`SELECT {schema}.prune_query('SELECT count(*) FROM ' || $1::text::regclass || $2::text)::bigint`), []any{t.Name, rest}
	})
}

// watch refuses an append-only table for which the query's count has risen.
func (s Set) watch(ctx context.Context, tx pgx.Tx, problem, remedy string, query func(Table) (sql string, args []any)) (Check, error) {
	tables := slices.DeleteFunc(slices.Clone(s.Tables), func(t Table) bool { return t.Journaled })
	if len(tables) == 0 {
		return func() error { return nil }, nil
	}
	count := func() ([]int64, error) {
		var statements pgx.Batch
		counts := make([]int64, len(tables))
		for i, t := range tables {
			sql, args := query(t)
			statements.Queue(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(&counts[i]) })
		}
		return counts, tx.SendBatch(ctx, &statements).Close()
	}
	before, err := count()
	return func() error {
		after, err := count()
		for i, t := range tables {
			if err == nil && after[i] > before[i] {
				return &TableError{Table: t.Name, Problem: problem, Remedy: remedy}
			}
		}
		return err
	}, err
}
