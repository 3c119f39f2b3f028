package eventtable

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
)

// SQL returns the statement that creates the table, for a host that has its own migrations.
func (t *Table) SQL() string {
	var sql strings.Builder
	fmt.Fprintf(&sql, "CREATE TABLE IF NOT EXISTS %s (\n", t.Identifier())
	for _, c := range t.columns {
		fmt.Fprintf(&sql, "\t%s %s", quote(c.name), c.sqlType)
		if !c.nullable {
			sql.WriteString(" NOT NULL")
		}
		sql.WriteString(",\n")
	}
	fmt.Fprintf(&sql, "\tPRIMARY KEY (%s)\n);\n", strings.Join(t.key, ", "))
	return sql.String()
}

// Beginner is a pool, a connection or a transaction.
type Beginner interface {
	Begin(ctx context.Context) (pgx.Tx, error)
}

// Create makes the table unless it exists. One that exists is never altered: if it lacks a column, has
// it with another type, or needs a value for a further one, that is a [chainsink.MismatchError].
// Several processes may call it at once.
//
// If it created the table, an older cursor of the table's index stands for rows that were dropped,
// and needs [chainsink.Chain.Reset].
func (t *Table) Create(ctx context.Context, db Beginner) (created bool, err error) {
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		// CREATE TABLE IF NOT EXISTS fails when it races, and needs a privilege even if the table exists.
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext('chainsink eventtable'), hashtext($1::text))", t.name); err != nil {
			return err
		}
		stored, err := t.storedColumns(ctx, tx)
		if err != nil {
			return err
		}
		if created = len(stored) == 0; !created {
			return t.compare(stored)
		}
		_, err = tx.Exec(ctx, t.SQL())
		return err
	})
	if err != nil {
		return false, fmt.Errorf("create table %s: %w", t.Identifier(), err)
	}
	return created, nil
}

type storedColumn struct {
	Name, SQLType string
	// Required is set if an insert must give it a value.
	Required bool
}

// storedColumns looks only where the table would be created, since a table further along the search
// path is someone else's.
func (t *Table) storedColumns(ctx context.Context, tx pgx.Tx) ([]storedColumn, error) {
	rows, _ := tx.Query(ctx, `
		SELECT attname::text, replace(format_type(atttypid, atttypmod), 'timestamp with time zone', 'timestamptz'),
			attnotnull AND NOT atthasdef AND attidentity = ''
		FROM pg_catalog.pg_attribute
		JOIN pg_catalog.pg_class c ON c.oid = attrelid
		JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE nspname = coalesce(nullif($1::text, ''), current_schema()) AND relname = $2::text AND attnum > 0 AND NOT attisdropped
		ORDER BY attnum`,
		t.schema, t.name)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[storedColumn])
}

func (t *Table) compare(stored []storedColumn) error {
	mismatch := func(have, want string) error {
		return &chainsink.MismatchError{
			What: "schema", Stored: have, Given: want,
			Remedy: "the table was made for another event or other columns: use another table, or drop this one to start it over",
		}
	}
	for _, c := range t.columns {
		switch i := slices.IndexFunc(stored, func(s storedColumn) bool { return s.Name == c.name }); {
		case i < 0:
			return mismatch("no column "+quote(c.name), quote(c.name)+" "+c.sqlType)
		case stored[i].SQLType != c.sqlType:
			return mismatch(quote(c.name)+" "+stored[i].SQLType, quote(c.name)+" "+c.sqlType)
		}
	}
	written := t.Columns()
	for _, s := range stored {
		if s.Required && !slices.Contains(written, s.Name) {
			return mismatch(quote(s.Name)+" "+s.SQLType+" NOT NULL", "no column "+quote(s.Name))
		}
	}
	return nil
}
