package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm/evmtest"
)

// growth is how many times larger a feature's second run is than its first.
const growth = 10

// A feature is one use of the library, timed through its public interface.
type feature struct {
	name string
	// size is how many logs or transactions the smaller run has. It is to take about half a second,
	// so that starting up does not hide growth.
	size int
	// play runs in the benchmark's process. It serves a chain, has the host converge on it, checks
	// the rows and times the floors.
	play func(context.Context, *scene) error
	// host runs in a process of its own, and returns what that gives to [chainsink.Converge].
	host func(*host) []chainsink.Task
}

// features are run in this order.
var features = []feature{
	{"bulk", 200_000, evmBackfill{}.play, bulkHost},
	{"pgx", 160_000, evmBackfill{}.play, pgxHost},
	{"handlers", 25_000, playHandlers, handlersHost},
	{"abi-table", 80_000, playOrders, ordersHost},
	{"transactions", 100_000, evmBackfill{item: transactionItem, replies: []request{fullBlock}}.play, transactionsHost},
	{"receipts", 50_000, evmBackfill{item: receiptItem, replies: []request{fullBlock, receipts}, node: serving(evmtest.BlockReceipts)}.play, receiptsHost},
	{"traces", 60_000, evmBackfill{item: traceItem, replies: []request{callTrees}, node: serving(evmtest.CallTracer)}.play, tracesHost},
	{"calls", 75_000, evmBackfill{item: balanceItem, node: evmtest.Config{Hook: answerBalanceOf}}.play, callsHost},
	{"factories", 150_000, playFactories, factoriesHost},
	{"journal", 10_000, playJournal, balancesHost},
	{"prune", 40_000, playPrune, balancesHost},
	{"timers", 100_000, playTimers, timersHost},
	{"destinations", 120_000, playDestinations, destinationsHost},
	{"chains", 200_000, playChains, chainsHost},
	{"handover", 200_000, playHandover, handoverHost},
	{"utxo", 24_000, playUTXO, nil}, // the host is examples/utxo
	{"stellar", 100_000, playStellar, stellarHost},
}

func featureNames() []string {
	names := make([]string, len(features))
	for i, f := range features {
		names[i] = f.name
	}
	return names
}

// findFeatures resolves "all", or a comma-separated list of names.
func findFeatures(list string) ([]feature, error) {
	if list == "all" {
		return features, nil
	}
	var found []feature
	for name := range strings.SplitSeq(list, ",") {
		i := slices.Index(featureNames(), name)
		if i < 0 {
			return nil, fmt.Errorf("no feature is called %q", name)
		}
		found = append(found, features[i])
	}
	return found, nil
}
