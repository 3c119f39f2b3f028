package main

import (
	"encoding/binary"
	"math/big"
	"math/rand/v2"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/ethereum/go-ethereum/common"
)

const (
	denseBlocks       = 10_000
	transfersPerBlock = 100
	holders           = 200_000
	hotHolders        = 20
	hotShare          = 0.2 // of all senders and recipients
	amountBits        = 184
)

var token = common.HexToAddress("0x70ce70ce70ce70ce70ce70ce70ce70ce70ce70ce")

// generator makes the seeded transfers of one chain.
type generator struct {
	*rand.Rand
	bytes   *rand.ChaCha8
	holders []common.Address
	chain   *evmtest.Chain
	events  int
}

func newGenerator(seed uint64) *generator {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	source := rand.NewChaCha8(key)
	g := &generator{Rand: rand.New(source), bytes: source, holders: make([]common.Address, holders), chain: evmtest.NewChain(evmtest.ChainConfig{})}
	for i := range g.holders {
		_, _ = source.Read(g.holders[i][:])
	}
	return g
}

func (g *generator) holder() common.Address {
	if g.Float64() < hotShare {
		return g.holders[g.IntN(hotHolders)]
	}
	return g.holders[g.IntN(holders)]
}

// transfers returns n transfers between different holders, with amounts of any length.
func (g *generator) transfers(n int) []evmtest.Log {
	logs := make([]evmtest.Log, 0, n)
	var amount big.Int
	var bits [amountBits / 8]byte
	for len(logs) < n {
		_, _ = g.bytes.Read(bits[:])
		amount.Rsh(amount.SetBytes(bits[:]), g.UintN(amountBits))
		if from, to := g.holder(), g.holder(); from != to {
			logs = append(logs, evmtest.Transfer(token, from, to, &amount))
		}
	}
	return logs
}

func (g *generator) mine(logs []evmtest.Log) *evmtest.Block {
	g.events += len(logs)
	return g.chain.Mine(logs...)
}

// A shape mines a chain. Its last block has transfers, by which the end of a run is seen.
type shape func(*generator, options)

// dense repeats the transfers of the dense chain in new blocks, which costs little memory.
func dense(times int) shape {
	return func(g *generator, opts options) {
		blocks := make([][]evmtest.Log, opts.scaled(denseBlocks))
		for i := range blocks {
			blocks[i] = g.transfers(transfersPerBlock)
		}
		for range times {
			for _, logs := range blocks {
				g.mine(logs)
			}
		}
	}
}

func sparse(g *generator, opts options) {
	for range opts.scaled(1_000_000) - 1 {
		if g.Float64() < 0.02 {
			g.mine(g.transfers(2))
		} else {
			g.mine(nil)
		}
	}
	g.mine(g.transfers(2))
}

// burst lures an indexer into wide ranges and then gives it very full blocks. The thin tail keeps
// those out of the part of the chain that is loaded a block at a time.
func burst(g *generator, opts options) {
	g.chain.MineEmpty(opts.scaled(500_000))
	for range opts.scaled(200) {
		g.mine(g.transfers(5_000))
	}
	g.chain.MineEmpty(1_000)
	g.mine(g.transfers(1))
}
