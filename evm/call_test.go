package evm_test

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/internal/pgtest"
)

// onCall returns a hook for eth_call and eth_getCode. to is nil for the source's own probe.
func onCall(answer func(to *common.Address, block common.Hash) *evmtest.Reply) func(evmtest.Call) *evmtest.Reply {
	return func(call evmtest.Call) *evmtest.Reply {
		var message struct{ To *common.Address }
		var block struct{ BlockHash common.Hash }
		switch {
		case call.Method == "eth_getCode":
			return returning(0x60)
		case call.Method != "eth_call" || json.Unmarshal(call.Params[0], &message) != nil || json.Unmarshal(call.Params[1], &block) != nil:
			return nil
		}
		return answer(message.To, block.BlockHash)
	}
}

func returning(output ...byte) *evmtest.Reply { return &evmtest.Reply{Result: hexutil.Bytes(output)} }

func callAt(block *evmtest.Block) []evm.Call {
	return []evm.Call{{BlockHash: block.Hash, BlockNumber: block.Number, To: token, Data: []byte{1, 2, 3, 4}}}
}

func TestWhichAnswersAreValues(t *testing.T) {
	t.Parallel()
	withData := func(code int, message, data string) *evmtest.Reply {
		return &evmtest.Reply{Error: &evmtest.Error{Code: code, Message: message, Data: data}}
	}
	for name, c := range map[string]struct {
		direct, probe *evmtest.Reply
		want          *evm.Call
	}{
		"output":                    {returning(7), nil, &evm.Call{Output: []byte{7}}},
		"revert":                    {withData(3, "execution reverted: rate limit, pruned", "0xabcd"), nil, &evm.Call{Output: []byte{0xab, 0xcd}, Reverted: true}},
		"bare revert":               {refuse(-32000, "execution reverted"), nil, &evm.Call{Reverted: true}},
		"Nethermind's revert":       {withData(-32015, "VM execution error", "revert 0x01"), nil, &evm.Call{Output: []byte{1}, Reverted: true}},
		"out of gas":                {refuse(-32000, "out of gas"), nil, &evm.Call{Reverted: true}},
		"really empty":              {returning(), returning(2), &evm.Call{}},
		"falsely empty":             {returning(), returning(2, 7), &evm.Call{Output: []byte{7}}},
		"always empty":              {returning(), returning(), nil},
		"empty, code, no probe":     {returning(), refuse(-32000, "a recipient is required"), nil},
		"null":                      {&evmtest.Reply{}, nil, nil},
		"no state":                  {refuse(-32000, "missing trie node abc (path ) state 0xabc is not available"), nil, nil},
		"pruned state":              {refuse(-32000, "state at block #5 is pruned"), nil, nil},
		"unknown block":             {refuse(-32000, "header for hash not found"), nil, nil},
		"timeout":                   {refuse(-32000, "execution aborted (timeout = 5s)"), nil, nil},
		"unknown words, call works": {refuse(-32603, "internal error"), returning(2), nil},
		"unknown words, call fails": {refuse(-32000, "invalid input length"), returning(1), &evm.Call{Reverted: true}},
		"unknown words":             {refuse(-32603, "internal error"), nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			chain := newChain(1, 1)
			_, source := serve(t, chain, evmtest.Config{Hook: onCall(func(to *common.Address, _ common.Hash) *evmtest.Reply {
				if to == nil {
					return c.probe
				}
				return c.direct
			})})
			calls := callAt(chain.Head())
			err := source.Call(t.Context(), calls)
			if c.want == nil {
				require.Error(t, err)
				assert.False(t, chainsink.IsPermanent(err), err)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.want.Reverted, calls[0].Reverted)
			assert.Equal(t, hexutil.Encode(c.want.Output), hexutil.Encode(calls[0].Output))
		})
	}
}

// The calls name a caller, so that only the node's words decide.
func TestHowNodesWordAFailedCall(t *testing.T) {
	t.Parallel()
	const besuHalt, fault = "Transaction processing could not be completed due to an exception", "fault"
	for _, c := range []struct {
		node          string
		code          int
		message, data string
		want          string // the output, or fault
	}{
		{"reth", 3, "execution reverted: no", "0x08c379a0", "0x08c379a0"},
		{"reth", -32003, "EVM error: InvalidFEOpcode", "", "0x"},
		{"reth", -32003, "EVM error: PrecompileError", "", "0x"},
		{"reth", -32003, "out of gas: gas required exceeds: 50000000", "", "0x"},
		{"reth", -32003, "out of memory: memory limit exceeded during memory expansion", "", "0x"},
		{"reth", -32603, "Revm error: database is closed", "", fault},
		{"reth", -32603, "insufficient changesets to revert to block #5. Available changeset range: 7..=9", "", fault},
		{"reth", -32603, "state at block #5 is not available, block has not been executed yet (latest executed: #4)", "", fault},
		{"reth", -32000, "execution aborted (timeout = 5s)", "", fault},
		{"Erigon", -32000, "execution reverted", "", "0x"},
		{"Erigon", -32000, "invalid opcode: INVALID", "", "0x"},
		{"Erigon", -32000, "stack limit reached 1024 (1023)", "", "0x"},
		{"Erigon", -32000, "call returned result on length 100064 exceeding --rpc.returndata.limit 100000", "", fault},
		{"Nethermind", -32000, "execution reverted", "0xf4f28e99", "0xf4f28e99"},
		{"Nethermind", -32000, "invalid instruction", "", "0x"},
		{"Nethermind", -32003, "max call depth exceeded", "", "0x"},
		{"Nethermind", -32015, "VM execution error.", "Reverted 0x7a933234", "0x7a933234"},
		{"Nethermind", -32015, "VM execution error.", "revert: account 0xabcd is missing a role", "0x"},
		{"Nethermind", -32015, "VM execution error.", "Auction: block not found", "0x"},
		{"Nethermind", -32015, "VM execution error.", "AccessViolation", "0x"},
		{"Nethermind", -32015, "VM execution error.", "Faucet: rate limit", "0x"},
		{"Nethermind", -32002, "No state available for block 5", "", fault},
		{"Besu", 3, "Execution reverted (no)", "0x08c379a0", "0x08c379a0"},
		{"Besu", -32000, besuHalt + " (Out of stack)", "", "0x"},
		{"Besu", -32000, besuHalt + " (Address out of range)", "", "0x"},
		{"Besu", -32000, "World state unavailable", "", fault},
		{"Besu", -32603, "Internal error", "", fault},
	} {
		t.Run(c.node+" "+c.message+" "+c.data, func(t *testing.T) {
			t.Parallel()
			chain := newChain(1, 1)
			_, source := serve(t, chain, evmtest.Config{Hook: onCall(func(*common.Address, common.Hash) *evmtest.Reply {
				return &evmtest.Reply{Error: &evmtest.Error{Code: c.code, Message: c.message, Data: c.data}}
			})})
			calls := callAt(chain.Head())
			calls[0].From = otherToken
			err := source.Call(t.Context(), calls)
			if c.want == fault {
				require.Error(t, err)
				assert.False(t, chainsink.IsPermanent(err), err)
				return
			}
			require.NoError(t, err)
			assert.True(t, calls[0].Reverted)
			assert.Equal(t, c.want, hexutil.Encode(calls[0].Output))
		})
	}
}

func TestAMissingMethodIsFinalOnlyIfItStaysMissing(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		refusal *evmtest.Reply
		times   int64
		final   bool
	}{
		{refuse(-32601, "the method eth_call does not exist/is not available"), 1000, true},
		{refuse(-32604, "Method not enabled"), 1000, true},
		{refuse(-32600, "The method 'eth_call' is found but the namespace 'Eth' is disabled for this URL."), 1000, true},
		{refuse(-32601, "Method not found"), 2, false},
		{refuse(-32000, "method eth_call failed: the backend is not available"), 1000, false},
	} {
		chain := newChain(1, 1)
		var asked atomic.Int64
		_, source := serve(t, chain, evmtest.Config{Hook: onCall(func(*common.Address, common.Hash) *evmtest.Reply {
			if asked.Add(1) <= c.times {
				return c.refusal
			}
			return returning(7)
		})})
		err := source.Call(t.Context(), callAt(chain.Head()))
		assert.Equal(t, c.final, chainsink.IsPermanent(err), c.refusal.Error.Message)
		assert.Equal(t, c.times == 2, err == nil, c.refusal.Error.Message)
	}
}

func TestANeededMethodThatNoEndpointServesEndsTheRun(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"eth_chainId", "eth_getBlockByNumber", "eth_getLogs"} {
		chain, j := newChain(3, 1), newJournal(t)
		lacking, source := serve(t, chain, evmtest.Config{Hook: func(call evmtest.Call) *evmtest.Reply {
			if call.Method == method {
				return refuse(-32601, "Method not found")
			}
			return nil
		}})
		index := j.index("all", evm.Logs(ofToken, pinged))
		err := j.converge(source, 0, index)
		require.ErrorContains(t, err, "is not served")
		require.ErrorContains(t, err, method)

		healthy := evmtest.Start(t, chain, evmtest.Config{})
		require.NoError(t, j.converge(connect(t, chainsink.RPC{URLs: []string{lacking.URL, healthy.URL}}), 0, index))
		assert.Len(t, j.lines("all"), 6)
	}
}

func TestCallsAreBatchedAndEqualOnesMadeOnce(t *testing.T) {
	t.Parallel()
	chain := newChain(1, 1)
	node, source := serve(t, chain, evmtest.Config{Shuffle: true, Hook: onCall(func(to *common.Address, _ common.Hash) *evmtest.Reply { return returning(to[19]) })})
	calls := make([]evm.Call, 200)
	for i := range calls {
		calls[i] = evm.Call{BlockHash: chain.Head().Hash, To: contract(i % 50)}
	}
	require.NoError(t, source.Call(t.Context(), calls))
	for i, call := range calls {
		assert.Equal(t, []byte{byte(i % 50)}, call.Output)
	}
	assert.Equal(t, 50, node.Calls("eth_call"))
	assert.Equal(t, 2, node.Requests(), "the chain id, and one batch")
	assert.True(t, chainsink.IsPermanent(source.Call(t.Context(), []evm.Call{{To: token}})))
}

func TestASickNodePoisonsNothing(t *testing.T) {
	t.Parallel()
	for _, sickFor := range []int64{1, 7} {
		chain, j := newChain(1, 1), newJournal(t)
		var asked atomic.Int64
		_, source := serve(t, chain, evmtest.Config{Hook: onCall(func(to *common.Address, _ common.Hash) *evmtest.Reply {
			switch {
			case asked.Add(1) <= sickFor:
				return returning()
			case to == nil:
				return returning(2, 18)
			}
			return returning(18)
		})})
		for _, name := range []string{"first", "again"} {
			constants := evm.NewConstants(engineConfig(j.db), source)
			index := j.index(name, evm.Logs(ofToken, pinged))
			index.Prepare = func(ctx context.Context, rows []line) error {
				calls := callAt(chain.Head())
				err := constants.Call(ctx, calls)
				for i := range rows {
					rows[i].text = hexutil.Encode(calls[0].Output)
				}
				return err
			}
			require.NoError(t, j.converge(source, 0, index))
			assert.Equal(t, []string{"1 0x12", "1 0x12"}, j.lines(name))
		}
		assert.Equal(t, sickFor+1, asked.Load())
	}
}

func TestConstantsAreAskedOnceAndAtTheHead(t *testing.T) {
	t.Parallel()
	chain, config := newChain(300, 1000), engineConfig(pgtest.New(t))
	node, source := serve(t, chain, evmtest.Config{Hook: onCall(func(_ *common.Address, block common.Hash) *evmtest.Reply {
		if block != chain.Head().Hash {
			return refuse(-32000, "missing trie node")
		}
		return refuse(3, "execution reverted")
	})})
	ask := func(constants *evm.Constants) {
		calls := callAt(chain.At(5))
		assert.NoError(t, constants.Call(t.Context(), calls))
		assert.True(t, calls[0].Reverted)
	}
	var group sync.WaitGroup
	constants := evm.NewConstants(config, source)
	for range 4 {
		group.Go(func() { ask(constants) })
	}
	group.Wait()
	chain.MineEmpty(256)
	ask(evm.NewConstants(config, source))
	requests := node.Requests()
	ask(evm.NewConstants(config, source))
	assert.Equal(t, 1, node.Calls("eth_call"))
	assert.Equal(t, requests, node.Requests(), "a settled value needs no node")

	require.NoError(t, constants.Clear(t.Context()))
	ask(constants)
	assert.Equal(t, 2, node.Calls("eth_call"))
}

func TestConstantsOfAnOrphanedContract(t *testing.T) {
	t.Parallel()
	chain := newChain(3, 1000)
	orphan := chain.Mine()
	_, source := serve(t, chain, evmtest.Config{Hook: onCall(func(_ *common.Address, block common.Hash) *evmtest.Reply {
		if block == orphan.Hash {
			return returning(6)
		}
		return returning(18)
	})})
	constants := evm.NewConstants(engineConfig(pgtest.New(t)), source)
	at := func(block *evmtest.Block) []byte {
		calls := callAt(block)
		require.NoError(t, constants.Call(t.Context(), calls))
		return calls[0].Output
	}
	assert.Equal(t, []byte{6}, at(orphan))
	winner := chain.Fork(1, nil)
	assert.Equal(t, []byte{18}, at(winner))
	assert.Equal(t, []byte{6}, at(orphan))
	chain.SetHead(orphan)
	assert.Equal(t, []byte{6}, at(orphan))
	chain.SetHead(winner)
	assert.Equal(t, []byte{18}, at(chain.MineEmpty(300)))
}

func TestTokenSymbols(t *testing.T) {
	t.Parallel()
	outputs := [][]byte{
		append(abiWords(32, 3), common.RightPadBytes([]byte("DAI"), 32)...), abiWords(32, 0),
		common.RightPadBytes([]byte("MKR"), 32), common.RightPadBytes([]byte("UNI-V1"), 4096), abiWords(32, 1<<40), {1},
	}
	chain := newChain(1, 1)
	_, source := serve(t, chain, evmtest.Config{Hook: onCall(func(to *common.Address, _ common.Hash) *evmtest.Reply { return returning(outputs[to[19]]...) })})
	tokens := make([]evm.Token, len(outputs))
	for i := range tokens {
		tokens[i] = evm.Token{Address: contract(i), BlockHash: chain.Head().Hash, BlockNumber: 1}
	}
	require.NoError(t, evm.NewConstants(engineConfig(pgtest.New(t)), source).Tokens(t.Context(), tokens))
	for i, want := range []*string{new("DAI"), new(""), new("MKR"), new("UNI-V1"), nil, nil} {
		assert.Equal(t, want, tokens[i].Symbol, i)
	}
}
