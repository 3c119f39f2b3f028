// Package programs finds the outside programs that some tests run.
package programs

import (
	"os"
	"os/exec"
	"testing"
)

// Find returns the path of a program on PATH. Without it the test is skipped, except in CI, which
// installs them all.
func Find(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") != "" {
		t.Fatal(err)
	}
	if err != nil {
		t.Skipf("%s is not installed", name)
	}
	return path
}
