package promsink_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/chainsink/chainsink/promsink"
	"github.com/chainsink/chainsink/status"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// monitored is the set-up that docs/monitoring.md shows.
func monitored(mux *http.ServeMux, config chainsink.Config, urls []string, index chainsink.Registration) (*chainsink.Chain, *evm.Source) {
	monitor := status.New(status.Config{})
	metrics := promsink.New(monitor)
	config.OnEvent = func(event chainsink.Event) {
		monitor.OnEvent(event)
		metrics.OnEvent(event)
	}
	source := evm.NewSource(chainsink.RPC{URLs: urls, OnRequest: metrics.OnRequest("mainnet")})
	chain := chainsink.NewChain(config, source, index)
	monitor.Add(chain)

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics)
	mux.Handle("/indexer/", monitor)
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return chain, source
}

func TestMetricsOfARun(t *testing.T) {
	t.Parallel()
	db, dev := pgtest.New(t), evmtest.NewChain(evmtest.ChainConfig{})
	_, err := db.Pool.Exec(t.Context(), "CREATE TABLE logs (height bigint PRIMARY KEY)")
	require.NoError(t, err)
	for range 10 {
		dev.Mine(evmtest.Log{}, evmtest.Log{})
	}
	broken := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "no such key: "+r.URL.Path, http.StatusServiceUnavailable)
	}))
	defer broken.Close()

	var refusal error
	mux := http.NewServeMux()
	chain, source := monitored(mux, chainsink.Config{Name: "1", DB: db.Pool, Schema: db.Schema, Logger: slog.New(slog.DiscardHandler)},
		[]string{evmtest.Start(t, dev, evmtest.Config{}).URL + "/hunter2", broken.URL + "/hunter2"}, chainsink.Index[int]{
			Name: "logs", Undo: chainsink.Rows{Table: "logs", Height: "height"},
			Feed: chainsink.NewFeed(evm.Filter{Logs: []evm.LogFilter{{}}}, func(ctx context.Context, block chainsink.Block[evm.Block], rows []int) ([]int, error) {
				if block.Height == 3 {
					chainsink.Skip(ctx, errors.New("unreadable"))
				}
				return append(rows, make([]int, len(block.Data.Logs))...), nil
			}),
			Destination: chainsink.InsertFunc[int](func(context.Context, pgx.Tx, chainsink.Batch[int]) error { return refusal }),
		})
	defer source.Close()
	scrape := func(path string, want ...string) {
		t.Helper()
		reply := httptest.NewRecorder()
		mux.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
		require.Equal(t, http.StatusOK, reply.Code, reply.Body.String())
		assert.NotContains(t, reply.Body.String(), "hunter2")
		for _, line := range want {
			assert.Regexp(t, "(?m)^chainsink_"+line+"$", reply.Body.String())
		}
	}

	require.NoError(t, chainsink.Converge(t.Context(), chain))
	dev.Fork(3, nil, nil, nil, []evmtest.Log{{}})
	require.NoError(t, chainsink.Converge(t.Context(), chain))
	const some, logs, main = ` [1-9]\d*`, `{chain="1",destination="logs"}`, `{chain="1",task="1-main"}`
	scrape("/metrics", `healthy 1`, `ready 1`, `head_height{chain="1"} 11`,
		`height`+logs+` 11`, `lag_blocks`+logs+` 0`, `caught_up`+logs+` 1`, `rows_total`+logs+` 21`, `blocks_total`+logs+` 15`,
		`skipped_total`+logs+` 1`,
		`load_seconds_count`+main+some, `insert_seconds_count`+main+some, `loaded_bytes_total`+main+some,
		`reorgs_total{chain="1"} 1`, `reorg_depth_blocks_sum{chain="1"} 3`,
		`rpc_calls_total{endpoint="1",method="eth_getLogs",source="mainnet"}`+some,
		`rpc_errors_total{endpoint="1",method="eth_chainId",source="mainnet"} 0`,
		`rpc_errors_total{endpoint="2",method="eth_chainId",source="mainnet"}`+some,
		`rpc_request_seconds_count{endpoint="1",source="mainnet"}`+some)

	refusal = errors.New("refused")
	dev.Mine(evmtest.Log{})
	require.ErrorIs(t, chainsink.Converge(t.Context(), chain), refusal)
	scrape("/metrics", `healthy 0`, `lag_blocks`+logs+` 1`, `faults_total{chain="1",fatal="true",task="1-main"} 1`)
	scrape("/indexer/")
	scrape("/indexer/status")
}

func TestNoChainIsCompiledIn(t *testing.T) {
	t.Parallel()
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "../riversink", "../chainsinktest").Output()
	require.NoError(t, err)
	require.Contains(t, strings.Fields(string(deps)), "github.com/chainsink/chainsink/status")
	assert.NotRegexp(t, "ethereum|stellar|btcsuite", string(deps))
}
