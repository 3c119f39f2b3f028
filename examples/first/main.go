package main

import (
	"context"
	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"log"
	"math/big"
	"os"
)

func main() {
	type Transfer struct {
		*evm.Log
		From, To [20]byte
		Value    *big.Int
	}
	usdc := chainsink.Index[Transfer]{
		Name: "usdc", Start: chainsink.Latest, Undo: chainsink.Rows{Table: "usdc", Height: "block"},
		Feed: evm.Events[Transfer]("Transfer(address indexed from, address indexed to, uint256 value)", "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"),
		Destination: chainsink.InsertFunc[Transfer](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[Transfer]) error {
			var inserts pgx.Batch
			for _, t := range batch.Rows {
				inserts.Queue(`INSERT INTO usdc VALUES ($1, $2, $3, $4, $5)`, t.BlockNumber, t.Index, t.From[:], t.To[:], t.Value.String())
			}
			return tx.SendBatch(ctx, &inserts).Close()
		}),
	}
	ctx, node := context.Background(), evm.NewSource(chainsink.RPC{URLs: []string{os.Getenv("RPC_URL")}})
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err == nil {
		_, err = pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS usdc (block bigint, log bigint, sender bytea, recipient bytea, value numeric, PRIMARY KEY (block, log))`)
	}
	if err == nil {
		err = chainsink.Follow(ctx, chainsink.NewChain(chainsink.Config{Name: "1", DB: pool}, node, usdc))
	}
	log.Fatal(err)
}
