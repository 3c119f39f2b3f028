// Package apptest lets an example's tests run the example in a process of its own.
package apptest

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/pgtest"
)

// runMain is the variable that makes a test binary run as its example.
const runMain = "CHAINSINK_TEST_RUN_MAIN"

// Main is for TestMain. It runs the tests or, in a process from [Command], the example's main.
func Main(m *testing.M, main func()) {
	if os.Getenv(runMain) != "" {
		main()
		return
	}
	pgtest.Main(m)
}

// Command returns the example with these arguments, in an empty directory. It ends with the test.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), runMain+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Run runs the example, and returns all that it printed.
func Run(t testing.TB, args ...string) (string, error) {
	t.Helper()
	out, err := Command(t, args...).CombinedOutput()
	return string(out), err
}

// Succeed is [Run] for an example that must exit with status 0.
func Succeed(t testing.TB, args ...string) string {
	t.Helper()
	out, err := Run(t, args...)
	require.NoError(t, err, out)
	return out
}
