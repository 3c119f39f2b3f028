package stellar_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/chainsink/chainsink/stellar"
	st "github.com/chainsink/chainsink/stellar/stellartest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestIndexingEvents(t *testing.T) {
	t.Parallel()
	db, chain := pgtest.New(t), new(st.Chain)
	_, err := db.Pool.Exec(t.Context(), `CREATE TABLE seen (ledger bigint PRIMARY KEY)`)
	require.NoError(t, err)
	emit := func(ledgers int) {
		for range ledgers {
			chain.CloseLedger(st.Emit(first, st.Vec()), st.Emit(st.Contract("other"), st.Vec()))
		}
	}
	_, node := serve(t, chain, st.Config{Retention: 80, MaxLedgers: 9})
	converge := func(contracts ...string) error {
		config := chainsink.Config{Name: "stellar", DB: db.Pool, Schema: db.Schema, Logger: slog.New(slog.DiscardHandler)}
		source := connect(t, chainsink.RPC{URLs: []string{node.URL}})
		return chainsink.Converge(t.Context(), chainsink.NewChain(config, source, chainsink.Index[stellar.Event]{
			Name: "seen", Start: chainsink.Oldest, Feed: stellar.Events(stellar.Filter{Contracts: contracts}),
			Destination: chainsink.InsertFunc[stellar.Event](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[stellar.Event]) error {
				var inserts pgx.Batch
				for _, event := range batch.Rows {
					inserts.Queue(`INSERT INTO seen VALUES ($1)`, event.Ledger)
				}
				return tx.SendBatch(ctx, &inserts).Close()
			}),
		}))
	}

	emit(99)
	require.NoError(t, converge(first, second))
	emit(10)
	require.NoError(t, converge(second, first, first), "the order of a filter does not matter")
	var seen string
	require.NoError(t, db.Pool.QueryRow(t.Context(), `SELECT concat_ws(' ', min(ledger), max(ledger), count(*)) FROM seen`).Scan(&seen))
	assert.Equal(t, "31 110 80", seen)

	assert.ErrorAs(t, converge(first), new(*chainsink.MismatchError))
	emit(100)
	assert.ErrorIs(t, converge(first, second), chainsink.ErrPruned)
	node.Configure(func(c *st.Config) { c.Passphrase = mainnet })
	assert.ErrorContains(t, converge(first, second), "network mismatch")
}
