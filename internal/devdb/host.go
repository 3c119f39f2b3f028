package devdb

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	embeddedpostgres "github.com/fergusstrange/embedded-postgres/v2"
)

// dirVariable names the environment variable that picks an installation: the directory above its bin.
const dirVariable = "CHAINSINK_PG_DIR"

// oldestMajor is the oldest PostgreSQL that the library supports.
const oldestMajor = 15

var (
	programs     = []string{"postgres", "initdb", "pg_ctl", "psql", "createdb"}
	majorVersion = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)
)

// configureHost chooses the binaries, the supervisor and the user for this machine. Where nothing
// is installed, the defaults download it.
func configureHost(ctx context.Context, config embeddedpostgres.Config, dir string) (embeddedpostgres.Config, error) {
	prefix, major, err := findInstallation(ctx)
	if err != nil {
		return config, err
	}
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root
		identity, err := nobody()
		if err != nil {
			return config, err
		}
		config = config.RunAs(identity)
		// RunAs copies the installation, which must not be the whole system.
		if prefix == "/usr" || prefix == "/usr/local" {
			if prefix, err = writeLaunchers(prefix, filepath.Join(dir, "launchers")); err != nil {
				return config, err
			}
		}
	}
	if prefix != "" {
		// Only the major version is compared for installed binaries.
		config = config.Provider(embeddedpostgres.LocalProvider(prefix)).
			Version(embeddedpostgres.PostgresVersion(fmt.Sprintf("%d.0", major)))
	}
	return config.Supervisor(buildSupervisor(ctx)), nil
}

// findInstallation returns an empty prefix if no usable PostgreSQL is installed.
func findInstallation(ctx context.Context) (prefix string, major int, err error) {
	if prefix = os.Getenv(dirVariable); prefix != "" {
		if major, err = inspect(ctx, prefix); err != nil {
			return "", 0, fmt.Errorf("%s: %w", dirVariable, err)
		}
		return prefix, major, nil
	}
	var bins []string
	if path, err := exec.LookPath("postgres"); err == nil {
		if path, err = filepath.EvalSymlinks(path); err == nil {
			bins = append(bins, filepath.Dir(path))
		}
	}
	if bin, err := exec.CommandContext(ctx, "pg_config", "--bindir").Output(); err == nil {
		bins = append(bins, strings.TrimSpace(string(bin)))
	}
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	slices.Reverse(debian)
	for _, bin := range append(bins, debian...) {
		if major, err := inspect(ctx, filepath.Dir(bin)); err == nil {
			return filepath.Dir(bin), major, nil
		}
	}
	return "", 0, ctx.Err()
}

// inspect returns the major version of the installation, or why it cannot be used.
func inspect(ctx context.Context, prefix string) (int, error) {
	for _, program := range programs {
		if _, err := exec.LookPath(filepath.Join(prefix, "bin", program)); err != nil {
			return 0, err
		}
	}
	version, err := exec.CommandContext(ctx, filepath.Join(prefix, "bin", "postgres"), "--version").Output()
	if err != nil {
		return 0, fmt.Errorf("run postgres in %s: %w", prefix, err)
	}
	if match := majorVersion.FindSubmatch(version); match != nil {
		if major, _ := strconv.Atoi(string(match[1])); major >= oldestMajor {
			return major, nil
		}
	}
	return 0, fmt.Errorf("%q is not PostgreSQL %d or later", version, oldestMajor)
}

// writeLaunchers makes dir an installation of scripts that run the programs under prefix.
func writeLaunchers(prefix, dir string) (string, error) {
	if err := os.MkdirAll(filepath.Join(dir, "bin"), 0o755); err != nil {
		return "", err
	}
	for _, program := range programs {
		script := fmt.Sprintf("#!/bin/sh\nexec %s/bin/%s \"$@\"\n", prefix, program)
		if err := os.WriteFile(filepath.Join(dir, "bin", program), []byte(script), 0o755); err != nil {
			return "", err
		}
	}
	return dir, nil
}

func nobody() (embeddedpostgres.User, error) {
	account, err := user.Lookup("nobody")
	if err != nil {
		return embeddedpostgres.User{}, fmt.Errorf("find a user other than root: %w", err)
	}
	// On Unix these are always numbers, though macOS gives them as negative ones.
	uid, _ := strconv.ParseInt(account.Uid, 10, 64)
	gid, _ := strconv.ParseInt(account.Gid, 10, 64)
	return embeddedpostgres.User{UID: uint32(uid), GID: uint32(gid)}, nil
}

// buildSupervisor returns the path of the module's embedded-postgres tool. Without Go or the
// module's source it returns "", and the released supervisor is downloaded instead.
func buildSupervisor(ctx context.Context) string {
	build := exec.CommandContext(ctx, "go", "tool", "-n", "embedded-postgres")
	// The tool is named in this module's go.mod, and not in a host's. A built program may run
	// anywhere. Only -trimpath hides where its source is, and then a test runs in a module that knows.
	if _, file, _, _ := runtime.Caller(0); filepath.IsAbs(file) {
		build.Dir = filepath.Dir(file)
	} else if dir, err := exec.CommandContext(ctx, "go", "list", "-f", "{{.Dir}}", reflect.TypeFor[Server]().PkgPath()).Output(); err == nil {
		build.Dir = strings.TrimSpace(string(dir))
	}
	path, err := build.Output()
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(path))
}
