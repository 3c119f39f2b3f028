package bulk_test

import (
	"context"
	"time"

	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
)

func ExampleCopy() {
	type Deposit struct {
		Block  uint64
		Time   time.Time
		Owner  [20]byte
		Amount uint256.Int
	}
	insert := func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[Deposit]) error {
		columns := []string{"block_number", "block_time", "owner", "amount"}
		return bulk.Copy(ctx, tx, "deposits", columns, batch.Rows, func(w *bulk.Row, d *Deposit) {
			w.Uint64(d.Block)
			w.Time(d.Time)
			w.Bytes(d.Owner[:])
			w.Uint256(&d.Amount)
		})
	}
	_ = chainsink.Index[Deposit]{Name: "deposits", Destination: chainsink.InsertFunc[Deposit](insert)}
}

func ExampleStream() {
	type Payment struct {
		ID      [32]byte
		Outputs []int64
	}
	insert := func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[Payment]) error {
		return bulk.Stream(ctx, tx, "outputs", []string{"payment", "value"}, func(w *bulk.Row) error {
			for _, payment := range batch.Rows {
				for _, value := range payment.Outputs {
					w.Bytes(payment.ID[:])
					w.Int64(value)
					if err := w.End(); err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	_ = chainsink.Index[Payment]{Name: "outputs", Destination: chainsink.InsertFunc[Payment](insert)}
}
