package devchain_test

import (
	"math/big"
	"testing"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/devchain"
)

func start(t *testing.T, config devchain.Config) *devchain.Chain {
	t.Helper()
	chain, err := devchain.Start(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, chain.Close()) })
	return chain
}

func dial(t *testing.T, url string) *ethclient.Client {
	t.Helper()
	client, err := ethclient.DialContext(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func mine(t *testing.T, chain *devchain.Chain) {
	t.Helper()
	_, err := chain.Mine()
	require.NoError(t, err)
}

func TestForkDropsLogs(t *testing.T) {
	t.Parallel()
	chain := start(t, devchain.Config{})
	client := dial(t, chain.URL)
	amounts := func() (amounts []int64) {
		logs, err := client.FilterLogs(t.Context(), ethereum.FilterQuery{})
		require.NoError(t, err)
		for _, log := range logs {
			amounts = append(amounts, new(big.Int).SetBytes(log.Data).Int64())
		}
		return amounts
	}
	token, err := chain.DeployToken(t.Context(), chain.Accounts[0], big.NewInt(1000))
	require.NoError(t, err)
	mine(t, chain)
	for round := range int64(10) {
		// Each transfer needs the one before it.
		for i := range int64(4) {
			require.NoError(t, token.Send(t.Context(), chain.Accounts[i], "transfer", chain.Accounts[i+1], big.NewInt(round+4-i)))
			if i == 2 {
				mine(t, chain)
			}
		}
		mine(t, chain)
		require.Equal(t, []int64{1000, round + 4, round + 3, round + 2, round + 1}, amounts())
		require.NoError(t, chain.Fork(2))
		mine(t, chain)
		require.Equal(t, []int64{1000}, amounts())
	}
	assert.Error(t, chain.Fork(chain.Head()+1))
	assert.ErrorContains(t, client.Client().Call(nil, "debug_traceBlockByNumber", "0x1"), "does not exist")
}

func TestHeadsAndTraces(t *testing.T) {
	t.Parallel()
	chain := start(t, devchain.Config{Debug: true})
	heads := make(chan *types.Header)
	subscription, err := dial(t, chain.WebsocketURL).SubscribeNewHead(t.Context(), heads)
	require.NoError(t, err)
	defer subscription.Unsubscribe()

	tx, err := chain.Send(t.Context(), chain.Accounts[0], chain.Accounts[1], big.NewInt(5), nil)
	require.NoError(t, err)
	mine(t, chain)
	var trace struct{ Type, Value string }
	require.NoError(t, dial(t, chain.URL).Client().Call(&trace, "debug_traceTransaction", tx.Hash(), map[string]string{"tracer": "callTracer"}))
	assert.Equal(t, "CALL 0x5", trace.Type+" "+trace.Value)
	assert.Equal(t, uint64(1), (<-heads).Number.Uint64())
}
