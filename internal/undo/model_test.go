package undo_test

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// The run is short and always the same, unless -rapid.seed, -rapid.checks or -rapid.steps are given.
func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "12", "rapid.steps": "25", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

var modelSchema = `
	CREATE TABLE owner (id int PRIMARY KEY, name int UNIQUE, boss int REFERENCES owner ON DELETE SET NULL ON UPDATE CASCADE, v float8);
	CREATE TABLE item (owner int REFERENCES owner ON DELETE CASCADE ON UPDATE CASCADE, slot int, serial int GENERATED ALWAYS AS IDENTITY,
		v int, twice int GENERATED ALWAYS AS (v * 2) STORED, PRIMARY KEY (owner, slot), UNIQUE (owner, v));
	CREATE TABLE tag (id int PRIMARY KEY, name int REFERENCES owner (name) ON DELETE CASCADE ON UPDATE CASCADE) PARTITION BY RANGE (id);
	CREATE TABLE tag_low PARTITION OF tag FOR VALUES FROM (0) TO (3);
	CREATE TABLE tag_high PARTITION OF tag DEFAULT;
	CREATE TABLE log (id int PRIMARY KEY, height int);
	ALTER TABLE owner ADD last int REFERENCES log ON DELETE CASCADE;` +
	function("tally", `UPDATE owner SET v = v + 0.1 WHERE id = coalesce(NEW.owner, OLD.owner); RETURN NULL;`) + `
	CREATE TRIGGER tally AFTER INSERT OR DELETE ON item FOR EACH ROW EXECUTE FUNCTION tally();`

const modelSeed = `
	DELETE FROM owner; DELETE FROM tag; DELETE FROM log; DELETE FROM {schema}.journal;
	INSERT INTO owner SELECT i, i, i / 2, i FROM generate_series(0, 3) i;
	INSERT INTO item (owner, slot, v) SELECT i / 2, i % 2, i % 2 FROM generate_series(0, 7) i;
	INSERT INTO tag SELECT i + 1, i FROM generate_series(0, 3) i`

// In a statement, each ? is a small number and @ is the height.
var modelStatements = []string{
	`INSERT INTO owner VALUES (?, ?, NULL, ?) ON CONFLICT (id) DO UPDATE SET v = owner.v / 3 + excluded.v`,
	`INSERT INTO owner SELECT i, i, NULL, 0 FROM generate_series(0, ?) i ON CONFLICT DO NOTHING`,
	`UPDATE owner SET id = ? WHERE id = ?`,
	`UPDATE owner SET name = ? WHERE id = ?`,
	`UPDATE owner SET name = name + 100; UPDATE owner SET name = (name + ?) % 6`,
	`UPDATE owner SET id = id + 100; UPDATE owner SET id = (id + ?) % 6`,
	`UPDATE owner SET boss = ? WHERE id > ?`,
	`DELETE FROM owner WHERE id = ?`,
	`INSERT INTO item (owner, slot, v) SELECT id, ?, ? FROM owner ON CONFLICT DO NOTHING`,
	`UPDATE item SET v = v + 100; UPDATE item SET v = (v + ?) % 6`,
	`UPDATE item SET owner = ?, slot = ? WHERE v = ? AND owner = ?`,
	`DELETE FROM item WHERE slot = ?`,
	`INSERT INTO tag SELECT (id + ?) % 6, name FROM owner ON CONFLICT (id) DO UPDATE SET name = excluded.name`,
	`UPDATE tag SET id = ? WHERE id = ?`,
	`DELETE FROM tag_low WHERE id = ?`,
	`INSERT INTO log VALUES (@, @); UPDATE owner SET last = @ WHERE id < ?`,
}

func drawStatement(t *rapid.T, height int) string {
	sql := strings.ReplaceAll(rapid.SampledFrom(modelStatements).Draw(t, "statement"), "@", strconv.Itoa(height))
	for strings.Contains(sql, "?") {
		sql = strings.Replace(sql, "?", strconv.Itoa(rapid.IntRange(0, 5).Draw(t, "number")), 1)
	}
	return sql
}

// Whatever SQL the blocks ran, a prune gives the tables as they were before its first block. The
// replacement is written in the prune's transaction, and can itself be pruned.
func TestRandomSQLAgainstSnapshots(t *testing.T) {
	t.Parallel()
	s := *newSite(t, modelSchema)
	set := s.declared("1", "index", append(journal("owner", "item", "tag"), appendOnly("log"))...)
	definitions, spares := s.definitions(), 0
	snapshot := func() string {
		return s.rows("(SELECT id, name, boss, v, last FROM owner)", "item", "tag", "log")
	}

	rapid.Check(t, func(t *rapid.T) {
		s.t = t
		s.exec(modelSeed)
		var before []string
		floor := 0
		block := func(t *rapid.T, tx pgx.Tx) error {
			height := len(before)
			before = append(before, snapshot())
			require.NoError(t, set.Record(s.ctx, tx, uint64(height)))
			for range rapid.IntRange(1, 4).Draw(t, "statements") {
				sql := drawStatement(t, height)
				err := pgx.BeginFunc(s.ctx, tx, func(tx pgx.Tx) error {
					_, err := tx.Exec(s.ctx, sql)
					return err
				})
				// A statement that breaks a constraint is dropped.
				if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code[:2] != "23" {
					require.NoError(t, err, sql)
				}
			}
			return nil
		}
		extend := func(t *rapid.T) { require.NoError(t, s.tx(func(tx pgx.Tx) error { return block(t, tx) })) }
		extend(t)
		t.Repeat(map[string]func(*rapid.T){
			"block":      extend,
			"two blocks": func(t *rapid.T) { extend(t); extend(t) },
			"reorg": func(t *rapid.T) {
				from := rapid.IntRange(floor, len(before)-1).Draw(t, "from")
				require.NoError(t, s.tx(func(tx pgx.Tx) error {
					require.NoError(t, set.Prune(s.ctx, tx, uint64(from)))
					require.Equal(t, before[from], snapshot())
					before = before[:from]
					return block(t, tx)
				}))
			},
			"trim": func(t *rapid.T) {
				floor = max(floor, len(before)-8)
				var batch pgx.Batch
				set.QueueTrim(&batch, 0, uint64(floor))
				require.NoError(t, s.conn.SendBatch(s.ctx, &batch).Close())
			},
			"change columns": func(t *rapid.T) {
				if spares > 1000 {
					t.Skip("a table has only so many column numbers")
				}
				spares++
				s.exec(fmt.Sprintf("ALTER TABLE owner DROP IF EXISTS spare%d, ADD spare%d int DEFAULT 1", spares-1, spares))
			},
		})
		s.prune(set, uint64(floor))
		require.Equal(t, before[floor], snapshot())
		require.Equal(t, definitions, s.definitions())
	})
}
