package undo

import (
	"fmt"
	"slices"
	"strings"
)

// restore writes the SQL that undoes a run of entries in one table.
//
// It does not replay them. It counts each image once for being added and minus once for being
// removed, so that all but a row's first and last image cancel out, in whatever order the entries
// were written. What is left with 1 must be in the table and goes, and what is left with -1 comes
// back. Another's write breaks the chain of images, and so leaves a count that the table belies.
type restore struct {
	table       string
	partitioned bool
	// images is a query for the images that are left: the count n, and each known column as c<number>.
	images string
	// known are the columns that the images have, keys those of them in the primary key, and added
	// those that the table has gained since.
	known, keys, added []column
	// reinsert deletes and inserts rows instead of updating them. Postgres checks a unique index
	// row by row, so an update cannot swap two values.
	reinsert bool
}

func (s Set) newRestore(r *relation, l layout, entries string) (*restore, error) {
	re := &restore{table: r.SQLName, partitioned: r.Kind == "p"}
	live := slices.DeleteFunc(slices.Clone(r.columns), func(c column) bool { return c.Dropped })
	unchanged := len(live) == len(l.Names)
	positions := map[int]int{}
	for i, c := range live {
		position := l.position(r, c)
		positions[c.Number] = position
		unchanged = unchanged && position == i
		switch {
		case position < 0 && c.Key > 0:
			return nil, r.refuse(fmt.Sprintf("its key column %q is newer than the changes to undo", c.Name), remedyReset)
		case position < 0:
			re.added = append(re.added, c)
		case c.Key > 0:
			re.keys = append(re.keys, c)
			fallthrough
		case !c.Generated:
			re.known = append(re.known, c)
		}
	}
	slices.SortFunc(re.keys, func(a, b column) int { return a.Key - b.Key })

	parse, field := "image::"+r.SQLName, func(c column) string { return "(parsed)." + ident(c.Name) }
	if !unchanged {
		parse = ident(s.Schema) + ".journal_fields(image)"
		field = func(c column) string { return fmt.Sprintf("parsed[%d]::%s", positions[c.Number]+1, c.Type) }
	}
	// OFFSET 0 has each image parsed once, not once for each column.
	re.images = fmt.Sprintf(`
		SELECT n, %s FROM (
			SELECT %s AS parsed, sum(n) AS n
			FROM %s.journal, LATERAL (SELECT unnest(added), 1 UNION ALL SELECT unnest(removed), -1) images(image, n)
			WHERE %s AND relation = %s GROUP BY image HAVING sum(n) <> 0 OFFSET 0
		) net`,
		join(re.known, ", ", func(c column) string { return field(c) + " AS " + c.alias() }),
		parse, ident(s.Schema), entries, literal(r.SQLName))
	return re, nil
}

func (c column) alias() string { return fmt.Sprintf("c%d", c.Number) }

// stored lists columns of the table under the given alias, and imaged those of an image.
func stored(table string, columns []column) string {
	return join(columns, ", ", func(c column) string { return table + "." + ident(c.Name) })
}

func imaged(image string, columns []column) string {
	return join(columns, ", ", func(c column) string { return image + "." + c.alias() })
}

// isRow is the condition that the row under the given alias has the key.
//
// With stale statistics the planner may answer an equality from an index on a part of the key, and
// so read the table once for each row. Only the key's own index gives the first row from a key up.
// A partitioned table needs the equality to find the partition.
func (re *restore) isRow(alias, key string) string {
	if re.partitioned || len(re.keys) == 1 {
		return fmt.Sprintf("(%s) = (%s)", stored(alias, re.keys), key)
	}
	return fmt.Sprintf("%[1]s.ctid = (SELECT CASE WHEN (%[2]s) = (%[3]s) THEN k.ctid END FROM %[4]s k WHERE (%[2]s) >= (%[3]s) ORDER BY %[2]s LIMIT 1)",
		alias, stored("k", re.keys), key, re.table)
}

// conflictSQL locks the rows and gives the key of one that another has written, if there is any.
// Rows are compared as text, as not every type has equality, and some call 0 and -0 equal.
func (re *restore) conflictSQL() string {
	return fmt.Sprintf(`
		SELECT min(ROW(%[1]s)::text) FROM (
			SELECT *, sum(greatest(n, 0)) OVER w AS going, sum(greatest(-n, 0)) OVER w AS coming
			FROM (%[2]s) i WINDOW w AS (PARTITION BY %[1]s)
		) i LEFT JOIN LATERAL (SELECT ROW(%[3]s)::text AS image FROM %[4]s t WHERE %[5]s FOR UPDATE) present ON true
		WHERE going > 1 OR coming > 1 OR CASE WHEN n > 0 THEN present.image IS DISTINCT FROM ROW(%[6]s)::text
			ELSE going = 0 AND present.image IS NOT NULL END`,
		imaged("i", re.keys), re.images, stored("t", re.known), re.table, re.isRow("t", imaged("i", re.keys)), imaged("i", re.known))
}

// clauses returns the WITH clauses that restore the table. Their names start with name, and each
// waits for those before it, so that a unique value is free before it is taken again. With report,
// they return what [stage.statement] needs to follow foreign keys.
func (re *restore) clauses(name string, report bool) string {
	writable := func(columns []column) []column {
		return slices.DeleteFunc(slices.Clone(columns), func(c column) bool { return c.Generated })
	}
	known, added := writable(re.known), writable(re.added)
	settable := slices.DeleteFunc(slices.Clone(known), func(c column) bool { return c.Fixed })
	fixed := slices.DeleteFunc(slices.Clone(known), func(c column) bool { return !c.Fixed })

	reinsert := "true"
	if !re.reinsert && len(settable) > 0 {
		reinsert = fmt.Sprintf("ROW(%s)::text <> ROW(%s)::text", imaged("going", fixed), imaged("coming", fixed))
	}
	oldKey := join(re.keys, ", ", func(c column) string { return "d.old_" + c.alias() })
	matches := func(table string) string { return re.isRow(table, oldKey) }
	after := func(clause string) string { return fmt.Sprintf("(SELECT count(*) FROM %s_%s) >= 0", name, clause) }
	names := func(columns []column) string {
		return join(columns, ", ", func(c column) string { return ident(c.Name) })
	}

	var sql strings.Builder
	fmt.Fprintf(&sql, `%[1]s_images AS MATERIALIZED (%[2]s),
		%[1]s_diff AS MATERIALIZED (
			SELECT coming.*, %[3]s, CASE WHEN coming.n IS NULL THEN 'delete' WHEN going.n IS NULL THEN 'insert'
				WHEN %[4]s THEN 'reinsert' ELSE 'update' END AS action
			FROM (SELECT * FROM %[1]s_images WHERE n > 0) going
			FULL JOIN (SELECT * FROM %[1]s_images WHERE n < 0) coming ON (%[5]s) = (%[6]s)),
		%[1]s_deleted AS (DELETE FROM %[7]s t USING %[1]s_diff d WHERE d.action IN ('delete', 'reinsert') AND %[8]s RETURNING %[9]s),`,
		name, re.images, join(re.keys, ", ", func(c column) string { return "going." + c.alias() + " AS old_" + c.alias() }),
		reinsert, imaged("going", re.keys), imaged("coming", re.keys), re.table, matches("t"), returning(re.table, report, "t", ""))

	// The alias o is the row as it was before the statement.
	update := fmt.Sprintf("SELECT * FROM %s_deleted WHERE false", name)
	if len(settable) > 0 {
		update = fmt.Sprintf("UPDATE %[1]s t SET (%s) = ROW(%s) FROM %s_diff d, %[1]s o WHERE d.action = 'update' AND %[5]s AND %s AND %s RETURNING %s",
			re.table, names(settable), imaged("d", settable), name, matches("t"), matches("o"), after("deleted"),
			returning(re.table, report, "o", "t"))
	}
	kept := join(added, "", func(c column) string { return ", o." + ident(c.Name) })
	inserted := returning(re.table, report, "", "t")
	fmt.Fprintf(&sql, `
		%[1]s_updated AS (%[2]s),
		%[1]s_reinserted AS (INSERT INTO %[3]s AS t (%[4]s) OVERRIDING SYSTEM VALUE SELECT %[5]s%[6]s
			FROM %[1]s_diff d, %[3]s o WHERE d.action = 'reinsert' AND %[7]s AND %[8]s RETURNING %[9]s),
		%[1]s_inserted AS (INSERT INTO %[3]s AS t (%[10]s) OVERRIDING SYSTEM VALUE SELECT %[5]s
			FROM %[1]s_diff d WHERE d.action = 'insert' AND %[8]s RETURNING %[9]s),
		%[1]s AS NOT MATERIALIZED (TABLE %[1]s_deleted UNION ALL TABLE %[1]s_updated UNION ALL TABLE %[1]s_reinserted UNION ALL TABLE %[1]s_inserted)`,
		name, update, re.table, names(slices.Concat(known, added)), imaged("d", known), kept, matches("o"),
		after("deleted")+" AND "+after("updated"), inserted, names(known))
	return sql.String()
}

// returning describes a changed row: where it was, what it was and what it is now. Either alias may
// be empty.
func returning(table string, report bool, was, now string) string {
	if !report {
		return "1"
	}
	before, after := "NULL::oid AS rel, NULL::tid AS tid, NULL", "NULL"
	if was != "" {
		before = fmt.Sprintf("%[1]s.tableoid AS rel, %[1]s.ctid AS tid, (%[1]s.*)", was)
	}
	if now != "" {
		after = "(" + now + ".*)"
	}
	return fmt.Sprintf("%[1]s::%[3]s AS was, %[2]s::%[3]s AS now", before, after, table)
}
