package main

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/examples/internal/apptest"
	"github.com/chainsink/chainsink/internal/devchain"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestMain(m *testing.M) { apptest.Main(m, main) }

func TestDemo(t *testing.T) {
	t.Parallel()
	out := apptest.Succeed(t)
	_, fork, _ := strings.Cut(out, "The chain forks")
	assert.Contains(t, fork, "undid a reorg")
	assert.Regexp(t, `(?m)^- +3 .* DEV +18 +625 +400\n\+ +2 .* DEV +18 +1600 +2500\n`, fork)
	assert.Regexp(t, `(?m)^- +4 .* 125 +100\n- +4 .* 750 +1200\n\+ +4 .* 350 +700\n\z`, fork)
}

func TestRestartsAndAFork(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	dev, err := devchain.Start(devchain.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	m, err := deploy(t.Context(), dev)
	require.NoError(t, err)
	stranger, err := deploy(t.Context(), dev)
	require.NoError(t, err)

	out, err := apptest.Run(t, "-rpc", dev.URL, "-db", db.URL)
	require.Error(t, err)
	assert.Contains(t, out, "-factory is required")

	index := func(drop uint64, blocks ...[]order) []string {
		head, err := m.play(drop, blocks...)(t.Context())
		require.NoError(t, err)
		apptest.Succeed(t, "-rpc", dev.URL, "-db", db.URL, "-factory", m.factory.Address.Hex(), "-to", fmt.Sprint(head))
		return pgtest.Column(t, db.Pool, `
			SELECT concat_ws(' ', symbol1, reserve0, reserve1, (SELECT count(*) FROM swaps s WHERE s.pair = r.pair))
			FROM pairs p FULL JOIN reserves r USING (pair) ORDER BY p.block_number`)
	}
	assert.Equal(t, []string{"DEV 100 400 0"}, index(0, []order{m.create(0, 1, 100, 400), stranger.create(0, 1, 7, 7), stranger.sell(0, 1)}))
	assert.Equal(t, []string{"DEV 200 200 1", "DEV 20 5 1"}, index(0, []order{m.sell(0, 100), m.create(1, 2, 10, 10), m.sell(1, 10)}))
	assert.Equal(t, []string{"DEV 400 100 1"}, index(1, nil, []order{m.sell(0, 300)}))
}

func TestTradesEqualAFreshIndex(t *testing.T) {
	t.Parallel()
	chain, factory := evmtest.NewChain(evmtest.ChainConfig{}), common.Address{0xfa}
	source := evm.NewSource(chainsink.RPC{URLs: []string{evmtest.Start(t, chain, evmtest.Config{}).URL}})
	defer source.Close()
	topics := func(signature string, indexed int) []common.Hash {
		return append([]common.Hash{crypto.Keccak256Hash([]byte(signature))}, make([]common.Hash, indexed)...)
	}

	chainsinktest.CheckDestination(t, chainsinktest.DestinationTest{
		Tables: tradeTables,
		NewChain: func(config chainsink.Config) *chainsink.Chain {
			return chainsink.NewChain(config, source, tradesIndex([]common.Address{factory}))
		},
		Mine: func(random *rand.Rand) {
			pair, other := common.Address{19: byte(random.IntN(40))}, common.Address{19: byte(random.IntN(40))}
			amount := common.BigToHash(big.NewInt(random.Int64N(1000))).Bytes()
			chain.Mine(
				evmtest.Log{Address: pair, Topics: topics("Sync(uint112,uint112)", 0), Data: slices.Repeat(amount, 2)},
				evmtest.Log{Address: other, Topics: topics("Sync(uint112,uint112)", 0), Data: slices.Repeat(amount, 2)},
				evmtest.Log{Address: other, Topics: topics("Swap(address,uint256,uint256,uint256,uint256,address)", 2), Data: slices.Repeat(amount, 4)},
				evmtest.Log{Address: factory, Topics: topics("PairCreated(address,address,address,uint256)", 2), Data: append(common.LeftPadBytes(pair[:], 32), amount...)},
			)
		},
		Fork: func(depth int) { chain.Fork(depth) },
	})
}
