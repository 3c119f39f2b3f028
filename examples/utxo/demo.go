package main

import (
	"context"
	"net/http/httptest"

	"github.com/chainsink/chainsink/bitcoin/bitcointest"
	"github.com/chainsink/chainsink/examples/internal/app"
)

// The two sums always agree, at 50 coins for each block.
const summary = `
	SELECT (SELECT max(height) FROM utxo_blocks) AS height,
		(SELECT count(*) FROM utxo_transactions) AS transactions,
		(SELECT count(*) FROM utxo_unspent) AS unspent,
		(SELECT sum(value) FROM utxo_unspent) AS unspent_value,
		(SELECT sum(balance) FROM utxo_balances) AS balances`

// demo indexes a generated chain as it grows and forks.
func demo(ctx context.Context, a *app.App, name string) error {
	const transactions = 100
	node, miner := bitcointest.NewNode(formats[name], 0), bitcointest.NewMiner(formats[name], 1)
	if err := node.Add(miner.Mine(transactions)); err != nil {
		return err
	}
	server := httptest.NewServer(node)
	a.Defer(server.Close)
	chain, err := newChain(ctx, a, name, []string{server.URL})
	if err != nil {
		return err
	}

	mine := func(miner *bitcointest.Miner, from, to uint64) (uint64, error) {
		var blocks [][]byte
		for range to - from {
			blocks = append(blocks, miner.Mine(transactions))
		}
		return to, node.Add(blocks...)
	}
	var rival *bitcointest.Miner
	return a.Play(ctx, chain, summary,
		app.Scene{Title: "20 blocks are mined", Act: func(context.Context) (uint64, error) {
			return mine(miner, 0, 20)
		}},
		app.Scene{Title: "3 more blocks spend some of their outputs", Act: func(context.Context) (uint64, error) {
			rival = miner.Fork(2)
			return mine(miner, 20, 23)
		}},
		app.Scene{Title: "A fork of 4 blocks replaces those 3, and undoes their spends", Act: func(context.Context) (uint64, error) {
			return mine(rival, 20, 24)
		}},
	)
}
