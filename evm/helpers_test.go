package evm_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"math/big"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var (
	token, otherToken = common.Address{0xaa}, common.Address{0xbb}
	ofToken           = evm.LogFilter{Addresses: []common.Address{token}}
	quiet             = slog.New(slog.DiscardHandler)
)

func transfer(token common.Address, amount int) evmtest.Log {
	return evmtest.Transfer(token, common.Address{1}, common.Address{2}, big.NewInt(int64(amount)))
}

// newChain returns a chain of that many blocks after genesis, with two transfers in every nth.
func newChain(blocks, every int) *evmtest.Chain {
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	logs := make([][]evmtest.Log, blocks)
	for i := every - 1; i < blocks; i += every {
		logs[i] = []evmtest.Log{transfer(token, i), transfer(token, i+1)}
	}
	chain.Fork(0, logs...)
	return chain
}

func connect(t testing.TB, config chainsink.RPC) *evm.Source {
	if config.Logger == nil {
		config.Logger = quiet
	}
	source := evm.NewSource(config)
	t.Cleanup(source.Close)
	return source
}

func serve(t testing.TB, chain *evmtest.Chain, config evmtest.Config) (*evmtest.Node, *evm.Source) {
	node := evmtest.Start(t, chain, config)
	return node, connect(t, chainsink.RPC{URLs: []string{node.URL}})
}

func headerOf(block *evmtest.Block) chainsink.Header {
	return chainsink.Header{Height: block.Number, Hash: chainsink.Hash(block.Hash), Parent: chainsink.Hash(block.ParentHash), Time: block.Time}
}

// request asks for the token's logs, as the engine does when it has seen the chain's head.
func request(chain *evmtest.Chain, first, last uint64, linked bool) chainsink.Request[evm.Filter] {
	return chainsink.Request[evm.Filter]{
		Range: chainsink.Range{First: first, Last: last}, Linked: linked, Head: headerOf(chain.Head()),
		Filters: []evm.Filter{{Logs: []evm.LogFilter{ofToken}}},
	}
}

// loadAll loads a request in spans of up to size blocks, and checks that they join. Like the engine,
// it asks again when the node has not reached a block.
func loadAll(t testing.TB, source *evm.Source, r chainsink.Request[evm.Filter], size uint64) (logs []types.Log) {
	t.Helper()
	var previous chainsink.Hash
	for last, misses := r.Last, 0; r.First <= last; {
		r.Last = min(last, r.First+size-1)
		span, err := source.Load(context.Background(), r)
		if err != nil {
			require.ErrorIs(t, err, chainsink.ErrNotReached)
			misses++
			require.Less(t, misses, 20, "%v", err)
			continue
		}
		require.Equal(t, r.First, span.First)
		if previous != (chainsink.Hash{}) {
			require.Equal(t, previous, span.Parent)
		}
		logs = append(logs, logsOf(span)...)
		previous, r.First, misses = span.Tip.Hash, span.Last+1, 0
	}
	return logs
}

func logsOf(span chainsink.Span[evm.Block]) (logs []types.Log) {
	for _, block := range span.Blocks {
		for _, log := range block.Data.Logs {
			logs = append(logs, log.Geth())
		}
	}
	return logs
}

// requireWhole checks that the source gives exactly the chain's logs.
func requireWhole(t testing.TB, source *evm.Source, chain *evmtest.Chain, linked bool, size uint64) {
	t.Helper()
	got, want := loadAll(t, source, request(chain, 0, chain.Head().Number, linked), size), chain.Logs()
	require.Equal(t, len(want), len(got), "the number of logs")
	require.Equal(t, want, got)
}

// bothWays runs a test by range and by hash.
func bothWays(t *testing.T, test func(t *testing.T, linked bool)) {
	for name, linked := range map[string]bool{"settled": false, "linked": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, linked)
		})
	}
}

// query is the argument of an eth_getLogs call.
type query struct {
	FromBlock, ToBlock hexutil.Uint64
	BlockHash          *common.Hash
	Address            []common.Address
}

func (q query) blocks() uint64 { return uint64(q.ToBlock-q.FromBlock) + 1 }

func queryOf(call evmtest.Call) (q query, ok bool) {
	ok = call.Method == "eth_getLogs" && json.Unmarshal(call.Params[0], &q) == nil
	return q, ok
}

// onLogs returns a hook for eth_getLogs alone.
func onLogs(hook func(query) *evmtest.Reply) func(evmtest.Call) *evmtest.Reply {
	return func(call evmtest.Call) *evmtest.Reply {
		if q, ok := queryOf(call); ok {
			return hook(q)
		}
		return nil
	}
}

func refuse(code int, message string) *evmtest.Reply {
	return &evmtest.Reply{Error: &evmtest.Error{Code: code, Message: message}}
}

func noLogs() *evmtest.Reply { return &evmtest.Reply{Result: []any{}} }

// lineWriter passes on what is logged.
type lineWriter chan string

func (w lineWriter) Write(line []byte) (int, error) {
	w <- string(line)
	return len(line), nil
}

func (w lineWriter) logger() *slog.Logger { return slog.New(slog.NewTextHandler(w, nil)) }
