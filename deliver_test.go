package chainsink_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
)

func TestResetKeepsTheApplicationsOwnEntries(t *testing.T) {
	f := newFixture(t)
	f.grow(3)
	require.NoError(t, f.converge(f.ledger()))
	f.exec(`INSERT INTO ledger VALUES (NULL, 'debit', -5)`)
	require.NoError(t, f.chain(f.ledger()).Reset(f.ctx(), "ledger"))
	assert.Equal(t, []string{"(,debit,-5)"}, f.rows("ledger"))
}

func TestRowsThatAreRewrittenAreRefused(t *testing.T) {
	t.Parallel()
	const latest = `CREATE TABLE latest (height bigint, topic text PRIMARY KEY, value bigint)`
	const upsert = `INSERT INTO latest VALUES ($1, 'a', 0) ON CONFLICT (topic) DO UPDATE SET height = $1`
	for name, c := range map[string]struct{ ddl, write string }{
		"upsert":    {latest, upsert},
		"delete":    {latest, `WITH gone AS (DELETE FROM latest) INSERT INTO latest VALUES ($1, $1::bigint::text, 0)`},
		"partition": {latest + ` PARTITION BY LIST (topic); CREATE TABLE rest PARTITION OF latest DEFAULT`, upsert},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.exec(c.ddl)
			x := then(f.ledger(), func(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
				_, err := tx.Exec(ctx, c.write, b.Last)
				return err
			})
			x.Undo = chainsink.Tables{x.Undo, chainsink.Rows{Table: "latest", Height: "height"}}
			f.grow(1)
			require.NoError(t, f.converge(x))
			before := f.rows("latest")
			f.grow(1)
			refusal := requireAs[*chainsink.TableError](t, f.converge(x))
			assert.Equal(t, "latest", refusal.Table)
			assert.Contains(t, refusal.Remedy, "Journal")
			assert.Equal(t, before, f.rows("latest"))
		})
	}
}

// The row would have a lower height than the block that caused it, and so outlive that block.
func TestLateTimerCannotAppendAtItsDueHeight(t *testing.T) {
	f := newFixture(t)
	x := f.traced(false)
	x.Undo = chainsink.Tables{x.Undo, chainsink.Rows{Table: "ledger", Height: "height"}}
	x.OnHeight = func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, key string, due uint64) error {
		_, err := tx.Exec(ctx, `INSERT INTO ledger SELECT $1, $2, 0 WHERE $2 <> 'silent'`, due, key)
		return err
	}
	f.mineAt(1, event{"now", 1}, event{"quiet", 2}, event{"null", 4})
	f.mineAt(3, event{"silent", 2})
	f.Skip(2)
	f.Mine()
	require.NoError(t, f.converge(x))
	want := []string{"(1,now,0)", "(2,quiet,0)", "(4,null,0)"}
	assert.Equal(t, want, f.rows("ledger"))

	f.Mine(event{"late", 2})
	assert.Contains(t, requireAs[*chainsink.TableError](t, f.converge(x)).Problem, "set for the past")
	assert.Equal(t, want, f.rows("ledger"))
}

func TestTableThatWasMadeAgain(t *testing.T) {
	f := newFixture(t)
	f.grow(3)
	require.NoError(t, f.converge(f.ledger()))
	f.exec(`CREATE TABLE copy AS TABLE ledger; DROP TABLE ledger; ALTER TABLE copy RENAME TO ledger`)
	require.NoError(t, f.converge(f.ledger()), "it has its rows")

	f.exec(`DROP TABLE ledger;` + ledgerTable("ledger"))
	f.grow(1)
	for range 2 {
		assert.Contains(t, requireAs[*chainsink.TableError](t, f.converge(f.ledger())).Remedy, "reset the index")
	}
	require.NoError(t, f.chain(f.ledger()).Reset(f.ctx(), "ledger"))
	require.NoError(t, f.converge(f.ledger()))
	f.requireExact("ledger")
}

func TestResetKeepsRowsBelowTheStart(t *testing.T) {
	f := newFixture(t)
	f.grow(8)
	f.exec(`INSERT INTO ledger VALUES (2, 'imported', 0)`)
	x := f.ledger()
	for _, x.Start = range []uint64{5, 7, 3, 1} {
		require.NoError(t, f.chain(x).Reset(f.ctx(), "ledger"))
		require.NoError(t, f.converge(x))
		want := f.canonical(x.Start, f.Next())
		if x.Start > 2 {
			want = append(want, "(2,imported,0)")
		}
		assert.ElementsMatch(t, want, f.rows("ledger"), "from %d", x.Start)
	}
}
