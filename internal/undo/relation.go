package undo

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// relation is a declared table as the catalog has it now.
type relation struct {
	Table
	catalogEntry
	// columns are in order, and include dropped ones.
	columns []column
}

type catalogEntry struct {
	OID int64
	// SQLName is quoted and has the schema.
	SQLName string
	// Internal is the library's own table of timers.
	Internal bool
	Kind     string
	// Filtered is whether row-level security applies to this role.
	Filtered bool
	// Unlogged is whether a crash empties it or one of its partitions.
	Unlogged bool
	// Tree is the table and its descendants. Family names these and its ancestors.
	Tree   []int64
	Family []string
}

type column struct {
	Number     int
	Name, Type string
	Dropped    bool
	Numeric    bool
	// Key is the column's place in the primary key, from 1, or 0.
	Key       int
	Generated bool
	// Fixed is a GENERATED ALWAYS identity, which an insert can set and an update cannot.
	Fixed bool
}

// resolve looks up and checks the set's tables.
func (s Set) resolve(ctx context.Context, tx pgx.Tx) ([]*relation, error) {
	var all []*relation
	for _, t := range s.Tables {
		r, err := s.lookUp(ctx, tx, t)
		if err != nil {
			return nil, err
		}
		if err := r.check(); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(all, func(other *relation) bool { return r.overlaps(other.SQLName) }) {
			return nil, r.refuse("it is named twice, by itself or as a partition", "name it once in Undo")
		}
		all = append(all, r)
	}
	return all, nil
}

func (s Set) lookUp(ctx context.Context, tx pgx.Tx, t Table) (*relation, error) {
	found, err := collect[catalogEntry](ctx, tx, s.sql(`
		SELECT c.oid::bigint, {schema}.qualified_name(c.oid), n.nspname = $2 AND c.relname = 'timers', c.relkind::text,
			row_security_active(c.oid),
			EXISTS (SELECT FROM pg_class WHERE oid = ANY (tree) AND relkind = 'r' AND relpersistence <> 'p'), tree::bigint[],
			ARRAY(SELECT {schema}.qualified_name(member)
				FROM unnest(tree || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid))) member)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, {schema}.table_tree(c.oid) tree
		WHERE c.oid = to_regclass($1)`), t.Name, s.Schema)
	if err != nil {
		return nil, blame(err, t.Name, "it cannot be looked up", "write its name as in SQL")
	}
	if len(found) == 0 {
		return nil, &TableError{Table: t.Name, Problem: "it does not exist",
			Remedy: "create it first, or correct its name, which needs quotes to keep upper case"}
	}
	columns, err := collect[column](ctx, tx, `
		SELECT attnum::int, attname::text, format_type(atttypid, atttypmod), attisdropped,
			EXISTS (SELECT FROM pg_type t WHERE t.oid = atttypid AND typcategory = 'N' AND typname <> 'money'),
			coalesce((SELECT array_position(conkey, attnum) FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p'), 0),
			attgenerated <> '', attidentity = 'a'
		FROM pg_attribute WHERE attrelid = $1::bigint::oid AND attnum > 0 ORDER BY attnum`, found[0].OID)
	return &relation{t, found[0], columns}, err
}

func (r *relation) check() error {
	if r.Kind != "r" && r.Kind != "p" {
		return r.refuse("it is a view or some other object, not a table", "name the table that holds the rows")
	}
	if r.Filtered {
		return r.refuse("row-level security could hide rows from a prune", "connect as its owner, and do not force the policies on the owner")
	}
	if r.Unlogged {
		return r.refuse("it or a partition is unlogged or temporary, so a crash would empty it and keep the cursor", "use ALTER TABLE ... SET LOGGED")
	}
	if !r.Journaled && r.Height == "" {
		return r.refuse("no height column is named", "set Rows.Height")
	}
	for _, name := range []string{r.Height, r.Chain, r.Index} {
		if _, ok := r.column(name); name != "" && !ok {
			return r.refuse(fmt.Sprintf("it has no column %q", name), "add the column, or correct its name in Undo")
		}
	}
	height, _ := r.column(r.Height)
	switch {
	case !r.Journaled && !height.Numeric:
		return r.refuse(fmt.Sprintf("its height column %q is %s, which is no number", r.Height, height.Type), "make it a bigint")
	case r.Journaled && !slices.ContainsFunc(r.columns, func(c column) bool { return c.Key > 0 }):
		return r.refuse("it has no primary key, so its rows cannot be restored", "add one, or declare it as Rows if it is append-only")
	case r.Journaled && r.Kind == "r" && len(r.Tree) > 1:
		return r.refuse("other tables inherit from it, so its primary key is not unique", "use declarative partitions")
	}
	return nil
}

func (r *relation) column(name string) (column, bool) {
	for _, c := range r.columns {
		if c.Name == name && !c.Dropped {
			return c, true
		}
	}
	return column{}, false
}

// overlaps reports whether the named table is this one, or its partition or parent.
func (r *relation) overlaps(table string) bool { return slices.Contains(r.Family, table) }

func (r *relation) refuse(problem, remedy string) error {
	return &TableError{Table: r.SQLName, Problem: problem, Remedy: remedy}
}

// tag is a column that says whose a row is, and its value in this destination's rows.
type tag struct{ column, value string }

func (s Set) tags(r *relation) []tag {
	return slices.DeleteFunc([]tag{{r.Chain, s.Chain}, {r.Index, s.Index}}, func(t tag) bool { return t.column == "" })
}

// owned is the condition that the row t is this destination's.
func (s Set) owned(r *relation) string {
	return "true" + join(s.tags(r), "", func(t tag) string { return " AND t." + ident(t.column) + " = " + literal(t.value) })
}
