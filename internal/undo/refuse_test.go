package undo_test

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/undo"
)

func TestForeignWriteStopsThePrune(t *testing.T) {
	t.Parallel()
	const add = `UPDATE a SET v = v + 1 WHERE id = 1`
	for name, c := range map[string]struct{ first, foreign, second string }{
		"update after":            {add, add, ""},
		"update between":          {add, add, add},
		"update between, and out": {add, add, `DELETE FROM a WHERE id = 1`},
		"update and back":         {add, add, `UPDATE a SET v = 10 WHERE id = 1`},
		"taken back between":      {add, `UPDATE a SET v = 10 WHERE id = 1`, add},
		"delete":                  {add, `DELETE FROM a WHERE id = 1`, ""},
		"truncate":                {add, `TRUNCATE a`, ""},
		"insert of a deleted key": {`DELETE FROM a WHERE id = 1`, `INSERT INTO a VALUES (1, 10)`, ""},
		"insert between deletes":  {`DELETE FROM a WHERE id = 1`, `INSERT INTO a VALUES (1, 5)`, `DELETE FROM a WHERE id = 1`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, balances)
			set := s.declared("1", "index", journal("a")...)
			s.write(set, 1, c.first)
			s.exec(c.foreign)
			s.write(set, 2, c.second)
			before := s.rows("a", "{schema}.journal")
			s.refused(s.tryPrune(set, 1), "a", `key "(1)"`)
			require.Equal(t, before, s.rows("a", "{schema}.journal"))
		})
	}
}

func TestForeignWritesThatSurvive(t *testing.T) {
	t.Parallel()
	s := newSite(t, balances)
	set := s.declared("1", "index", journal("a")...)
	s.write(set, 1, `UPDATE a SET v = 11 WHERE id = 1`)
	s.exec(`UPDATE a SET v = v + 100`)
	s.write(set, 2, `UPDATE a SET v = 0 WHERE id = 1`)
	s.prune(set, 2)
	require.Equal(t, "(1,111) (2,120) (3,130)", s.rows("a"))
}

func TestAnotherChainWroteTheRow(t *testing.T) {
	t.Parallel()
	s := newSite(t, balances)
	one, two := s.declared("1", "index", journal("a")...), s.declared("2", "index", journal("a")...)
	s.write(one, 1, `UPDATE a SET v = v + 1`)
	s.write(two, 1, `UPDATE a SET v = v + 1 WHERE id = 2`)
	s.refused(s.tryPrune(one, 1), "a", `key "(2)"`)
}

func TestForeignRowTookAUniqueValue(t *testing.T) {
	t.Parallel()
	s := newSite(t, named)
	set := s.declared("1", "index", journal("a")...)
	s.write(set, 1, `UPDATE a SET name = 'z' WHERE id = 1`)
	s.exec(`INSERT INTO a VALUES (3, 'x')`)
	s.refused(s.tryPrune(set, 1), "a", "a_name_key")
}

func TestPruneNeverCascadesIntoForeignRows(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT", "NO ACTION"} {
		t.Run(action, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, `CREATE TABLE a (id int PRIMARY KEY, height int); CREATE TABLE b (id int PRIMARY KEY, a int);
				ALTER TABLE b ADD FOREIGN KEY (a) REFERENCES a ON DELETE `+action+` NOT VALID`)
			for _, tables := range [][]undo.Table{journal("a"), journal("a", "b"), {appendOnly("a")}} {
				set := s.declared("1", "index", tables...)
				s.write(set, 1, `INSERT INTO a VALUES (1, 1)`)
				s.exec(`INSERT INTO b VALUES (1, 1)`)
				s.refused(s.tryPrune(set, 1), "b")
				s.exec(`DELETE FROM b`)
				s.prune(set, 1)
				require.Empty(t, s.rows("a"))
				require.NoError(t, s.tx(func(tx pgx.Tx) error { return set.Release(s.ctx, tx) }))
			}
		})
	}
}

func TestPruneOfPartitionsNeverCascades(t *testing.T) {
	t.Parallel()
	s := newSite(t, partitioned+`CREATE TABLE b (a int REFERENCES a ON DELETE CASCADE)`)
	set := s.declared("1", "index", journal("low", "high")...)
	s.write(set, 1, `INSERT INTO a VALUES (2), (12)`)
	s.exec(`INSERT INTO b VALUES (12)`)
	s.refused(s.tryPrune(set, 1), "b")
}

func TestPruneNeverCascadesIntoHiddenRows(t *testing.T) {
	t.Parallel()
	s := newSite(t, balances+child("ON DELETE CASCADE"))
	set := s.declared("1", "index", journal("a")...)
	s.write(set, 1, `INSERT INTO a VALUES (4)`)
	s.exec(`INSERT INTO b VALUES (4, 4); ALTER TABLE b ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`)
	s.refused(s.tryPrune(set, 1), "a", "row-level security")
}

// The host commits while the prune waits for its lock.
func TestForeignWriteInFlight(t *testing.T) {
	t.Parallel()
	for table, write := range map[string]string{"a": `UPDATE a SET v = 0 WHERE id = 4`, "b": `INSERT INTO b VALUES (4, 4)`} {
		s := newSite(t, balances+child("ON DELETE CASCADE"))
		set := s.declared("1", "index", journal("a")...)
		s.write(set, 1, `INSERT INTO a VALUES (4, 40)`)
		host, err := s.db.Pool.Begin(s.ctx)
		require.NoError(t, err)
		_, err = host.Exec(s.ctx, write)
		require.NoError(t, err)

		pid, done := int64(s.conn.PgConn().PID()), make(chan error, 1)
		go func() { done <- s.tryPrune(set, 1) }()
		require.Eventually(t, func() (blocked bool) {
			return host.QueryRow(s.ctx, `SELECT pg_blocking_pids($1) <> '{}'`, pid).Scan(&blocked) == nil && blocked
		}, time.Minute, 5*time.Millisecond)
		require.NoError(t, host.Commit(s.ctx))
		s.refused(<-done, table)
	}
}

func TestWritesThatCannotBeUndone(t *testing.T) {
	t.Parallel()
	s := newSite(t, balances+`CREATE TABLE other (id int PRIMARY KEY);
		CREATE TABLE log (height int, a int REFERENCES a ON DELETE CASCADE); INSERT INTO log VALUES (0, 1)`)
	set := s.declared("1", "index", append(journal("a"), appendOnly("log"))...)
	s.declared("1", "other", journal("other")...)
	s.refused(s.tryWrite(set, 1, `TRUNCATE a CASCADE`), "a", "TRUNCATE")
	s.refused(s.tryWrite(set, 1, `INSERT INTO other VALUES (1)`), "other", "without declaring")
	s.refused(s.tryWrite(set, 1, `DELETE FROM a WHERE id = 1`), "log", "through a foreign key")

	require.NoError(t, s.tx(func(tx pgx.Tx) error { return set.Release(s.ctx, tx) }))
	s.refused(s.tryWrite(set, 1, `DELETE FROM a WHERE id = 2`), "a", "withdrawn")
}

func TestWriteNeverCascadesOutOfTheJournal(t *testing.T) {
	t.Parallel()
	for name, ddl := range map[string]string{"plain": balances, "partitioned": partitioned + `INSERT INTO a VALUES (2), (3);`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, ddl)
			set := s.declared("1", "index", journal("a")...)
			s.exec(child("ON DELETE SET NULL ON UPDATE CASCADE"))
			for _, write := range []string{`DELETE FROM a`, `UPDATE a SET id = 5 WHERE id = 1`, `UPDATE a SET id = 15 WHERE id = 2`} {
				s.refused(s.tryWrite(set, 1, write), "b", "through a foreign key")
			}
			before := s.rows("a", "b")
			s.write(set, 1, `UPDATE a SET v = NULL, id = id; DELETE FROM a WHERE id = 3`)
			s.prune(set, 1)
			require.Equal(t, before, s.rows("a", "b"))
		})
	}
}

func TestTriggersThatAreGone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ ddl, harm string }{
		"disabled":                {balances, `ALTER TABLE a DISABLE TRIGGER USER`},
		"disabled on a partition": {partitioned, `ALTER TABLE high DISABLE TRIGGER USER`},
		"dropped":                 {balances, `DROP TABLE a;` + balances},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.ddl)
			set := s.declared("1", "index", journal("a")...)
			before := s.rows("a")
			s.exec(c.harm)
			s.refused(s.tryWrite(set, 1, `DELETE FROM a`), "a", "dropped or disabled")
			_, err := s.declare(set, false)
			s.refused(err, "a", "MigrationSQL")

			s.exec(set.TriggerSQL())
			_, err = s.declare(set, false)
			require.NoError(t, err)
			s.write(set, 1, `DELETE FROM a`)
			s.prune(set, 1)
			require.Equal(t, before, s.rows("a"))
		})
	}
}

func TestTriggersRunWhereNothingIsJournaled(t *testing.T) {
	t.Parallel()
	s := newSite(t, `CREATE TABLE log (height int, v int); CREATE TABLE total AS SELECT 0 AS v;`+
		function("add", `UPDATE total SET v = v + coalesce(NEW.v, -OLD.v); RETURN NULL;`)+function("keep", `RETURN NULL;`)+
		`CREATE TRIGGER add AFTER INSERT OR DELETE ON log FOR EACH ROW EXECUTE FUNCTION add(); INSERT INTO log VALUES (1, 5), (2, 7)`)
	set := s.declared("1", "index", appendOnly("log"))
	s.prune(set, 2)
	require.Equal(t, "(1,5) | (5)", s.rows("log", "total"))

	s.exec(`CREATE TRIGGER keep BEFORE DELETE ON log FOR EACH ROW EXECUTE FUNCTION keep()`)
	s.refused(s.tryPrune(set, 1), "log", "a trigger kept rows")
}
