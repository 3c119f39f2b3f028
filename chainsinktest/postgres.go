package chainsinktest

import (
	"testing"

	"github.com/chainsink/chainsink/internal/pgtest"
)

// DB is one test's part of a PostgreSQL server. Its field Pool is connected to its URL, whose
// search_path is the test's own schema. Its Schema is a second one, for [chainsink.Config.Schema].
type DB = pgtest.DB

// Postgres returns an empty schema that is dropped when the test ends, so tests can run in
// parallel. The server is the one at TEST_DATABASE_URL or, if that is not set, an embedded one that
// starts on first use. The test fails if there is none to be had.
func Postgres(t testing.TB) *DB {
	t.Helper()
	return pgtest.New(t)
}

// Main runs a package's tests, removes the embedded server and exits. Call it from TestMain.
// Without it the server still ends with the tests, but its temporary directory stays.
func Main(m *testing.M) { pgtest.Main(m) }
