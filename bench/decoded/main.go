// Command decoded does the job of the erc20 example with no decoder of its own, as a peer in the
// benchmark. Its argument is "typed" for a struct from evm.Events, or "table" for package eventtable.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"strconv"

	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/eventtable"
)

// The columns have the example's names, but for the token's.
const signature = "Transfer(address indexed sender, address indexed recipient, uint256 amount)"

type transfer struct {
	*evm.Log
	Sender, Recipient common.Address
	Amount            uint256.Int
}

func main() {
	if err := run(context.Background(), os.Args[len(os.Args)-1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, mode string) error {
	last, err := strconv.ParseUint(os.Getenv("END_BLOCK"), 10, 64)
	if err != nil {
		return err
	}
	config, err := pgxpool.ParseConfig(os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	config.MaxConns = max(config.MaxConns, 8) // as in the examples
	db, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer db.Close()

	token := os.Getenv("TOKEN")
	table, err := eventtable.New(eventtable.Config{EventFilter: evm.EventFilter{Event: signature, Addresses: []string{token}}})
	if err != nil {
		return err
	}
	if _, err := table.Create(ctx, db); err != nil {
		return err
	}
	var index chainsink.Registration
	switch mode {
	case "table":
		ready := table.Index()
		ready.Start, ready.Stop = 1, &last
		index = ready
	case "typed":
		index = chainsink.Index[transfer]{
			Name: "transfer", Start: 1, Stop: &last, Feed: evm.Events[transfer](signature, token),
			Destination:      chainsink.InsertFunc[transfer](insert),
			Undo:             chainsink.Rows{Table: "transfer", Height: "block_number"},
			OrderIndependent: true,
		}
	default:
		return errors.New("the argument must be typed or table")
	}
	source := evm.NewSource(chainsink.RPC{URLs: []string{os.Getenv("RPC_URL")}})
	defer source.Close()
	return chainsink.Converge(ctx, chainsink.NewChain(chainsink.Config{Name: "1337", DB: db}, source, index))
}

func insert(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[transfer]) error {
	columns := []string{"block_number", "log_index", "log_repeat", "block_time", "tx_hash", "log_address", "sender", "recipient", "amount"}
	return bulk.Copy(ctx, tx, "transfer", columns, batch.Rows, func(w *bulk.Row, t *transfer) {
		w.Uint64(t.BlockNumber)
		w.Uint64(t.Index)
		w.Int64(int64(t.Repeat))
		w.Time(t.BlockTime)
		w.Bytes(t.TxHash[:])
		w.Bytes(t.Address[:])
		w.Bytes(t.Sender[:])
		w.Bytes(t.Recipient[:])
		w.Uint256(&t.Amount)
	})
}
