package eventtable_test

import (
	"context"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/eventtable"
)

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		panic(err)
	}
	defer pool.Close()
	source := evm.NewSource(chainsink.RPC{URLs: []string{os.Getenv("RPC_URL")}})
	defer source.Close()

	table, err := eventtable.New(eventtable.Config{
		EventFilter: evm.EventFilter{
			Event:     "Transfer(address indexed from, address indexed to, uint256 value)",
			Addresses: []string{"0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"},
		},
		Indexes: []string{"to"},
	})
	if err != nil {
		panic(err)
	}
	if _, err := table.Create(ctx, pool); err != nil {
		panic(err)
	}
	index := table.Index()
	index.Start = chainsink.Latest
	err = chainsink.Follow(ctx, chainsink.NewChain(chainsink.Config{Name: "1", DB: pool}, source, index))
	fmt.Println(err)
}

func ExampleTable_SQL() {
	table, err := eventtable.New(eventtable.Config{EventFilter: evm.EventFilter{Event: "URI(string value, uint256 indexed tokenID)"}})
	if err != nil {
		panic(err)
	}
	fmt.Print(table.SQL())
	// Output:
	// CREATE TABLE IF NOT EXISTS "uri" (
	// 	"block_number" bigint NOT NULL,
	// 	"log_index" bigint NOT NULL,
	// 	"block_time" timestamptz NOT NULL,
	// 	"log_repeat" integer NOT NULL,
	// 	"tx_hash" bytea NOT NULL,
	// 	"log_address" bytea NOT NULL,
	// 	"value" text NOT NULL,
	// 	"token_id" numeric NOT NULL,
	// 	"raw_data" bytea,
	// 	PRIMARY KEY (block_number, log_index, log_repeat)
	// );
}
