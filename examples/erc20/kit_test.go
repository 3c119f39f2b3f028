package main

import (
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
)

func TestBalancesEqualAFreshIndex(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	node := evmtest.Start(t, chain, evmtest.Config{})
	source := evm.NewSource(chainsink.RPC{URLs: []string{node.URL}})
	defer source.Close()

	chainsinktest.CheckDestination(t, chainsinktest.DestinationTest{
		Tables: balancesTable,
		NewChain: func(config chainsink.Config) *chainsink.Chain {
			return chainsink.NewChain(config, source, chainsink.Index[payment]{
				Name: "balances", Feed: evm.Logs(evm.LogFilter{}, decodePayment),
				Destination: chainsink.InsertFunc[payment](addToBalances),
				Undo:        chainsink.Journal{Table: "erc20_balances"},
			})
		},
		Mine: func(random *rand.Rand) {
			from, to := common.Address{byte(random.IntN(30))}, common.Address{byte(random.IntN(30))}
			chain.Mine(evmtest.Transfer(common.Address{0xaa}, from, to, big.NewInt(random.Int64N(5))))
		},
		Fork: func(depth int) { chain.Fork(depth) },
	})
}
