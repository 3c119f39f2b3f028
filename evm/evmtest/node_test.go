package evmtest_test

import (
	"encoding/json"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	token, otherToken = common.Address{1}, common.Address{2}
	alice, bob        = common.Address{0xa}, common.Address{0xb}
)

func transfer(amount int64) evmtest.Log {
	return evmtest.Transfer(token, alice, bob, big.NewInt(amount))
}

// tenBlocks returns a chain with one transfer in each of the blocks 1 to 10.
func tenBlocks() *evmtest.Chain {
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	for i := range int64(10) {
		chain.Mine(transfer(i))
	}
	return chain
}

// dial connects go-ethereum's own client, which is strict about what a node sends.
func dial(t *testing.T, url string) *ethclient.Client {
	client, err := ethclient.DialContext(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func call(id int, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":[%s]}`, id, method, params)
}

func blockAt(tag string) string { return call(1, "eth_getBlockByNumber", `"`+tag+`",false`) }

func logsIn(from, to int) string {
	return call(1, "eth_getLogs", fmt.Sprintf(`{"fromBlock":"%#x","toBlock":"%#x"}`, from, to))
}

func headBatch(size int) string {
	calls := make([]string, size)
	for i := range calls {
		calls[i] = call(i, "eth_blockNumber", "")
	}
	return "[" + strings.Join(calls, ",") + "]"
}

func post(t *testing.T, node *evmtest.Node, body string) (status int, reply string) {
	response, err := http.Post(node.URL, "application/json", strings.NewReader(body))
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.True(t, json.Valid(text), "%s", text)
	return response.StatusCode, string(text)
}

// heads returns the ids and results of a batch of eth_blockNumber, in the order of the reply.
func heads(t *testing.T, node *evmtest.Node, size int) (ids []int, results []string) {
	_, text := post(t, node, headBatch(size))
	var replies []struct {
		ID     int
		Result string
	}
	require.NoError(t, json.Unmarshal([]byte(text), &replies))
	for _, reply := range replies {
		ids, results = append(ids, reply.ID), append(results, reply.Result)
	}
	return ids, results
}

func TestLogsMatchTheChain(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	second := evmtest.Transfer(otherToken, bob, alice, big.NewInt(2))
	second.SameTx = true
	chain.Mine(transfer(1), second, transfer(3))
	chain.MineEmpty(2)
	chain.Mine(evmtest.Log{Address: token, Topics: []common.Hash{}, Data: []byte{}})
	all := chain.Logs()
	require.Len(t, all, 4)
	assert.Equal(t, all[0].TxHash, all[1].TxHash)
	assert.NotEqual(t, all[1].TxHash, all[2].TxHash)

	node := evmtest.Start(t, chain, evmtest.Config{})
	client := dial(t, node.URL)
	check := func(want []types.Log, query ethereum.FilterQuery) {
		got, err := client.FilterLogs(t.Context(), query)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for range 2 {
		check(all, ethereum.FilterQuery{})
		check(all[3:], ethereum.FilterQuery{FromBlock: big.NewInt(2), ToBlock: big.NewInt(4)})
		check(all[:3], ethereum.FilterQuery{BlockHash: &chain.At(1).Hash})
		check(all[1:2], ethereum.FilterQuery{Addresses: []common.Address{otherToken}})
		check([]types.Log{all[0], all[2]}, ethereum.FilterQuery{Topics: [][]common.Hash{nil, {{9}, all[0].Topics[1]}}})
		node.Prerender()
	}
	assert.Equal(t, 10, node.Calls("eth_getLogs"))

	block, err := client.BlockByNumber(t.Context(), big.NewInt(1))
	require.NoError(t, err)
	assert.Len(t, block.Transactions(), 2)
	assert.Equal(t, chain.At(0).Hash, block.ParentHash())
	assert.Equal(t, all[0].BlockTimestamp, block.Time())
	assert.Equal(t, types.CreateBloom(&types.Receipt{Logs: []*types.Log{&all[0], &all[1], &all[2]}}), block.Bloom())
}

func TestForks(t *testing.T) {
	t.Parallel()
	for replacements := range 5 {
		chain := tenBlocks()
		old := chain.Head()
		node := evmtest.Start(t, chain, evmtest.Config{})
		client := dial(t, node.URL)

		head := chain.Fork(3, make([][]evmtest.Log, replacements)...)
		assert.EqualValues(t, 7+replacements, head.Number)
		assert.NotEqual(t, old, chain.At(10))
		logs, err := client.FilterLogs(t.Context(), ethereum.FilterQuery{})
		require.NoError(t, err)
		assert.Len(t, logs, 7)

		orphan := ethereum.FilterQuery{BlockHash: &old.Hash}
		logs, err = client.FilterLogs(t.Context(), orphan)
		require.NoError(t, err)
		assert.Equal(t, old.Logs(), logs)
		node.Configure(func(c *evmtest.Config) { c.ForgetOrphans = true })
		_, err = client.FilterLogs(t.Context(), orphan)
		assert.ErrorContains(t, err, "unknown block")

		chain.SetHead(old)
		assert.Equal(t, tenBlocks().Logs(), chain.Logs())
	}
}

func TestQuirks(t *testing.T) {
	t.Parallel()
	type config = evmtest.Config
	limit := func(n int) evmtest.Limit { return evmtest.Limit{Max: n} }
	unknownHash := call(1, "eth_getLogs", `{"blockHash":"`+common.Hash{1}.Hex()+`"}`)
	for name, test := range map[string]struct {
		config        config
		request, want string
	}{
		"hex time":             {config{}, logsIn(1, 1), `"blockTimestamp":"0x6592008c"`},
		"number time":          {config{Timestamps: evmtest.TimestampNumber}, logsIn(1, 1), `"blockTimestamp":1704067212,`},
		"zero time":            {config{Timestamps: evmtest.TimestampZero}, logsIn(1, 1), `"blockTimestamp":"0x0"`},
		"no time":              {config{Timestamps: evmtest.TimestampAbsent}, logsIn(1, 1), `"blockHash":"0x\w+","logIndex"`},
		"index in block":       {config{}, logsIn(13, 13), `"logIndex":"0x0".*"logIndex":"0x1"`},
		"index in transaction": {config{LogIndexPerTx: true}, logsIn(13, 13), `"logIndex":"0x0".*"logIndex":"0x0"`},
		"null round":           {config{}, blockAt("0xc"), `"code":12,.*null round \(12\)","data":12`},
		"old null round":       {config{NullRounds: evmtest.NullRoundOldError}, blockAt("0xc"), `"code":1,.*null round"}`},
		"null round as null":   {config{NullRounds: evmtest.NullRoundNull}, blockAt("0xc"), `"result":null`},
		"previous block":       {config{NullRounds: evmtest.NullRoundPrevious}, blockAt("0xc"), `"number":"0xa"`},
		"future block":         {config{}, blockAt("0xe"), `"result":null`},
		"no finality":          {config{}, blockAt("finalized"), `finalized block not found`},
		"finalized":            {config{FinalityDepth: 5}, blockAt("finalized"), `"number":"0x8"`},
		"earliest":             {config{Oldest: 4}, blockAt("earliest"), `"number":"0x4"`},
		"pruned block":         {config{Oldest: 4}, blockAt("0x3"), `"code":4444`},
		"pruned logs":          {config{Oldest: 4}, logsIn(3, 5), `"code":4444`},
		"silently pruned":      {config{Oldest: 4, ShortLogs: true}, logsIn(1, 3), `"result":\[\]`},
		"syncing":              {config{SyncedTo: 2}, blockAt("latest"), `"number":"0x2"`},
		"past the head":        {config{Lags: []uint64{5}}, logsIn(9, 10), `beyond current head`},
		"silently past it":     {config{Lags: []uint64{5}, ShortLogs: true}, logsIn(9, 10), `"result":\[\]`},
		"unknown hash":         {config{}, unknownHash, `unknown block`},
		"silent unknown hash":  {config{EmptyForUnknownHash: true}, unknownHash, `"result":\[\]`},
		"range at the limit":   {config{Range: limit(3)}, logsIn(1, 3), `"result"`},
		"range":                {config{Range: limit(3)}, logsIn(1, 4), `maximum block range 3`},
		"results at the limit": {config{Results: limit(3)}, logsIn(2, 4), `"result"`},
		"results":              {config{Results: limit(3)}, logsIn(2, 9), `more than 3 results.*\[0x2, 0x4\]`},
		"batch at the limit":   {config{Batch: limit(2)}, headBatch(2), `^\[.*"result"`},
		"batch":                {config{Batch: limit(2)}, headBatch(3), `^{.*"id":null.*batch too large`},
		"no batches":           {config{NoBatches: true}, headBatch(1), `not supported`},
		"rate":                 {config{Rate: limit(2)}, headBatch(3), `over rate limit`},
		"unknown method":       {config{}, call(1, "eth_mining", ""), `"code":-32601`},
		"bad parameters":       {config{}, blockAt("twelve"), `"code":-32602`},
		"bad JSON":             {config{}, `{`, `"code":-32600`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			chain := tenBlocks()
			chain.Skip(2)
			chain.Mine(transfer(1), transfer(2))
			_, reply := post(t, evmtest.Start(t, chain, test.config), test.request)
			assert.Regexp(t, test.want, reply)
		})
	}
}

func TestOwnRefusal(t *testing.T) {
	t.Parallel()
	refusal := &evmtest.Error{Code: -32614, Message: "at most {max}", Data: "try {from}-{to}", Status: http.StatusRequestEntityTooLarge}
	node := evmtest.Start(t, tenBlocks(), evmtest.Config{Range: evmtest.Limit{Max: 2, Error: refusal}})
	status, reply := post(t, node, logsIn(3, 9))
	assert.Equal(t, http.StatusRequestEntityTooLarge, status)
	assert.JSONEq(t, `{"jsonrpc":"2.0","id":1,"error":{"code":-32614,"message":"at most 2","data":"try 0x3-0x4"}}`, reply)
}

func TestBalancer(t *testing.T) {
	t.Parallel()
	node := evmtest.Start(t, tenBlocks(), evmtest.Config{Lags: []uint64{0, 3}})
	var seen []string
	for range 20 {
		ids, results := heads(t, node, 5)
		assert.IsIncreasing(t, ids)
		assert.Subset(t, results[:1], results, "one backend answers a whole batch")
		seen = append(seen, results[0])
	}
	assert.Subset(t, seen, []string{"0xa", "0x7"})

	node.Configure(func(c *evmtest.Config) { c.SplitBatches, c.Shuffle = true, true })
	ids, results := heads(t, node, 20)
	assert.Subset(t, results, []string{"0xa", "0x7"})
	assert.Equal(t, 21, node.Requests())
	assert.Equal(t, 120, node.Calls())
	assert.False(t, slices.IsSorted(ids))
}

func TestHookRunsBetweenTheCallsOfABatch(t *testing.T) {
	t.Parallel()
	chain := tenBlocks()
	node := evmtest.Start(t, chain, evmtest.Config{Hook: func(evmtest.Call) *evmtest.Reply {
		if chain.Fork(1).Number == 8 {
			return &evmtest.Reply{Result: "mine"}
		}
		return nil
	}})
	_, results := heads(t, node, 3)
	assert.Equal(t, []string{"0x9", "mine", "0x7"}, results)
}
