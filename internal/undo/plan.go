package undo

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"
)

// A stage is changes that are made in one statement. Postgres checks foreign keys at its end, so
// the order of the tables does not matter, and they may refer to each other.
type stage []*change

// change is what a stage does to one table: it deletes the rows t that meet where, or it restores.
type change struct {
	*relation
	where   string
	restore *restore
}

func (st stage) tables() []int64 {
	tables := []int64{}
	for _, c := range st {
		tables = append(tables, c.Tree...)
	}
	return tables
}

func (st stage) names() string { return join(st, ", ", func(c *change) string { return c.SQLName }) }

// find returns the position of the change to a table or one of its partitions, or -1.
func (st stage) find(table string) int {
	return slices.IndexFunc(st, func(c *change) bool { return c.overlaps(table) })
}

// layout is the columns that a table had when an entry was written.
type layout struct {
	OID     int64
	Numbers []int
	Names   []string
}

// era is a run of a table's entries with one layout.
type era struct {
	Relation string
	Layout   layout
	// ID is the entry at which it starts, in block Height, or 0 for the table's oldest.
	ID, Height int64
}

// plan returns the stages of a prune. There is one, and one more for each change to a table's
// columns. A stage starts with a block if it can, because the tables were consistent there.
func (s Set) plan(ctx context.Context, tx pgx.Tx, relations []*relation, from int64) ([]stage, error) {
	eras, err := collect[era](ctx, tx, s.sql(`
		SELECT relation, layout,
			CASE WHEN earlier IS NULL THEN 0 WHEN earlier_height = height THEN id ELSE block_start END AS start, height
		FROM (
			SELECT id, height, relation, layout, lag(layout) OVER w AS earlier, lag(height) OVER w AS earlier_height,
				min(id) OVER (PARTITION BY height) AS block_start
			FROM {schema}.journal WHERE destination = $1 AND height >= $2
			WINDOW w AS (PARTITION BY relation ORDER BY id)
		) entries
		WHERE earlier IS DISTINCT FROM layout ORDER BY start DESC`), s.ID, from)
	if err != nil {
		return nil, err
	}
	for _, e := range eras {
		if !slices.ContainsFunc(relations, func(r *relation) bool { return r.Journaled && r.SQLName == e.Relation }) {
			return nil, &TableError{Table: e.Relation, Problem: "the journal has changes to it, but this process has not declared it",
				Remedy: "run the same version of the index everywhere"}
		}
	}

	var stages []stage
	for end := int64(math.MaxInt64); end > 0; {
		start, height := int64(0), from
		if len(eras) > 0 && eras[0].ID > 0 {
			start, height = eras[0].ID, eras[0].Height
		}
		entries := fmt.Sprintf("destination = %d AND height >= %d AND id >= %d AND id < %d", s.ID, height, start, end)
		var st stage
		for _, r := range relations {
			if !r.Journaled {
				st = append(st, &change{relation: r, where: fmt.Sprintf("%s AND t.%s >= %d", s.owned(r), ident(r.Height), height)})
			} else if i := slices.IndexFunc(eras, func(e era) bool { return e.Relation == r.SQLName }); i >= 0 {
				restore, err := s.newRestore(r, eras[i].Layout, entries)
				if err != nil {
					return nil, err
				}
				st = append(st, &change{relation: r, restore: restore})
			}
		}
		stages = append(stages, st)
		eras = slices.DeleteFunc(eras, func(e era) bool { return e.ID >= start })
		end = start
	}
	return stages, nil
}

// position returns where a column of r is in an image, or -1 if it was added since. Columns are
// matched by number, which follows a rename, unless a restore or a new table has renumbered them.
func (l layout) position(r *relation, c column) int {
	last := l.Numbers[len(l.Numbers)-1]
	renumbered := l.OID != r.OID || len(r.columns) < last ||
		slices.ContainsFunc(r.columns[:last], func(c column) bool { return !c.Dropped && !slices.Contains(l.Numbers, c.Number) })
	if renumbered {
		return slices.Index(l.Names, c.Name)
	}
	return slices.Index(l.Numbers, c.Number)
}
