package evm_test

import (
	"context"
	"net/http"
	"os"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
)

func ExampleLogs() {
	type approval struct {
		block uint64
		owner common.Address
	}
	filter := evm.LogFilter{
		Addresses: []common.Address{common.HexToAddress("0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48")},
		Topics:    [][]common.Hash{{crypto.Keccak256Hash([]byte("Approval(address,address,uint256)"))}},
	}
	feed := evm.Logs(filter, func(log *evm.Log) (approval, bool, error) {
		if len(log.Topics) != 3 {
			return approval{}, false, nil // The same signature with another layout.
		}
		return approval{log.BlockNumber, common.BytesToAddress(log.Topics[1][:])}, true, nil
	})

	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		panic(err)
	}
	defer pool.Close()
	source := evm.NewSource(chainsink.RPC{URLs: []string{os.Getenv("RPC_URL")}, Network: "1"})
	defer source.Close()

	err = chainsink.Follow(ctx, chainsink.NewChain(chainsink.Config{Name: "1", DB: pool}, source, chainsink.Index[approval]{
		Name: "approvals", Start: chainsink.Latest, Feed: feed,
		Undo: chainsink.Rows{Table: "approvals", Height: "block"},
		Destination: chainsink.InsertFunc[approval](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[approval]) error {
			var statements pgx.Batch
			for _, row := range batch.Rows {
				statements.Queue(`INSERT INTO approvals (block, owner) VALUES ($1, $2)`, row.block, row.owner[:])
			}
			return tx.SendBatch(ctx, &statements).Close()
		}),
	}))
	if err != nil {
		panic(err)
	}
}

func ExampleNewSource() {
	source := evm.NewSource(chainsink.RPC{
		URLs: []string{os.Getenv("RPC_URL"), os.Getenv("WEBSOCKET_URL")},
		Endpoints: []chainsink.Endpoint{{
			URL:       os.Getenv("BACKUP_URL"),
			Header:    http.Header{"Authorization": {"Bearer " + os.Getenv("BACKUP_KEY")}},
			RateLimit: 25,
		}},
		Network: "1",
	})
	defer source.Close()
}
