package main

import (
	"context"
	"math/big"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/examples/internal/app"
	"github.com/chainsink/chainsink/internal/devchain"
)

// demo deploys a token, moves it about, and forks the chain under the indexer.
func demo(ctx context.Context, a *app.App, chain chainsink.Task, dev *devchain.Chain, balances bool) error {
	const alice, bob, carol, dave = 0, 1, 2, 3
	token, err := dev.DeployToken(ctx, dev.Accounts[alice], big.NewInt(1000))
	if err != nil {
		return err
	}
	type payment struct{ from, to, amount int64 }
	// play drops some blocks, and then mines one for each list of payments.
	play := func(drop uint64, blocks ...[]payment) func(context.Context) (uint64, error) {
		return func(ctx context.Context) (head uint64, err error) {
			if drop > 0 {
				if err := dev.Fork(drop); err != nil {
					return 0, err
				}
			}
			for _, block := range blocks {
				for _, p := range block {
					if err := token.Send(ctx, dev.Accounts[p.from], "transfer", dev.Accounts[p.to], big.NewInt(p.amount)); err != nil {
						return 0, err
					}
				}
				if head, err = dev.Mine(); err != nil {
					return 0, err
				}
			}
			return head, nil
		}
	}

	show := `SELECT block_number, log_index, '0x' || left(encode(sender, 'hex'), 8) AS sender,
		'0x' || left(encode(recipient, 'hex'), 8) AS recipient, amount FROM erc20_transfers ORDER BY 1, 2;`
	if balances {
		show += `SELECT '0x' || left(encode(holder, 'hex'), 8) AS holder, balance FROM erc20_balances ORDER BY 1;`
	}
	return a.Play(ctx, chain, show,
		app.Scene{Title: "Block 1 deploys a token, and block 2 hands some out", Act: play(0,
			nil, []payment{{alice, bob, 300}, {alice, carol, 200}})},
		app.Scene{Title: "Blocks 3 and 4 have more transfers", Act: play(0,
			[]payment{{bob, dave, 50}}, []payment{{carol, dave, 75}, {dave, alice, 5}})},
		app.Scene{Title: "The chain forks: blocks 3 and 4 are replaced, and their rows with them", Act: play(2,
			[]payment{{bob, carol, 120}}, nil, []payment{{carol, alice, 40}})},
	)
}
