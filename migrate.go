package chainsink

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

// migrations returns the scripts in order. Each records its own number, with the oldest number
// whose code can still use the schema. A script that breaks older code must raise that itself.
func (db database) migrations() []string {
	names, _ := fs.Glob(migrationFiles, "migrations/*.sql")
	scripts := make([]string, len(names))
	for i, name := range names {
		body, _ := migrationFiles.ReadFile(name)
		scripts[i] = db.sql(fmt.Sprintf("-- %s\n%s\nINSERT INTO {schema}.migrations (version) VALUES (%d);\n", name, body, i+1))
	}
	return scripts
}

// lockSchema makes processes that start at once take turns, until tx ends.
func (db database) lockSchema(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtextextended('chainsink ' || $1::text, 0))`, db.schema)
	return err
}

// migrate brings the schema up to date or, without apply, only checks that it is.
func (db database) migrate(ctx context.Context, apply bool) error {
	return db.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
		// Go's strings are UTF-8, and a connection in another encoding would store them garbled.
		if encoding := tx.Conn().PgConn().ParameterStatus("client_encoding"); encoding != "UTF8" && encoding != "SQL_ASCII" {
			return &ConfigError{"Config.DB", fmt.Errorf("its client_encoding is %q: add client_encoding=UTF8 to the URL", encoding)}
		}
		if err := db.lockSchema(ctx, tx); err != nil {
			return err
		}
		// Plain reads of the catalog see what the previous holder of the lock created.
		var hasSchema, hasTable bool
		if err := tx.QueryRow(ctx, `
			SELECT count(n.oid) > 0, count(c.oid) > 0 FROM pg_namespace n
			LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = 'migrations'
			WHERE n.nspname = $1::text`, db.schema).Scan(&hasSchema, &hasTable); err != nil {
			return err
		}
		var stored, needs int
		if hasTable {
			query := db.sql(`SELECT coalesce(max(version), 0), coalesce(max(needs), 0) FROM {schema}.migrations`)
			if err := tx.QueryRow(ctx, query).Scan(&stored, &needs); err != nil {
				return fmt.Errorf("read %s.migrations, which must be the library's own table: %w", db.schema, err)
			}
		}

		scripts := db.migrations()
		mismatch := func(remedy string) error {
			return &MismatchError{"schema", "version " + strconv.Itoa(stored), "version " + strconv.Itoa(len(scripts)), remedy}
		}
		switch {
		case needs > len(scripts):
			return mismatch("a newer release changed the schema in a way that this one cannot use; upgrade the library")
		case stored >= len(scripts):
			return nil
		case !apply:
			return mismatch("apply Chain.MigrationSQL, or unset Config.VerifySchema")
		}
		pending := strings.Join(scripts[stored:], "\n")
		if !hasSchema {
			// IF NOT EXISTS would need the right to create schemas even when there is nothing to do.
			pending = db.sql("CREATE SCHEMA {schema};\n") + pending
		}
		if _, err := tx.Exec(ctx, pending); err != nil {
			return fmt.Errorf("migrate schema %s: %w", db.schema, err)
		}
		return nil
	})
}

// MigrationSQL returns what the library would create, for a host that runs migrations with its own
// tool and sets [Config.VerifySchema]. The schema itself must exist. It does no I/O.
//
// Element i of steps is migration i+1; a later release only appends to them. triggers installs the
// journal on the chain's [Journal] tables. It runs after the steps and after those tables exist,
// and can be run again.
func (c *Chain) MigrationSQL() (steps []string, triggers string) {
	for _, d := range c.destinations {
		triggers += c.undoSet(d, 0).TriggerSQL()
	}
	return c.db.migrations(), triggers
}
