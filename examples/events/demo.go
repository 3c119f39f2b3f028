package main

import (
	"cmp"
	"context"
	"fmt"
	"math/big"
	"slices"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm/eventtable"
	"github.com/chainsink/chainsink/examples/internal/app"
	"github.com/chainsink/chainsink/internal/devchain"
)

// demo deploys a token, calls it, and forks the chain under the indexer.
func demo(ctx context.Context, a *app.App, chain chainsink.Task, dev *devchain.Chain, tables []*eventtable.Table) error {
	const alice, bob, carol = 0, 1, 2
	token, err := dev.DeployToken(ctx, dev.Accounts[alice], big.NewInt(1000))
	if err != nil {
		return err
	}
	type call struct {
		method           string
		from, to, amount int64
	}
	// play drops some blocks, and then mines one for each list of calls.
	play := func(drop uint64, blocks ...[]call) func(context.Context) (uint64, error) {
		return func(ctx context.Context) (head uint64, err error) {
			if drop > 0 {
				err = dev.Fork(drop)
			}
			for _, block := range blocks {
				for _, c := range block {
					err = cmp.Or(err, token.Send(ctx, dev.Accounts[c.from], c.method, dev.Accounts[c.to], big.NewInt(c.amount)))
				}
				if err != nil {
					return 0, err
				}
				head, err = dev.Mine()
			}
			return head, err
		}
	}
	return a.Play(ctx, chain, show(tables),
		app.Scene{Title: "Block 1 deploys a token, and block 2 has a transfer and an approval", Act: play(0,
			nil, []call{{"transfer", alice, bob, 300}, {"approve", alice, carol, 200}})},
		app.Scene{Title: "Block 3 has one more of each", Act: play(0,
			[]call{{"transfer", bob, carol, 50}, {"approve", bob, alice, 75}})},
		app.Scene{Title: "The chain forks: block 3 is replaced, and its rows in both tables with it", Act: play(1,
			[]call{{"approve", bob, carol, 120}}, []call{{"transfer", alice, carol, 40}})},
	)
}

// show selects each table's name, and its rows with long values cut short.
func show(tables []*eventtable.Table) (sql string) {
	for _, table := range tables {
		sql += fmt.Sprintf(`SELECT '%s' AS "table", block_number`, table.Name())
		for _, column := range table.Columns() {
			if !slices.Contains([]string{"block_number", "block_time", "log_repeat"}, column) {
				sql += fmt.Sprintf(`, left(%[1]q::text, 10) AS %[1]q`, column)
			}
		}
		sql += " FROM " + table.Identifier() + " t ORDER BY t.block_number, t.log_index;"
	}
	return sql
}
