package main

import (
	"math/rand/v2"
	"testing"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
)

func TestDataSetsEqualAFreshIndex(t *testing.T) {
	t.Parallel()
	dev := evmtest.NewChain(devConfig)
	source := evm.NewSource(chainsink.RPC{URLs: []string{evmtest.Start(t, dev, evmtest.Config{}).URL}})
	defer source.Close()

	var sets int64
	chainsinktest.CheckDestination(t, chainsinktest.DestinationTest{
		Tables: schema,
		NewChain: func(config chainsink.Config) *chainsink.Chain {
			return chainsink.NewChain(config, source, newIndex(devContracts, nil))
		},
		Mine: func(random *rand.Rand) {
			dev.Skip(random.Uint64N(5) / 4)
			sets++
			// Ends near the head fall due, and are undone, within a fork.
			recent := func() int64 { return max(1, sets-random.Int64N(6)) }
			logs := []evmtest.Log{created(sets), paymentEnds(recent(), int64(dev.Head().Number)+random.Int64N(6))}
			switch random.IntN(5) {
			case 0:
				logs = append(logs, terminated(recent()))
			case 1:
				logs = append(logs, deleted(recent()))
			}
			dev.Mine(logs...)
		},
		Fork: func(depth int) { dev.Fork(depth) },
	})
}
