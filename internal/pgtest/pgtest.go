// Package pgtest gives each test a PostgreSQL schema of its own.
//
// The server is the one at TEST_DATABASE_URL or, if that is not set, an embedded one that starts
// on first use.
package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/devdb"
)

// DB is one test's part of the server.
type DB struct {
	// Pool is connected to URL.
	Pool *pgxpool.Pool
	// URL has the test's own schema as its search_path.
	URL string
	// Schema is a second name of the test's own, for the library's tables. It is not created, but
	// it is dropped.
	Schema string
}

// embedded is nil until a test needs it.
var embedded *devdb.Server

var serverURL = sync.OnceValues(func() (_ string, err error) {
	if address := os.Getenv("TEST_DATABASE_URL"); address != "" {
		return address, nil
	}
	embedded, err = devdb.Start(context.Background(), devdb.Config{Settings: map[string]string{
		"fsync":                     "off",
		"full_page_writes":          "off",
		"max_connections":           "300",
		"max_locks_per_transaction": "256",
	}})
	if err != nil {
		return "", err
	}
	return embedded.URL, nil
})

// Main runs a package's tests, stops the embedded server and exits. Call it from TestMain.
func Main(m *testing.M) {
	code := m.Run()
	if embedded != nil {
		if err := embedded.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "stop the embedded PostgreSQL:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// New creates an empty schema that is dropped when the test ends.
func New(t testing.TB) *DB {
	t.Helper()
	server, err := serverURL()
	require.NoError(t, err)
	address, err := url.Parse(server)
	// The error would show the password.
	require.True(t, err == nil && address.Scheme != "", "TEST_DATABASE_URL must be a postgres:// URL")

	schema := "test_" + strings.ToLower(rand.Text()[:16])
	query := address.Query()
	query.Set("search_path", schema)
	// libpq does not read a plus sign as a space.
	address.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	db := &DB{URL: address.String(), Schema: schema + "_chainsink"}

	db.Pool, err = pgxpool.New(context.Background(), db.URL)
	require.NoError(t, err)
	t.Cleanup(func() {
		db.Pool.Close()
		require.NoError(t, drop(server, schema, db.Schema))
	})
	_, err = db.Pool.Exec(t.Context(), "CREATE SCHEMA "+schema)
	require.NoError(t, err)
	return db
}

// Column returns the one column of a query, which must be text.
func Column(t require.TestingT, pool *pgxpool.Pool, sql string, args ...any) []string {
	rows, _ := pool.Query(context.Background(), sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err, sql)
	return values
}

// drop has its own connection, because the test may have closed the pool.
func drop(server string, schemas ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, server)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, "DROP SCHEMA IF EXISTS "+strings.Join(schemas, ", ")+" CASCADE")
	return err
}
