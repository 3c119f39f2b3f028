package bitcoin_test

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/bulk"
)

type Payment struct {
	Height  uint64
	TxID    chainsink.Hash
	Address string
	Value   int64
}

// An index of every payment to an address, from the head on.
func Example() {
	feed := bitcoin.Blocks(func(_ context.Context, block chainsink.Block[*bitcoin.Block], rows []Payment) ([]Payment, error) {
		for _, tx := range block.Data.Txs {
			for _, out := range tx.TxOut {
				if address := block.Data.Address(out.PkScript); address != "" {
					rows = append(rows, Payment{block.Height, bitcoin.Display(tx.ID), address, out.Value})
				}
			}
		}
		return rows, nil
	})
	insert := func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[Payment]) error {
		return bulk.Copy(ctx, tx, "payments", []string{"height", "txid", "address", "value"}, batch.Rows, func(w *bulk.Row, p *Payment) {
			w.Uint64(p.Height)
			w.Bytes(p.TxID[:])
			w.Text(p.Address)
			w.Int64(p.Value)
		})
	}
	payments := chainsink.Index[Payment]{
		Name: "payments", Start: chainsink.Latest, Feed: feed,
		Destination: chainsink.InsertFunc[Payment](insert),
		Undo:        chainsink.Rows{Table: "payments", Height: "height"},
	}

	follow := func(ctx context.Context, pool *pgxpool.Pool) error {
		source := bitcoin.NewSource(chainsink.RPC{URLs: []string{"http://user:password@127.0.0.1:8332"}}, bitcoin.Bitcoin{})
		defer source.Close()
		return chainsink.Follow(ctx, chainsink.NewChain(chainsink.Config{Name: "bitcoin", DB: pool}, source, payments))
	}
	_ = follow // for the host to call with its own pool
}
