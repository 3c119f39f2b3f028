package evm_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/internal/shareddata"
)

// recorded returns the result in a file, which may be wrapped in a reply or in an exchange.
func recorded(t testing.TB, name string) json.RawMessage {
	data := shareddata.Read(t, "evm/"+name)
	var exchanges []struct{ Response json.RawMessage }
	if json.Unmarshal(data, &exchanges) == nil && exchanges[0].Response != nil {
		data = exchanges[0].Response
	}
	var reply struct{ Result json.RawMessage }
	if json.Unmarshal(data, &reply) == nil && reply.Result != nil {
		return reply.Result
	}
	return data
}

func unmarshal[T any](t testing.TB, data []byte) (value T) {
	require.NoError(t, json.Unmarshal(data, &value))
	return value
}

// replaying returns a source whose node has one block, and these results by method or by first argument.
func replaying(t testing.TB, block json.RawMessage, results map[string]json.RawMessage) *evm.Source {
	_, source := serve(t, evmtest.NewChain(evmtest.ChainConfig{}), evmtest.Config{Hook: func(call evmtest.Call) *evmtest.Reply {
		switch {
		case strings.HasPrefix(call.Method, "eth_getBlockBy"):
			return &evmtest.Reply{Result: block}
		case results[call.Method] != nil:
			return &evmtest.Reply{Result: results[call.Method]}
		case call.Method == evmtest.TransactionReceipt:
			return &evmtest.Reply{Result: results[strings.Trim(string(call.Params[0]), `"`)]}
		}
		return nil
	}})
	return source
}

func replay(t testing.TB, block json.RawMessage, results map[string]json.RawMessage, filter evm.Filter) evm.Block {
	height := uint64(unmarshal[struct{ Number hexutil.Uint64 }](t, block).Number)
	span, err := replaying(t, block, results).Load(t.Context(), chainsink.Request[evm.Filter]{
		Range: chainsink.Range{First: height, Last: height}, Filters: []evm.Filter{filter},
	})
	require.NoError(t, err)
	require.Len(t, span.Blocks, 1)
	return span.Blocks[0].Data
}

var anyCall = []evm.CallFilter{{}}

func TestRecordedBlocks(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]struct {
		transactions, logs, frames int
		someType                   uint64
	}{
		"mainnet-19433902": {171, 308, 0, 2}, "mainnet-19433903": {172, 265, 0, 3}, "mainnet-22431086": {0, 0, 0, 4},
		"mainnet-4370006": {64, 113, 448, 0}, "mainnet-17053184": {125, 216, 462, 2}, "polygon-38102393": {65, 555, 1228, 2},
		"base-goerli-1041847": {50, 47, 98, 0x7e}, "arbitrum-sepolia": {7, 46, 0, 0x6a},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			blockFile, receiptsFile := name+"/block.json.gz", name+"/receipts.json.gz"
			if name == "arbitrum-sepolia" {
				blockFile, receiptsFile = name+"/eth_getBlockByNumber/test_03.json", name+"/eth_getBlockReceipts/test_01.json"
			}
			text, results := recorded(t, blockFile), map[string]json.RawMessage{}
			filter := evm.Filter{Transactions: anyCall, With: evm.Parts{Receipt: want.logs > 0}}
			if want.logs > 0 {
				results[evmtest.BlockReceipts] = recorded(t, receiptsFile)
			}
			if want.frames > 0 {
				results[evmtest.CallTracer], filter.Traces = recorded(t, name+"/traces.json.gz"), anyCall
			}
			block := replay(t, text, results, filter)

			given := unmarshal[struct{ Transactions []json.RawMessage }](t, text).Transactions
			require.Len(t, block.Transactions, max(want.transactions, len(given)))
			logs, seen := 0, map[uint64]bool{}
			for i, tx := range block.Transactions {
				if seen[tx.Type] = true; want.logs > 0 {
					logs += len(tx.Receipt().Logs)
					require.NotEqual(t, evm.StatusUnknown, tx.Receipt().Status)
				}
				// Where go-ethereum knows the type, the fields and Extra together must give the hash.
				if tx.Type <= types.SetCodeTxType {
					require.Equal(t, tx.Hash, rebuild(t, &tx).Hash(), i)
				}
			}
			assert.True(t, seen[want.someType])
			assert.Equal(t, want.logs, logs)
			assert.Len(t, block.Traces, want.frames)
			if name == "base-goerli-1041847" {
				assert.NotNil(t, block.Transactions[1].Receipt().Extra.Uint256("l1Fee"))
				assert.JSONEq(t, "true", string(block.Transactions[0].Extra.Get("isSystemTx")))
			}
		})
	}
}

func rebuild(t *testing.T, tx *evm.Transaction) *types.Transaction {
	fields := unmarshal[map[string]any](t, tx.Extra)
	fields["type"], fields["nonce"], fields["gas"] = hexutil.Uint64(tx.Type), hexutil.Uint64(tx.Nonce), hexutil.Uint64(tx.Gas)
	fields["to"], fields["value"], fields["input"] = tx.To, tx.Value.Hex(), hexutil.Bytes(tx.Input)
	if fields["gasPrice"] = tx.GasPrice.Hex(); tx.MaxFeePerGas != nil {
		fields["maxFeePerGas"], fields["maxPriorityFeePerGas"] = tx.MaxFeePerGas.Hex(), tx.MaxPriorityFeePerGas.Hex()
	}
	text, err := json.Marshal(fields)
	require.NoError(t, err)
	return unmarshal[*types.Transaction](t, text)
}

func TestTracesEqualEthereumETLs(t *testing.T) {
	t.Parallel()
	for name, height := range map[string]string{"create": "0xf44f2", "error": "0xf45bf", "subtraces": "0xf4240", "suicide": "0xf7105"} {
		flatDir, treeDir := "ethereum-etl/test_export_traces_job/block_with_"+name, "ethereum-etl/test_extract_geth_traces_job/block_with_"+name
		flat := recorded(t, flatDir+"/web3_response.trace_block_"+height+".json")

		// The block itself was not recorded, so it is made from the outermost frames.
		block := map[string]any{"number": height, "parentHash": common.Hash{1}, "timestamp": "0x1"}
		var transactions []any
		for _, frame := range unmarshal[[]map[string]any](t, flat) {
			if block["hash"] = frame["blockHash"]; frame["transactionHash"] != nil && len(frame["traceAddress"].([]any)) == 0 {
				transactions = append(transactions, map[string]any{"hash": frame["transactionHash"], "from": frame["action"].(map[string]any)["from"]})
			}
		}
		block["transactions"] = transactions
		text, err := json.Marshal(block)
		require.NoError(t, err)

		for dir, results := range map[string]map[string]json.RawMessage{
			flatDir: {evmtest.TraceBlock: flat},
			treeDir: {evmtest.CallTracer: recorded(t, treeDir+"/web3_response.debug_traceBlockByNumber_"+height+"_tracer_calltracer.json")},
		} {
			rows, err := csv.NewReader(bytes.NewReader(shareddata.Read(t, "evm/"+dir+"/expected_traces.csv"))).ReadAll()
			require.NoError(t, err)
			traces := replay(t, text, results, evm.Filter{Traces: anyCall}).Traces
			require.Len(t, traces, len(rows)-1, dir)
			for i := range traces {
				checkETLTrace(t, rows[0], rows[1+i], &traces[i], dir == flatDir)
			}
		}
	}
}

// checkETLTrace compares a row of ethereum-etl's, in which an absent value is empty and not zero.
func checkETLTrace(t *testing.T, columns, row []string, f *evm.Trace, flat bool) {
	got := map[string]string{
		"block_number": fmt.Sprint(f.BlockNumber), "transaction_index": fmt.Sprint(f.TxIndex), "from_address": hexutil.Encode(f.From[:]),
		"to_address": "", "value": f.Value.Dec(), "input": hexutil.Encode(f.Input), "output": hexutil.Encode(f.Output),
		"trace_type": strings.Replace(string(f.Type), "selfdestruct", "suicide", 1), "call_type": "",
		"gas": fmt.Sprint(f.Gas), "gas_used": fmt.Sprint(f.GasUsed), "error": f.Error,
		"trace_address": strings.ReplaceAll(strings.Trim(fmt.Sprint(f.Path), "[]"), " ", ","),
	}
	if f.To != nil {
		got["to_address"] = hexutil.Encode(f.To[:])
	}
	if strings.Contains(string(f.Type), "call") {
		got["trace_type"], got["call_type"] = "call", string(f.Type)
	}
	if flat {
		got["transaction_hash"], got["status"] = f.TxHash.Hex(), map[bool]string{false: "1", true: "0"}[f.Reverted]
	}
	for i, column := range columns {
		if value, ok := got[column]; ok && (row[i] != "" || column == "trace_address" || strings.Trim(value, "0x") != "") {
			assert.Equal(t, row[i], value, "%s of %v", column, row)
		}
	}
}

// etlItems reads ethereum-etl's JSON lines.
func etlItems(t *testing.T, name string) (items []map[string]any) {
	lines := json.NewDecoder(bytes.NewReader(shareddata.Read(t, "evm/ethereum-etl/test_stream/"+name)))
	for lines.UseNumber(); lines.More(); {
		items = append(items, nil)
		require.NoError(t, lines.Decode(&items[len(items)-1]))
	}
	return items
}

func pick(item map[string]any, names ...string) string {
	var values []any
	for _, name := range names {
		values = append(values, item[name])
	}
	return fmt.Sprintln(values...)
}

func checkETLTransfers(t *testing.T, name string, logs []evm.Log) (count int) {
	type moved struct {
		From, To common.Address
		Value    *big.Int
	}
	var got, want []string
	var decoders []*evm.EventDecoder[moved]
	for _, last := range []string{"uint256 value", "uint256 indexed value"} {
		d, err := evm.NewEventDecoder[moved](evm.EventFilter{Event: "Transfer(address indexed from, address indexed to, " + last + ")", OnMismatch: func(evm.Mismatch) {}})
		require.NoError(t, err)
		decoders = append(decoders, d)
	}
	for _, log := range logs {
		for _, d := range decoders {
			if m, ok, _ := d.Decode(&log); ok {
				got = append(got, fmt.Sprintf("%d %d %#x %#x %#x %#x %s\n", log.BlockNumber, log.Index, log.TxHash[:], log.Address[:], m.From[:], m.To[:], m.Value))
			}
		}
	}
	for _, item := range etlItems(t, name) {
		want = append(want, pick(item, "block_number", "log_index", "transaction_hash", "token_address", "from_address", "to_address", "value"))
	}
	assert.Equal(t, want, got)
	return len(got)
}

func TestTransfersEqualEthereumETLs(t *testing.T) {
	t.Parallel()
	var logs []evm.Log
	for _, item := range etlItems(t, "blocks_17173049_17173050/expected_logs.json.gz") {
		log := evm.Log{
			Address: common.HexToAddress(item["address"].(string)), Data: common.FromHex(item["data"].(string)),
			TxHash: common.HexToHash(item["transaction_hash"].(string)),
		}
		log.BlockNumber, _ = strconv.ParseUint(fmt.Sprint(item["block_number"]), 10, 64)
		log.Index, _ = strconv.ParseUint(fmt.Sprint(item["log_index"]), 10, 64)
		for _, topic := range item["topics"].([]any) {
			log.Topics = append(log.Topics, common.HexToHash(topic.(string)))
		}
		logs = append(logs, log)
	}
	require.Len(t, logs, 681)
	assert.Equal(t, 291, checkETLTransfers(t, "blocks_17173049_17173050/expected_token_transfers.json.gz", logs))
}

func TestTransactionsEqualEthereumETLs(t *testing.T) {
	t.Parallel()
	const dir, replies = "blocks_1755634_1755635/", "ethereum-etl/test_stream/blocks_1755634_1755635/web3_response."
	want, receipts := etlItems(t, dir+"expected_transactions.json"), map[string]json.RawMessage{}
	for _, tx := range want {
		receipts[tx["hash"].(string)] = recorded(t, fmt.Sprint(replies, "eth_getTransactionReceipt_", tx["hash"], ".json"))
	}
	filter := evm.Filter{Transactions: anyCall, With: evm.Parts{Receipt: true}}
	assert.Empty(t, replay(t, recorded(t, replies+"eth_getBlockByNumber_0x1ac9f2_true.json"), nil, filter).Transactions)
	block := replay(t, recorded(t, replies+"eth_getBlockByNumber_0x1ac9f3_true.json"), receipts, filter)

	require.Len(t, block.Transactions, len(want))
	var logs []evm.Log
	for i, tx := range block.Transactions {
		r := tx.Receipt()
		assert.Equal(t,
			pick(want[i], "hash", "nonce", "from_address", "to_address", "value", "gas", "gas_price", "input", "block_timestamp",
				"receipt_gas_used", "receipt_cumulative_gas_used", "receipt_root"),
			fmt.Sprintln(tx.Hash, tx.Nonce, hexutil.Encode(tx.From[:]), hexutil.Encode(tx.To[:]), &tx.Value, tx.Gas, tx.GasPrice, hexutil.Encode(tx.Input),
				tx.BlockTime.Unix(), r.GasUsed, r.CumulativeGasUsed, unmarshal[string](t, r.Extra.Get("root"))))
		assert.Equal(t, evm.StatusUnknown, r.Status)
		logs = append(logs, r.Logs...)
	}
	assert.Equal(t, 1, checkETLTransfers(t, dir+"expected_token_transfers.json", logs))
}
