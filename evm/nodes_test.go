package evm_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/internal/devchain"
	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/chainsink/chainsink/internal/programs"
)

// line is a row that is only text.
type line struct {
	block uint64
	text  string
}

func lineOf(block uint64, parts ...any) (line, bool, error) {
	return line{block, strings.TrimSpace(fmt.Sprintln(parts...))}, true, nil
}

// journal is a table of several indexes' lines.
type journal struct {
	testing.TB
	db *pgtest.DB
}

func newJournal(t testing.TB) journal {
	j := journal{t, pgtest.New(t)}
	_, err := j.db.Pool.Exec(t.Context(), `CREATE TABLE lines (block bigint, name text, line text, arrival serial)`)
	require.NoError(t, err)
	return j
}

func (j journal) index(name string, feed chainsink.Feed[line]) chainsink.Index[line] {
	return chainsink.Index[line]{
		Name: name, Feed: feed, Undo: chainsink.Rows{Table: "lines", Height: "block", Index: "name"},
		Destination: chainsink.InsertFunc[line](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[line]) error {
			_, err := tx.CopyFrom(ctx, pgx.Identifier{"lines"}, []string{"block", "name", "line"},
				pgx.CopyFromSlice(len(batch.Rows), func(i int) ([]any, error) { return []any{batch.Rows[i].block, name, batch.Rows[i].text}, nil }))
			return err
		}),
	}
}

// converge runs as a new process would.
func (j journal) converge(source *evm.Source, depth uint64, indexes ...chainsink.Registration) error {
	config := engineConfig(j.db)
	config.MaxReorgDepth = depth
	return chainsink.Converge(j.Context(), chainsink.NewChain(config, source, indexes...))
}

func (j journal) lines(name string) []string {
	return pgtest.Column(j, j.db.Pool, `SELECT block || ' ' || line FROM lines WHERE name = $1 ORDER BY block, arrival`, name)
}

// realNode is a node that runs the EVM.
type realNode struct {
	url    string
	sender common.Address
	send   func(to *common.Address, value int64, data []byte)
	mine   func()
	fork   func(depth uint64)
}

func startGeth(t *testing.T) realNode {
	geth, err := devchain.Start(devchain.Config{Debug: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, geth.Close()) })
	return realNode{
		url: geth.URL, sender: geth.Accounts[0],
		send: func(to *common.Address, value int64, data []byte) {
			if to == nil {
				_, err = geth.Deploy(t.Context(), geth.Accounts[0], data)
			} else {
				_, err = geth.Send(t.Context(), geth.Accounts[0], *to, big.NewInt(value), data)
			}
			require.NoError(t, err)
		},
		mine: func() {
			_, err := geth.Mine()
			require.NoError(t, err)
		},
		fork: func(depth uint64) { require.NoError(t, geth.Fork(depth)) },
	}
}

func startAnvil(t *testing.T) (node realNode) {
	cmd := exec.CommandContext(t.Context(), programs.Find(t, "anvil"),
		"--host", "127.0.0.1", "--port", "0", "--no-mining", "--order", "fifo", "--gas-limit", "1000000000")
	cmd.Env = append(os.Environ(), "HOME="+t.TempDir())
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	for lines := bufio.NewScanner(out); node.url == "" && lines.Scan(); {
		if address, ok := strings.CutPrefix(lines.Text(), "Listening on "); ok {
			node.url = "http://" + address
		}
	}
	go func() { _, _ = io.Copy(io.Discard, out) }()

	client, err := rpc.Dial(node.url)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	var accounts []common.Address
	require.NoError(t, client.Call(&accounts, "eth_accounts"))
	node.sender = accounts[0]
	node.send = func(to *common.Address, value int64, data []byte) {
		require.NoError(t, client.Call(nil, "eth_sendTransaction", map[string]any{
			"from": node.sender, "to": to, "value": hexutil.Uint64(value), "data": hexutil.Bytes(data), "gas": hexutil.Uint64(16_000_000),
		}))
	}
	node.mine = func() { require.NoError(t, client.Call(nil, "evm_mine")) }
	node.fork = func(depth uint64) { require.NoError(t, client.Call(nil, "anvil_rollback", depth)) }
	return node
}

// without hides a method of a node.
type without string

func (method without) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(method), bytes.ToUpper([]byte(method)))))
	return http.DefaultTransport.RoundTrip(request)
}

// lab is testdata/Lab.sol, deployed in block 1.
type lab struct {
	realNode
	address common.Address
	pack    func(method string, args ...any) []byte
}

func deployLab(t *testing.T, node realNode) lab {
	definition, err := os.ReadFile("testdata/Lab_sol_Lab.abi")
	require.NoError(t, err)
	contract, err := abi.JSON(bytes.NewReader(definition))
	require.NoError(t, err)
	code, err := os.ReadFile("testdata/Lab_sol_Lab.bin")
	require.NoError(t, err)
	node.send(nil, 0, common.FromHex(string(code)))
	node.mine()
	return lab{node, crypto.CreateAddress(node.sender, 0), func(method string, args ...any) []byte {
		data, err := contract.Pack(method, args...)
		require.NoError(t, err)
		return data
	}}
}

func TestRealNodes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start     func(*testing.T) realNode
		transport http.RoundTripper
	}{
		"geth":                   {startGeth, nil},
		"geth without lists":     {startGeth, without("eth_getBlockReceipts")},
		"anvil":                  {startAnvil, nil},
		"anvil with call tracer": {startAnvil, without("trace_block")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			lab := deployLab(t, c.start(t))
			source := connect(t, chainsink.RPC{URLs: []string{lab.url}, Transport: c.transport})
			checkEverythingThroughAReorg(t, lab, source)
			checkCalls(t, lab, source)
		})
	}
}

func checkEverythingThroughAReorg(t *testing.T, lab lab, source *evm.Source) {
	j, heir := newJournal(t), common.Address{0xbe}
	names := map[common.Address]string{lab.sender: "me", lab.address: "lab", heir: "heir", crypto.CreateAddress(lab.address, 1): "mayfly"}
	everything := evm.Parts{Header: true, Transaction: true, Receipt: true}
	indexes := []chainsink.Registration{
		j.index("headers", evm.Headers(func(h *evm.Header) (line, bool, error) { return lineOf(h.Number, h.TransactionCount, h.GasUsed > 0) })),
		j.index("logs", evm.LogsOf(evm.Filter{Logs: []evm.LogFilter{{}}, With: everything}, func(l *evm.Log) (line, bool, error) {
			return lineOf(l.BlockNumber, l.Header().Hash == l.BlockHash, &l.Transaction().Value, len(l.Receipt().Logs))
		})),
		j.index("transactions", evm.Transactions([]evm.CallFilter{{To: []common.Address{lab.address}}}, everything, func(tx *evm.Transaction) (line, bool, error) {
			return lineOf(tx.BlockNumber, tx.Index, &tx.Value, tx.Receipt().Status == evm.StatusSucceeded)
		})),
		j.index("payments", evm.Traces([]evm.CallFilter{{To: []common.Address{heir}}}, evm.Parts{}, func(f *evm.Trace) (line, bool, error) {
			return lineOf(f.BlockNumber, f.TxIndex, f.Path, f.Type, &f.Value, f.Reverted)
		})),
		j.index("deepest", evm.Traces([]evm.CallFilter{{Selectors: [][4]byte{[4]byte(lab.pack("descend", common.Big0))}}}, evm.Parts{}, func(f *evm.Trace) (line, bool, error) {
			return line{f.BlockNumber, fmt.Sprint(len(f.Path), f.Reverted)}, f.Input[len(f.Input)-1] == 0, nil
		})),
		j.index("native", evm.NativeTransfers(nil, func(n *evm.NativeTransfer) (line, bool, error) {
			return lineOf(n.BlockNumber, n.Index, n.Kind, names[n.From], names[n.To], &n.Value)
		})),
	}
	total := lab.pack("total")
	indexes = append(indexes, j.index("totals", chainsink.NewFeed(evm.Filter{Logs: []evm.LogFilter{{}}},
		func(ctx context.Context, block chainsink.Block[evm.Block], rows []line) ([]line, error) {
			if len(block.Data.Logs) == 0 {
				return rows, nil
			}
			calls := []evm.Call{{BlockHash: common.Hash(block.Hash), To: lab.address, Data: total}}
			err := source.Call(ctx, calls)
			return append(rows, line{block.Height, new(big.Int).SetBytes(calls[0].Output).String()}), err
		})))

	lab.send(&lab.address, 1, lab.pack("pay", heir))
	lab.send(&lab.address, 2, lab.pack("payAndFail", heir))
	lab.send(&lab.address, 3, lab.pack("survive", heir))
	lab.send(&lab.address, 4, lab.pack("delegate", heir))
	lab.send(&lab.address, 5, lab.pack("bequeath", heir))
	lab.send(&lab.address, 0, lab.pack("descend", big.NewInt(200)))
	lab.mine()
	lab.mine()
	lab.mine()
	lab.send(&lab.address, 60, lab.pack("pay", heir))
	lab.mine()
	require.NoError(t, j.converge(source, 2, indexes...))
	require.Equal(t, []string{"2 5", "5 65"}, j.lines("totals"))

	lab.fork(1)
	lab.send(&heir, 7, nil)
	lab.mine()
	lab.send(&lab.address, 8, lab.pack("pay", heir))
	lab.mine()
	require.NoError(t, j.converge(source, 2, indexes...))
	for name, want := range map[string][]string{
		"headers":      {"0 0 false", "1 1 true", "2 6 true", "3 0 false", "4 0 false", "5 1 true", "6 1 true"},
		"logs":         {"2 true 1 1", "2 true 4 1", "6 true 8 1"},
		"totals":       {"2 5", "6 13"},
		"transactions": {"2 0 1 true", "2 1 2 false", "2 2 3 true", "2 3 4 true", "2 4 5 true", "2 5 0 true", "6 0 8 true"},
		"deepest":      {"2 200 false"},
		"payments": {
			"2 0 [0] call 1 false", "2 1 [0] call 2 true", "2 2 [0 0] call 3 true", "2 3 [0 0] call 4 false",
			"2 4 [0 0] selfdestruct 5 false", "5 0 [] call 7 false", "6 0 [0] call 8 false",
		},
		"native": {
			"2 0 call me lab 1", "2 1 call lab heir 1", "2 2 call me lab 3", "2 3 call me lab 4", "2 4 call lab heir 4",
			"2 5 call me lab 5", "2 6 create lab mayfly 5", "2 7 selfdestruct mayfly heir 5",
			"5 0 call me heir 7", "6 0 call me lab 8", "6 1 call lab heir 8",
		},
	} {
		assert.Equal(t, want, j.lines(name), name)
	}
}

func checkCalls(t *testing.T, lab lab, source *evm.Source) {
	head, err := source.Head(t.Context(), chainsink.TagLatest)
	require.NoError(t, err)
	at := common.Hash(head.Hash)
	calls := []evm.Call{
		{BlockHash: at, To: lab.address, Data: lab.pack("payAndFail", lab.sender)},
		{BlockHash: at, To: lab.address, Data: lab.pack("name")},
		{BlockHash: at, To: lab.address, Data: lab.pack("crash")},
		{BlockHash: at, To: lab.address, Data: []byte("fallback")},
		{BlockHash: at, To: common.Address{0xde}, Data: lab.pack("total")},
	}
	require.NoError(t, source.Call(t.Context(), calls))
	reason, err := abi.UnpackRevert(calls[0].Output)
	require.NoError(t, err)
	assert.Equal(t, "header not found", reason)
	for i, call := range calls {
		assert.Equal(t, i < 3, call.Reverted, i)
		assert.Equal(t, i > 0, len(call.Output) == 0, i)
	}

	tokens := []evm.Token{{Address: lab.address, BlockHash: at, BlockNumber: head.Height}}
	require.NoError(t, evm.NewConstants(engineConfig(pgtest.New(t)), source).Tokens(t.Context(), tokens))
	assert.Equal(t, evm.Token{Address: lab.address, BlockHash: at, BlockNumber: head.Height, Symbol: new("LAB"), Decimals: new(uint8(6))}, tokens[0])
}
