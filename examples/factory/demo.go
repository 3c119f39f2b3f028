package main

import (
	"context"
	_ "embed" // for the contract
	"math/big"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/examples/internal/app"
	"github.com/chainsink/chainsink/internal/devchain"
)

// After a change to the contracts, `go generate` compiles them again. That needs npm.
//go:generate npx --yes solc@0.8.39 --optimize --abi --bin --base-path contracts --output-dir contracts contracts/Exchange.sol
//go:generate rm contracts/Exchange_sol_Pair.abi contracts/Exchange_sol_Pair.bin

var (
	//go:embed contracts/Exchange_sol_Factory.abi
	factoryABI string
	//go:embed contracts/Exchange_sol_Factory.bin
	factoryCode string
)

// market is a factory and three tokens on the dev chain.
type market struct {
	dev     *devchain.Chain
	factory *devchain.Contract
	tokens  [3]common.Address
}

func deploy(ctx context.Context, dev *devchain.Chain) (m *market, err error) {
	m = &market{dev: dev}
	for i := range m.tokens {
		token, err := dev.DeployToken(ctx, dev.Accounts[0], big.NewInt(1e9))
		if err != nil {
			return nil, err
		}
		m.tokens[i] = token.Address
	}
	if m.factory, err = dev.DeployContract(ctx, dev.Accounts[0], factoryABI, factoryCode); err != nil {
		return nil, err
	}
	_, err = dev.Mine()
	return m, err
}

// An order sends one transaction.
type order func(context.Context) error

func (m *market) create(token0, token1 int, reserve0, reserve1 int64) order {
	return func(ctx context.Context) error {
		return m.factory.Send(ctx, m.dev.Accounts[0], "createPair", m.tokens[token0], m.tokens[token1], big.NewInt(reserve0), big.NewInt(reserve1))
	}
}

func (m *market) sell(pair, amount int64) order {
	return func(ctx context.Context) error {
		return m.factory.Send(ctx, m.dev.Accounts[1], "sell", big.NewInt(pair), big.NewInt(amount))
	}
}

// play drops some blocks, and then mines one for each list of orders.
func (m *market) play(drop uint64, blocks ...[]order) func(context.Context) (uint64, error) {
	return func(ctx context.Context) (head uint64, err error) {
		if drop > 0 {
			if err := m.dev.Fork(drop); err != nil {
				return 0, err
			}
		}
		for _, block := range blocks {
			for _, send := range block {
				if err := send(ctx); err != nil {
					return 0, err
				}
			}
			if head, err = m.dev.Mine(); err != nil {
				return 0, err
			}
		}
		return head, nil
	}
}

// demo creates pairs, trades on them, and forks the chain under the indexer.
func demo(ctx context.Context, a *app.App, chain chainsink.Task, m *market) error {
	const show = `
		SELECT p.block_number, '0x' || left(encode(pair, 'hex'), 8) AS pair, symbol0, decimals0, reserve0, reserve1
		FROM pairs p JOIN reserves USING (pair) ORDER BY 1;
		SELECT block_number, '0x' || left(encode(pair, 'hex'), 8) AS pair, amount0_in, amount1_out FROM swaps ORDER BY 1, log_index;`
	return a.Play(ctx, chain, show,
		app.Scene{Title: "Block 2 creates a pair and trades on it", Act: m.play(0,
			[]order{m.create(0, 1, 1000, 4000), m.sell(0, 250)})},
		app.Scene{Title: "Block 3 creates another, and block 4 trades on both", Act: m.play(0,
			[]order{m.create(1, 2, 500, 500)}, []order{m.sell(1, 125), m.sell(0, 750)})},
		app.Scene{Title: "The chain forks: blocks 3 and 4 are replaced, and the second pair never was", Act: m.play(2,
			nil, []order{m.sell(0, 350)}, nil)},
	)
}
