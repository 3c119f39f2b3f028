package evm_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm/evmtest"
)

func TestLaggingBackendsLoseNothing(t *testing.T) {
	t.Parallel()
	sparse, steady, dense := newChain(20_000, 1700), newChain(17_000, 97), newChain(12, 2)
	for _, lags := range [][]uint64{{0, 3}, {0, 15_000}, {0, 3, 15_000}} {
		for name, config := range map[string]evmtest.Config{
			"by request":     {ShortLogs: true, EmptyForUnknownHash: true},
			"by call":        {ShortLogs: true, EmptyForUnknownHash: true, SplitBatches: true},
			"by call strict": {SplitBatches: true},
			"no batches":     {ShortLogs: true, EmptyForUnknownHash: true, NoBatches: true},
			"old node":       {ShortLogs: true, SplitBatches: true, Timestamps: evmtest.TimestampAbsent},
		} {
			t.Run(fmt.Sprint(name, lags), func(t *testing.T) {
				t.Parallel()
				config.Lags, config.Seed = lags, uint64(len(name)+len(lags))
				_, source := serve(t, sparse, config)
				requireWhole(t, source, sparse, false, 6000)
				_, source = serve(t, steady, config)
				requireWhole(t, source, steady, false, 3210)
				for _, linked := range []bool{false, true} {
					_, source = serve(t, dense, config)
					requireWhole(t, source, dense, linked, 5)
				}
			})
		}
	}
}

// Headers come from a node at the head, and logs from one that is two blocks behind.
func TestLogsThatLagTheHeadersAreAwaited(t *testing.T) {
	t.Parallel()
	chain := newChain(10, 1)
	all := chain.Logs()
	for name, unknownHash := range map[string]*evmtest.Reply{"error": refuse(-32000, "unknown block"), "empty": noLogs()} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, linked bool) {
				node, source := serve(t, chain, evmtest.Config{Hook: onLogs(func(q query) *evmtest.Reply {
					if q.BlockHash == nil {
						return &evmtest.Reply{Result: all[2*(min(q.FromBlock, 9)-1) : 2*min(q.ToBlock, 8)]}
					}
					if block := chain.ByHash(*q.BlockHash); block == nil || block.Number > 8 {
						return unknownHash
					}
					return nil
				})})
				_, err := source.Load(t.Context(), request(chain, 7, 10, linked))
				require.ErrorIs(t, err, chainsink.ErrNotReached)

				node.Configure(func(c *evmtest.Config) { c.Hook = nil })
				requireWhole(t, source, chain, linked, 10)
			})
		})
	}
}

func TestOneFalseEmptyAnswer(t *testing.T) {
	t.Parallel()
	chain := newChain(1, 1)
	bothWays(t, func(t *testing.T, linked bool) {
		var asked atomic.Bool
		_, source := serve(t, chain, evmtest.Config{Hook: onLogs(func(query) *evmtest.Reply {
			if !asked.Swap(true) {
				return noLogs()
			}
			return nil
		})})
		assert.Equal(t, chain.Logs(), loadAll(t, source, request(chain, 1, 1, linked), 1))
	})
}

// withBloom returns a hook that serves every header with the given bloom.
func withBloom(chain *evmtest.Chain, bloom types.Bloom) func(evmtest.Call) *evmtest.Reply {
	return func(call evmtest.Call) *evmtest.Reply {
		var block *evmtest.Block
		var height hexutil.Uint64
		var hash common.Hash
		switch {
		case call.Method == "eth_getBlockByHash" && json.Unmarshal(call.Params[0], &hash) == nil:
			block = chain.ByHash(hash)
		case call.Method == "eth_getBlockByNumber" && json.Unmarshal(call.Params[0], &height) == nil:
			block = chain.At(uint64(height))
		default:
			return nil
		}
		return &evmtest.Reply{Result: map[string]any{
			"number": hexutil.Uint64(block.Number), "hash": block.Hash, "parentHash": block.ParentHash,
			"timestamp": hexutil.Uint64(block.Time.Unix()), "logsBloom": bloom, "transactions": []common.Hash{{1}},
		}}
	}
}

func TestFalseBlooms(t *testing.T) {
	t.Parallel()
	chain := newChain(6, 3)
	want := chain.Logs()
	chain.Mine(transfer(otherToken, 1))
	var positive types.Bloom
	positive.Add(token[:])
	for name, tc := range map[string]struct {
		bloom    types.Bloom
		maxCalls int
	}{
		"zero":           {types.Bloom{}, 10},
		"all ones":       {types.BytesToBloom(bytes.Repeat([]byte{0xff}, types.BloomByteLength)), 20},
		"false positive": {positive, 50},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, linked bool) {
				node, source := serve(t, chain, evmtest.Config{Hook: withBloom(chain, tc.bloom)})
				span, err := source.Load(t.Context(), request(chain, 0, 7, linked))
				require.NoError(t, err)
				assert.Equal(t, want, logsOf(span))
				assert.LessOrEqual(t, node.Calls("eth_getLogs"), tc.maxCalls)
			})
		})
	}
}

func TestLogsOfAnotherBlockAreRefused(t *testing.T) {
	t.Parallel()
	chain := newChain(3, 1)
	stale := chain.Head().Logs()
	chain.Fork(1, []evmtest.Log{transfer(token, 9)})
	bothWays(t, func(t *testing.T, linked bool) {
		_, source := serve(t, chain, evmtest.Config{Hook: onLogs(func(query) *evmtest.Reply { return &evmtest.Reply{Result: stale} })})
		_, err := source.Load(t.Context(), request(chain, 3, 3, linked))
		assert.ErrorContains(t, err, "has a log of block "+stale[0].BlockHash.String())
		assert.False(t, chainsink.IsPermanent(err))
	})
}

func TestReorgBetweenAnyTwoCalls(t *testing.T) {
	t.Parallel()
	for at := int64(1); at <= 12; at++ {
		t.Run(fmt.Sprint(at), func(t *testing.T) {
			t.Parallel()
			chain := newChain(4, 1)
			var calls atomic.Int64
			_, source := serve(t, chain, evmtest.Config{ForgetOrphans: true, EmptyForUnknownHash: at%2 == 0, Hook: func(evmtest.Call) *evmtest.Reply {
				if calls.Add(1) == at {
					chain.Fork(3, nil, []evmtest.Log{transfer(token, 7)}, nil)
				}
				return nil
			}})
			span, err := source.Load(t.Context(), request(chain, 1, 4, true))
			require.NoError(t, err)

			var want []types.Log
			block := chain.ByHash(common.Hash(span.Tip.Hash))
			for _, got := range slices.Backward(span.Blocks) {
				require.Equal(t, headerOf(block), got.Header)
				want, block = append(block.Logs(), want...), chain.ByHash(block.ParentHash)
			}
			assert.Equal(t, want, logsOf(span))
		})
	}
}

// Such a node takes the query for one about its latest block, which has no logs here.
func TestANodeThatIgnoresBlockHashesLosesNothing(t *testing.T) {
	t.Parallel()
	chain := newChain(10, 3)
	_, source := serve(t, chain, evmtest.Config{Hook: onLogs(func(q query) *evmtest.Reply {
		if q.BlockHash != nil {
			return noLogs()
		}
		return nil
	})})
	requireWhole(t, source, chain, true, 5)
}
