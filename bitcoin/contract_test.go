package bitcoin_test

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

func TestSourceContract(t *testing.T) {
	t.Parallel()
	format := bitcoin.Bitcoin{}
	node := bitcointest.NewNode(format, 0)
	server := httptest.NewServer(node)
	defer server.Close()

	ids := func(block *bitcoin.Block) (ids []string) {
		for _, tx := range block.Txs {
			ids = append(ids, tx.ID.String())
		}
		return ids
	}
	// Each miner stays at the last block that it made.
	miners := []*bitcointest.Miner{bitcointest.NewMiner(format, 1)}
	require.NoError(t, node.Add(miners[0].Mine(1)))
	chainsinktest.CheckSource(t, chainsinktest.SourceTest[bitcoin.Filter, *bitcoin.Block]{
		Source:  newSource(t, format, server.URL),
		Filters: []bitcoin.Filter{{}},
		Mine: func(random *rand.Rand) []string {
			miner := miners[len(miners)-1].Fork(random.Uint64())
			raw := miner.Mine(1 + random.IntN(3))
			miners = append(miners, miner)
			require.NoError(t, node.Add(raw))
			block, err := bitcoin.ParseBlock(raw, format, nil)
			require.NoError(t, err)
			return ids(block)
		},
		Items: func(block chainsink.Block[*bitcoin.Block]) []string { return ids(block.Data) },
		Fork:  func(depth int) { miners = miners[:len(miners)-depth] },
	})
}
