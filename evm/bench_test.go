package evm_test

import (
	"fmt"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
)

// atTwoSizes runs a benchmark at a size and at ten times that. prepare returns what to time, which
// returns how many items it handled.
func atTwoSizes(b *testing.B, size int, unit string, prepare func(b *testing.B, size int) func() int) {
	for _, size := range []int{size, 10 * size} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			run, items := prepare(b, size), 0
			b.ReportAllocs()
			for b.Loop() {
				items += run()
			}
			b.ReportMetric(float64(items)/b.Elapsed().Seconds(), unit+"/s")
		})
	}
}

// benchmarkIndex times a whole index into PostgreSQL. The node runs in the same process.
func benchmarkIndex(b *testing.B, chain *evmtest.Chain, methods []string, feed chainsink.Feed[line], rows int) func() int {
	node := evmtest.Start(b, chain, evmtest.Config{Methods: methods})
	node.Prerender()
	return func() int {
		b.StopTimer()
		j, source := newJournal(b), connect(b, chainsink.RPC{URLs: []string{node.URL}})
		b.StartTimer()
		require.NoError(b, j.converge(source, 16, j.index("bench", feed)))
		b.StopTimer()
		var stored int
		require.NoError(b, j.db.Pool.QueryRow(b.Context(), `SELECT count(*) FROM lines`).Scan(&stored))
		require.Equal(b, rows, stored)
		b.StartTimer()
		return rows
	}
}

const benchBlockSize = 200

func BenchmarkTransactions(b *testing.B) {
	atTwoSizes(b, 50_000, "transactions", func(b *testing.B, size int) func() int {
		feed := evm.Transactions(anyCall, evm.Parts{}, func(tx *evm.Transaction) (line, bool, error) { return line{tx.BlockNumber, tx.Value.Dec()}, true, nil })
		return benchmarkIndex(b, busyChain(size/benchBlockSize, benchBlockSize), nil, feed, size)
	})
}

func BenchmarkReceipts(b *testing.B) {
	atTwoSizes(b, 20_000, "receipts", func(b *testing.B, size int) func() int {
		feed := evm.Transactions(anyCall, evm.Parts{Receipt: true}, func(tx *evm.Transaction) (line, bool, error) {
			return line{tx.BlockNumber, tx.Receipt().EffectiveGasPrice.Dec()}, true, nil
		})
		return benchmarkIndex(b, busyChain(size/benchBlockSize, benchBlockSize), allMethods, feed, size)
	})
}

func BenchmarkTraces(b *testing.B) {
	for _, method := range []string{evmtest.TraceBlock, evmtest.CallTracer} {
		b.Run(method, func(b *testing.B) {
			atTwoSizes(b, 40_000, "frames", func(b *testing.B, size int) func() int {
				feed := evm.Traces(anyCall, evm.Parts{}, func(f *evm.Trace) (line, bool, error) { return line{f.BlockNumber, f.Value.Dec()}, true, nil })
				return benchmarkIndex(b, busyChain(size/2/benchBlockSize, benchBlockSize), []string{method}, feed, size)
			})
		})
	}
}

func BenchmarkFactory(b *testing.B) {
	atTwoSizes(b, 10_000, "rows", func(b *testing.B, children int) func() int {
		chain, rows := brood(children)
		return benchmarkIndex(b, chain, nil, descendants(1), rows)
	})
}

func BenchmarkCalls(b *testing.B) {
	atTwoSizes(b, 10_000, "calls", func(b *testing.B, size int) func() int {
		chain, word := newChain(1, 1), returning(make([]byte, 32)...)
		_, source := serve(b, chain, evmtest.Config{Hook: onCall(func(*common.Address, common.Hash) *evmtest.Reply { return word })})
		calls := make([]evm.Call, size)
		for i := range calls {
			calls[i] = evm.Call{BlockHash: chain.Head().Hash, To: contract(i), Data: []byte{1, 2, 3, 4}}
		}
		return func() int {
			require.NoError(b, source.Call(b.Context(), calls))
			return size
		}
	})
}
