package undo_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestColumnsChangedSinceAnEntry(t *testing.T) {
	t.Parallel()
	const remake = `ALTER TABLE a RENAME TO old; CREATE TABLE a (v int, id int PRIMARY KEY); INSERT INTO a SELECT v, id FROM old; DROP TABLE old`
	for name, c := range map[string]struct{ alter, after, want string }{
		"added":            {`ALTER TABLE a ADD w int NOT NULL DEFAULT 7`, `UPDATE a SET w = 8, v = 0`, "(1,10,7) (2,20,7) (3,30,7)"},
		"added and filled": {`ALTER TABLE a ADD w int; UPDATE a SET w = id`, `DELETE FROM a`, "(1,10,1) (2,20,) (3,30,3)"},
		"generated":        {`ALTER TABLE a ADD w int GENERATED ALWAYS AS (v + 1) STORED`, `UPDATE a SET v = 0`, "(1,10,11) (2,20,21) (3,30,31)"},
		"dropped":          {`ALTER TABLE a DROP v`, `DELETE FROM a`, "(1) (2) (3)"},
		"dropped, added":   {`ALTER TABLE a DROP v, ADD v text DEFAULT 'new'`, `UPDATE a SET v = 'x'`, "(1,new) (2,new) (3,new)"},
		"renamed":          {`ALTER TABLE a RENAME v TO w; ALTER TABLE a RENAME id TO v`, `UPDATE a SET w = 0`, "(1,10) (2,20) (3,30)"},
		"retyped":          {`ALTER TABLE a ALTER v TYPE numeric(9, 1)`, `UPDATE a SET v = 0.5`, "(1,10.0) (2,20.0) (3,30.0)"},
		"table made again": {remake, `UPDATE a SET v = 0`, "(10,1) (20,2) (30,3)"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, balances)
			set := s.declared("1", "index", journal("a")...)
			s.write(set, 1, `UPDATE a SET v = 11 WHERE id = 1; DELETE FROM a WHERE id = 2; INSERT INTO a VALUES (4, 40)`)
			s.exec(c.alter)
			s.declared("1", "index", journal("a")...)
			s.write(set, 2, c.after)
			s.prune(set, 1)
			require.Equal(t, c.want, s.rows("a"))
		})
	}
}

func TestVolatileDefaultIsKept(t *testing.T) {
	t.Parallel()
	s := newSite(t, named)
	set := s.declared("1", "index", journal("a")...)
	s.write(set, 1, swap)
	s.exec(`ALTER TABLE a ADD u uuid NOT NULL DEFAULT gen_random_uuid(), ADD n int GENERATED ALWAYS AS IDENTITY`)
	added := s.rows("(SELECT id, u, n FROM a)")
	s.write(set, 2, `UPDATE a SET u = gen_random_uuid()`)
	s.prune(set, 1)
	require.Equal(t, "(1,x) (2,y) | "+added, s.rows("(SELECT id, name FROM a)", "(SELECT id, u, n FROM a)"))
}

func TestColumnAddedWithinABlock(t *testing.T) {
	t.Parallel()
	s := newSite(t, balances)
	set := s.declared("1", "index", journal("a")...)
	s.write(set, 1, `UPDATE a SET v = 1; ALTER TABLE a ADD w int; UPDATE a SET v = 2, w = 2`)
	s.prune(set, 1)
	require.Equal(t, "(1,10,) (2,20,) (3,30,)", s.rows("a"))
}

func TestStagesKeepForeignKeys(t *testing.T) {
	t.Parallel()
	s := newSite(t, balances+child("")+`CREATE TABLE log (height int, a int REFERENCES a)`)
	set := s.declared("1", "index", append(journal("a", "b"), appendOnly("log"))...)
	s.write(set, 1, `INSERT INTO a VALUES (4); INSERT INTO b VALUES (4, 4); INSERT INTO log VALUES (1, 4)`)
	s.exec(`ALTER TABLE a ADD w int`)
	s.write(set, 2, `WITH x AS (INSERT INTO b VALUES (5, 5)) INSERT INTO a VALUES (5); INSERT INTO log VALUES (2, 5)`)
	s.exec(`ALTER TABLE b ADD w int`)
	s.write(set, 3, `UPDATE b SET a = 5`)
	s.prune(set, 1)
	require.Equal(t, "(1,10,) (2,20,) (3,30,) | (1,1,) (2,1,) (3,2,) | ", s.rows("a", "b", "log"))
}

func TestColumnsThatCannotBeFilled(t *testing.T) {
	t.Parallel()
	for alter, phrase := range map[string]string{
		`ALTER TABLE a ADD w int NOT NULL DEFAULT 0; ALTER TABLE a ALTER w DROP DEFAULT`:     "not-null",
		`ALTER TABLE a ADD w int DEFAULT 0, DROP CONSTRAINT a_pkey, ADD PRIMARY KEY (id, w)`: `key column "w"`,
	} {
		s := newSite(t, balances)
		set := s.declared("1", "index", journal("a")...)
		s.write(set, 1, `DELETE FROM a WHERE id = 1`)
		s.exec(alter)
		s.refused(s.tryPrune(set, 1), "a", phrase)
	}
}

func TestRenamedTableKeepsItsEntries(t *testing.T) {
	t.Parallel()
	s := newSite(t, balances)
	s.write(s.declared("1", "index", journal("a")...), 1, `DELETE FROM a`)
	s.exec(`ALTER TABLE a RENAME TO b`)
	set := s.declared("1", "index", journal("b")...)
	s.write(set, 2, `INSERT INTO b VALUES (1, 1)`)
	s.prune(set, 1)
	require.Equal(t, "(1,10) (2,20) (3,30)", s.rows("b"))
}

func TestPartitionAddedLater(t *testing.T) {
	t.Parallel()
	s := newSite(t, partitioned)
	set := s.declared("1", "index", journal("a")...)
	s.exec(`CREATE TABLE later (v text, id int NOT NULL); INSERT INTO later VALUES ('old', 21);
		ALTER TABLE a ATTACH PARTITION later FOR VALUES FROM (20) TO (30)`)
	_, err := s.declare(set, false)
	require.NoError(t, err)
	before := s.rows("a")
	s.write(set, 1, `UPDATE later SET v = 'new'; UPDATE a SET id = 22 WHERE id = 1`)
	for _, table := range []string{"later", "low", "a"} {
		s.refused(s.tryWrite(set, 2, "TRUNCATE "+table), "a", "TRUNCATE")
	}
	s.prune(set, 1)
	require.Equal(t, before, s.rows("a"))
}

func TestTableThatBecomesAPartition(t *testing.T) {
	t.Parallel()
	s := newSite(t, balances)
	set := s.declared("1", "index", journal("a")...)
	s.write(set, 1, `UPDATE a SET v = 1`)
	s.exec(`CREATE TABLE parent (LIKE a) PARTITION BY RANGE (id); ALTER TABLE parent ATTACH PARTITION a DEFAULT`)
	s.declared("1", "index", journal("a")...)
	s.write(set, 2, `UPDATE a SET v = 2; UPDATE parent SET v = 3`)
	s.prune(set, 1)
	require.Equal(t, "(1,10) (2,20) (3,30)", s.rows("a"))
}
