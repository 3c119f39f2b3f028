package main

import (
	"context"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/examples/internal/app"
)

var (
	devConfig    = evmtest.ChainConfig{BlockTime: 30 * time.Second}
	devContracts = deployment{service: common.HexToAddress("0xf1"), verifier: common.HexToAddress("0xf2")}
)

// demo ends payments in each way that there is, and forks the chain across an expiry.
func demo(ctx context.Context, a *app.App, chain chainsink.Task, dev *evmtest.Chain) error {
	scene := func(title string, act func()) app.Scene {
		return app.Scene{Title: title, Act: func(context.Context) (uint64, error) {
			act()
			return dev.Head().Number, nil
		}}
	}
	return a.Play(ctx, chain, `SELECT * FROM data_sets ORDER BY id`,
		scene("Epoch 1 creates three data sets", func() { dev.Mine(created(1), created(2), created(3)) }),
		scene("Epoch 2 ends the payment of set 1 at epoch 5, and terminates set 2", func() {
			dev.Mine(paymentEnds(1, 5), paymentEnds(2, 86_402), terminated(2))
		}),
		scene("Epoch 5 is a null round, and the payment of set 1 ends all the same", func() {
			dev.MineEmpty(2)
			dev.Skip(1)
			dev.MineEmpty(1)
		}),
		scene("The chain forks: a new epoch 4 moves that end to epoch 9, so the expiry is undone", func() {
			dev.Fork(2, []evmtest.Log{paymentEnds(1, 9)}, nil, nil, nil)
		}),
		scene("Epoch 8 deletes set 3, and at epoch 9 the payment of set 1 ends", func() {
			dev.Mine(deleted(3))
			dev.MineEmpty(1)
		}),
	)
}

// The logs below have the contracts' layout, with zeros for what the index does not read.

func created(id int64) evmtest.Log {
	const signature = "DataSetCreated(uint256,uint256,uint256,uint256,uint256,address,address,address,string[],string[])"
	// The last four words are the offsets and the lengths of two empty lists.
	return devLog(devContracts.service, signature, []int64{id, 0}, 0, 0, 0, 0, 0, 0, 8*32, 9*32, 0, 0)
}

func paymentEnds(id, epoch int64) evmtest.Log {
	return devLog(devContracts.service, "PDPPaymentTerminated(uint256,uint256,uint256)", []int64{id}, epoch, 0)
}

func terminated(id int64) evmtest.Log {
	return devLog(devContracts.service, "ServiceTerminated(address,uint256,uint256,uint256,uint256)", []int64{0, id}, 0, 0, 0)
}

func deleted(id int64) evmtest.Log {
	return devLog(devContracts.verifier, "DataSetDeleted(uint256,uint256)", []int64{id}, 0)
}

func devLog(contract common.Address, signature string, indexed []int64, data ...int64) evmtest.Log {
	log := evmtest.Log{Address: contract, Topics: []common.Hash{crypto.Keccak256Hash([]byte(signature))}}
	for _, n := range indexed {
		log.Topics = append(log.Topics, common.BigToHash(big.NewInt(n)))
	}
	for _, n := range data {
		log.Data = append(log.Data, common.BigToHash(big.NewInt(n)).Bytes()...)
	}
	return log
}
