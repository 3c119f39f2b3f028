package stellar_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/stellar"
)

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	source := stellar.NewSource(chainsink.RPC{
		URLs:    []string{os.Getenv("RPC_URL")},
		Network: "Public Global Stellar Network ; September 2015",
	})
	mints := chainsink.Index[stellar.Event]{
		Name:  "mints",
		Start: chainsink.Latest,
		Feed:  stellar.Events(stellar.Filter{Names: []string{"mint"}}),
		Destination: chainsink.InsertFunc[stellar.Event](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[stellar.Event]) error {
			var inserts pgx.Batch
			for _, event := range batch.Rows {
				inserts.Queue(`INSERT INTO mints (ledger, token) VALUES ($1, $2)`, event.Ledger, event.Contract)
			}
			return tx.SendBatch(ctx, &inserts).Close()
		}),
	}
	err = chainsink.Follow(ctx, chainsink.NewChain(chainsink.Config{Name: "stellar", DB: pool}, source, mints))
	log.Print(err)
}
