package evm_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
)

func TestInvalidConfig(t *testing.T) {
	t.Parallel()
	node := evmtest.Start(t, newChain(1, 1), evmtest.Config{})
	for _, tc := range []struct {
		field  string
		config chainsink.RPC
	}{
		{"URLs", chainsink.RPC{}},
		{"URLs", chainsink.RPC{URLs: []string{node.WebsocketURL}}},
		{"URLs[1]", chainsink.RPC{URLs: []string{node.WebsocketURL, "ftp://SECRET"}}},
		{"URLs[0]", chainsink.RPC{URLs: []string{node.URL + "/%SECRET"}}},
		{"Endpoints[0].RateLimit", chainsink.RPC{Endpoints: []chainsink.Endpoint{{URL: node.URL, RateLimit: -1}}}},
		{"Timeout", chainsink.RPC{URLs: []string{node.URL}, Timeout: -1}},
		{"Timeout", chainsink.RPC{URLs: []string{node.URL}, Timeout: 10}},
		{"URLs[0]", chainsink.RPC{URLs: []string{"http://127.0.0.1:85450"}}},
		{"Endpoints[0].Header", chainsink.RPC{Endpoints: []chainsink.Endpoint{{URL: node.URL, Header: http.Header{"Key": {"SECRET\n"}}}}}},
		{"Endpoints[0].Header", chainsink.RPC{Endpoints: []chainsink.Endpoint{{URL: node.URL, Header: http.Header{"Key: SECRET": {""}}}}}},
		{"Network", chainsink.RPC{URLs: []string{node.URL}, Network: "1"}},
	} {
		source := connect(t, tc.config)
		_, err := source.Network(t.Context())
		invalid, ok := errors.AsType[*chainsink.ConfigError](err)
		require.True(t, ok, "%s: %v", tc.field, err)
		assert.Equal(t, "RPC."+tc.field, invalid.Field)
		assert.True(t, chainsink.IsPermanent(err))
		assert.NotContains(t, err.Error(), "SECRET")

		_, err = source.At(t.Context(), 0)
		assert.ErrorAs(t, err, &invalid)
	}
}

func TestHeads(t *testing.T) {
	t.Parallel()
	chain := newChain(20, 1)
	node, source := serve(t, chain, evmtest.Config{})
	network, err := source.Network(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "1337", network.ID)

	_, err = source.Head(t.Context(), chainsink.TagFinalized)
	assert.ErrorContains(t, err, "no finalized block")
	assert.True(t, chainsink.IsPermanent(err))

	node.Configure(func(c *evmtest.Config) { c.FinalityDepth = 5 })
	for tag, height := range map[chainsink.Tag]uint64{chainsink.TagLatest: 20, chainsink.TagFinalized: 15, chainsink.TagOldest: 0} {
		head, err := source.Head(t.Context(), tag)
		require.NoError(t, err)
		assert.Equal(t, headerOf(chain.At(height)), head)
	}

	node.Configure(func(c *evmtest.Config) { c.FinalityDepth = 0 })
	_, err = source.Head(t.Context(), chainsink.TagFinalized)
	require.Error(t, err)
	assert.False(t, chainsink.IsPermanent(err), "the node has had finality")

	_, err = source.At(t.Context(), 21)
	assert.ErrorIs(t, err, chainsink.ErrNotReached)
	node.Configure(func(c *evmtest.Config) { c.ShortLogs = true })
	for _, linked := range []bool{false, true} {
		_, err = source.Load(t.Context(), request(chain, 19, 21, linked))
		assert.ErrorIs(t, err, chainsink.ErrNotReached)
	}
}

func TestTimestamps(t *testing.T) {
	t.Parallel()
	chain := newChain(30, 10)
	for form, headers := range map[evmtest.TimestampForm]int{
		evmtest.TimestampHex: 2, evmtest.TimestampNumber: 2, evmtest.TimestampZero: 4, evmtest.TimestampAbsent: 4,
	} {
		node, source := serve(t, chain, evmtest.Config{Timestamps: form})
		requireWhole(t, source, chain, false, 100)
		assert.Equal(t, headers, node.Calls("eth_getBlockByNumber"))
	}
}

func TestPrunedHistory(t *testing.T) {
	t.Parallel()
	chain := newChain(100, 1)
	hideHeaders := func(call evmtest.Call) *evmtest.Reply {
		for _, block := range chain.Blocks()[:37] {
			if strings.HasPrefix(call.Method, "eth_getBlock") &&
				(string(call.Params[0]) == fmt.Sprintf(`"%#x"`, block.Number) || string(call.Params[0]) == `"`+block.Hash.String()+`"`) {
				return &evmtest.Reply{}
			}
		}
		return nil
	}
	refuseLogs := func(message string) evmtest.Config {
		return evmtest.Config{Hook: onLogs(func(q query) *evmtest.Reply {
			if q.BlockHash == nil && q.FromBlock < 37 || q.BlockHash != nil && chain.ByHash(*q.BlockHash).Number < 37 {
				return refuse(-32000, message)
			}
			return nil
		})}
	}
	for name, config := range map[string]evmtest.Config{
		"geth":         {Oldest: 37},
		"short logs":   {Oldest: 37, ShortLogs: true},
		"null headers": {Oldest: 37, ShortLogs: true, Hook: hideHeaders},
		"erigon":       refuseLogs("old data not available due to pruning"),
		"zksync":       refuseLogs("Block with such an ID is pruned; the first retained block is 37"),
		"lotus":        refuseLogs("lookbacks of more than 24h0m0s are disallowed"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, source := serve(t, chain, config)
			oldest, err := source.Head(t.Context(), chainsink.TagOldest)
			require.NoError(t, err)
			assert.Equal(t, headerOf(chain.At(37)), oldest)
			for _, linked := range []bool{false, true} {
				_, err = source.Load(t.Context(), request(chain, 30, 40, linked))
				assert.ErrorIs(t, err, chainsink.ErrPruned)
				assert.True(t, chainsink.IsPermanent(err))
				assert.Len(t, loadAll(t, source, request(chain, 37, 40, linked), 10), 8)
			}
		})
	}
}

func TestNullRounds(t *testing.T) {
	t.Parallel()
	chain := newChain(2, 1)
	for _, gap := range []uint64{1, 0, 5, 1} {
		chain.Skip(gap)
		chain.Mine(transfer(token, 1))
	}
	chain.Skip(2)
	chain.MineEmpty(2) // The blocks are 0 1 2 4 5 11 13 16 17.
	below := []uint64{0, 1, 2, 2, 4, 5, 5, 5, 5, 5, 5, 11, 11, 13, 13, 13, 16, 17}

	for _, form := range []evmtest.NullRoundForm{
		evmtest.NullRoundError, evmtest.NullRoundOldError, evmtest.NullRoundNull, evmtest.NullRoundPrevious,
	} {
		t.Run(fmt.Sprint(form), func(t *testing.T) {
			bothWays(t, func(t *testing.T, linked bool) {
				_, source := serve(t, chain, evmtest.Config{NullRounds: form, Timestamps: evmtest.TimestampAbsent})
				for height, want := range below {
					got, err := source.At(t.Context(), uint64(height))
					require.NoError(t, err)
					assert.Equal(t, headerOf(chain.At(want)), got)
				}
				for _, size := range []uint64{1, 3, 20} {
					requireWhole(t, source, chain, linked, size)
				}

				empty, err := source.Load(t.Context(), request(chain, 7, 9, linked))
				require.NoError(t, err)
				assert.Equal(t, headerOf(chain.At(5)), empty.Tip)
				assert.Equal(t, empty.Tip.Hash, empty.Parent)

				r := request(chain, 1, 15, linked)
				r.Filters, r.Marks = []evm.Filter{{}}, []uint64{2, 7, 8, 14}
				span, err := source.Load(t.Context(), r)
				require.NoError(t, err)
				var heights []uint64
				for _, block := range span.Blocks {
					assert.Equal(t, headerOf(chain.At(block.Height)), block.Header)
					heights = append(heights, block.Height)
				}
				assert.Equal(t, map[bool][]uint64{false: {2, 11}, true: {1, 2, 4, 5, 11, 13}}[linked], heights)
			})
		})
	}
}

func TestSeveralEndpoints(t *testing.T) {
	t.Parallel()
	chain := newChain(60, 1)
	pair := func(t *testing.T, first, second evmtest.Config) (a, b *evmtest.Node, source *evm.Source) {
		t.Parallel()
		a, b = evmtest.Start(t, chain, first), evmtest.Start(t, chain, second)
		return a, b, connect(t, chainsink.RPC{URLs: []string{a.URL, b.URL}})
	}

	t.Run("share the load and keep their own limits", func(t *testing.T) {
		_, _, source := pair(t, evmtest.Config{Range: evmtest.Limit{Max: 5}}, evmtest.Config{})
		sizes := map[uint64]int{}
		for range 6 {
			span, err := source.Load(t.Context(), request(chain, 1, 60, false))
			require.NoError(t, err)
			sizes[span.Len()]++
		}
		assert.Equal(t, map[uint64]int{5: 3, 60: 3}, sizes)
	})
	t.Run("a failing one is set aside and tried again", func(t *testing.T) {
		a, _, source := pair(t, evmtest.Config{Fault: func([]evmtest.Call) evmtest.Fault { return evmtest.FaultBadGateway }}, evmtest.Config{})
		requireWhole(t, source, chain, false, 3)
		assert.Less(t, a.Requests(), 20)
		a.Configure(func(c *evmtest.Config) { c.Fault = nil })
		require.Eventually(t, func() bool {
			_, err := source.At(t.Context(), 1)
			return err == nil && a.Calls("eth_getBlockByNumber") > 0
		}, time.Minute, 50*time.Millisecond)
	})
	t.Run("a lagging one does not hold the head back", func(t *testing.T) {
		_, _, source := pair(t, evmtest.Config{}, evmtest.Config{SyncedTo: 10, ShortLogs: true})
		for range 4 {
			head, err := source.Head(t.Context(), chainsink.TagLatest)
			require.NoError(t, err)
			assert.EqualValues(t, 60, head.Height)
		}
		requireWhole(t, source, chain, false, 7)
	})
	t.Run("a pruned one is not fatal", func(t *testing.T) {
		_, archive, source := pair(t, evmtest.Config{Oldest: 50}, evmtest.Config{})
		for range 2 {
			oldest, err := source.Head(t.Context(), chainsink.TagOldest)
			require.NoError(t, err)
			assert.Zero(t, oldest.Height)
		}
		requireWhole(t, source, chain, false, 7)
		archive.Configure(func(c *evmtest.Config) {
			c.Fault = func([]evmtest.Call) evmtest.Fault { return evmtest.FaultBadGateway }
		})
		_, err := source.At(t.Context(), 1)
		require.Error(t, err)
		assert.False(t, chainsink.IsPermanent(err))
	})
	t.Run("another chain is refused", func(t *testing.T) {
		t.Parallel()
		a, b := evmtest.Start(t, chain, evmtest.Config{}), evmtest.Start(t, evmtest.NewChain(evmtest.ChainConfig{ID: 5}), evmtest.Config{})
		source := connect(t, chainsink.RPC{URLs: []string{a.URL, b.URL}})
		_, err := source.At(t.Context(), 0)
		require.NoError(t, err)
		_, err = source.At(t.Context(), 0)
		assert.ErrorContains(t, err, "endpoint 2 is on network 5, but endpoint 1 gave network 1337")
		assert.True(t, chainsink.IsPermanent(err))
		assert.Equal(t, b.Calls(), b.Calls("eth_chainId"))
	})
}

// listen runs Notify until the test ends.
func listen(t *testing.T, source *evm.Source, wake func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	group.Go(func() { source.Notify(ctx, wake) })
	t.Cleanup(func() {
		cancel()
		group.Wait()
	})
}

func TestNotifySurvivesADroppedSocket(t *testing.T) {
	t.Parallel()
	chain := newChain(1, 1)
	node := evmtest.Start(t, chain, evmtest.Config{})
	woken := make(chan struct{}, 10)
	listen(t, connect(t, chainsink.RPC{URLs: []string{node.URL, node.WebsocketURL}}), func() { woken <- struct{}{} })
	for range 2 {
		<-woken // subscribed
		chain.Mine()
		<-woken
		node.DropWebsockets()
	}
}

func TestWebsocketErrorsHoldNoKey(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", r.URL.String()+r.Header.Get("X-Key"))
		w.WriteHeader(http.StatusSwitchingProtocols)
	}))
	defer server.Close()
	lines := make(lineWriter, 100)
	listen(t, connect(t, chainsink.RPC{URLs: []string{server.URL}, Logger: lines.logger(), Endpoints: []chainsink.Endpoint{{
		URL: "ws" + server.URL[len("http"):] + "/v2/SECRET-path?key=SECRET-query", Header: http.Header{"X-Key": {"SECRET-header"}},
	}}}), func() {})
	line := <-lines
	assert.Contains(t, line, "***")
	assert.NotContains(t, line, "SECRET")
}
