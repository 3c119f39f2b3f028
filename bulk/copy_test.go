package bulk_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type beginner interface {
	Begin(context.Context) (pgx.Tx, error)
}

// begin returns a transaction that has run sql. Its rollback must work, whatever the test did.
func begin(t *testing.T, db beginner, sql string) pgx.Tx {
	t.Helper()
	tx, err := db.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() {
		if !tx.Conn().IsClosed() {
			assert.NoError(t, tx.Rollback(context.Background()))
		} else {
			assert.Error(t, tx.Rollback(context.Background()))
		}
	})
	_, err = tx.Exec(t.Context(), sql)
	require.NoError(t, err)
	return tx
}

func column(t require.TestingT, tx pgx.Tx, sql string) []string {
	rows, _ := tx.Query(context.Background(), sql)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	return values
}

func pow(base, exponent int64) *big.Int {
	return new(big.Int).Exp(big.NewInt(base), big.NewInt(exponent), nil)
}

func TestValues(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	_, err := db.Pool.Exec(t.Context(), `
		CREATE DOMAIN amount AS numeric CHECK (VALUE >= 0);
		CREATE DOMAIN height AS integer;
		CREATE DOMAIN start_height AS height;
		CREATE DOMAIN id AS uuid;
		CREATE DOMAIN hashes AS bytea[];
		CREATE TYPE side AS ENUM ('buy', 'sell')`)
	require.NoError(t, err)
	ones, lowest := new(uint256.Int).SetAllOne(), new(uint256.Int).Lsh(uint256.NewInt(1), 255)
	noon := time.Date(2024, 2, 29, 13, 0, 0, 123456789, time.FixedZone("", 3600))
	type w = *bulk.Row
	for _, test := range []struct {
		sqlType       string
		write         func(w)
		want, wantErr string
	}{
		{"bool", func(w w) { w.Bool(true) }, "true", ""},
		{"bool", func(w w) { w.Bool(false) }, "false", ""},
		{"point", func(w w) { w.Null() }, "NULL", ""},
		{"float8", func(w w) { w.Float64(-1.5) }, "-1.5", ""},
		{"bytea", func(w w) { w.Bytes([]byte{0, 255}) }, `\x00ff`, ""},
		{"bytea", func(w w) { w.Bytes(nil) }, `\x`, ""},
		{"text", func(w w) { w.Text("\\.\n'é") }, "\\.\n'é", ""},
		{"text", func(w w) { w.Text(strings.Repeat("x", 200_000)) }, strings.Repeat("x", 200_000), ""},
		{"varchar(9)", func(w w) { w.LossyText("a\x00b\xff") }, "a\uFFFDb\uFFFD", ""},
		{"side", func(w w) { w.Text("sell") }, "sell", ""},
		{"jsonb", func(w w) { w.JSON([]byte(`{"a":1}`)) }, `{"a": 1}`, ""},
		{"json", func(w w) { w.JSON([]byte(`{"a":1}`)) }, `{"a":1}`, ""},
		{"timestamptz", func(w w) { w.Time(noon) }, "2024-02-29 12:00:00.123456+00", ""},
		{"timestamp", func(w w) { w.Time(noon) }, "2024-02-29 12:00:00.123456", ""},
		{"timestamptz", func(w w) { w.Time(time.Unix(-1, 5e8)) }, "1969-12-31 23:59:59.5+00", ""},
		{"timestamptz", func(w w) { w.Time(time.Unix(9_224_318_015_999, 0)) }, "294276-12-31 23:59:59+00", ""},
		{"inet", func(w w) { w.Any(netip.MustParsePrefix("192.0.2.0/24")) }, "192.0.2.0/24", ""},
		{"date", func(w w) { w.Time(noon.Add(11*time.Hour + 30*time.Minute)) }, "2024-02-29", ""},
		{"date", func(w w) { w.Time(time.Unix(-1, 0)) }, "1969-12-31", ""},
		{"real", func(w w) { w.Float64(-1.5) }, "-1.5", ""},
		{"real", func(w w) { w.Float64(math.Inf(1)) }, "Infinity", ""},
		{"numeric", func(w w) { w.Any(1.5) }, "1.5", ""},
		{"id[]", func(w w) { w.Array(1); w.Any([16]byte{15: 1}) }, "{00000000-0000-0000-0000-000000000001}", ""},
		{"inet", func(w w) { w.Any(nil) }, "NULL", ""},
		{"int2", func(w w) { w.Int64(math.MinInt16) }, "-32768", ""},
		{"int4", func(w w) { w.Uint64(math.MaxInt32) }, "2147483647", ""},
		{"int8", func(w w) { w.Int64(math.MinInt64) }, "-9223372036854775808", ""},
		{"int2", func(w w) { w.Int256(ones) }, "-1", ""},
		{"start_height", func(w w) { w.Uint64(7) }, "7", ""},
		{"numeric", func(w w) { w.Int64(0) }, "0", ""},
		{"numeric(5,2)", func(w w) { w.Int64(-12) }, "-12.00", ""},
		{"amount", func(w w) { w.Uint64(math.MaxUint64) }, "18446744073709551615", ""},
		{"numeric", func(w w) { w.Uint256(ones) }, ones.Dec(), ""},
		{"numeric", func(w w) { w.Int256(lowest) }, "-" + lowest.Dec(), ""},
		{"numeric", func(w w) { w.BigInt(pow(10, 131071)) }, pow(10, 131071).String(), ""},
		{"numeric[]", func(w w) { w.Array(4); w.Uint256(nil); w.Int256(nil); w.BigInt(nil); w.Int64(1) }, "{NULL,NULL,NULL,1}", ""},
		{"text[]", func(w w) { w.Array(0) }, "{}", ""},
		{"start_height[]", func(w w) { w.Array(2); w.Int64(1); w.Int64(2) }, "{1,2}", ""},
		{"side[]", func(w w) { w.Array(1); w.Text("buy") }, "{buy}", ""},
		{"hashes", func(w w) { w.Array(1); w.Bytes([]byte{1}) }, `{"\\x01"}`, ""},

		{"int8", func(w w) { w.Time(noon) }, "", `row 0, column "v": its type int8 cannot be written with Time`},
		{"timestamptz", func(w w) { w.Int64(1) }, "", "timestamptz cannot be written with Int64"},
		{"int8", func(w w) { w.Float64(1) }, "", "int8 cannot be written with Float64"},
		{"height", func(w w) { w.Bytes([]byte("four")) }, "", "int4 cannot be written with Bytes"},
		{"text", func(w w) { w.JSON(nil) }, "", "text cannot be written with JSON"},
		{"int8[]", func(w w) { w.Array(1); w.Time(noon) }, "", "int8 cannot be written with Time"},
		{"inet", func(w w) { w.Any(noon) }, "", `column "v": unable to encode`},
		{"int8", func(w w) { w.Any(1.5) }, "", "int8 cannot be written with Any"},
		{"timestamp", func(w w) { w.Any(noon) }, "", "timestamp cannot be written with Any"},
		{"height[]", func(w w) { w.Array(1); w.Any("1234") }, "", "int4 cannot be written with Any"},
		{"money", func(w w) { w.Any("12345.67") }, "", "pgx does not know its type money"},
		{"real", func(w w) { w.Float64(1e300) }, "", "out of range"},
		{"real", func(w w) { w.Float64(1e-300) }, "", "out of range"},
		{"date", func(w w) { w.Time(time.Unix(1<<50, 0)) }, "", "out of range"},
		{"int2", func(w w) { w.Int64(math.MaxInt16 + 1) }, "", "out of range for its type int2"},
		{"int4", func(w w) { w.Int64(math.MinInt32 - 1) }, "", "out of range"},
		{"int4", func(w w) { w.Uint64(math.MaxUint32) }, "", "out of range"},
		{"int8", func(w w) { w.Uint64(math.MaxInt64 + 1) }, "", "out of range"},
		{"int8", func(w w) { w.BigInt(pow(2, 64)) }, "", "out of range"},
		{"numeric", func(w w) { w.BigInt(pow(10, 131072)) }, "", "out of range"},
		{"numeric", func(w w) { w.BigInt(new(big.Int).Lsh(big.NewInt(1), 1<<24)) }, "", "out of range"},
		{"timestamptz", func(w w) { w.Time(time.Unix(1<<62, 0)) }, "", "out of range"},
		{"text", func(w w) { w.Text("\x00") }, "", "NUL or invalid UTF-8"},
		{"text", func(w w) { w.Text("\xff") }, "", "NUL or invalid UTF-8"},
		{"int8[]", func(w w) { w.Array(-1) }, "", "cannot have -1 elements"},
		{"int8[]", func(w w) { w.Array(1); w.Array(1) }, "", "cannot hold an array"},
		{"amount", func(w w) { w.Int64(-1) }, "", "column v"},
		{"jsonb", func(w w) { w.JSON([]byte("{")) }, "", "column v"},
	} {
		t.Run(test.sqlType, func(t *testing.T) {
			tx := begin(t, db.Pool, "SET LOCAL timezone = UTC; CREATE TABLE t (v "+test.sqlType+", after int)")
			err := bulk.Copy(t.Context(), tx, "t", []string{"v", "after"}, []int64{1, 2}, func(w w, n *int64) {
				test.write(w)
				w.Int64(*n)
			})
			if test.wantErr != "" {
				require.ErrorContains(t, err, test.wantErr)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, []string{test.want, test.want}, column(t, tx, "SELECT coalesce(v::text, 'NULL') FROM t"))
		})
	}
}

func TestNumbersRoundTrip(t *testing.T) {
	t.Parallel()
	tx := begin(t, pgtest.New(t).Pool, "CREATE TABLE t (unsigned numeric, signed numeric, big numeric)")
	// Powers of 2 and 10, and their neighbours, lie on the edges of limbs and digits.
	edges := rapid.Custom(func(t *rapid.T) *big.Int {
		n := pow(rapid.SampledFrom([]int64{2, 10}).Draw(t, "base"), rapid.Int64Range(0, 260).Draw(t, "exponent"))
		return n.Add(n, big.NewInt(rapid.Int64Range(-1, 1).Draw(t, "offset")))
	})
	numbers := rapid.OneOf(edges, rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 80), func(b []byte) *big.Int {
		return new(big.Int).SetBytes(b)
	}))
	var rows []*big.Int
	var want []string
	for seed := range 2000 {
		n := numbers.Example(seed)
		if seed%2 == 0 {
			n.Neg(n)
		}
		unsigned := new(big.Int).Mod(n, pow(2, 256))
		signed := new(big.Int).Sub(unsigned, new(big.Int).Lsh(big.NewInt(int64(unsigned.Bit(255))), 256))
		rows, want = append(rows, n), append(want, fmt.Sprint(unsigned, signed, n))
	}
	require.NoError(t, bulk.Copy(t.Context(), tx, "t", []string{"unsigned", "signed", "big"}, rows, func(w *bulk.Row, n **big.Int) {
		word, _ := uint256.FromBig(*n)
		w.Uint256(word)
		w.Int256(word)
		w.BigInt(*n)
	}))
	assert.ElementsMatch(t, want, column(t, tx, "SELECT concat_ws(' ', unsigned, signed, big) FROM t"))
}

func TestRowShape(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for want, write := range map[string]func(w *bulk.Row) error{
		`column "a": no value was written`:              func(w *bulk.Row) error { return w.End() },
		`column "b": no value was written`:              func(w *bulk.Row) error { w.Null(); return w.End() },
		`column "b": a value was written after`:         func(w *bulk.Row) error { w.Null(); w.Null(); w.Null(); return w.End() },
		`column "b": the array lacks 1 of its elements`: func(w *bulk.Row) error { w.Null(); w.Array(2); w.Null(); return w.End() },
		`column "b": the row was not ended`:             func(w *bulk.Row) error { w.Null(); w.Null(); return nil },
		`column "a": its type int4`:                     func(w *bulk.Row) error { w.Bool(true); w.Null(); _ = w.End(); return nil },
	} {
		t.Run(want, func(t *testing.T) {
			err := bulk.Stream(t.Context(), begin(t, db.Pool, "CREATE TABLE t (a int, b int[])"), "t", []string{"a", "b"}, write)
			assert.ErrorContains(t, err, want)
			assert.ErrorAs(t, err, new(*bulk.ValueError))
		})
	}
}

func writeInt(w *bulk.Row, n *int64) { w.Int64(*n) }

func TestMisuse(t *testing.T) {
	t.Parallel()
	tx, columns := begin(t, pgtest.New(t).Pool, "CREATE TABLE t (n int)"), []string{"n"}
	var kept *bulk.Row
	require.NoError(t, bulk.Stream(t.Context(), tx, "t", columns, func(w *bulk.Row) error {
		kept = w
		_, err := tx.Exec(t.Context(), "INSERT INTO t VALUES (1)")
		assert.ErrorContains(t, err, "conn busy")
		return nil
	}))
	kept.Int64(1)
	assert.ErrorContains(t, kept.End(), "the copy has stopped")
	assert.ErrorContains(t, bulk.Copy(t.Context(), tx, "t", columns, []int64{1}, func(w *bulk.Row, n *int64) {
		w.Int64(*n)
		assert.NoError(t, w.End())
	}), "the function called End")
}

func TestNames(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	tx := begin(t, db.Pool, `CREATE TABLE "order" ("A""; --" int); CREATE SCHEMA `+db.Schema+
		`; CREATE TABLE `+db.Schema+`."T.""x" ("A""; --" int)`)
	columns := []string{`A"; --`}
	for _, table := range []string{"order", "ORDER", `"order"`, db.Schema + `."T.""x"`} {
		require.NoError(t, bulk.Copy(t.Context(), tx, table, columns, []int64{1}, writeInt), table)
	}
	assert.Equal(t, []string{"3"}, column(t, tx, `SELECT count(*)::text FROM "order"`))
	for _, table := range []string{"", "a b", `"order"; SELECT "`, "a.b.c", "a\n", `"a`} {
		assert.ErrorContains(t, bulk.Copy(t.Context(), tx, table, columns, []int64{1}, writeInt), "not a table's name")
	}
	assert.ErrorContains(t, bulk.Copy(t.Context(), tx, "order", nil, []int64{1}, writeInt), "no column")
	assert.ErrorContains(t, bulk.Copy(t.Context(), tx, "order", []string{columns[0] + "\x00"}, []int64{1}, writeInt), "has a NUL")
	assert.ErrorContains(t, bulk.Copy(t.Context(), tx, "order", []string{"b"}, []int64{1}, writeInt), `column "b" does not exist`)
}

func TestQueryModesAndChangedColumns(t *testing.T) {
	t.Parallel()
	config, err := pgx.ParseConfig(pgtest.New(t).URL)
	require.NoError(t, err)
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			config.DefaultQueryExecMode = mode
			conn, err := pgx.ConnectConfig(t.Context(), config)
			require.NoError(t, err)
			t.Cleanup(func() { conn.Close(context.Background()) })
			tx := begin(t, conn, "CREATE TYPE side AS ENUM ('buy'); CREATE TABLE t (n int, s side)")
			for _, n := range []int64{1, 1 << 40} {
				require.NoError(t, bulk.Copy(t.Context(), tx, "t", []string{"n", "s"}, []int64{n}, func(w *bulk.Row, n *int64) {
					w.Int64(*n)
					w.Text("buy")
				}))
				_, err = tx.Exec(t.Context(), "ALTER TABLE t ALTER n TYPE bigint")
				require.NoError(t, err)
			}
			assert.Equal(t, []string{"1buy", "1099511627776buy"}, column(t, tx, "SELECT concat(n, s) FROM t ORDER BY n"))
		})
	}
}

// Each copy here is endless, so that it passes only if the failure stops the encoder.
func TestFailureInMidStream(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	run := func(ctx context.Context, t *testing.T, interrupt func(tx pgx.Tx, w *bulk.Row) error) (pgx.Tx, func() error) {
		tx := begin(t, db.Pool, "CREATE TABLE t (n bigint NOT NULL)")
		return tx, func() error {
			return bulk.Stream(ctx, tx, "t", []string{"n"}, func(w *bulk.Row) (err error) {
				for n := int64(0); err == nil; n++ {
					if w.Int64(n); w.End() == nil && n == 20_000 {
						if err := interrupt(tx, w); err != nil {
							return err
						}
					}
					w.Int64(n)
					err = w.End()
				}
				return err
			})
		}
	}
	aborted := func(t *testing.T, tx pgx.Tx) { assert.Equal(t, byte('E'), tx.Conn().PgConn().TxStatus()) }

	t.Run("panic", func(t *testing.T) {
		tx, stream := run(t.Context(), t, func(pgx.Tx, *bulk.Row) error { panic("mine") })
		assert.PanicsWithValue(t, "mine", func() { _ = stream() })
		aborted(t, tx)
	})
	t.Run("error", func(t *testing.T) {
		mine := errors.New("mine")
		tx, stream := run(t.Context(), t, func(pgx.Tx, *bulk.Row) error { return mine })
		assert.ErrorIs(t, stream(), mine)
		aborted(t, tx)
	})
	t.Run("refusal", func(t *testing.T) {
		tx, stream := run(t.Context(), t, func(_ pgx.Tx, w *bulk.Row) error { w.Null(); return w.End() })
		var refusal *pgconn.PgError
		require.ErrorAs(t, stream(), &refusal)
		assert.Equal(t, "n", refusal.ColumnName)
		aborted(t, tx)
	})
	t.Run("cancellation", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, stream := run(ctx, t, func(pgx.Tx, *bulk.Row) error { cancel(); return nil })
		assert.ErrorIs(t, stream(), context.Canceled)
	})
}
