package undo_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/undo"
)

const (
	balances = `CREATE TABLE a (id int PRIMARY KEY, v int); INSERT INTO a VALUES (1, 10), (2, 20), (3, 30);`
	named    = `CREATE TABLE a (id int PRIMARY KEY, name text UNIQUE); INSERT INTO a VALUES (1, 'x'), (2, 'y');`
	swap     = `UPDATE a SET name = 'tmp' WHERE id = 1; UPDATE a SET name = 'x' WHERE id = 2; UPDATE a SET name = 'y' WHERE id = 1;`

	partitioned = `CREATE TABLE a (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF a FOR VALUES FROM (0) TO (10);
		CREATE TABLE high (gone int, v text, id int NOT NULL); ALTER TABLE high DROP gone;
		ALTER TABLE a ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
		INSERT INTO a VALUES (1, 'one'), (11, 'eleven');`
)

func child(action string) string {
	return `CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a ` + action + `); INSERT INTO b VALUES (1, 1), (2, 1), (3, 2);`
}

var exactCases = map[string]struct {
	ddl    string
	tables []undo.Table
	// others are undeclared tables that must come through unchanged.
	others []string
	blocks []string
}{
	"each kind of statement": {ddl: balances, tables: journal("a"), blocks: []string{
		`INSERT INTO a VALUES (4, 40)`,
		`UPDATE a SET v = v + 1`,
		`INSERT INTO a VALUES (1, 1), (5, 5) ON CONFLICT (id) DO UPDATE SET v = a.v + excluded.v`,
		`DELETE FROM a WHERE id < 3; UPDATE a SET v = 0 WHERE false`,
		`MERGE INTO a USING (VALUES (3), (4), (9)) s(id) ON a.id = s.id WHEN MATCHED AND a.id = 3 THEN DELETE
			WHEN MATCHED THEN UPDATE SET v = NULL WHEN NOT MATCHED THEN INSERT VALUES (s.id, 9)`,
		`WITH gone AS (DELETE FROM a WHERE id = 9 RETURNING *) INSERT INTO a SELECT id + 1, v FROM gone`,
	}},
	"set, delete and set again": {ddl: balances, tables: journal("a"), blocks: []string{
		`UPDATE a SET v = 1 WHERE id = 1; DELETE FROM a WHERE id = 1; INSERT INTO a VALUES (1, 2)`,
		`DELETE FROM a WHERE id = 1`, `INSERT INTO a VALUES (1, 10)`,
	}},
	"a savepoint that is rolled back": {ddl: balances, tables: journal("a"), blocks: []string{
		`SAVEPOINT s; DELETE FROM a; ROLLBACK TO s; UPDATE a SET v = 0`,
	}},
	"changed and composite keys": {
		ddl:    `CREATE TABLE a (x text, v int, y numeric, PRIMARY KEY (y, x)); INSERT INTO a VALUES ('p', 1, 1.0), ('q', 2, 1.0)`,
		tables: journal("a"), blocks: []string{
			`UPDATE a SET y = 1.00`, `UPDATE a SET y = 2 WHERE x = 'p'`,
			`UPDATE a SET x = 'p', y = 1 WHERE x = 'q'; UPDATE a SET x = 'q' WHERE y = 2`,
		}},
	"awkward names": {
		ddl:    `CREATE TABLE "It's {a}.b\" ("t" int PRIMARY KEY, "r" text, "n" int, "a ""b"" %s" text, d int, o int); INSERT INTO "It's {a}.b\" VALUES (1, 'x')`,
		tables: journal(`"It's {a}.b\"`), blocks: []string{`UPDATE "It's {a}.b\" SET n = 1`, `UPDATE "It's {a}.b\" SET t = 2`},
	},
	"generated and identity columns": {
		ddl: `CREATE TABLE a (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v int, twice int GENERATED ALWAYS AS (v * 2) STORED);
			CREATE TABLE b (name text PRIMARY KEY, serial int GENERATED ALWAYS AS IDENTITY);
			CREATE TABLE c (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
			CREATE TABLE d (v int, id int GENERATED ALWAYS AS (v / 10) STORED PRIMARY KEY);
			INSERT INTO a (v) VALUES (1), (2); INSERT INTO b VALUES ('x'); INSERT INTO c DEFAULT VALUES; INSERT INTO d VALUES (11)`,
		tables: journal("a", "b", "c", "d"), blocks: []string{
			`UPDATE a SET v = 5; UPDATE d SET v = 12`, `DELETE FROM a WHERE id = 1; INSERT INTO a (v) VALUES (7); UPDATE d SET v = 22`,
			`DELETE FROM b; INSERT INTO b VALUES ('x'); UPDATE c SET id = DEFAULT`,
		}},
	"a unique swap": {ddl: named, tables: journal("a"), blocks: []string{swap}},
	"a unique value handed on": {ddl: named, tables: journal("a"), blocks: []string{
		`DELETE FROM a WHERE id = 1; UPDATE a SET name = 'x'; INSERT INTO a VALUES (3, 'y')`,
	}},
	"an exclusion swap": {
		ddl:    `CREATE TABLE a (id int PRIMARY KEY, r int4range, EXCLUDE USING gist (r WITH &&)); INSERT INTO a VALUES (1, '[1,2)'), (2, '[2,3)')`,
		tables: journal("a"), blocks: []string{`UPDATE a SET r = NULL; UPDATE a SET r = int4range(3 - id, 4 - id)`},
	},
	"a swap above a cascade":  {ddl: named + child("ON DELETE CASCADE") + `COMMENT ON CONSTRAINT b_a_fkey ON b IS 'kept'`, tables: journal("a", "b"), blocks: []string{swap}},
	"a swap above a restrict": {ddl: named + child("ON DELETE RESTRICT"), tables: journal("a", "b"), blocks: []string{swap}},
	"a swap above the host's rows": {
		ddl:    named + child("ON DELETE SET NULL") + `ALTER TABLE b ADD FOREIGN KEY (a) REFERENCES a ON DELETE CASCADE NOT VALID`,
		tables: journal("a"), others: []string{"b"}, blocks: []string{swap},
	},
	"a referenced value changes rows": {
		ddl:    named + `CREATE TABLE b (id int PRIMARY KEY, name text REFERENCES a (name) ON UPDATE CASCADE ON DELETE CASCADE); INSERT INTO b VALUES (1, 'x'), (2, 'y')`,
		tables: journal("a", "b"), blocks: []string{
			`UPDATE a SET name = 'z' WHERE id = 1`, `UPDATE a SET name = 'x' WHERE id = 1;` + swap,
			`DELETE FROM a WHERE name = 'x'; INSERT INTO a VALUES (3, 'x'); INSERT INTO b VALUES (3, 'x')`,
		}},
	"cascades": {ddl: named + child("ON DELETE CASCADE ON UPDATE CASCADE"), tables: journal("b", "a"), blocks: []string{
		`UPDATE a SET id = 5 WHERE id = 1`, `DELETE FROM a WHERE id = 5`, `INSERT INTO a VALUES (7, 'w'); INSERT INTO b VALUES (9, 7); UPDATE b SET a = 7`,
	}},
	"set null": {ddl: named + child("ON DELETE SET NULL ON UPDATE SET NULL"), tables: journal("a", "b"), blocks: []string{
		`DELETE FROM a WHERE id = 1`, `UPDATE a SET id = 3`, `UPDATE b SET a = 3`,
	}},
	"a self-reference": {
		ddl:    `CREATE TABLE a (id int PRIMARY KEY, up int REFERENCES a ON DELETE CASCADE ON UPDATE CASCADE); INSERT INTO a VALUES (1, 1), (2, 1), (3, 2), (4, 3)`,
		tables: journal("a"), blocks: []string{`UPDATE a SET id = id + 10`, `DELETE FROM a WHERE id = 12`, `INSERT INTO a VALUES (5, 6), (6, 5)`, `DELETE FROM a`},
	},
	"mutual references": {
		ddl:    balances + child("") + `UPDATE a SET v = 1; ALTER TABLE a ALTER v SET NOT NULL, ADD FOREIGN KEY (v) REFERENCES b`,
		tables: journal("a", "b"), blocks: []string{
			`WITH x AS (INSERT INTO a VALUES (8, 8)) INSERT INTO b VALUES (8, 8)`, `WITH x AS (DELETE FROM a) DELETE FROM b`,
		}},
	"references to and from an append-only table": {
		ddl: balances + `CREATE TABLE log (id int PRIMARY KEY, height int, a int REFERENCES a ON DELETE CASCADE);
			ALTER TABLE a ADD last int REFERENCES log ON DELETE CASCADE`,
		tables: append(journal("a"), appendOnly("log")), blocks: []string{
			`INSERT INTO a VALUES (4); INSERT INTO log VALUES (1, 1, 4); UPDATE a SET last = 1`,
			`INSERT INTO log VALUES (2, 2, 1); UPDATE a SET last = 2`,
		}},
	"host triggers": {
		ddl: balances + `CREATE TABLE total (id int PRIMARY KEY, v int); INSERT INTO total VALUES (0, 60); CREATE TABLE log (height int, v int);` +
			function("bump", `NEW.v = NEW.v + 1000; RETURN NEW;`) +
			function("add", `UPDATE total SET v = v + coalesce(NEW.v, 0) - coalesce(OLD.v, 0); RETURN NULL;`) +
			function("fail", `RAISE 'ran';`) + `
			CREATE TRIGGER bump BEFORE INSERT OR UPDATE ON a FOR EACH ROW EXECUTE FUNCTION bump();
			CREATE TRIGGER add AFTER INSERT OR UPDATE OR DELETE ON a FOR EACH ROW EXECUTE FUNCTION add();
			CREATE TRIGGER add AFTER INSERT OR DELETE ON log FOR EACH ROW EXECUTE FUNCTION add();
			CREATE TRIGGER off AFTER UPDATE ON a EXECUTE FUNCTION fail();
			CREATE TRIGGER replica AFTER UPDATE ON a EXECUTE FUNCTION fail();
			ALTER TABLE a ENABLE ALWAYS TRIGGER add, DISABLE TRIGGER off, ENABLE REPLICA TRIGGER replica`,
		tables: append(journal("a", "total"), appendOnly("log")), blocks: []string{
			`UPDATE a SET v = 1`, `DELETE FROM a WHERE id = 1; INSERT INTO a VALUES (4, 4)`, `INSERT INTO log VALUES (3, 5)`,
		}},
	"nested triggers that write the same row": {
		ddl: balances + function("again", `UPDATE a SET v = v + 1 WHERE id = NEW.id AND v % 5 <> 0; RETURN NULL;`) +
			`CREATE TRIGGER again AFTER INSERT OR UPDATE ON a FOR EACH ROW EXECUTE FUNCTION again()`,
		tables: journal("a"), blocks: []string{`UPDATE a SET v = v + 1`, `INSERT INTO a VALUES (4, 2)`},
	},
	"deferred triggers and constraints": {
		ddl: balances + child("DEFERRABLE INITIALLY DEFERRED") + function("late", `UPDATE a SET v = v + 1; RETURN NULL;`) +
			`CREATE CONSTRAINT TRIGGER late AFTER INSERT OR DELETE ON b INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION late()`,
		tables: journal("a", "b"), blocks: []string{`INSERT INTO b VALUES (4, 4); INSERT INTO a VALUES (4, 0)`, `DELETE FROM b`},
	},
	"partitions": {
		ddl: partitioned + function("mark", `NEW.v = NEW.v || '!'; RETURN NEW;`) +
			`CREATE TRIGGER mark BEFORE INSERT OR UPDATE ON a FOR EACH ROW EXECUTE FUNCTION mark(); ALTER TABLE low DISABLE TRIGGER mark`,
		tables: journal("a"), blocks: []string{
			`INSERT INTO a VALUES (2, 'two'), (12, 'twelve')`, `UPDATE high SET v = 'direct'; DELETE FROM low WHERE id = 2`,
			`UPDATE a SET id = 15 WHERE id = 1`, `UPDATE a SET id = 5 WHERE id = 11`,
		}},
	"a partition that is declared by itself": {ddl: partitioned, tables: journal("high"), blocks: []string{`UPDATE a SET v = 'x' WHERE id > 10`}},
	"partitions with a cascade": {
		ddl: partitioned + `CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a ON DELETE CASCADE ON UPDATE CASCADE) PARTITION BY HASH (id);
			CREATE TABLE b0 PARTITION OF b FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO b VALUES (1, 1), (2, 11)`,
		tables: journal("a", "b"), blocks: []string{`UPDATE a SET id = 15 WHERE id = 1`, `DELETE FROM a WHERE id = 11`},
	},
}

// Each case's blocks are undone from every height at once, written again, and then undone one by one.
func TestPruneIsExact(t *testing.T) {
	t.Parallel()
	for name, c := range exactCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.ddl)
			set := s.declared("1", "index", c.tables...)
			tables, definitions := append(names(c.tables), c.others...), s.definitions()
			before := make([]string, len(c.blocks))
			writeFrom := func(first int) {
				for i := first; i < len(c.blocks); i++ {
					before[i] = s.rows(tables...)
					s.write(set, uint64(i+1), c.blocks[i])
					require.NotEqual(t, before[i], s.rows(tables...), "block %d does nothing", i+1)
				}
			}
			undoFrom := func(i int) {
				s.prune(set, uint64(i+1))
				require.Equal(t, before[i], s.rows(tables...), "from block %d", i+1)
				require.Equal(t, definitions, s.definitions())
			}
			writeFrom(0)
			for i := range c.blocks {
				undoFrom(i)
				writeFrom(i)
			}
			for i := len(c.blocks) - 1; i >= 0; i-- {
				undoFrom(i)
			}
			require.Empty(t, s.rows("{schema}.journal"))
		})
	}
}

func TestCopyOfALargeBlock(t *testing.T) {
	t.Parallel()
	s := newSite(t, balances)
	set := s.declared("1", "index", journal("a")...)
	require.NoError(t, s.tx(func(tx pgx.Tx) error {
		require.NoError(t, set.Record(s.ctx, tx, 1))
		_, err := tx.CopyFrom(s.ctx, pgx.Identifier{"a"}, []string{"id", "v"},
			pgx.CopyFromSlice(20_000, func(i int) ([]any, error) { return []any{i + 10, 1}, nil }))
		return err
	}))
	s.write(set, 2, `UPDATE a SET v = v + 1`)
	require.Equal(t, "2", s.text("SELECT count(*) FROM {schema}.journal"))
	s.prune(set, 2)
	require.Equal(t, "20060", s.text("SELECT sum(v) FROM a"))
	s.prune(set, 1)
	require.Equal(t, "(1,10) (2,20) (3,30)", s.rows("a"))
}

func TestEveryColumnType(t *testing.T) {
	t.Parallel()
	const ddl = `CREATE TYPE mood AS ENUM ('a b', '"'); CREATE TYPE pair AS (x int, y text); CREATE DOMAIN small AS int CHECK (VALUE < 9);
		CREATE TABLE a (id int PRIMARY KEY, f8 float8, f4 real, n numeric, d date, ts timestamp, tz timestamptz, tt timetz, i interval,
			by bytea, j json, jb jsonb, arr int[], ta text[], p pair, pa pair[], dom small, e mood, pt point, x xml, m money, c char(4),
			bp bpchar, t text, bits varbit, ip inet, u uuid, r tstzrange, mr int4multirange, v tsvector, ch "char", b bool, reg regclass, bx box[]);
		INSERT INTO a VALUES
			(1, 0.1::float8 + 0.2, 1.0000001, 1.500, '2001-02-03', '2001-02-03 04:05:06.789', '1890-02-03 04:05:06+00', '04:05+07', '-1 day +2 hours',
				'\x005c22ff', '{"a": 1,  "a": 2}', '{"a": 1.0}', '[-2:-1][3:3]={{1},{NULL}}', ARRAY['NULL', NULL, '', '"\,'], ROW(NULL, NULL),
				ARRAY[ROW(1, '("\)')::pair], 3, '"', '(0.1,1e-300)', 'text <a/>', 12.34, 'a', 'b  ', E' "\\, ()\n''é""\\\\', '0101', '10.0.0.1',
				gen_random_uuid(), '[2001-02-03,)', '{[1,2),[5,6)}', '''a b'':1', 'x', true, 'a', ARRAY[box '(1,1),(0,0)', box '(2,2),(0,0)']);
		INSERT INTO a (id, f8, f4, n, d, i, by, j, jb, arr, t) VALUES
			(2, '-0', 'NaN', 'NaN', 'infinity', '-1 year -2 days -3 hours', '', 'null', 'null', '{}', ''),
			(3, '-Infinity', '-0', 'Infinity', '0044-03-15 BC', '24 hours', NULL, '"null"', '""', NULL, repeat(md5('x'), 10000));
		INSERT INTO a (id) VALUES (4)`
	const (
		writer = `SET extra_float_digits = -5; SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard; SET bytea_output = escape; SET TimeZone = 'Asia/Kolkata'`
		pruner = `SET extra_float_digits = -3; SET DateStyle = 'Postgres, MDY'; SET IntervalStyle = iso_8601; SET TimeZone = 'America/Caracas';
			SET array_nulls = off; SET xmloption = document`
		reader = `RESET extra_float_digits; RESET DateStyle; RESET IntervalStyle; RESET bytea_output; RESET TimeZone; RESET array_nulls; RESET xmloption`
	)
	for name, between := range map[string]string{"same columns": "", "other columns": "ALTER TABLE a ADD extra int"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, ddl+"; CREATE TABLE original AS TABLE a")
			set := s.declared("1", "index", journal("a")...)
			s.exec(writer)
			s.write(set, 1, `UPDATE a SET f8 = 0, i = '1 day', j = NULL, jb = NULL, p = NULL, n = 1.5`)
			s.exec(pruner)
			s.write(set, 2, `DELETE FROM a WHERE id % 2 = 0; UPDATE a SET id = 9 WHERE id = 1`)
			s.exec(between)
			require.NoError(t, s.tx(func(tx pgx.Tx) error {
				require.NoError(t, set.Prune(s.ctx, tx, 1))
				require.Equal(t, "-3", s.text("SELECT current_setting('extra_float_digits')"))
				return nil
			}))
			s.exec(reader + "; ALTER TABLE a DROP IF EXISTS extra")
			require.Equal(t, s.rows("original"), s.rows("a"))
		})
	}
}
