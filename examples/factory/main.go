// Command factory indexes Uniswap V2 pairs as they are created, with their swaps and reserves.
//
// With no flags it plays a demo on a built-in chain and database. See docs/examples.md.
package main

import (
	"context"
	"errors"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/examples/internal/app"
	"github.com/chainsink/chainsink/examples/internal/evmapp"
)

// Uniswap V2's factory on Ethereum, and the block that deployed it.
var mainnetFactory = common.HexToAddress("0x5C69bEe701ef814a2B6a3EDD4B1652CB9cc5aA6f")

const mainnetStart = 10_000_835

func main() {
	a := app.New("factory")
	factories := evmapp.Addresses(a, "factory", "a factory's `address`; may repeat (default: Uniswap V2's, on Ethereum)")
	a.Main(func(ctx context.Context) error { return run(ctx, a, *factories) })
}

func run(ctx context.Context, a *app.App, factories []common.Address) error {
	node, err := evmapp.Connect(ctx, a)
	if err != nil {
		return err
	}
	var market *market
	switch {
	case node.Dev != nil:
		if market, err = deploy(ctx, node.Dev); err != nil {
			return err
		}
		factories = append(factories, market.factory.Address)
	case len(factories) == 0 && node.Config.Name != "1":
		return errors.New("-factory is required on any chain but Ethereum")
	case len(factories) == 0:
		if factories = append(factories, mainnetFactory); a.From == chainsink.Oldest {
			a.From = mainnetStart
		}
	}
	if err := a.CreateTables(ctx, pairsTable+tradeTables); err != nil {
		return err
	}

	pairs, trades := pairsIndex(factories, evm.NewConstants(node.Config, node.Source)), tradesIndex(factories)
	pairs.Start, pairs.Stop, trades.Start, trades.Stop = a.From, a.To, a.From, a.To
	chain := chainsink.NewChain(node.Config, node.Source, pairs, trades)
	if market != nil {
		return demo(ctx, a, chain, market)
	}
	return a.Run(ctx, chain)
}
