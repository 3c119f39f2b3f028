package main

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
)

//go:embed schema/*.sql
var schema embed.FS

// migrate applies the schema's next steps. Only if steps is 0 does it apply them all, and then it
// registers the protocols, whose tables are now sure to exist.
func (x indexer) migrate(ctx context.Context, steps uint) error {
	// This creates the library's own tables, which the view protocol_statuses reads.
	if _, err := chainsink.NewChain(x.config, x.source).List(ctx); err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, x.db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `
			SELECT pg_advisory_xact_lock(hashtext('stellar schema'), hashtext(current_schema()));
			CREATE TABLE IF NOT EXISTS schema_migrations (name text PRIMARY KEY)`); err != nil {
			return err
		}
		names, _ := fs.Glob(schema, "schema/*.sql")
		var applied uint
		for _, name := range names {
			added, err := tx.Exec(ctx, `INSERT INTO schema_migrations VALUES ($1) ON CONFLICT DO NOTHING`, name)
			if err != nil {
				return err
			} else if added.RowsAffected() == 0 {
				continue
			}
			script, _ := schema.ReadFile(name)
			if _, err := tx.Exec(ctx, strings.ReplaceAll(string(script), "{chainsink}", pgx.Identifier{x.config.Schema}.Sanitize())); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			x.log.Info("migrating", "file", name)
			if applied++; applied == steps {
				break
			}
		}
		if steps > 0 {
			return nil
		}
		_, err := tx.Exec(ctx, `INSERT INTO protocols (id) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING`, ids(x.known))
		return err
	})
}
