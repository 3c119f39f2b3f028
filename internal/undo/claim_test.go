package undo_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/undo"
)

const shared = `CREATE TABLE log (chain int, name text, height bigint, note text, PRIMARY KEY (chain, name, height));`

func TestDeclareRefusesATable(t *testing.T) {
	t.Parallel()
	s := newSite(t, shared+partitioned+`CREATE VIEW v AS TABLE log; CREATE TABLE keyless (height int, short varchar(2));
		CREATE TABLE base (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (base);
		CREATE TABLE fast (height int) PARTITION BY RANGE (height); CREATE UNLOGGED TABLE faster PARTITION OF fast DEFAULT;
		CREATE TABLE secret (id int PRIMARY KEY); ALTER TABLE secret ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`)
	for _, c := range []struct {
		table, phrase string
		tables        []undo.Table
	}{
		{"nothing", "does not exist", journal("nothing")},
		{"a; DROP TABLE a", "its name", journal("a; DROP TABLE a")},
		{"v", "view", journal("v")},
		{"keyless", "no primary key", journal("keyless")},
		{"secret", "row-level security", journal("secret")},
		{"faster", "unlogged", []undo.Table{appendOnly("faster")}},
		{"fast", "unlogged", []undo.Table{appendOnly("fast")}},
		{"base", "inherit", journal("base")},
		{"log", "twice", append(journal("log"), appendOnly(`"log"`))},
		{"low", "twice", journal("a", "low")},
		{"log", "no height column", []undo.Table{{Name: "log"}}},
		{"log", `no column "block"`, []undo.Table{{Name: "log", Height: "block"}}},
		{"log", `no column "Chain"`, []undo.Table{{Name: "log", Journaled: true, Chain: "Chain"}}},
		{"log", "no number", []undo.Table{{Name: "log", Height: "note"}}},
		{"log", `cannot hold the name "007"`, []undo.Table{{Name: "log", Height: "height", Chain: "chain"}}},
		{"log", `cannot hold the name "index"`, []undo.Table{{Name: "log", Height: "height", Index: "chain"}}},
		{"keyless", `cannot hold the name "007"`, []undo.Table{{Name: "keyless", Height: "height", Chain: "short"}}},
	} {
		_, err := s.declare(s.set("007", "index", c.tables...), true)
		s.refused(err, c.table, c.phrase)
	}
}

func TestSharedAppendOnlyTable(t *testing.T) {
	t.Parallel()
	s := newSite(t, shared)
	log := func(chain, index string) undo.Table {
		return undo.Table{Name: "log", Height: "height", Chain: chain, Index: index}
	}
	for _, c := range []struct {
		first, second undo.Table
		chain, index  string
		allowed       bool
	}{
		{log("", ""), log("", ""), "2", "x", false},
		{log("", ""), log("chain", ""), "2", "x", false},
		{log("chain", ""), log("", ""), "2", "x", false},
		{log("chain", ""), log("note", ""), "2", "x", false},
		{log("chain", ""), log("chain", ""), "1", "y", false},
		{log("", "name"), log("", "name"), "2", "x", false},
		{log("chain", ""), journal("log")[0], "2", "x", false},
		{log("chain", ""), log("chain", ""), "2", "x", true},
		{log("", "name"), log("", "name"), "1", "y", true},
		{log("chain", "name"), log("chain", "name"), "1", "y", true},
	} {
		s.exec(`DELETE FROM {schema}.claims; DELETE FROM log`)
		first := s.declared("1", "x", c.first)
		_, err := s.declare(s.set(c.chain, c.index, c.second), true)
		if !c.allowed {
			s.refused(err, "log", `index "x" on chain "1"`, `index "`+c.index+`" on chain "`+c.chain+`"`)
			continue
		}
		require.NoError(t, err)
		s.exec(`INSERT INTO log VALUES (1, 'x', 1), (1, 'x', 2), (` + c.chain + `, '` + c.index + `', 2)`)
		s.prune(first, 2)
		require.Equal(t, "(1,x,1,) ("+c.chain+","+c.index+",2,)", s.rows("log"))
	}
}

func TestPartitionIsSharedWithItsParent(t *testing.T) {
	t.Parallel()
	s := newSite(t, partitioned)
	for _, parent := range []undo.Table{{Name: "a", Height: "id"}, {Name: "a", Journaled: true}} {
		s.exec(`DELETE FROM {schema}.claims`)
		s.declared("1", "x", parent)
		parent.Name = "low"
		_, err := s.declare(s.set("2", "x", parent), true)
		s.refused(err, "low", `chain "1"`)
	}
}

func TestChangeOfMode(t *testing.T) {
	t.Parallel()
	s := newSite(t, shared)
	s.declared("1", "x", journal("log")...)
	set := s.set("1", "x", appendOnly("log"))
	_, err := s.declare(set, true)
	s.refused(err, "log", "it was journaled")

	s.exec(`UPDATE {schema}.destinations SET floor = next`)
	_, err = s.declare(set, true)
	require.NoError(t, err)
	require.Equal(t, "0", s.text(`SELECT count(*) FROM pg_trigger WHERE tgrelid = 'log'::regclass`))
}

func TestIndexAdvice(t *testing.T) {
	t.Parallel()
	s := newSite(t, shared+`CREATE INDEX ON log (height) WHERE note = ''; CREATE INDEX ON log (chain) INCLUDE (height)`)
	set := s.set("1", "x", undo.Table{Name: "log", Height: "height", Chain: "chain"})
	warnings, err := s.declare(set, true)
	require.NoError(t, err)
	require.Len(t, warnings, 1)

	s.exec(warnings[0][strings.Index(warnings[0], "CREATE INDEX"):])
	warnings, err = s.declare(set, true)
	require.NoError(t, err)
	require.Empty(t, warnings)
}

func TestSecondDeclareLocksNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, shared+partitioned)
	set := s.declared("1", "x", journal("log", "a")...)
	require.NoError(t, s.tx(func(tx pgx.Tx) error {
		_, err := set.Declare(s.ctx, tx, true)
		require.Empty(t, s.rows(`(SELECT relname, mode FROM pg_locks JOIN pg_class c ON c.oid = relation
			WHERE pid = pg_backend_pid() AND relnamespace = current_schema()::regnamespace)`))
		return err
	}))
}

func TestDestinationsAndHeightsInOneTransaction(t *testing.T) {
	t.Parallel()
	modes := []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol}
	for _, mode := range modes {
		s := newSite(t, shared+`CREATE TABLE rows (height int, chain text, parent int, name text, at bigint,
			FOREIGN KEY (parent, name, at) REFERENCES log ON DELETE CASCADE)`)
		config := s.conn.Config()
		config.DefaultQueryExecMode, config.RuntimeParams["role"] = mode, s.schema
		var err error
		s.conn, err = pgx.ConnectConfig(s.ctx, config)
		require.NoError(t, err)
		defer s.conn.Close(s.ctx)

		tables := append(journal("log"), undo.Table{Name: "rows", Height: "height", Chain: "chain"})
		one, two := s.declared("1", "x", tables...), s.declared("2", "x", tables...)
		require.NoError(t, s.tx(func(tx pgx.Tx) error {
			for height := range uint64(3) {
				for _, set := range []undo.Set{one, two} {
					require.NoError(t, set.Record(s.ctx, tx, height))
					s.exec(`INSERT INTO log VALUES (` + set.Chain + `, 'x', 0, '*') ON CONFLICT (chain, name, height) DO UPDATE SET note = log.note || '*'`)
				}
			}
			require.NoError(t, two.Pause(s.ctx, tx))
			s.exec(`INSERT INTO log VALUES (3, 'x', 0, 'paused')`)
			return nil
		}))
		s.exec(`INSERT INTO log VALUES (4, 'x', 0, 'off')`)
		s.prune(one, 1)
		s.prune(two, 2)
		require.Equal(t, "(1,x,0,*) (2,x,0,**) (3,x,0,paused) (4,x,0,off)", s.rows("log"))

		var trim pgx.Batch
		two.QueueTrim(&trim, 0, 1)
		require.NoError(t, s.conn.SendBatch(s.ctx, &trim).Close())
		require.Equal(t, "(1,0) (2,1)", s.rows("(SELECT DISTINCT chain, height FROM {schema}.journal JOIN {schema}.destinations d ON d.id = destination)"))
	}
}

func TestClearAndRelease(t *testing.T) {
	t.Parallel()
	s := newSite(t, shared+balances+child("ON DELETE RESTRICT"))
	log := undo.Table{Name: "log", Journaled: true, Chain: "chain"}
	one, two := s.declared("1", "x", append(journal("a", "b"), log)...), s.declared("2", "x", journal("log")...)
	s.write(one, 1, `INSERT INTO log VALUES (1, 'x', 1)`)
	s.write(two, 1, `INSERT INTO log VALUES (2, 'x', 1)`)
	clearOne := func(tx pgx.Tx) error { return one.Clear(s.ctx, tx, 0) }
	s.refused(s.tx(clearOne), "log", "no column tells their rows apart")

	two = s.declared("2", "x", log)
	require.NoError(t, s.tx(clearOne))
	require.Equal(t, " |  | (2,x,1,) | (2)", s.rows("a", "b", "log", "(SELECT destination FROM {schema}.journal)"))

	const triggers = `(SELECT DISTINCT tgrelid::regclass FROM pg_trigger WHERE tgfoid = '{schema}.journal_write'::regproc)`
	s.exec(`DROP TABLE b`)
	for _, step := range []struct {
		id   int64
		left string
	}{{one.ID, "(log)"}, {two.ID, ""}} {
		require.NoError(t, s.tx(func(tx pgx.Tx) error { return undo.Set{Schema: s.schema, ID: step.id}.Release(s.ctx, tx) }))
		require.Equal(t, step.left, s.rows(triggers))
	}
	require.Equal(t, "(2,x,1,) |  | ", s.rows("log", "{schema}.claims", "{schema}.journal"))
}

func TestTableThatIsNoLongerDeclared(t *testing.T) {
	t.Parallel()
	s := newSite(t, shared+balances)
	s.write(s.declared("1", "x", journal("a", "log")...), 1, `DELETE FROM a`)
	set := s.set("1", "x", journal("log")...)
	s.refused(s.tryPrune(set, 1), "a", "has not declared it")

	warnings, err := s.declare(set, true)
	require.NoError(t, err)
	require.Len(t, warnings, 1)
	require.Contains(t, warnings[0], ".a is no longer declared")
	s.prune(set, 1)
	require.Empty(t, s.rows("a"))
}

func TestTwoLibrarySchemasOnOneTable(t *testing.T) {
	t.Parallel()
	s := newSite(t, balances)
	other := *s
	other.schema = s.text("SELECT current_schema()")
	other.migrate()
	one, two := s.declared("1", "x", journal("a")...), other.declared("1", "x", journal("a")...)
	s.write(one, 1, `UPDATE a SET v = 0 WHERE id = 1`)
	other.write(two, 1, `UPDATE a SET v = 0 WHERE id = 2`)
	s.prune(one, 1)
	require.Equal(t, "(1,10) (2,0) (3,30)", s.rows("a"))
	other.prune(two, 1)
	require.Equal(t, "(1,10) (2,20) (3,30)", s.rows("a"))
}

func TestSharedTableThatWasMadeAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, shared)
	log := undo.Table{Name: "log", Height: "height", Chain: "chain"}
	one, two := s.declared("1", "x", log), s.declared("2", "x", log)
	s.exec(`DROP TABLE log;` + shared + `INSERT INTO log VALUES (1, 'x', 1)`)
	_, err := s.declare(one, true)
	require.NoError(t, err)
	_, err = s.declare(two, true)
	s.refused(err, "log", "made again")

	// Ranges above a cursor that has not moved count too.
	s.exec(`UPDATE {schema}.destinations SET next = start; INSERT INTO {schema}.ranges SELECT id, 5, 6, '', 6, '' FROM {schema}.destinations`)
	_, err = s.declare(two, true)
	s.refused(err, "log", "made again")

	// A dump and restore makes every table again, empty or not.
	s.exec(`CREATE TABLE {schema}.copy (LIKE {schema}.claims INCLUDING ALL); INSERT INTO {schema}.copy TABLE {schema}.claims;
		DROP TABLE {schema}.claims; ALTER TABLE {schema}.copy RENAME TO claims`)
	_, err = s.declare(two, true)
	require.NoError(t, err)
}
