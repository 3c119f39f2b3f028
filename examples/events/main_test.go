package main

import (
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/examples/internal/apptest"
	"github.com/chainsink/chainsink/internal/devchain"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestMain(m *testing.M) { apptest.Main(m, main) }

func save(t *testing.T, abi string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "abi.json")
	require.NoError(t, os.WriteFile(path, []byte(abi), 0o600))
	return path
}

func TestDemo(t *testing.T) {
	t.Parallel()
	out := apptest.Succeed(t, "-db", pgtest.New(t).URL)
	_, fork, _ := strings.Cut(out, "The chain forks")
	assert.Contains(t, fork, "undid a reorg")
	assert.Regexp(t, `(?m)^- +approval +3 .* 75\n\+ +approval +3 .* 120\n`, fork)
	assert.Regexp(t, `(?m)^- +transfer +3 .* 50\n\+ +transfer +4 .* 40\n`, fork)
}

func TestFlagsChooseTheRowsAndARunResumes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	token, a, b := common.HexToAddress("0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"), common.Address{0xa}, common.Address{0xb}
	cutOff := evmtest.Transfer(token, a, b, big.NewInt(9))
	cutOff.Data = cutOff.Data[:31]
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	chain.Mine(evmtest.Transfer(token, a, b, big.NewInt(1)), cutOff, evmtest.Transfer(token, b, a, big.NewInt(2)))
	chain.Mine(evmtest.Transfer(a, a, b, big.NewInt(3)), evmtest.Transfer(token, b, b, big.NewInt(4)))
	args := []string{"-rpc", evmtest.Start(t, chain, evmtest.Config{}).URL, "-db", db.URL, "-abi", save(t, devchain.TokenABI),
		"-address", "0xa0B86991c6218b36c1d19D4a2e9Eb0cE3606eB48", "-event", "Transfer", "-where", "to=" + b.Hex()}

	out, err := apptest.Run(t, append(args, "-to", "1")...)
	require.NoError(t, err, out)
	assert.Contains(t, out, "wrong checksum")
	assert.Regexp(t, `skipped.*destination=transfer count=1 .*another layout.*31 bytes`, out)
	out, err = apptest.Run(t, append(args, "-to", "2")...)
	require.NoError(t, err, out)
	values := func() []string {
		return pgtest.Column(t, db.Pool, `SELECT value::text FROM transfer WHERE to_regclass('approval') IS NULL ORDER BY 1`)
	}
	assert.Equal(t, []string{"1", "4"}, values())

	args = append(args, "-to", "2", "-address", a.Hex())
	out, err = apptest.Run(t, args...)
	assert.Error(t, err)
	assert.Contains(t, out, "filter mismatch")

	_, err = db.Pool.Exec(t.Context(), "DROP TABLE transfer")
	require.NoError(t, err)
	out, err = apptest.Run(t, args...)
	require.NoError(t, err, out)
	assert.Equal(t, []string{"1", "3", "4"}, values())
}

func TestPrintsSQL(t *testing.T) {
	t.Parallel()
	out, err := apptest.Run(t, "-sql", "-abi", save(t, `["event URI(string value, uint256 indexed amount0)"]`))
	require.NoError(t, err, out)
	assert.Regexp(t, `(?s)^CREATE TABLE IF NOT EXISTS "uri" .*"value" text NOT NULL,\s+"amount0" numeric NOT NULL`, out)
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"no such file":       {"-abi", "missing.json"},
		"not verified":       {"-abi", save(t, `{"status":"0","message":"NOTOK","result":"Contract source code not verified"}`)},
		"has no events":      {"-abi", save(t, `[{"type":"fallback"}]`)},
		`no event "Transfr"`: {"-event", "Transfr"},
		"40 hex digits":      {"-address", "0x1234"},
		"needs -abi":         {"-rpc", evmtest.Start(t, evmtest.NewChain(evmtest.ChainConfig{}), evmtest.Config{}).URL},
	} {
		out, err := apptest.Run(t, args...)
		assert.Error(t, err)
		assert.Regexp(t, `^events: .*`+want+`.*\n\z`, out)
	}
}
