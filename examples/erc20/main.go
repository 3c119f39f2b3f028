// Command erc20 indexes ERC-20 transfers, and optionally balances, into PostgreSQL.
//
// With no flags it plays a demo on a built-in chain and database. See docs/examples.md.
package main

import (
	"context"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/examples/internal/app"
	"github.com/chainsink/chainsink/examples/internal/evmapp"
)

func main() {
	a := app.New("erc20")
	tokens := evmapp.Addresses(a, "token", "a token's `address`; may repeat (default: every token)")
	balances := a.Flags.Bool("balances", false, "also keep each holder's balance")
	a.Main(func(ctx context.Context) error { return run(ctx, a, *tokens, *balances) })
}

func run(ctx context.Context, a *app.App, tokens []common.Address, balances bool) error {
	node, err := evmapp.Connect(ctx, a)
	if err != nil {
		return err
	}

	tables := transfersTable
	if balances {
		tables += balancesTable
	}
	if err := a.CreateTables(ctx, tables); err != nil {
		return err
	}

	filter := evm.LogFilter{Addresses: tokens, Topics: [][]common.Hash{{transferTopic}}}
	indexes := []chainsink.Registration{chainsink.Index[transfer]{
		Name: "transfers", Start: a.From, Stop: a.To, Feed: evm.Logs(filter, decodeTransfer),
		Destination:      chainsink.InsertFunc[transfer](insertTransfers),
		Undo:             chainsink.Rows{Table: "erc20_transfers", Height: "block_number"},
		OrderIndependent: true,
	}}
	if balances {
		from, resumed, err := startOf(ctx, a, chainsink.NewChain(node.Config, node.Source, indexes...))
		if err != nil {
			return err
		}
		if !resumed {
			// A larger batch folds more of a holder's transfers into one write. It would also hold up
			// the head, which a first run has yet to reach.
			node.Config.MaxBufferBytes = 256 << 20
		}
		indexes = append(indexes, chainsink.Index[payment]{
			Name: "balances", Start: from, Stop: a.To, Feed: evm.Logs(filter, decodePayment),
			Destination: chainsink.InsertFunc[payment](addToBalances),
			Undo:        chainsink.Journal{Table: "erc20_balances"},
		})
	}

	chain := chainsink.NewChain(node.Config, node.Source, indexes...)
	if node.Dev != nil {
		return demo(ctx, a, chain, node.Dev, balances)
	}
	return a.Run(ctx, chain)
}

// startOf returns the block at which the transfers began. Balances that are added later must begin
// there too, though the latest and the oldest block have moved on.
func startOf(ctx context.Context, a *app.App, transfers *chainsink.Chain) (start uint64, resumed bool, err error) {
	if err := a.StartOver(ctx, transfers); err != nil {
		return 0, false, err
	}
	states, err := transfers.List(ctx)
	for _, state := range states {
		if state.Registered {
			return state.Start, state.Next > state.Start, nil
		}
	}
	return a.From, false, err
}
