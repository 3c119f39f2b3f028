package evm_test

import (
	"fmt"
	"math/big"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
)

func contract(n int) common.Address { return common.BigToAddress(big.NewInt(int64(n))) }

// begat is the event Begat(address indexed first, address[] others).
func begat(parent, first int, others ...int) evmtest.Log {
	words := []int64{32, int64(len(others))}
	for _, other := range others {
		words = append(words, int64(other))
	}
	return evmtest.Log{
		Address: contract(parent), Data: abiWords(words...), SameTx: true,
		Topics: []common.Hash{keccak("Begat(address,address[])"), common.BytesToHash(contract(first).Bytes())},
	}
}

func ping(n int) evmtest.Log {
	return evmtest.Log{Address: contract(n), Topics: []common.Hash{keccak("Ping()")}, SameTx: true}
}

var (
	pings    = evm.Filter{Logs: []evm.LogFilter{{Topics: [][]common.Hash{{keccak("Ping()")}}}}}
	begetter = []evm.Creation{{Kind: "child", Event: evm.EventFilter{Event: "Begat(address indexed first, address[] others)"}, Arguments: []string{"first", "others"}}}
)

func pinged(log *evm.Log) (line, bool, error) {
	return line{log.BlockNumber, log.Address.Big().String()}, true, nil
}

// descendants is the feed of the pings of all that the roots beget, to any depth.
func descendants(roots ...int) chainsink.Feed[line] {
	factory := evm.Contracts[line]{Kind: "factory", Creates: begetter}
	for _, root := range roots {
		factory.Addresses = append(factory.Addresses, contract(root))
	}
	return evm.Factories(factory, evm.Contracts[line]{Kind: "child", Creates: begetter, Filter: pings, Decode: pinged})
}

// eachFilterMode runs a test with few children, and with enough for a filter by topics alone.
func eachFilterMode(t *testing.T, test func(t *testing.T, chain *evmtest.Chain)) {
	for name, crowd := range map[string]int{"by address": 0, "by topics": 300} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			chain := evmtest.NewChain(evmtest.ChainConfig{})
			var logs []evmtest.Log
			for i := range crowd {
				logs = append(logs, begat(1, 1000+i))
			}
			chain.Mine(logs...)
			test(t, chain)
		})
	}
}

func TestChildrenCountFromTheStartOfTheirBlock(t *testing.T) {
	t.Parallel()
	eachFilterMode(t, func(t *testing.T, chain *evmtest.Chain) {
		chain.Mine(ping(2), begat(9, 8))
		// A grandchild is announced, and logs, before its parent is announced.
		chain.Mine(ping(4), begat(2, 4), ping(2), ping(8), ping(1), begat(1, 2), ping(2))
		chain.Mine(begat(4, 5), ping(5))
		chain.MineEmpty(3)
		_, source := serve(t, chain, evmtest.Config{})
		for _, depth := range []uint64{1, 256} { // by range, and by hash
			j := newJournal(t)
			require.NoError(t, j.converge(source, depth, j.index("family", descendants(1)), j.index("all", evm.LogsOf(pings, pinged))))
			assert.Equal(t, []string{"3 4", "3 2", "3 2", "4 5"}, j.lines("family"))
			assert.Len(t, j.lines("all"), 7)

			j = newJournal(t)
			require.NoError(t, j.converge(source, depth, j.index("family", descendants(1))))
			assert.Equal(t, []string{"3 4", "3 2", "3 2", "4 5"}, j.lines("family"))
		}
	})
}

func TestChildrenSurviveARestartAndNotAReorg(t *testing.T) {
	t.Parallel()
	eachFilterMode(t, func(t *testing.T, chain *evmtest.Chain) {
		_, source := serve(t, chain, evmtest.Config{})
		j := newJournal(t)
		converge := func() []string {
			require.NoError(t, j.converge(source, 0, j.index("family", descendants(1))))
			return j.lines("family")
		}
		converge()
		chain.Mine(begat(1, 2, 3, 4))
		converge()
		chain.Mine(ping(2), ping(3), ping(4), begat(3, 5), ping(5))
		assert.Equal(t, []string{"3 2", "3 3", "3 4", "3 5"}, converge())

		chain.Fork(1, []evmtest.Log{ping(5), ping(3)}, []evmtest.Log{ping(5)}, []evmtest.Log{begat(2, 5), ping(5)})
		assert.Equal(t, []string{"3 3", "5 5"}, converge())
	})
}

func TestAChangedFactoryIsRefused(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	chain.Mine(begat(1, 2), begat(7, 3), ping(3))
	_, source := serve(t, chain, evmtest.Config{})
	j := newJournal(t)
	require.NoError(t, j.converge(source, 0, j.index("family", descendants(1, 6))))
	require.NoError(t, j.converge(source, 0, j.index("family", descendants(6, 1))))

	firstOnly := slices.Clone(begetter)
	firstOnly[0].Arguments = []string{"first"}
	for _, feed := range []chainsink.Feed[line]{descendants(1, 6, 7), evm.Factories(
		evm.Contracts[line]{Kind: "factory", Addresses: []common.Address{contract(1), contract(6)}, Creates: firstOnly},
		evm.Contracts[line]{Kind: "child", Creates: begetter, Filter: pings, Decode: pinged},
	)} {
		var mismatch *chainsink.MismatchError
		require.ErrorAs(t, j.converge(source, 0, j.index("family", feed)), &mismatch)
		assert.Equal(t, "filter", mismatch.What)
	}
}

func TestFactoryMistakes(t *testing.T) {
	t.Parallel()
	type kind = evm.Contracts[line]
	root, child := []common.Address{contract(1)}, kind{Kind: "child", Filter: pings, Decode: pinged}
	naming := func(event string, arguments ...string) kind {
		return kind{Kind: "factory", Addresses: root, Creates: []evm.Creation{{Kind: "child", Event: evm.EventFilter{Event: event}, Arguments: arguments}}}
	}
	for want, kinds := range map[string][]kind{
		"a name of its own":       {child, child},
		"not among the contracts": {naming("E(address a)", "a")},
		"address is required":     {child},
		"nothing creates it":      {{Kind: "factory", Addresses: root}, child},
		"name the arguments":      {naming("E(address a)"), child},
		`"b"`:                     {naming("E(address a)", "b"), child},
		"does not hold":           {naming("E(address[] indexed a)", "a"), child},
		"cannot have addresses":   {naming("E(address a)", "a"), {Kind: "child", Filter: evm.Filter{Logs: []evm.LogFilter{ofToken}}, Decode: pinged}},
	} {
		assert.ErrorContains(t, evm.Factories(kinds...).Err, want)
	}
}

// brood returns a chain whose blocks each have 50 new children, and 100 pings of older ones.
func brood(children int) (chain *evmtest.Chain, rows int) {
	chain = evmtest.NewChain(evmtest.ChainConfig{})
	for born := 0; born < children; rows += 100 {
		var logs []evmtest.Log
		for range 50 {
			logs, born = append(logs, begat(1, 10+born), ping(10+born), ping(10+born*7919%(born+1)), ping(5)), born+1
		}
		chain.Mine(logs...)
	}
	return chain, rows
}

func TestManyChildrenAreLoadedOnce(t *testing.T) {
	t.Parallel()
	chain, rows := brood(3000)
	var byAddress, blocks atomic.Uint64
	_, source := serve(t, chain, evmtest.Config{Hook: onLogs(func(q query) *evmtest.Reply {
		if len(q.Address) > 1 {
			byAddress.Store(max(byAddress.Load(), uint64(len(q.Address))))
		} else if len(q.Address) == 0 {
			blocks.Add(q.blocks())
		}
		return nil
	})})
	j := newJournal(t)
	config := engineConfig(j.db)
	config.MaxReorgDepth, config.MaxBatchBlocks = 1, 4
	require.NoError(t, chainsink.Converge(t.Context(), chainsink.NewChain(config, source, j.index("family", descendants(1)))))
	assert.Len(t, j.lines("family"), rows)
	assert.LessOrEqual(t, byAddress.Load(), uint64(257))
	assert.Less(t, blocks.Load(), 2*chain.Head().Number)
}

func TestWatchedAddresses(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	mine := func() {
		logs := []evmtest.Log{ping(1), ping(2), ping(2), ping(3)}
		for i := range logs {
			logs[i].SameTx = false
		}
		chain.Mine(logs...)
	}
	node, source := serve(t, chain, evmtest.Config{LogIndexPerTx: true})
	j := newJournal(t)
	index := j.index("watched", evm.Watched(pings, func(log *evm.Log) (line, bool, error) {
		return line{log.BlockNumber, fmt.Sprint(log.Address.Big(), "/", log.Repeat)}, true, nil
	}))
	index.OrderIndependent = true
	running := chainsink.NewChain(engineConfig(j.db), source, index)

	mine()
	require.NoError(t, chainsink.Converge(t.Context(), running))
	assert.Zero(t, node.Calls("eth_getLogs"), "nothing is watched")
	require.NoError(t, evm.Watch(t.Context(), running, "watched", chainsink.Latest, contract(1)))
	mine()
	require.NoError(t, chainsink.Converge(t.Context(), running))
	require.NoError(t, evm.Watch(t.Context(), running, "watched", 0, contract(2)))
	mine()
	require.NoError(t, chainsink.Converge(t.Context(), running))
	assert.ElementsMatch(t, []string{"1 2/0", "1 2/1", "2 1/0", "2 2/0", "2 2/1", "3 1/0", "3 2/0", "3 2/1"}, j.lines("watched"))
}
