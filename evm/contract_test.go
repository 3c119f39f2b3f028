package evm_test

import (
	"log/slog"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
)

func TestSourceContract(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	node := evmtest.Start(t, chain, evmtest.Config{})
	source := evm.NewSource(chainsink.RPC{URLs: []string{node.URL}, Logger: slog.New(slog.DiscardHandler)})
	defer source.Close()

	wanted, other := common.Address{1}, common.Address{2}
	chainsinktest.CheckSource(t, chainsinktest.SourceTest[evm.Filter, evm.Block]{
		Source:  source,
		Filters: []evm.Filter{{Logs: []evm.LogFilter{{Addresses: []common.Address{wanted}}}}},
		Mine: func(random *rand.Rand) (items []string) {
			chain.Skip(random.Uint64N(5) / 4)
			logs := []evmtest.Log{{Address: other}}
			for range random.IntN(3) {
				item := strconv.Itoa(random.Int())
				logs, items = append(logs, evmtest.Log{Address: wanted, Data: []byte(item)}), append(items, item)
			}
			chain.Mine(logs...)
			return items
		},
		Items: func(block chainsink.Block[evm.Block]) (items []string) {
			for _, log := range block.Data.Logs {
				if log.Address == wanted {
					items = append(items, string(log.Data))
				}
			}
			return items
		},
		Fork: func(depth int) { chain.Fork(depth) },
	})
}
