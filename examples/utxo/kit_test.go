package main

import (
	"math/rand/v2"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/bitcoin/bitcointest"
	"github.com/chainsink/chainsink/chainsinktest"
)

func TestTablesEqualAFreshIndex(t *testing.T) {
	t.Parallel()
	node := bitcointest.NewNode(bitcoin.Bitcoin{}, 0)
	server := httptest.NewServer(node)
	defer server.Close()
	source := bitcoin.NewSource(chainsink.RPC{URLs: []string{server.URL}}, bitcoin.Bitcoin{})
	defer source.Close()

	// Each miner stays at the last block that it made.
	miners := []*bitcointest.Miner{bitcointest.NewMiner(bitcoin.Bitcoin{}, 1)}
	chainsinktest.CheckDestination(t, chainsinktest.DestinationTest{
		Tables: schema, Blocks: 10,
		NewChain: func(config chainsink.Config) *chainsink.Chain {
			return chainsink.NewChain(config, source, newIndex(0, nil))
		},
		Mine: func(random *rand.Rand) {
			miners = append(miners, miners[len(miners)-1].Fork(random.Uint64()))
			require.NoError(t, node.Add(miners[len(miners)-1].Mine(4)))
		},
		Fork: func(depth int) { miners = miners[:len(miners)-depth] },
	})
}
