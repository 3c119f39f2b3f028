package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/chainsink/chainsink/evm/evmtest"
)

// A workload is one job that is measured.
type workload struct {
	name string
	// prepare does the work that all runs share.
	prepare func(options) (t trial, release func(), err error)
	// peers says which peers run it.
	peers participation
	// memoryBaseline names the workload whose peak memory this one's is compared with.
	memoryBaseline string
}

// A trial runs one contender once, and fails unless every row is right.
type trial func(context.Context, *run) (measurement, error)

type participation int

const (
	noPeers           participation = iota
	peersOnRequest                  // those whose -peer flag names the workload
	peersWithBalances               // those that can keep balances
	allPeers
)

var hostedNode = evmtest.Config{
	Latency:     50 * time.Millisecond,
	Concurrency: 16,
	Range:       evmtest.Limit{Max: 10_000},
	Results:     evmtest.Limit{Max: 10_000},
	Batch:       evmtest.Limit{Max: 1_000},
}

var (
	quickBlocks = cadence{shortest: 500 * time.Millisecond, longest: 1200 * time.Millisecond, warmUp: 5, measured: 60}
	slowBlocks  = cadence{shortest: 12 * time.Second, longest: 12 * time.Second, warmUp: 4, measured: 6}
)

// workloads are run in this order.
var workloads = []workload{
	{name: "dense", peers: allPeers, prepare: backfill{chain: dense(1)}.prepare},
	{name: "old-node", peers: allPeers, prepare: backfill{chain: dense(1), node: evmtest.Config{Timestamps: evmtest.TimestampAbsent}}.prepare},
	{name: "hosted", peers: allPeers, prepare: backfill{chain: dense(1), node: hostedNode}.prepare},
	{name: "sparse", peers: allPeers, prepare: backfill{chain: sparse, node: hostedNode}.prepare},
	{name: "balances", peers: peersWithBalances, prepare: backfill{chain: dense(1), balances: true}.prepare},

	{name: "head", peers: allPeers, prepare: following{cadence: quickBlocks}.prepare},
	{name: "head-websocket", prepare: following{cadence: quickBlocks, websocket: true}.prepare},
	{name: "head-12s", peers: peersOnRequest, prepare: following{cadence: slowBlocks}.prepare},
	{name: "head-backfill", prepare: prepareHeadBesideBackfill},

	{name: "memory-10x", peers: peersOnRequest, memoryBaseline: "dense", prepare: backfill{chain: dense(10), renderOnDemand: true}.prepare},
	{name: "memory-burst", peers: peersOnRequest, memoryBaseline: "dense", prepare: backfill{chain: burst}.prepare},
	{name: "memory-stalled", memoryBaseline: "dense", prepare: backfill{chain: dense(1), stall: 5 * time.Second}.prepare},
}

func workloadNames() []string {
	names := make([]string, len(workloads))
	for i, w := range workloads {
		names[i] = w.name
	}
	return names
}

// findWorkloads resolves "all", or a comma-separated list of names.
func findWorkloads(list string) ([]workload, error) {
	if list == "all" {
		return workloads, nil
	}
	var found []workload
	for name := range strings.SplitSeq(list, ",") {
		i := slices.Index(workloadNames(), name)
		if i < 0 {
			return nil, fmt.Errorf("no workload is called %q", name)
		}
		found = append(found, workloads[i])
	}
	return found, nil
}
