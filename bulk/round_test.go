package bulk_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func scanPair[K comparable, V any](row pgx.CollectableRow) (key K, value V, err error) {
	err = row.Scan(&key, &value)
	return key, value, err
}

type order struct {
	buyer string
	item  int64
}

func pricesAndCredits(ctx context.Context, tx pgx.Tx, orders []order) (map[int64]int64, map[string]int64, error) {
	var round bulk.Round
	prices := bulk.Lookup(&round, scanPair[int64, int64],
		"SELECT item, price FROM prices WHERE item = ANY ($1::bigint[])",
		bulk.Array(orders, func(o *order) int64 { return o.item }))
	credits := bulk.Lookup(&round, scanPair[string, int64],
		"DELETE FROM credits WHERE buyer = ANY ($1::text[]) RETURNING buyer, amount",
		bulk.Array(orders, func(o *order) string { return o.buyer }))
	err := round.Send(ctx, tx)
	return prices, credits, err
}

const shop = `
	CREATE TABLE prices (item bigint PRIMARY KEY, price bigint);
	CREATE TABLE credits (buyer text PRIMARY KEY, amount bigint);`

func TestRoundInEveryQueryMode(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			conn, err := pgx.Connect(t.Context(), db.URL+"&default_query_exec_mode="+mode)
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, conn.Close(context.Background())) })
			tx := begin(t, conn, shop+`
				INSERT INTO prices VALUES (1, 10), (2, 20);
				INSERT INTO credits VALUES ('o''neil', 5), ('other', 6);
				SET LOCAL plan_cache_mode = force_generic_plan`)

			prices, credits, err := pricesAndCredits(t.Context(), tx, []order{{"o'neil", 1}, {"o'neil", 1}, {"unknown", 3}})
			require.NoError(t, err)
			assert.Equal(t, map[int64]int64{1: 10}, prices)
			assert.Equal(t, map[string]int64{"o'neil": 5}, credits)
			assert.Equal(t, []string{"other on force_generic_plan"}, column(t, tx,
				"SELECT concat_ws(' ', buyer, current_setting('enable_seqscan'), current_setting('plan_cache_mode')) FROM credits"))

			prices, _, err = pricesAndCredits(t.Context(), tx, nil)
			require.NoError(t, err)
			assert.Empty(t, prices)
		})
	}
}

// The statement is first run often on a tiny table, which makes PostgreSQL settle on reading it all.
func TestRoundUsesTheIndexOfAGrowingTable(t *testing.T) {
	t.Parallel()
	tx := begin(t, pgtest.New(t).Pool, shop+"INSERT INTO prices VALUES (0, 0); ANALYZE prices")
	scans := func() []string {
		return column(t, tx, "SELECT pg_stat_get_xact_numscans('prices'::regclass)::text")
	}
	before := scans()
	var round bulk.Round
	for i := range 10 {
		round.Exec("INSERT INTO prices SELECT n, n FROM generate_series($1::int, $1::int + 99) n", 100*i+1)
		found := bulk.Lookup(&round, scanPair[int64, int64],
			"SELECT item, price FROM prices JOIN unnest($1::bigint[]) item USING (item)", []int{0, 100*i + 50, 100*i + 150})
		require.NoError(t, round.Send(t.Context(), tx))
		assert.Len(t, found, 2)
	}
	assert.Equal(t, before, scans())
}

func TestRoundErrors(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for i, c := range []struct{ sql, want string }{
		{"VALUES (7, 1), (7, 2)", "two rows for the key 7"},
		{"VALUES (7, NULL::int)", "NULL"},
		{"SELECT n, 1 / n FROM generate_series(-1, 1) n", "division by zero"},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			var round bulk.Round
			bulk.Lookup(&round, scanPair[int64, int64], c.sql)
			assert.ErrorContains(t, round.Send(t.Context(), begin(t, db.Pool, "SELECT")), c.want)
		})
	}
}

func TestAPanicInAScanFreesTheConnection(t *testing.T) {
	t.Parallel()
	tx := begin(t, pgtest.New(t).Pool, "SELECT")
	var round bulk.Round
	bulk.Lookup(&round, func(pgx.CollectableRow) (int, int, error) { panic("mine") }, "VALUES (1, 1), (2, 2)")
	assert.PanicsWithValue(t, "mine", func() { _ = round.Send(t.Context(), tx) })
	assert.False(t, tx.Conn().PgConn().IsBusy())
}
