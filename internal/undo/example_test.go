package undo_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
	"github.com/chainsink/chainsink/internal/pgtest"
)

// These tests run the examples of docs/undo.md through the engine.

type deposit struct {
	block   uint64
	account string
	amount  int
}

// spendAndFork indexes two deposits, lets the host spend, and replaces the second deposit.
func spendAndFork(t *testing.T, ddl, spend string, index chainsink.Index[deposit]) (balance int, err error) {
	db, source := pgtest.New(t), &chainsinktest.Chain[int]{}
	_, err = db.Pool.Exec(t.Context(), ddl)
	require.NoError(t, err)
	index.Name = "deposits"
	index.Feed = chainsinktest.Feed(source, nil, func(h chainsink.Header, amount int) deposit { return deposit{h.Height, "a", amount} })
	chain := chainsink.NewChain(chainsink.Config{Name: "1", DB: db.Pool, Schema: db.Schema, Logger: slog.New(slog.DiscardHandler)}, source, index)

	source.Mine(100)
	source.Mine(20)
	require.NoError(t, chainsink.Converge(t.Context(), chain))
	_, err = db.Pool.Exec(t.Context(), spend)
	require.NoError(t, err)
	source.ForkAt(2)
	source.Mine(5)
	err = chainsink.Converge(t.Context(), chain)
	require.NoError(t, db.Pool.QueryRow(t.Context(), `SELECT balance FROM balances`).Scan(&balance))
	return balance, err
}

func TestHostWriteToAJournaledRowStopsTheEngine(t *testing.T) {
	t.Parallel()
	insert := func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[deposit]) error {
		for _, d := range batch.Rows {
			_, err := tx.Exec(ctx, `WITH logged AS (INSERT INTO deposits VALUES ($1))
				INSERT INTO balances VALUES ($2, $3) ON CONFLICT (account) DO UPDATE SET balance = balances.balance + $3`, d.block, d.account, d.amount)
			if err != nil {
				return err
			}
		}
		return nil
	}
	index := chainsink.Index[deposit]{
		Destination: chainsink.InsertFunc[deposit](insert),
		Undo: chainsink.Tables{
			chainsink.Rows{Table: "deposits", Height: "block_number"},
			chainsink.Journal{Table: "balances"},
		},
	}
	balance, err := spendAndFork(t, `CREATE TABLE deposits (block_number bigint); CREATE TABLE balances (account text PRIMARY KEY, balance numeric)`,
		`UPDATE balances SET balance = balance - 30`, index)
	var refusal *chainsink.TableError
	require.ErrorAs(t, err, &refusal)
	require.Contains(t, refusal.Table, "balances")
	require.Equal(t, 90, balance)
}

func TestLedgerKeepsTheHostsWrite(t *testing.T) {
	t.Parallel()
	const ledger = `
		CREATE TABLE ledger (
			account      text NOT NULL,
			amount       numeric NOT NULL,
			block_number bigint -- NULL in the application's own entries
		);
		CREATE INDEX ON ledger (block_number);
		CREATE VIEW balances AS SELECT account, sum(amount) AS balance FROM ledger GROUP BY account;`
	insert := func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[deposit]) error {
		for _, d := range batch.Rows {
			if _, err := tx.Exec(ctx, `INSERT INTO ledger VALUES ($1, $2, $3)`, d.account, d.amount, d.block); err != nil {
				return err
			}
		}
		return nil
	}
	index := chainsink.Index[deposit]{
		Destination: chainsink.InsertFunc[deposit](insert),
		Undo:        chainsink.Rows{Table: "ledger", Height: "block_number"},
	}
	balance, err := spendAndFork(t, ledger, `INSERT INTO ledger VALUES ('a', -30)`, index)
	require.NoError(t, err)
	require.Equal(t, 75, balance)
}
