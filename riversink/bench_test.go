package riversink_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/riversink"
)

// callsPerSecond is what each worker process may ask of the node.
const callsPerSecond = 40

func newEVMChain(config chainsink.Config, url string, rateLimit float64) *chainsink.Chain {
	config.MaxBatchBlocks = 50 // as with a provider that caps the range of eth_getLogs
	source := evm.NewSource(chainsink.RPC{Endpoints: []chainsink.Endpoint{{URL: url, RateLimit: rateLimit}}, Logger: quiet})
	return chainsink.NewChain(config, source, chainsink.Index[uint64]{
		Name: "events", OrderIndependent: true, Undo: chainsink.Rows{Table: "events", Height: "height"},
		Feed: evm.Logs(evm.LogFilter{}, func(l *evm.Log) (uint64, bool, error) { return l.BlockNumber, true, nil }),
		Destination: chainsink.InsertFunc[uint64](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[uint64]) error {
			return bulk.Copy(ctx, tx, "events", []string{"height"}, batch.Rows, func(w *bulk.Row, height *uint64) { w.Uint64(*height) })
		}),
	})
}

// BenchmarkWorkers times a whole backfill from an EVM node, handover included, with one worker
// process and with three. Each has its own rate limit.
func BenchmarkWorkers(b *testing.B) {
	const blocks = 18_020
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	for range blocks {
		chain.Mine(evmtest.Log{Address: common.Address{1}})
	}
	node := evmtest.Start(b, chain, evmtest.Config{})

	var alone time.Duration
	for _, workers := range []int{1, 3} {
		b.Run(fmt.Sprint("processes=", workers), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				r := newRig(b, nil)
				for i := range workers {
					r.spawn(process{Name: fmt.Sprint("worker", i), Node: node.URL})
				}
				main := newEVMChain(r.config(), node.URL, callsPerSecond)
				b.StartTimer()
				wait, _ := r.coordinate(main, riversink.Config{ShareBlocks: 500})
				require.NoError(b, wait())
				require.Equal(b, blocks, r.count("events"))
			}
			each := b.Elapsed() / time.Duration(b.N)
			b.ReportMetric(blocks/each.Seconds(), "blocks/s")
			if workers == 1 {
				alone = each
			} else if alone > 0 {
				b.ReportMetric(alone.Seconds()/each.Seconds(), "speedup")
			}
		})
	}
}

// BenchmarkParallelCommits times a backfill in one process whose limit is the database, with
// commits in order and in parallel.
func BenchmarkParallelCommits(b *testing.B) {
	const blocks, perBlock = 4000, 100
	source := newSource(blocks, perBlock)
	for _, independent := range []bool{false, true} {
		b.Run(fmt.Sprint("OrderIndependent=", independent), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				r := newRig(b, source)
				r.exec("CREATE INDEX ON events (value)")
				settings := r.Pool.Config()
				settings.MaxConns = 8
				pool, err := pgxpool.NewWithConfig(b.Context(), settings)
				require.NoError(b, err)
				b.Cleanup(pool.Close)
				index := newIndex(source, "main", nil)
				index.OrderIndependent = independent
				b.StartTimer()
				require.NoError(b, chainsink.Converge(b.Context(), chainsink.NewChain(chainConfig(pool, r.Schema), source, index)))
				b.StopTimer()
				require.Equal(b, blocks*perBlock, r.count("events"))
				b.StartTimer()
			}
			b.ReportMetric(float64(b.N*blocks*perBlock)/b.Elapsed().Seconds(), "rows/s")
		})
	}
}
