package main

import (
	"fmt"
	"math"
	"math/big"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/examples/internal/apptest"
	"github.com/chainsink/chainsink/internal/devchain"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestMain(m *testing.M) { apptest.Main(m, main) }

func TestDemo(t *testing.T) {
	t.Parallel()
	out := apptest.Succeed(t)
	_, fork, _ := strings.Cut(out, "The chain forks")
	assert.Contains(t, fork, "undid a reorg", out)
	assert.Regexp(t, `(?m)^- +3 .* 50\n- +4 .* 75\n- +4 .* 5\n\+ +3 .* 120\n\+ +5 .* 40\n\z`, fork)
}

func TestTablesEqualGethsAfterAFork(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	dev, err := devchain.Start(devchain.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	owner := dev.Accounts[0]
	token, err := dev.DeployToken(t.Context(), owner, new(big.Int).Lsh(big.NewInt(1), 255))
	require.NoError(t, err)
	_, err = dev.Mine()
	require.NoError(t, err)

	// Each round pays a holder whom the next round's fork removes again.
	for round, holder := range dev.Accounts[1:4] {
		if round > 0 {
			require.NoError(t, dev.Fork(2))
		}
		for _, to := range []common.Address{dev.Accounts[7], owner, holder} {
			require.NoError(t, token.Send(t.Context(), owner, "approve", to, big.NewInt(1)))
			require.NoError(t, token.Send(t.Context(), owner, "transfer", to, big.NewInt(int64(10+round))))
			_, err = dev.Mine()
			require.NoError(t, err)
		}
		apptest.Succeed(t, "-rpc", dev.URL, "-db", db.URL, "-balances", "-token", token.Address.Hex(), "-to", fmt.Sprint(dev.Head()))

		logs, err := dev.Client.FilterLogs(t.Context(), ethereum.FilterQuery{Topics: [][]common.Hash{{token.ABI.Events["Transfer"].ID}}})
		require.NoError(t, err)
		require.Len(t, logs, 4+round)
		var transfers, balances []string
		for _, log := range logs {
			header, err := dev.Client.HeaderByHash(t.Context(), log.BlockHash)
			require.NoError(t, err)
			transfers = append(transfers, fmt.Sprintf(`%d %d %d \x%x \x%x \x%x \x%x %s`, log.BlockNumber, log.Index, header.Time,
				log.TxHash, log.Address, log.Topics[1][12:], log.Topics[2][12:], new(big.Int).SetBytes(log.Data)))
		}
		assert.Equal(t, transfers, pgtest.Column(t, db.Pool, `SELECT concat_ws(' ', block_number, log_index, extract(epoch FROM block_time)::bigint,
			tx_hash, token, sender, recipient, amount) FROM erc20_transfers ORDER BY block_number, log_index`))

		for _, account := range []common.Address{owner, dev.Accounts[7], holder} {
			call, err := token.ABI.Pack("balanceOf", account)
			require.NoError(t, err)
			balance, err := dev.Client.CallContract(t.Context(), ethereum.CallMsg{To: &token.Address, Data: call}, nil)
			require.NoError(t, err)
			balances = append(balances, fmt.Sprintf(`\x%x %s`, account, new(big.Int).SetBytes(balance)))
		}
		assert.ElementsMatch(t, balances, pgtest.Column(t, db.Pool, `SELECT concat_ws(' ', holder, balance) FROM erc20_balances WHERE balance >= 0`))
	}
}

func TestOddLogs(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	token, other, a, b, c := common.Address{1}, common.Address{2}, common.Address{0xa}, common.Address{0xb}, common.Address{0xc}
	largest := common.MaxHash.Big()
	spoilt := func(spoil func(*evmtest.Log)) evmtest.Log {
		log := evmtest.Transfer(token, a, b, big.NewInt(1))
		spoil(&log)
		return log
	}
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	chain.Mine(
		evmtest.Transfer(token, a, b, largest),
		spoilt(func(l *evmtest.Log) { l.Topics, l.Data = append(l.Topics, common.Hash{31: 1}), nil }), // ERC-721
		spoilt(func(l *evmtest.Log) { l.Topics = append(l.Topics, common.Hash{}) }),
		spoilt(func(l *evmtest.Log) { l.Topics, l.Data = l.Topics[:1], make([]byte, 96) }),
		spoilt(func(l *evmtest.Log) { l.Data = l.Data[:31] }),
		spoilt(func(l *evmtest.Log) { l.Data = append(l.Data, l.Data...) }),
		spoilt(func(l *evmtest.Log) { l.Topics[1][11] = 1 }),
		spoilt(func(l *evmtest.Log) { l.Topics[2][0] = 1 }),
		evmtest.Transfer(token, a, b, largest),
		evmtest.Transfer(token, c, c, big.NewInt(7)),
		evmtest.Transfer(other, b, a, big.NewInt(3)),
	)
	node := evmtest.Start(t, chain, evmtest.Config{LogIndexPerTx: true})
	apptest.Succeed(t, "-rpc", node.URL, "-db", db.URL, "-balances", "-to", "1")

	assert.Equal(t, []string{"0 " + largest.String(), "0 " + largest.String(), "0 7", "0 3"},
		pgtest.Column(t, db.Pool, "SELECT concat_ws(' ', log_index, amount) FROM erc20_transfers ORDER BY log_repeat"))
	twice := new(big.Int).Lsh(largest, 1).String()
	assert.Equal(t, []string{"1 10 -" + twice, "1 11 " + twice, "1 12 0", "2 10 3", "2 11 -3"}, pgtest.Column(t, db.Pool,
		"SELECT concat_ws(' ', get_byte(token, 0), get_byte(holder, 0), balance) FROM erc20_balances ORDER BY token, holder"))

	require.NoError(t, pgx.BeginFunc(t.Context(), db.Pool, func(tx pgx.Tx) error {
		return insertTransfers(t.Context(), tx, chainsink.Batch[transfer]{Rows: []transfer{{block: 2, logIndex: math.MaxUint32}}})
	}))
	assert.Equal(t, []string{"4294967295"}, pgtest.Column(t, db.Pool, "SELECT log_index::text FROM erc20_transfers WHERE block_number = 2"))
}

func TestBadAddressesAndNodes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for want, args := range map[string][]string{
		"not an address": {"-token", "0x1234"},
		"URL":            {"-rpc", "secret", "-db", db.URL},
		"before -to":     {"-to", "99", "-db", db.URL},
	} {
		out, err := apptest.Run(t, args...)
		assert.Error(t, err)
		assert.Regexp(t, `(?m)^erc20: .*`+want+`.*\n\z`, out)
		assert.NotContains(t, out, "secret")
	}
}

func TestAWrongChecksumIsOnlyWarnedOf(t *testing.T) {
	t.Parallel()
	node := evmtest.Start(t, evmtest.NewChain(evmtest.ChainConfig{}), evmtest.Config{})
	out := apptest.Succeed(t, "-rpc", node.URL, "-db", pgtest.New(t).URL, "-to", "0", "-token", "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB49")
	assert.Contains(t, out, "wrong checksum")
}

func TestResetStartsOverWithOtherFlags(t *testing.T) {
	t.Parallel()
	db, chain := pgtest.New(t), mintingChain(5)
	args := []string{"-rpc", evmtest.Start(t, chain, evmtest.Config{}).URL, "-db", db.URL, "-balances", "-to", "5"}
	apptest.Succeed(t, args...)

	args = append(args, "-from", "latest")
	out, err := apptest.Run(t, args...)
	require.Error(t, err)
	assert.Regexp(t, `start mismatch.*-reset`, out)
	assert.Equal(t, []string{"5", "5"}, pgtest.Column(t, db.Pool, minted))

	apptest.Succeed(t, append(args, "-reset")...)
	apptest.Succeed(t, args...)
	assert.Equal(t, []string{"1", "1"}, pgtest.Column(t, db.Pool, minted))
}

// mintingChain has a transfer of one unit in each block after genesis.
func mintingChain(blocks int) *evmtest.Chain {
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	for range blocks {
		chain.Mine(evmtest.Transfer(common.Address{1}, common.Address{}, common.Address{2}, big.NewInt(1)))
	}
	return chain
}

// minted is the total of such a chain's transfers, by each table.
const minted = `SELECT sum(amount)::text FROM erc20_transfers UNION ALL SELECT max(balance)::text FROM erc20_balances`

func TestBalancesAddedLaterStartWithTheTransfers(t *testing.T) {
	t.Parallel()
	db, chain := pgtest.New(t), mintingChain(9)
	node := evmtest.Start(t, chain, evmtest.Config{SyncedTo: 5})
	apptest.Succeed(t, "-rpc", node.URL, "-db", db.URL, "-from", "latest", "-to", "5")
	node.Configure(func(c *evmtest.Config) { c.SyncedTo = 0 })
	apptest.Succeed(t, "-rpc", node.URL, "-db", db.URL, "-from", "latest", "-to", "9", "-balances")
	assert.Equal(t, []string{"5", "5"}, pgtest.Column(t, db.Pool, minted))
}
