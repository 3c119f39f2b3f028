package main

import (
	"log/slog"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/bitcoin/bitcointest"
	"github.com/chainsink/chainsink/examples/internal/apptest"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestMain(m *testing.M) { apptest.Main(m, main) }

// serve starts a fake node whose first block has the given height.
func serve(t testing.TB, format bitcoin.Format, first uint64, blocks ...[]byte) (*bitcointest.Node, string) {
	node := bitcointest.NewNode(format, first)
	require.NoError(t, node.Add(blocks...))
	server := httptest.NewServer(node)
	t.Cleanup(server.Close)
	return node, server.URL
}

func mine(miner *bitcointest.Miner, blocks, transactions int) [][]byte {
	raws := make([][]byte, blocks)
	for i := range raws {
		raws[i] = miner.Mine(transactions)
	}
	return raws
}

// A rig is the example's tables, and the settings that fill them.
type rig struct {
	*pgtest.DB
	t      testing.TB
	source *bitcoin.Source
	config chainsink.Config
	index  chainsink.Index[*block]
}

func newRig(t testing.TB, format bitcoin.Format, url string) *rig {
	db, log := pgtest.New(t), slog.New(slog.DiscardHandler)
	r := &rig{
		DB: db, t: t, index: newIndex(chainsink.Oldest, nil),
		source: bitcoin.NewSource(chainsink.RPC{URLs: []string{url}, Logger: log}, format),
		config: chainsink.Config{Name: "test", DB: db.Pool, Schema: db.Schema, Logger: log, MaxBufferBytes: bufferBytes},
	}
	t.Cleanup(r.source.Close)
	r.exec(schema)
	return r
}

func (r *rig) converge() error {
	return chainsink.Converge(r.t.Context(), chainsink.NewChain(r.config, r.source, r.index))
}

// sync indexes up to the head, and checks that the tables agree with each other.
func (r *rig) sync() *rig {
	r.t.Helper()
	require.NoError(r.t, r.converge())
	assert.Empty(r.t, r.rows(`
		WITH held AS (SELECT address, sum(value) FROM utxo_unspent WHERE address IS NOT NULL GROUP BY 1 HAVING sum(value) > 0),
			net AS (SELECT address, sum(credit - debit) FROM utxo_entries GROUP BY 1 HAVING sum(credit - debit) <> 0)
		(TABLE held EXCEPT TABLE utxo_balances) UNION (TABLE utxo_balances EXCEPT TABLE net) UNION (TABLE net EXCEPT TABLE held)`))
	return r
}

func (r *rig) exec(sql string, args ...any) {
	r.t.Helper()
	_, err := r.Pool.Exec(r.t.Context(), sql, args...)
	require.NoError(r.t, err)
}

// rows returns each row as text, such as "(1,abc)".
func (r *rig) rows(sql string, args ...any) []string {
	r.t.Helper()
	return pgtest.Column(r.t, r.Pool, "SELECT r::text FROM ("+sql+") r", args...)
}

// totals is the number of transactions, and the number and value of the unspent outputs.
func (r *rig) totals() string {
	return r.rows("SELECT (SELECT count(*) FROM utxo_transactions), count(*), sum(value) FROM utxo_unspent")[0]
}

// contents is each table's number of rows, and a checksum over all their columns.
func (r *rig) contents() map[string]string {
	sums := map[string]string{}
	for _, table := range []string{"blocks", "transactions", "outputs", "inputs", "entries", "unspent", "balances"} {
		sums[table] = r.rows("SELECT count(*), sum(hashtextextended(t::text, 0)) FROM utxo_" + table + " t")[0]
	}
	return sums
}
