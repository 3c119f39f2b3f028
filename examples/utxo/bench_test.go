package main

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/bitcoin/bitcointest"
)

var speedBlocks = flag.Int("speed-blocks", 10, "full blocks in BenchmarkAgainstRowByRow")

const (
	fullBlock  = 3000
	reorgDepth = 256 // the default
)

// fullBlocks serves a genesis block and full blocks, and then empty ones that bury them.
func fullBlocks(b *testing.B, full, empty int) string {
	miner := bitcointest.NewMiner(btc, 1)
	_, url := serve(b, btc, 0, append(mine(miner, full+1, fullBlock), mine(miner, empty, 1)...)...)
	return url
}

// BenchmarkAgainstRowByRow indexes the same blocks with the baseline and with the example: once as
// a backfill, and once at the head, where each block is journaled. All end with the same rows and
// with every index built.
func BenchmarkAgainstRowByRow(b *testing.B) {
	last := uint64(*speedBlocks)
	buried, atHead := fullBlocks(b, *speedBlocks, reorgDepth), fullBlocks(b, *speedBlocks, 0)
	var baseline, backfill, head time.Duration
	timed := func(total *time.Duration, url string, run func(*rig)) map[string]string {
		r := newRig(b, btc, url)
		r.index.Stop = &last
		start := time.Now()
		run(r)
		*total += time.Since(start)
		require.Equal(b, []string{"(0.3)"}, r.rows(`SELECT round(count(DISTINCT txid) FILTER (WHERE prev_height = height)::numeric
			/ count(DISTINCT txid), 1) FROM utxo_inputs`), "the share of transactions with a parent in the same block")
		return r.contents()
	}
	example := func(r *rig) { require.NoError(b, r.converge()) }
	for b.Loop() {
		want := timed(&baseline, buried, func(r *rig) {
			b.Log("fsync and synchronous_commit:", r.rows("SELECT current_setting('fsync') f, current_setting('synchronous_commit') s"))
			r.baseline(0, last)
		})
		require.Equal(b, want, timed(&backfill, buried, example))
		require.Equal(b, want, timed(&head, atHead, example))
	}
	transactions := float64(b.N * *speedBlocks * fullBlock)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(transactions/baseline.Seconds(), "baseline-tx/s")
	b.ReportMetric(transactions/backfill.Seconds(), "backfill-tx/s")
	b.ReportMetric(transactions/head.Seconds(), "head-tx/s")
	b.ReportMetric(baseline.Seconds()/backfill.Seconds(), "backfill-x")
	b.ReportMetric(baseline.Seconds()/head.Seconds(), "head-x")
}
