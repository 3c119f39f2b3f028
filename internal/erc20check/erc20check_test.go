package erc20check_test

import (
	"errors"
	"math/big"
	"testing"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/internal/erc20check"
	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestEveryKindOfWrongRowIsFound(t *testing.T) {
	t.Parallel()
	token, alice, bob, carol := common.Address{1}, common.Address{2}, common.Address{3}, common.Address{4}
	large := new(big.Int).Lsh(big.NewInt(1), 183)
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	chain.Mine(evmtest.Transfer(token, alice, bob, large), evmtest.Transfer(token, carol, carol, big.NewInt(1)))
	chain.Mine(evmtest.Transfer(token, bob, alice, big.NewInt(7)))

	ctx, db := t.Context(), pgtest.New(t).Pool
	_, err := db.Exec(ctx, `
		CREATE TABLE erc20_transfers (block_number bigint, log_index bigint, block_time timestamptz,
			tx_hash bytea, token bytea, sender bytea, recipient bytea, amount numeric);
		CREATE TABLE erc20_balances (token bytea, holder bytea, balance numeric)`)
	require.NoError(t, err)
	for _, log := range chain.Logs() {
		_, err := db.Exec(ctx, `INSERT INTO erc20_transfers VALUES ($1, $2, to_timestamp($3::bigint), $4, $5, $6, $7, $8)`,
			log.BlockNumber, log.Index, log.BlockTimestamp, log.TxHash[:], token[:],
			log.Topics[1][12:], log.Topics[2][12:], new(big.Int).SetBytes(log.Data).String())
		require.NoError(t, err)
	}
	_, err = db.Exec(ctx, `INSERT INTO erc20_balances
		SELECT token, holder, sum(change) FROM erc20_transfers, LATERAL (VALUES (sender, -amount), (recipient, amount)) AS v (holder, change)
		GROUP BY 1, 2`)
	require.NoError(t, err)

	checkAfter := func(damage string) error {
		tx, err := db.Begin(ctx)
		require.NoError(t, err)
		defer func() { require.NoError(t, tx.Rollback(ctx)) }()
		_, err = tx.Exec(ctx, damage)
		require.NoError(t, err)
		return errors.Join(
			erc20check.Transfers(ctx, tx, erc20check.ExampleTransfers, chain.Blocks()),
			erc20check.Balances(ctx, tx, erc20check.ExampleBalances, chain.Blocks()))
	}
	require.NoError(t, checkAfter("SELECT"))
	for damage, want := range map[string]string{
		"UPDATE erc20_transfers SET block_number = 3 WHERE block_number = 2":         "wrong transfer",
		"UPDATE erc20_transfers SET log_index = 2 WHERE log_index = 1":               "wrong transfer",
		"UPDATE erc20_transfers SET block_time = block_time + '1 second'":            "wrong transfer",
		"UPDATE erc20_transfers SET tx_hash = tx_hash || '\\x00'::bytea":             "wrong transfer",
		"UPDATE erc20_transfers SET token = sender":                                  "wrong transfer",
		"UPDATE erc20_transfers SET sender = recipient":                              "wrong transfer",
		"UPDATE erc20_transfers SET recipient = sender":                              "wrong transfer",
		"UPDATE erc20_transfers SET amount = amount + 1 WHERE amount > 7":            "wrong transfer",
		"DELETE FROM erc20_transfers WHERE log_index = 1":                            "wrong transfer",
		"DELETE FROM erc20_transfers WHERE block_number = 2":                         "missing transfer",
		"INSERT INTO erc20_transfers SELECT * FROM erc20_transfers WHERE amount = 7": "extra transfer",
		"UPDATE erc20_balances SET balance = abs(balance)":                           "wrong balance",
		"DELETE FROM erc20_balances WHERE balance = 0":                               "missing balance",
		"INSERT INTO erc20_balances SELECT * FROM erc20_balances WHERE balance = 0":  "extra balance",
	} {
		assert.ErrorContains(t, checkAfter(damage), want, damage)
	}
}
