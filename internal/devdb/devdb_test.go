package devdb

import (
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func query(t *testing.T, url, sql string) (value string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	require.NoError(t, conn.QueryRow(t.Context(), sql).Scan(&value))
	return value
}

func TestDataOutlivesTheServer(t *testing.T) {
	dir, err := os.MkdirTemp("", "devdb ") // only its owner can reach t.TempDir
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o711))
	config := Config{Dir: dir, Settings: map[string]string{"work_mem": "7MB"}}

	server, err := Start(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	assert.Equal(t, "7MB", query(t, server.Address, "SHOW work_mem"))
	object := query(t, server.URL, "SELECT lo_from_bytea(0, 'kept')::text")
	read := "SELECT encode(lo_get(" + object + "), 'escape')"

	_, err = Start(t.Context(), config)
	require.ErrorContains(t, err, "another process is using")

	require.NoError(t, server.Stop())
	_, err = pgx.Connect(t.Context(), server.URL)
	require.Error(t, err)
	require.NoError(t, server.Restart(t.Context()))
	assert.Equal(t, "kept", query(t, server.URL, read))

	require.NoError(t, server.Close())
	next, err := Start(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, next.Close()) })
	assert.Equal(t, "kept", query(t, next.URL, read))
}

func TestUnusableInstallationIsRefused(t *testing.T) {
	t.Setenv(dirVariable, t.TempDir())
	_, err := Start(t.Context(), Config{})
	assert.ErrorContains(t, err, dirVariable)
}
