package endtoend

import (
	"context"
	"crypto/rand"
	"flag"
	"math/big"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var install = flag.Bool("install", false, "run TestFirstProgramInAnEmptyModule, which uses the last commit and the module proxy")

const module = "github.com/chainsink/chainsink"

// shell runs commands in one directory and environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), name, args...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), s.env...)
	return cmd
}

func (s shell) run(name string, args ...string) string {
	s.t.Helper()
	output, err := s.command(name, args...).CombinedOutput()
	require.NoError(s.t, err, "%s %s: %s", name, args, output)
	return strings.TrimSpace(string(output))
}

func TestFirstProgramInAnEmptyModule(t *testing.T) {
	if !*install {
		t.Skip("it needs -install")
	}
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	require.NoError(t, err)
	program := regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(readme)[1]
	assert.LessOrEqual(t, strings.Count(string(program), "\n"), 40)
	checkout := shell{t: t, dir: root}
	downloads := "file://" + filepath.ToSlash(checkout.run("go", "env", "GOMODCACHE")) + "/cache/download," + checkout.run("go", "env", "GOPROXY")

	// Each way gets a module cache of its own, so that the real one never holds a made-up version.
	for way, serve := range map[string]func(t *testing.T) (version string, env []string){
		"git URL": func(*testing.T) (string, []string) {
			return checkout.run("git", "rev-parse", "HEAD"), []string{
				"GOPROXY=" + downloads, "GOPRIVATE=" + module,
				"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + root + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
			}
		},
		"module zip": func(t *testing.T) (string, []string) {
			proxy, version := t.TempDir(), "v0.0.1"
			files := filepath.Join(proxy, module, "@v", version)
			require.NoError(t, os.MkdirAll(filepath.Dir(files), 0o755))
			checkout.run("git", "archive", "--format=zip", "--prefix="+module+"@"+version+"/", "-o", files+".zip", "HEAD")
			require.NoError(t, os.WriteFile(files+".mod", []byte(checkout.run("git", "show", "HEAD:go.mod")+"\n"), 0o644))
			require.NoError(t, os.WriteFile(files+".info", []byte(`{"Version":"`+version+`"}`), 0o644))
			return version, []string{"GOPROXY=file://" + proxy + "," + downloads, "GONOSUMDB=" + module}
		},
	} {
		t.Run(way, func(t *testing.T) {
			version, env := serve(t)
			host := shell{t, t.TempDir(), append(env, "GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw -trimpath -mod=mod")}
			require.NoError(t, os.WriteFile(filepath.Join(host.dir, "main.go"), program, 0o644))
			host.run("go", "mod", "init", "example.com/host")
			host.run("go", "get", module+"@"+version)
			host.run("go", "build", "-o", "host", ".")
			assert.NotRegexp(t, `stellar|btcsuite|riverqueue|prometheus|embedded-postgres|go-ethereum/(node|eth|p2p|ethdb|core/vm)\b`,
				host.run("go", "list", "-deps", "."))
			indexesThroughAReorg(t, host)
		})
	}
}

func indexesThroughAReorg(t *testing.T, host shell) {
	transfer := func(amount int64) evmtest.Log {
		usdc := common.HexToAddress("0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48")
		return evmtest.Transfer(usdc, common.Address{1}, common.Address{2}, big.NewInt(amount))
	}
	chain := evmtest.NewChain(evmtest.ChainConfig{ID: 1})
	chain.Mine(transfer(1))
	chain.Mine(transfer(2))

	// The program uses the default schema, so it gets a database of its own.
	db, name := pgtest.New(t), "test_"+strings.ToLower(rand.Text())
	_, err := db.Pool.Exec(t.Context(), "CREATE DATABASE "+name)
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := db.Pool.Exec(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)")
		assert.NoError(t, err)
	})
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	query := address.Query()
	query.Del("search_path")
	address.Path, address.RawQuery = name, query.Encode()
	conn, err := pgx.Connect(t.Context(), address.String())
	require.NoError(t, err)
	defer conn.Close(t.Context())

	host.env = []string{"DATABASE_URL=" + address.String(), "RPC_URL=" + evmtest.Start(t, chain, evmtest.Config{}).URL}
	program := host.command("./host")
	program.Stderr = t.Output()
	require.NoError(t, program.Start())
	defer func() {
		_ = program.Process.Kill()
		_ = program.Wait()
	}()
	await := func(want string) {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			var got string
			require.NoError(c, conn.QueryRow(t.Context(), `SELECT string_agg(block || ':' || value, ' ' ORDER BY block) FROM usdc`).Scan(&got))
			assert.Equal(c, want, got)
		}, time.Minute, 20*time.Millisecond)
	}
	await("2:2")
	chain.Mine(transfer(3))
	await("2:2 3:3")
	chain.Fork(1, nil, []evmtest.Log{transfer(4)})
	await("2:2 4:4")
}
