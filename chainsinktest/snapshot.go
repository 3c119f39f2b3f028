package chainsinktest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A snapshot has each table's rows as JSON, sorted by their columns.
type snapshot map[string][]string

const selectColumns = `
	SELECT c.relname, array_agg(a.attname::text ORDER BY a.attnum)
	FROM pg_class c
	JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
	LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
	WHERE c.relnamespace = current_schema()::regnamespace AND c.relkind IN ('r', 'p') AND NOT c.relispartition
		AND a.attidentity = '' AND coalesce(pg_get_expr(d.adbin, d.adrelid), '') NOT LIKE 'nextval(%'
		AND NOT ARRAY[c.relname::text, c.relname || '.' || a.attname] && $1::text[]
	GROUP BY c.relname`

func takeSnapshot(ctx context.Context, pool *pgxpool.Pool, ignore []string) (snapshot, error) {
	type table struct {
		Name    string
		Columns []string
	}
	rows, _ := pool.Query(ctx, selectColumns, append([]string{}, ignore...))
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[table])
	if err != nil {
		return nil, fmt.Errorf("list the tables: %w", err)
	}
	s := snapshot{}
	for _, t := range tables {
		var columns, order []string
		for _, column := range t.Columns {
			quoted := pgx.Identifier{column}.Sanitize()
			// Not every type can be sorted, but its JSON can.
			columns, order = append(columns, quoted), append(order, "to_jsonb("+quoted+")")
		}
		rows, _ := pool.Query(ctx, fmt.Sprintf(`SELECT row_to_json(r.*)::text FROM (SELECT %s FROM %s) r ORDER BY %s`,
			strings.Join(columns, ", "), pgx.Identifier{t.Name}.Sanitize(), strings.Join(order, ", ")))
		if s[t.Name], err = pgx.CollectRows(rows, pgx.RowTo[string]); err != nil {
			return nil, fmt.Errorf("read table %s: %w", t.Name, err)
		}
	}
	return s, nil
}

func (s snapshot) empty() bool {
	for _, rows := range s {
		if len(rows) > 0 {
			return false
		}
	}
	return true
}

// compare returns the first difference from a fresh index.
func (s snapshot) compare(fresh snapshot) error {
	names := slices.Concat(slices.Collect(maps.Keys(s)), slices.Collect(maps.Keys(fresh)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		extra, missing := without(s[name], fresh[name]), without(fresh[name], s[name])
		var found []string
		if len(extra) > 0 {
			found = append(found, fmt.Sprintf("it has %s, the first of %d too many", extra[0], len(extra)))
		}
		if len(missing) > 0 {
			found = append(found, fmt.Sprintf("it lacks %s, the first of %d missing", missing[0], len(missing)))
		}
		if found != nil {
			return fmt.Errorf("table %s differs from a fresh index: %s", name, strings.Join(found, "; "))
		}
	}
	return nil
}

// without takes one of rows away for each of others that equals it.
func without(rows, others []string) (left []string) {
	counts := map[string]int{}
	for _, row := range others {
		counts[row]++
	}
	for _, row := range rows {
		if counts[row]--; counts[row] < 0 {
			left = append(left, row)
		}
	}
	return left
}
