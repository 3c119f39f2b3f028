// Package shareddata finds the recorded chain data that is too large for the repository.
package shareddata

import (
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"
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

// Read returns the file at [Path], decompressed if its name ends in .gz, .bz2 or .zst.
func Read(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(Path(t, name))
	require.NoError(t, err)
	var reader io.Reader
	switch filepath.Ext(name) {
	case ".gz":
		reader, err = gzip.NewReader(bytes.NewReader(data))
		require.NoError(t, err)
	case ".bz2":
		reader = bzip2.NewReader(bytes.NewReader(data))
	case ".zst":
		decoder, err := zstd.NewReader(bytes.NewReader(data))
		require.NoError(t, err)
		defer decoder.Close()
		reader = decoder
	default:
		return data
	}
	data, err = io.ReadAll(reader)
	require.NoError(t, err)
	return data
}

// ReadAll is [Read] for each file that matches a pattern, in the order of their names.
func ReadAll(t testing.TB, pattern string) (files [][]byte) {
	t.Helper()
	names, err := fs.Glob(os.DirFS(Path(t, ".")), pattern)
	require.NoError(t, err)
	require.NotEmpty(t, names, pattern)
	for _, name := range names {
		files = append(files, Read(t, name))
	}
	return files
}
