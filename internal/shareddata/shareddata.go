// Package shareddata finds the recorded chain data that is too large for the repository.
package shareddata

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Path returns the path of a file or directory under CHAINSINK_DATA. It skips the test if that
// variable is not set, and fails it if the name is not there.
func Path(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("CHAINSINK_DATA")
	if dir == "" {
		t.Skip("CHAINSINK_DATA does not name a directory of recorded chain data")
	}
	path := filepath.Join(dir, filepath.FromSlash(name))
	_, err := os.Stat(path)
	require.NoError(t, err, "CHAINSINK_DATA lacks %s", name)
	return path
}
