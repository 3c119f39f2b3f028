package shareddata

import (
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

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
