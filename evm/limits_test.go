package evm_test

import (
	"bytes"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
)

// A provider that names its limit is asked for just that much next.
func TestStatedRangeLimits(t *testing.T) {
	t.Parallel()
	chain := newChain(24_000, 4000)
	for _, tc := range []struct {
		max, code, status int
		message           string
	}{
		{70, -32602, 0, "exceed maximum block range {max}"},
		{70, -32602, 0, "query exceeds max block range {max}"},
		{70, -32000, 0, "query block range exceeds server limit, narrow your filter: {max}"},
		{70, -32005, 0, "block range exceeds maximum of {max} (got 24000)"},
		{70, -32000, 0, "block range greater than {max} max"},
		{500, -32600, 0, "You can make eth_getLogs requests with up to a 500 block range. Based on your parameters, this block range should work: [{from}, {to}]"},
		{10, -32600, 400, "Under the Free tier plan, you can make eth_getLogs requests with up to a 10 block range. Based on your parameters, this block range should work: [{from}, {to}]. Upgrade to PAYG for expanded block range."},
		{10000, -32602, 0, "range 1000000 exceeds limit of 10000"},
		{10000, -32614, 413, "eth_getLogs is limited to a 10,000 range"},
		{5000, -32000, 0, "exceed maximum block range: 5000"},
		{2048, -32000, 0, "requested too many blocks from 1 to 24000, maximum is set to 2048"},
		{100, -32000, 0, "too wide blocks range, the limit is 100"},
		{5000, -32000, 0, "block range is larger than max block range, block range = 5120, max block range = 5000"},
		{70, -32000, 0, "Max range: {max}"},
		{70, -32000, 0, "Maximum allowed number of requested blocks is {max}"},
		{70, -32000, 0, "limited to a {max}"},
		{70, -32000, 0, "exceeds the range allowed for your plan (24000 > {max})"},
		{70, -32000, 0, "limited to {max} block"},
		{70, -32000, 0, "please limit the query to at most {max} blocks"},
		{70, -32000, 0, "ranges over {max} blocks are not supported on freetier"},
		{10000, -32000, 0, "eth_getLogs range is too large, max is 10k blocks"},
		{1000, -32000, 0, "eth_getLogs range is too large, max is 1k blocks"},
		{70, -32000, 0, "query must be smaller than size {max}"},
		{70, -32000, 0, "block range is too wide (maximum {max})"},
		{70, -32000, 0, "block range exceeds {max}"},
		{70, -32000, 0, "exceed max block range: {max}"},
		{70, -32000, 0, "maximum [from, to] blocks distance: {max}"},
		{1000, -32000, 0, "block range too large (2000), maximum allowed is 1000 blocks"},
	} {
		t.Run(tc.message, func(t *testing.T) {
			var refused atomic.Int64
			_, source := serve(t, chain, evmtest.Config{
				Range: evmtest.Limit{Max: tc.max, Error: &evmtest.Error{Code: tc.code, Status: tc.status, Message: tc.message}},
				Hook: onLogs(func(q query) *evmtest.Reply {
					if q.blocks() > uint64(tc.max) {
						refused.Add(1)
					}
					return nil
				}),
			})
			for range 2 {
				span, err := source.Load(t.Context(), request(chain, 4000, 24_000, false))
				require.NoError(t, err)
				assert.EqualValues(t, tc.max, span.Len())
				assert.Equal(t, chain.Logs()[:2*(1+(tc.max-1)/4000)], logsOf(span))
			}
			assert.EqualValues(t, 1, refused.Load())
		})
	}
}

func TestUnstatedLimits(t *testing.T) {
	t.Parallel()
	chain := newChain(40, 1)
	for _, refusal := range []evmtest.Error{
		{Code: -32000, Message: "Requested range exceeds maximum range limit"},
		{Code: -32600, Message: "block range is too wide"},
		{Code: -32600, Message: "block range too high"},
		{Code: -32000, Message: "Block range limit exceeded."},
		{Code: -32000, Message: "block range too large"},
		{Code: -32000, Message: "Block range is too large"},
		{Code: -32011, Message: "no backend is currently healthy to serve traffic"},
		{Code: -32002, Message: "request timed out"},
		{Code: -32005, Message: "query timeout exceeded"},
		{Code: -32008, Message: "Response is too big", Data: "Exceeded max limit of 167772160"},
		{Code: -32000, Message: "query returns too many logs, narrow your filter: 20000"},
		{Code: 1, Message: "failed: filter matches too many events, try a more restricted filter"},
		{Code: -32020, Message: "backend response too large", Status: 500},
		{Code: -32000, Message: "response size should not greater than 2097152 bytes"},
		{Code: -32000, Message: "logs matched by query exceeds limit of 10000"},
		{Code: -32005, Message: "query returned more than 10000 results. Try with this block range [{to}, {from}]."},
		{Code: -32000, Message: "exceed maximum block range 100000"},
		{Code: -1, Message: "computer says no"},
		{Code: -1, Message: "computer says no", Status: 400},
	} {
		t.Run(refusal.Message, func(t *testing.T) {
			t.Parallel()
			_, source := serve(t, chain, evmtest.Config{Range: evmtest.Limit{Max: 13, Error: &refusal}})
			requireWhole(t, source, chain, false, 100)
		})
	}
}

// A result cap depends on the blocks, so its hint is followed but not remembered.
func TestSuggestedRanges(t *testing.T) {
	t.Parallel()
	chain := newChain(40, 1)
	chain.MineEmpty(100)
	for _, refusal := range []evmtest.Error{
		{Code: -32602, Message: "query exceeds max results 20000, retry with the range 1-13"},
		{Code: -32602, Message: "Query returned more than 10000 results. Try with this block range [{from}, {to}]."},
		{Code: -32005, Message: "query returned more than 10000 results. Try with this block range [{from}, {to}].", Data: map[string]any{"limit": 10000}},
		{Code: -32602, Message: "invalid params", Data: "Query returned more than 20000 results. Try with this block range [{from}, {to}]."},
		{Code: -32602, Message: "Log response size exceeded. You can make eth_getLogs requests with up to a 2K block range and no limit on the " +
			"response size, or you can request any block range with a cap of 10K logs in the response. Based on your parameters and the " +
			"response size limit, this block range should work: [{from}, {to}]"},
	} {
		t.Run(refusal.Message, func(t *testing.T) {
			_, source := serve(t, chain, evmtest.Config{Results: evmtest.Limit{Max: 26, Error: &refusal}})
			span, err := source.Load(t.Context(), request(chain, 1, 40, false))
			require.NoError(t, err)
			assert.Equal(t, chain.Logs()[:26], logsOf(span))

			span, err = source.Load(t.Context(), request(chain, 41, 140, false))
			require.NoError(t, err)
			assert.EqualValues(t, 100, span.Len())
		})
	}
}

func TestLongListsAreSplit(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	var filter evm.LogFilter
	for i := range 1100 {
		filter.Addresses = append(filter.Addresses, common.BigToAddress(big.NewInt(int64(i+1))))
		if i%100 == 0 {
			chain.Mine(transfer(filter.Addresses[i], i), transfer(filter.Addresses[0], i))
		}
	}
	want := chain.Logs()
	chain.Mine(transfer(otherToken, 1))

	for message, limit := range map[string]int{
		"exceed max addresses or topics per search position": 1000,
		"exceed max topics":                                           500,
		"specify less number of address":                              100,
		"This query contains 1000 filters. The current limit is 300.": 300,
		"computer says no":                                            300,
	} {
		t.Run(message, func(t *testing.T) {
			bothWays(t, func(t *testing.T, linked bool) {
				_, source := serve(t, chain, evmtest.Config{Hook: onLogs(func(q query) *evmtest.Reply {
					if len(q.Address) > limit {
						return refuse(-32000, message)
					}
					return nil
				})})
				r := request(chain, 10, 12, linked)
				r.Filters = []evm.Filter{{Logs: []evm.LogFilter{filter}}}
				assert.Equal(t, want[18:], loadAll(t, source, r, 100))
			})
		})
	}
}

func TestRangeShrinksAndGrowsBack(t *testing.T) {
	t.Parallel()
	chain := newChain(64, 1)
	tooWide := func(call evmtest.Call) bool {
		q, ok := queryOf(call)
		return ok && q.blocks() > 20
	}
	for name, config := range map[string]evmtest.Config{
		"known text":   {Range: evmtest.Limit{Max: 20}},
		"unknown text": {Range: evmtest.Limit{Max: 20, Error: &evmtest.Error{Code: 7, Message: "no"}}},
		"timeout": {Fault: func(calls []evmtest.Call) evmtest.Fault {
			if slices.ContainsFunc(calls, tooWide) {
				return evmtest.FaultHang
			}
			return evmtest.FaultNone
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := evmtest.Start(t, chain, config)
			source := connect(t, chainsink.RPC{URLs: []string{node.URL}, Timeout: 500 * time.Millisecond})
			size := func() uint64 {
				span, err := source.Load(t.Context(), request(chain, 1, 64, false))
				require.NoError(t, err)
				require.Len(t, span.Blocks, int(span.Len()))
				return span.Len()
			}
			assert.LessOrEqual(t, size(), uint64(20))
			node.Configure(func(c *evmtest.Config) { *c = evmtest.Config{} })
			for loads := 0; size() < 64; loads++ {
				require.Less(t, loads, 50)
			}
		})
	}
}

func TestLargeRepliesShortenTheSpan(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	chain.MineEmpty(5)
	large := evmtest.Log{Address: token, Data: make([]byte, 2200<<10)}
	chain.Mine(large)
	chain.Mine(large)
	chain.Mine(large, large)
	bothWays(t, func(t *testing.T, linked bool) {
		_, source := serve(t, chain, evmtest.Config{})
		span, err := source.Load(t.Context(), request(chain, 4, 7, linked))
		require.NoError(t, err)
		assert.Less(t, span.Last, uint64(7))

		if linked { // A single block may pass the cap.
			span, err = source.Load(t.Context(), request(chain, 8, 8, linked))
			require.NoError(t, err)
			assert.Len(t, logsOf(span), 2)
		}
	})
}

// inflate claims that every reply with a log is a gibibyte long.
type inflate struct{}

func (inflate) RoundTrip(r *http.Request) (*http.Response, error) {
	reply, err := http.DefaultTransport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	claimed := *reply
	if claimed.Body = io.NopCloser(bytes.NewReader(body)); bytes.Contains(body, []byte("logIndex")) {
		claimed.ContentLength = 1 << 30
	}
	return &claimed, err
}

func TestBlockOverOurOwnCap(t *testing.T) {
	t.Parallel()
	chain := newChain(8, 1)
	node := evmtest.Start(t, chain, evmtest.Config{})
	bothWays(t, func(t *testing.T, linked bool) {
		_, err := connect(t, chainsink.RPC{URLs: []string{node.URL}, Transport: inflate{}}).Load(t.Context(), request(chain, 1, 8, linked))
		assert.ErrorContains(t, err, "block 1 has more logs than can be loaded")
		assert.ErrorContains(t, err, "the limit is 134217728 bytes")
		assert.True(t, chainsink.IsPermanent(err))
	})
}

func TestBlockOverTheResultCap(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	block := chain.Mine(transfer(token, 1), transfer(otherToken, 2), transfer(token, 3))
	both := []evm.Filter{{Logs: []evm.LogFilter{{Addresses: []common.Address{token, otherToken}}}}}
	load := func(t *testing.T, linked bool, maxAddresses int, receipts *evmtest.Reply) (chainsink.Span[evm.Block], error) {
		_, source := serve(t, chain, evmtest.Config{Hook: func(call evmtest.Call) *evmtest.Reply {
			if q, ok := queryOf(call); ok && len(q.Address) > maxAddresses {
				return refuse(-32005, "query returned more than 2 results")
			} else if call.Method == "eth_getBlockReceipts" {
				return receipts
			}
			return nil
		}})
		r := request(chain, 1, 1, linked)
		r.Filters = both
		return source.Load(t.Context(), r)
	}
	noReceipts := refuse(-32601, "the method does not exist")

	bothWays(t, func(t *testing.T, linked bool) {
		var receipts []any
		for _, log := range block.Logs() {
			receipts = append(receipts, map[string]any{"logs": []any{&log}}, nil)
		}
		span, err := load(t, linked, 0, &evmtest.Reply{Result: receipts})
		require.NoError(t, err)
		assert.Equal(t, block.Logs(), logsOf(span), "from receipts")

		span, err = load(t, linked, 1, noReceipts)
		require.NoError(t, err)
		assert.Equal(t, block.Logs(), logsOf(span), "from narrower queries")

		_, err = load(t, linked, 0, noReceipts)
		assert.ErrorContains(t, err, "block 1 has more logs than can be loaded")
		assert.True(t, chainsink.IsPermanent(err))
	})
}

func TestSilentlyCutReplies(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	for range 5 {
		chain.Mine(slices.Repeat([]evmtest.Log{transfer(token, 1)}, 100)...)
	}
	all := chain.Logs()
	_, source := serve(t, chain, evmtest.Config{Hook: onLogs(func(q query) *evmtest.Reply {
		if q.BlockHash != nil {
			return nil
		}
		logs := all[100*(q.FromBlock-1) : 100*q.ToBlock]
		return &evmtest.Reply{Result: logs[:min(len(logs), 256)]}
	})})
	assert.Equal(t, all[:300], loadAll(t, source, request(chain, 1, 3, false), 5), "cut within the last block")
	assert.Equal(t, all, loadAll(t, source, request(chain, 1, 5, false), 5))
}

func TestSmallBatchesOrNone(t *testing.T) {
	t.Parallel()
	chain := newChain(30, 3)
	for name, config := range map[string]evmtest.Config{
		"none": {NoBatches: true}, "two": {Batch: evmtest.Limit{Max: 2}}, "shuffled": {Shuffle: true},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, linked bool) {
				config := config
				config.Timestamps = evmtest.TimestampAbsent
				_, source := serve(t, chain, config)
				requireWhole(t, source, chain, linked, 17)
			})
		})
	}
}

func TestCallsForEachLoad(t *testing.T) {
	t.Parallel()
	chain := newChain(50_000, 50)
	var mu sync.Mutex
	var requests []string
	node := evmtest.Start(t, chain, evmtest.Config{})
	source := connect(t, chainsink.RPC{URLs: []string{node.URL}, OnRequest: func(stats chainsink.RequestStats) {
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, strings.TrimPrefix(fmt.Sprint(stats.Calls), "map"))
	}})
	load := func(first, last uint64, linked bool) []string {
		requests = nil
		loadAll(t, source, request(chain, first, last, linked), last)
		return requests
	}
	_, err := source.Network(t.Context())
	require.NoError(t, err)

	assert.Equal(t, []string{"[eth_getBlockByNumber:2 eth_getLogs:1]"}, load(1, 500, false), "the last block has logs")
	assert.Equal(t, []string{"[eth_getBlockByNumber:2 eth_getLogs:2]"}, load(1, 9990, false), "a long range has logs near its end")
	assert.Equal(t, []string{"[eth_getBlockByNumber:2 eth_getLogs:1]", "[eth_getLogs:2]"}, load(1, 990, false), "a later block has logs")
	assert.Equal(t, []string{"[eth_getBlockByHash:1 eth_getLogs:1]"}, load(50_000, 50_000, true), "a new head")
}
