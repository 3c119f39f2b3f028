package undo_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/chainsink/chainsink/internal/undo"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// site is a database with the library's tables, used by a role that is no superuser.
type site struct {
	t      require.TestingT
	ctx    context.Context
	db     *pgtest.DB
	conn   *pgx.Conn
	schema string
}

func newSite(t testing.TB, ddl string) *site {
	db := pgtest.New(t)
	conn, err := pgx.Connect(t.Context(), db.URL)
	require.NoError(t, err)
	s := &site{t: t, ctx: t.Context(), db: db, conn: conn, schema: db.Schema}
	t.Cleanup(func() {
		require.NoError(t, conn.Close(context.Background()))
		_, err := db.Pool.Exec(context.Background(), "DROP OWNED BY "+s.schema+" CASCADE; DROP ROLE "+s.schema)
		require.NoError(t, err)
	})
	s.exec(`CREATE ROLE {schema}; CREATE SCHEMA {schema} AUTHORIZATION {schema};
		GRANT ALL ON SCHEMA ` + s.text("SELECT current_schema()") + ` TO {schema}; SET ROLE {schema}; SET synchronous_commit = off`)
	s.migrate()
	s.exec(ddl)
	return s
}

func (s *site) migrate() {
	for _, name := range []string{"001_cursors.sql", "002_undo.sql", "004_ranges.sql"} {
		migration, err := os.ReadFile(filepath.Join("..", "..", "migrations", name))
		require.NoError(s.t, err)
		s.exec(string(migration))
	}
}

func (s *site) sql(query string) string {
	return strings.ReplaceAll(query, "{schema}", pgx.Identifier{s.schema}.Sanitize())
}

func (s *site) exec(sql string) {
	_, err := s.conn.Exec(s.ctx, s.sql(sql))
	require.NoError(s.t, err, sql)
}

func (s *site) text(query string) string {
	var text string
	err := s.conn.QueryRow(s.ctx, "SELECT coalesce(("+s.sql(query)+")::text, '')", pgx.QueryExecModeExec).Scan(&text)
	require.NoError(s.t, err, query)
	return text
}

// rows returns all rows of the tables as text, in order.
func (s *site) rows(tables ...string) string {
	var all []string
	for _, table := range tables {
		all = append(all, s.text(`SELECT string_agg((r.*)::text, ' ' ORDER BY (r.*)::text COLLATE "C") FROM `+table+" r"))
	}
	return strings.Join(all, " | ")
}

func (s *site) tx(do func(tx pgx.Tx) error) error { return pgx.BeginFunc(s.ctx, s.conn, do) }

// set registers a destination that has undoable heights. It does not declare the tables.
func (s *site) set(chain, index string, tables ...undo.Table) undo.Set {
	set := undo.Set{Schema: s.schema, Chain: chain, Index: index, Tables: tables}
	require.NoError(s.t, s.conn.QueryRow(s.ctx, s.sql(`
		WITH chain AS (INSERT INTO {schema}.chains (name, network) VALUES ($1, '') ON CONFLICT DO NOTHING)
		INSERT INTO {schema}.destinations (chain, name, version, filter, asked_start, start, next, floor)
		VALUES ($1, $2, 0, '', '0', 0, 100, 0) ON CONFLICT (chain, name) DO UPDATE SET next = 100 RETURNING id`), chain, index).Scan(&set.ID))
	return set
}

func (s *site) declare(set undo.Set, install bool) (warnings []string, err error) {
	err = s.tx(func(tx pgx.Tx) error {
		warnings, err = set.Declare(s.ctx, tx, install)
		return err
	})
	return warnings, err
}

func (s *site) declared(chain, index string, tables ...undo.Table) undo.Set {
	set := s.set(chain, index, tables...)
	_, err := s.declare(set, true)
	require.NoError(s.t, err)
	return set
}

func (s *site) tryWrite(set undo.Set, height uint64, sql string) error {
	return undo.Explain(s.tx(func(tx pgx.Tx) error {
		if err := set.Record(s.ctx, tx, height); err != nil {
			return err
		}
		if _, err := tx.Exec(s.ctx, sql); err != nil {
			return err
		}
		return set.Pause(s.ctx, tx)
	}))
}

func (s *site) write(set undo.Set, height uint64, sql string) {
	require.NoError(s.t, s.tryWrite(set, height, sql), sql)
}

func (s *site) tryPrune(set undo.Set, from uint64) error {
	return s.tx(func(tx pgx.Tx) error { return set.Prune(s.ctx, tx, from) })
}

func (s *site) prune(set undo.Set, from uint64) { require.NoError(s.t, s.tryPrune(set, from)) }

// refused checks that err is a refusal of the table, and says each of the phrases.
func (s *site) refused(err error, table string, phrases ...string) {
	var refusal *undo.TableError
	require.ErrorAs(s.t, err, &refusal)
	require.Regexp(s.t, `(^|\.)`+table+`$`, refusal.Table, err.Error())
	require.NotEmpty(s.t, refusal.Remedy)
	for _, phrase := range phrases {
		require.ErrorContains(s.t, err, phrase)
	}
}

// definitions describes the triggers and constraints of the host's tables.
func (s *site) definitions() string {
	return s.rows(`(SELECT tgrelid::regclass, tgname, tgenabled FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
			WHERE relnamespace = current_schema()::regnamespace AND NOT tgisinternal AND tgname NOT LIKE 'Chainsink%')`,
		`(SELECT conrelid::regclass, conname, pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')
			FROM pg_constraint WHERE connamespace = current_schema()::regnamespace)`)
}

func journal(names ...string) []undo.Table {
	var tables []undo.Table
	for _, name := range names {
		tables = append(tables, undo.Table{Name: name, Journaled: true})
	}
	return tables
}

func appendOnly(name string) undo.Table { return undo.Table{Name: name, Height: "height"} }

func names(tables []undo.Table) []string {
	var all []string
	for _, table := range tables {
		all = append(all, table.Name)
	}
	return all
}

// function is a trigger function with the given body.
func function(name, body string) string {
	return "CREATE FUNCTION " + name + "() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN " + body + " END $$;"
}
