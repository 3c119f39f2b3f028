package eventtable

import (
	"context"
	"fmt"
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

// Create makes the table unless it exists. One that exists is never altered: if it lacks a column or
// has it with another type, that is a [chainsink.MismatchError]. Several processes may call it at once.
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

// storedColumns returns the types by name. It looks only where the table would be created, since a
// table further along the search path is someone else's.
func (t *Table) storedColumns(ctx context.Context, tx pgx.Tx) (map[string]string, error) {
	rows, _ := tx.Query(ctx, `
		SELECT attname::text, replace(format_type(atttypid, atttypmod), 'timestamp with time zone', 'timestamptz')
		FROM pg_catalog.pg_attribute
		JOIN pg_catalog.pg_class c ON c.oid = attrelid
		JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE nspname = coalesce(nullif($1::text, ''), current_schema()) AND relname = $2::text AND attnum > 0 AND NOT attisdropped`,
		t.schema, t.name)
	stored := map[string]string{}
	var name, sqlType string
	_, err := pgx.ForEachRow(rows, []any{&name, &sqlType}, func() error {
		stored[name] = sqlType
		return nil
	})
	return stored, err
}

func (t *Table) compare(stored map[string]string) error {
	for _, c := range t.columns {
		if stored[c.name] == c.sqlType {
			continue
		}
		have := "no column " + quote(c.name)
		if stored[c.name] != "" {
			have = quote(c.name) + " " + stored[c.name]
		}
		return &chainsink.MismatchError{
			What: "schema", Stored: have, Given: quote(c.name) + " " + c.sqlType,
			Remedy: "the table was made for another event or other columns: use another table, or drop this one to start it over",
		}
	}
	return nil
}
