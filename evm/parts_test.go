package evm_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
)

var allMethods = []string{evmtest.BlockReceipts, evmtest.TransactionReceipt, evmtest.TraceBlock, evmtest.CallTracer}

// busyChain has blocks of that many transactions. Only each block's first is to the token.
func busyChain(blocks, transactions int) *evmtest.Chain {
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	logs := append([]evmtest.Log{transfer(token, 1)}, slices.Repeat([]evmtest.Log{transfer(otherToken, 2)}, transactions-1)...)
	chain.Fork(0, slices.Repeat([][]evmtest.Log{logs}, blocks)...)
	return chain
}

func loadBlocks(ctx context.Context, source *evm.Source, chain *evmtest.Chain, linked bool, filter evm.Filter) ([]chainsink.Block[evm.Block], error) {
	r := request(chain, 1, chain.Head().Number, linked)
	r.Filters = []evm.Filter{filter}
	span, err := source.Load(ctx, r)
	return span.Blocks, err
}

// editing returns a hook that passes a healthy node's results of some methods through functions.
func editing(t *testing.T, chain *evmtest.Chain, edits map[string]func(any) any) func(evmtest.Call) *evmtest.Reply {
	healthy, err := rpc.Dial(evmtest.Start(t, chain, evmtest.Config{Methods: allMethods}).URL)
	require.NoError(t, err)
	t.Cleanup(healthy.Close)
	return func(call evmtest.Call) *evmtest.Reply {
		if edits[call.Method] == nil {
			return nil
		}
		var params []any
		for _, param := range call.Params {
			params = append(params, param)
		}
		var result any
		assert.NoError(t, healthy.Call(&result, call.Method, params...))
		return &evmtest.Reply{Result: edits[call.Method](result)}
	}
}

func null(any) any { return nil }

// hole takes out a list's first element.
func hole(list any) any { return append([]any{nil}, list.([]any)[1:]...) }

// setFirst sets a field in a list's first element.
func setFirst(field string, value any) func(any) any {
	return func(list any) any {
		list.([]any)[0].(map[string]any)[field] = value
		return list
	}
}

func TestOnlyWhatIsNeededIsAskedFor(t *testing.T) {
	t.Parallel()
	logs, receipt := []evm.LogFilter{ofToken}, evm.Parts{Receipt: true}
	for name, c := range map[string]struct {
		filter                         evm.Filter
		blocks, lists, singles, traces int
	}{
		"logs":           {evm.Filter{Logs: logs}, 2, 0, 0, 0},
		"a log's":        {evm.Filter{Logs: logs, With: receipt}, 2, 0, 5, 0},
		"headers":        {evm.Filter{Headers: true}, 5, 0, 0, 0},
		"transactions":   {evm.Filter{Transactions: anyCall}, 5, 0, 0, 0},
		"all receipts":   {evm.Filter{Transactions: anyCall, With: receipt}, 5, 5, 0, 0},
		"some receipts":  {evm.Filter{Transactions: []evm.CallFilter{{To: []common.Address{token}}}, With: receipt}, 5, 0, 5, 0},
		"no such caller": {evm.Filter{Traces: []evm.CallFilter{{From: []common.Address{{9}}}}, With: receipt}, 5, 0, 0, 5},
	} {
		chain := busyChain(5, 6)
		node, source := serve(t, chain, evmtest.Config{Methods: allMethods})
		blocks, err := loadBlocks(t.Context(), source, chain, false, c.filter)
		require.NoError(t, err, name)
		assert.Len(t, blocks, 5, name)
		assert.Equal(t, []int{c.blocks, c.lists, c.singles, c.traces, 0}, []int{
			node.Calls("eth_getBlockByNumber", "eth_getBlockByHash"), node.Calls(evmtest.BlockReceipts), node.Calls(evmtest.TransactionReceipt),
			node.Calls(evmtest.TraceBlock), node.Calls(evmtest.CallTracer),
		}, name)
	}
}

func TestFaultyReceiptsAndTraces(t *testing.T) {
	t.Parallel()
	type edits = map[string]func(any) any
	lists, singles, flat, trees := evmtest.BlockReceipts, evmtest.TransactionReceipt, evmtest.TraceBlock, evmtest.CallTracer
	twice := func(list any) any { return slices.Repeat(list.([]any), 2) }
	empty := func(any) any { return []any{} }
	elsewhere := setFirst("blockHash", common.Hash{1})
	rewardOnly := func(list any) any { return setFirst("type", "reward")(list).([]any)[:1] }
	for name, c := range map[string]struct {
		methods []string
		edits   edits
		failure string
	}{
		"no lists":                      {methods: []string{singles, flat}},
		"a null among receipts":         {methods: allMethods, edits: edits{lists: hole}},
		"a null list":                   {methods: allMethods, edits: edits{lists: null}},
		"duplicates":                    {methods: allMethods, edits: edits{lists: twice, flat: twice}},
		"no receipts yet":               {allMethods, edits{lists: empty, singles: null}, "has no receipt of transaction"},
		"a hole that stays":             {allMethods, edits{lists: hole, singles: null}, "has no receipt of transaction"},
		"a hole, and only lists":        {[]string{lists, flat}, edits{lists: hole}, "has no receipt of transaction"},
		"no way to get receipts":        {[]string{flat}, nil, "is not served"},
		"receipts of another block":     {allMethods, edits{lists: elsewhere}, "has a receipt of block"},
		"no trace_block":                {methods: []string{lists, trees}},
		"no tracer":                     {[]string{lists}, nil, "traces need a node"},
		"only the reward":               {methods: allMethods, edits: edits{flat: rewardOnly}},
		"only the reward, and no other": {[]string{lists, flat}, edits{flat: rewardOnly}, "has no trace of transaction"},
		"null traces":                   {allMethods, edits{flat: null, trees: null}, "has not reached"},
		"traces of another block":       {[]string{lists, flat}, edits{flat: elsewhere}, "has a trace of block"},
		"trees of another block":        {[]string{lists, trees}, edits{trees: setFirst("txHash", common.Hash{1})}, "not those of its transactions"},
		"too few trees":                 {[]string{lists, trees}, edits{trees: func(list any) any { return list.([]any)[:5] }}, "has no trace of transaction"},
		"a tracer that gave up":         {[]string{lists, trees}, edits{trees: setFirst("result", nil)}, "failed to trace"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bothWays(t, func(t *testing.T, linked bool) {
				chain := busyChain(1, 6)
				_, source := serve(t, chain, evmtest.Config{Methods: c.methods, Hook: editing(t, chain, c.edits)})
				blocks, err := loadBlocks(t.Context(), source, chain, linked, evm.Filter{Traces: anyCall, With: evm.Parts{Receipt: true}})
				if c.failure != "" {
					require.ErrorContains(t, err, c.failure)
					assert.Equal(t, name == "no tracer" || name == "no way to get receipts", chainsink.IsPermanent(err))
					return
				}
				require.NoError(t, err)
				require.Len(t, blocks[0].Data.Traces, 12)
				for i, trace := range blocks[0].Data.Traces {
					assert.Equal(t, chain.Logs()[i/2], trace.Receipt().Logs[0].Geth())
					assert.Equal(t, uint64(i/2), trace.Transaction().Index)
					assert.Len(t, trace.Path, i%2)
				}
			})
		})
	}
}

func TestAHoleThatPassesLosesNoReceipt(t *testing.T) {
	t.Parallel()
	chain := busyChain(1, 6)
	var lists atomic.Int64
	_, source := serve(t, chain, evmtest.Config{Hook: editing(t, chain, map[string]func(any) any{
		evmtest.TransactionReceipt: null,
		evmtest.BlockReceipts: func(list any) any {
			if lists.Add(1) <= 2 {
				list.([]any)[0] = nil
			}
			return list
		},
	})})
	blocks, err := loadBlocks(t.Context(), source, chain, false, evm.Filter{Transactions: anyCall, With: evm.Parts{Receipt: true}})
	require.NoError(t, err)
	assert.NotNil(t, blocks[0].Data.Transactions[0].Receipt())
}

func TestALogsReceiptComesFromTheNodeThatHasIt(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, linked bool) {
		chain := busyChain(1, 6)
		faulty, source := serve(t, chain, evmtest.Config{Hook: editing(t, chain, map[string]func(any) any{
			evmtest.BlockReceipts: hole, evmtest.TransactionReceipt: null,
		})})
		filter := evm.Filter{Logs: []evm.LogFilter{ofToken}, With: evm.Parts{Receipt: true}}
		_, err := loadBlocks(t.Context(), source, chain, linked, filter)
		require.ErrorContains(t, err, "has no receipt of transaction")

		healthy := evmtest.Start(t, chain, evmtest.Config{Methods: allMethods})
		blocks, err := loadBlocks(t.Context(), connect(t, chainsink.RPC{URLs: []string{faulty.URL, healthy.URL}}), chain, linked, filter)
		require.NoError(t, err)
		assert.NotNil(t, blocks[0].Data.Logs[0].Receipt())
	})
}

func TestOnlyATransactionThatNeverRanLacksAReceipt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		chainID               uint64
		nextNonce, otherNonce string
		accepted              bool
	}{
		"nonce unused":          {25, "0x7", "0x6", true},
		"nonce used by another": {25, "0x8", "0x7", true},
		"nonce used":            {25, "0x8", "0x6", false},
		"not on Cronos":         {1, "0x7", "0x6", false},
	} {
		chain := evmtest.NewChain(evmtest.ChainConfig{ID: c.chainID})
		chain.Mine(transfer(token, 1), transfer(token, 2))
		setNonces := func(block any) any {
			for i, item := range block.(map[string]any)["transactions"].([]any) {
				if tx, full := item.(map[string]any); full {
					tx["from"], tx["nonce"] = token, []string{"0x7", c.otherNonce}[i]
				}
			}
			return block
		}
		edit := editing(t, chain, map[string]func(any) any{
			"eth_getBlockByNumber": setNonces, "eth_getBlockByHash": setNonces, evmtest.BlockReceipts: hole, evmtest.TransactionReceipt: null,
		})
		_, source := serve(t, chain, evmtest.Config{Hook: func(call evmtest.Call) *evmtest.Reply {
			if call.Method == "eth_getTransactionCount" {
				return &evmtest.Reply{Result: c.nextNonce}
			}
			return edit(call)
		}})
		blocks, err := loadBlocks(t.Context(), source, chain, false, evm.Filter{Transactions: anyCall, With: evm.Parts{Receipt: true}})
		if !c.accepted {
			assert.ErrorContains(t, err, "has no receipt of transaction", name)
			continue
		}
		require.NoError(t, err, name)
		assert.Nil(t, blocks[0].Data.Transactions[0].Receipt(), name)
		assert.NotNil(t, blocks[0].Data.Transactions[1].Receipt(), name)
	}
}

func TestAStateSyncNeedsNoTraceOrReceipt(t *testing.T) {
	t.Parallel()
	chain := busyChain(1, 6)
	hook := editing(t, chain, map[string]func(any) any{"eth_getBlockByNumber": func(result any) any {
		block := result.(map[string]any)
		block["transactions"] = append(block["transactions"].([]any), map[string]any{"hash": common.Hash{7}, "from": common.Address{}, "type": "0x7f"})
		return block
	}})
	for _, tracer := range []string{evmtest.TraceBlock, evmtest.CallTracer} {
		_, source := serve(t, chain, evmtest.Config{Methods: []string{evmtest.BlockReceipts, evmtest.TransactionReceipt, tracer}, Hook: hook})
		blocks, err := loadBlocks(t.Context(), source, chain, false, evm.Filter{Transactions: anyCall, Traces: anyCall, With: evm.Parts{Receipt: true}})
		require.NoError(t, err)
		assert.Len(t, blocks[0].Data.Traces, 12)
		assert.NotNil(t, blocks[0].Data.Transactions[5].Receipt())
		assert.Nil(t, blocks[0].Data.Transactions[6].Receipt())
	}
}

func TestTracesWithoutStateAreFatalOnlyOnceSettled(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, linked bool) {
		chain := busyChain(1, 1)
		_, source := serve(t, chain, evmtest.Config{Hook: func(call evmtest.Call) *evmtest.Reply {
			if call.Method == evmtest.CallTracer {
				return refuse(-32000, "required historical state unavailable (reexec=128)")
			}
			return nil
		}})
		_, err := loadBlocks(t.Context(), source, chain, linked, evm.Filter{Traces: anyCall})
		require.Error(t, err)
		assert.Equal(t, !linked, chainsink.IsPermanent(err))
	})
}

func TestNoTracerIsAnErrorEvenAsTheSourceForgetsWhatItLearned(t *testing.T) {
	t.Parallel()
	chain := busyChain(1, 1)
	var forgetful atomic.Pointer[evm.Source]
	_, source := serve(t, chain, evmtest.Config{Hook: func(call evmtest.Call) *evmtest.Reply {
		if source := forgetful.Load(); source != nil && call.Method == evmtest.CallTracer {
			source.ForgetMissingMethods()
		}
		return nil
	}})
	for range 2 {
		_, err := loadBlocks(t.Context(), source, chain, false, evm.Filter{Traces: anyCall})
		require.ErrorContains(t, err, "traces need a node")
		forgetful.Store(source)
	}
}

func TestACallTreeOfTheGreatestDepth(t *testing.T) {
	t.Parallel()
	chain := busyChain(1, 1)
	hook := editing(t, chain, map[string]func(any) any{evmtest.CallTracer: func(list any) any {
		frame := list.([]any)[0].(map[string]any)["result"].(map[string]any)
		for depth := 1; depth <= 1024; depth++ {
			inner := map[string]any{"type": "CALL", "from": token, "to": token, "input": "0x01"}
			if depth == 1000 {
				inner["error"] = "out of \"gas\""
			}
			frame["calls"], frame = []any{inner}, inner
		}
		return list
	}})
	_, source := serve(t, chain, evmtest.Config{Hook: hook})
	blocks, err := loadBlocks(t.Context(), source, chain, true, evm.Filter{Traces: anyCall})
	require.NoError(t, err)
	require.Len(t, blocks[0].Data.Traces, 1025)
	for depth, trace := range blocks[0].Data.Traces {
		require.Len(t, trace.Path, depth)
		require.Equal(t, depth >= 1000, trace.Reverted)
	}
	assert.Equal(t, `out of "gas"`, blocks[0].Data.Traces[1000].Error)
}

func TestMintsAndWithdrawals(t *testing.T) {
	t.Parallel()
	for id, want := range map[uint64][]string{
		10:  {"1 0 mint 1180591620717411303424", "1 1 call 1", "1 2 withdrawal 3000000000"},
		100: {"1 0 mint 1180591620717411303424", "1 1 call 1"},
	} {
		chain := evmtest.NewChain(evmtest.ChainConfig{ID: id})
		chain.Mine(transfer(token, 1), transfer(token, 2))
		extend := func(result any) any {
			block := result.(map[string]any)
			if transactions := block["transactions"].([]any); len(transactions) > 0 {
				if deposit, full := transactions[0].(map[string]any); full {
					deposit["type"], deposit["mint"] = "0x7e", "0x400000000000000000"
				}
				block["withdrawals"] = json.RawMessage(fmt.Sprintf(`[{"index":"0x1","validatorIndex":"0x2","address":"%s","amount":"0x3"}]`, token))
			}
			return block
		}
		// The deposit fails, above a frame that succeeded.
		_, source := serve(t, chain, evmtest.Config{Hook: editing(t, chain, map[string]func(any) any{
			"eth_getBlockByNumber": extend, "eth_getBlockByHash": extend, evmtest.TraceBlock: setFirst("error", "Reverted"),
		})})
		j := newJournal(t)
		text := func(n *evm.NativeTransfer) (line, bool, error) {
			return lineOf(n.BlockNumber, n.Index, n.Kind, &n.Value)
		}
		require.NoError(t, j.converge(source, 0, j.index("all", evm.NativeTransfers(nil, text)), j.index("token", evm.NativeTransfers([]common.Address{token}, text))))
		assert.Equal(t, want, j.lines("all"))
		assert.Equal(t, want[1:], j.lines("token"))
	}
}

func TestEveryBlockAcrossNullRoundsAndLag(t *testing.T) {
	t.Parallel()
	chain, j := evmtest.NewChain(evmtest.ChainConfig{}), newJournal(t)
	var want []string
	for i := range 150 {
		chain.Skip(uint64(i % 50 / 49))
		want = append(want, fmt.Sprint(chain.Mine(transfer(token, i)).Number, " 21000"))
	}
	node, source := serve(t, chain, evmtest.Config{Methods: allMethods, Lags: []uint64{0, 0, 3}, SplitBatches: true})
	var ticks atomic.Int64
	ticker := chainsink.Index[struct{}]{
		Name: "ticks", Every: 40, Stop: new(chain.Head().Number),
		Undo: chainsink.Rows{Table: "lines", Height: "block", Index: "name"},
		OnBlock: func(context.Context, pgx.Tx, chainsink.Scope, chainsink.Header) error {
			ticks.Add(1)
			return nil
		},
	}
	require.NoError(t, j.converge(source, 5, ticker))
	assert.EqualValues(t, 4, ticks.Load())
	assert.Zero(t, node.Calls("eth_getLogs"))

	index := j.index("gas", evm.Transactions(anyCall, evm.Parts{Receipt: true}, func(tx *evm.Transaction) (line, bool, error) {
		return lineOf(tx.BlockNumber, tx.Receipt().GasUsed)
	}))
	index.Stop = ticker.Stop
	require.NoError(t, j.converge(source, 5, index))
	assert.Equal(t, want, j.lines("gas"))
}
