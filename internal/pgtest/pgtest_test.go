package pgtest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestSchemasAreSeparateAndDropped(t *testing.T) {
	t.Parallel()
	outer := pgtest.New(t)
	var schema string
	t.Run("inner", func(t *testing.T) {
		inner := pgtest.New(t)
		require.NoError(t, inner.Pool.QueryRow(t.Context(), "SELECT current_schema()").Scan(&schema))
		assert.Equal(t, schema+"_chainsink", inner.Schema)
		_, err := inner.Pool.Exec(t.Context(), "CREATE TABLE mine (); CREATE SCHEMA "+inner.Schema)
		require.NoError(t, err)
		_, err = outer.Pool.Exec(t.Context(), "TABLE mine")
		assert.ErrorContains(t, err, "does not exist")
	})
	var left int
	require.NoError(t, outer.Pool.QueryRow(t.Context(),
		"SELECT count(*) FROM pg_namespace WHERE starts_with(nspname, $1)", schema).Scan(&left))
	assert.Zero(t, left)
}
