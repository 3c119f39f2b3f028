package undo

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Set is the tables of one destination. It keeps no state of its own.
type Set struct {
	// Schema is the library's schema, unquoted.
	Schema string
	// ID is the destination's id, and Chain and Index are its names.
	ID           int64
	Chain, Index string
	Tables       []Table
}

// Journaled reports whether any table is journaled.
func (s Set) Journaled() bool {
	return slices.ContainsFunc(s.Tables, func(t Table) bool { return t.Journaled })
}

// Record journals the transaction's next writes as this destination's, at the given height. It
// refuses a table whose triggers are gone. Without a journaled table it acts as [Set.Pause].
func (s Set) Record(ctx context.Context, tx pgx.Tx, height uint64) error {
	if !s.Journaled() {
		return s.Pause(ctx, tx)
	}
	names := map[bool][]string{}
	for _, t := range s.Tables {
		names[t.Journaled] = append(names[t.Journaled], t.Name)
	}
	_, err := tx.Exec(ctx, s.sql(`SELECT {schema}.journal_record($1, $2, $3, $4::text[]::regclass[], $5::text[]::regclass[])`),
		s.Schema, s.ID, int64(height), names[true], names[false])
	if err != nil {
		return fmt.Errorf("start the journal: %w", Explain(err))
	}
	return nil
}

// Pause stops journaling in the transaction.
func (s Set) Pause(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, s.sql(`SELECT {schema}.journal_pause()`)); err != nil {
		return fmt.Errorf("pause the journal: %w", Explain(err))
	}
	return nil
}

// QueueTrim forgets the entries that the floor passes as it rises. The lower bound keeps it from
// visiting those that it deleted before, until a vacuum.
func (s Set) QueueTrim(b *pgx.Batch, from, floor uint64) {
	if s.Journaled() {
		b.Queue(s.sql(`DELETE FROM {schema}.journal WHERE destination = $1 AND height >= $2 AND height < $3`), s.ID, int64(from), int64(floor))
	}
}

// TriggerSQL installs the triggers that [Set.Declare] would. It is to be run after the library's
// migrations and the host's own, and can be run again.
func (s Set) TriggerSQL() string {
	var sql strings.Builder
	for _, t := range s.Tables {
		if t.Journaled {
			fmt.Fprintf(&sql, "SELECT %s.install_triggers(%s);\n", ident(s.Schema), literal(t.Name))
		}
	}
	return sql.String()
}

// sql fills in the library's schema. The query must hold no name that the host chose.
func (s Set) sql(query string) string {
	return strings.ReplaceAll(query, "{schema}", ident(s.Schema))
}

func ident(name string) string { return pgx.Identifier{name}.Sanitize() }

// literal quotes text for SQL, whatever standard_conforming_strings is.
func literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// join formats each item and joins the results.
func join[T any](items []T, separator string, format func(T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = format(item)
	}
	return strings.Join(parts, separator)
}

// collect reads a query's rows into structs, by position.
func collect[T any](ctx context.Context, tx pgx.Tx, query string, args ...any) ([]T, error) {
	rows, _ := tx.Query(ctx, query, args...)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}
