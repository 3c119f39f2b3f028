package evm_test

import (
	"bytes"
	"context"
	"encoding/json"
	"math/big"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/internal/devchain"
	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/chainsink/chainsink/internal/shareddata"
)

// table is a destination that stores whole logs under their key.
type table struct {
	db    *pgtest.DB
	index chainsink.Index[*evm.Log]
}

func newTable(t *testing.T, db *pgtest.DB, name string, filters ...evm.LogFilter) *table {
	_, err := db.Pool.Exec(t.Context(), `CREATE TABLE `+name+` (
		block bigint, index bigint, repeat int, arrival serial, log text, PRIMARY KEY (block, index, repeat))`)
	require.NoError(t, err)
	return &table{db, chainsink.Index[*evm.Log]{
		Name: name,
		Feed: evm.LogsOf(evm.Filter{Logs: filters}, func(log *evm.Log) (*evm.Log, bool, error) { return log, true, nil }),
		Undo: chainsink.Rows{Table: name, Height: "block"},
		Destination: chainsink.InsertFunc[*evm.Log](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[*evm.Log]) error {
			_, err := tx.CopyFrom(ctx, pgx.Identifier{name}, []string{"block", "index", "repeat", "log"},
				pgx.CopyFromSlice(len(batch.Rows), func(i int) ([]any, error) {
					log := batch.Rows[i]
					text, err := json.Marshal(log.Geth())
					return []any{log.BlockNumber, log.Index, log.Repeat, string(text)}, err
				}))
			return err
		}),
	}}
}

func (tb *table) column(t *testing.T, column string) []string {
	return pgtest.Column(t, tb.db.Pool, `SELECT `+column+`::text FROM `+tb.index.Name+` ORDER BY arrival`)
}

func texts(t *testing.T, logs []types.Log) []string {
	texts := []string{}
	for _, log := range logs {
		text, err := json.Marshal(log)
		require.NoError(t, err)
		texts = append(texts, string(text))
	}
	return texts
}

func (tb *table) require(t *testing.T, want []types.Log) {
	t.Helper()
	require.Equal(t, texts(t, want), tb.column(t, "log"))
}

func engineConfig(db *pgtest.DB) chainsink.Config {
	return chainsink.Config{Name: "test", DB: db.Pool, Schema: db.Schema, Logger: quiet}
}

func TestGeth(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), pgtest.New(t)
	geth, err := devchain.Start(devchain.Config{})
	require.NoError(t, err)
	defer geth.Close()
	contract, err := geth.DeployToken(ctx, geth.Accounts[0], big.NewInt(1e9))
	require.NoError(t, err)
	mine := func(transfers ...int) {
		for _, n := range transfers {
			for i := range n {
				require.NoError(t, contract.Send(ctx, geth.Accounts[0], "transfer", geth.Accounts[1+i], big.NewInt(int64(geth.Head()))))
			}
			_, err := geth.Mine()
			require.NoError(t, err)
		}
	}
	mine(0, 2, 0, 3, 1, 0, 0, 2, 1, 0)

	recipient := [][]common.Hash{nil, nil, {common.BytesToHash(geth.Accounts[2][:])}}
	all, some := newTable(t, db, "everything", evm.LogFilter{}), newTable(t, db, "received", evm.LogFilter{Topics: recipient})
	source := connect(t, chainsink.RPC{URLs: []string{geth.URL, geth.WebsocketURL}, Network: "1337"})
	config := engineConfig(db)
	config.MaxReorgDepth = 4
	chain := chainsink.NewChain(config, source, all.index, some.index)
	converge := func() {
		require.NoError(t, chainsink.Converge(ctx, chain))
		for table, topics := range map[*table][][]common.Hash{all: nil, some: recipient} {
			want, err := geth.Client.FilterLogs(ctx, ethereum.FilterQuery{Topics: topics})
			require.NoError(t, err)
			require.NotEmpty(t, want)
			table.require(t, want)
		}
	}
	converge()
	require.NoError(t, geth.Fork(3))
	mine(0, 3, 0, 1)
	converge()

	oldest, err := source.Head(ctx, chainsink.TagOldest)
	require.NoError(t, err)
	assert.Zero(t, oldest.Height)
	_, err = source.Load(ctx, chainsink.Request[evm.Filter]{
		Range: chainsink.Range{First: 1, Last: 100}, Filters: []evm.Filter{{Logs: []evm.LogFilter{{}}}},
	})
	assert.ErrorIs(t, err, chainsink.ErrNotReached)

	woken := make(chan struct{}, 10)
	listen(t, source, func() { woken <- struct{}{} })
	<-woken
	mine(0)
	<-woken
}

// recordedBlock is a block of a recording, and the replies to the requests for its logs.
type recordedBlock struct {
	Number, Timestamp hexutil.Uint64
	Hash, ParentHash  common.Hash
	raw               json.RawMessage
	replies           []*evmtest.Reply
	logs              []types.Log
}

// readRecording returns a recording's blocks, and the order in which the node showed them.
func readRecording(t *testing.T, name string) (blocks map[common.Hash]*recordedBlock, shown []*recordedBlock) {
	reader := bytes.NewReader(shareddata.Read(t, "evm/polygon-recordings/"+name+".jsonl.gz"))
	blocks = map[common.Hash]*recordedBlock{}
	for decoder := json.NewDecoder(reader); decoder.More(); {
		var line struct {
			Request  evmtest.Call
			Response struct {
				Result json.RawMessage
				Error  *evmtest.Error
			}
		}
		require.NoError(t, decoder.Decode(&line))
		result := line.Response.Result
		if q, ok := queryOf(line.Request); ok {
			block := blocks[*q.BlockHash]
			block.replies = append(block.replies, &evmtest.Reply{Result: result, Error: line.Response.Error})
			if line.Response.Error == nil {
				require.NoError(t, json.Unmarshal(result, &block.logs))
			}
		} else if len(result) > len("null") {
			block := &recordedBlock{raw: result}
			require.NoError(t, json.Unmarshal(result, block))
			if blocks[block.Hash] == nil {
				blocks[block.Hash] = block
			}
			if line.Request.Method == "eth_getBlockByNumber" {
				shown = append(shown, blocks[block.Hash])
			}
		}
	}
	return blocks, shown
}

func TestPolygonRecordings(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]struct{ blocks, logs int }{"from-13522175": {56, 1901}, "from-13522908": {55, 1128}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			blocks, shown := readRecording(t, name)
			var mu sync.Mutex
			head := shown[0]
			node := evmtest.Start(t, newChain(0, 1), evmtest.Config{Hook: func(call evmtest.Call) *evmtest.Reply {
				mu.Lock()
				defer mu.Unlock()
				var block *recordedBlock
				var height hexutil.Uint64
				var hash common.Hash
				switch q, isLogs := queryOf(call); {
				case isLogs:
					if block = blocks[*q.BlockHash]; block == nil || len(block.replies) == 0 {
						return refuse(-32000, "unknown block")
					}
					reply := block.replies[0]
					block.replies = block.replies[min(1, len(block.replies)-1):]
					return reply
				case len(call.Params) == 0:
					return nil
				case json.Unmarshal(call.Params[0], &hash) == nil:
					block = blocks[hash]
				case json.Unmarshal(call.Params[0], &height) == nil:
					for block = head; block != nil && block.Number != height; {
						block = blocks[block.ParentHash]
					}
				default:
					block = head
				}
				if block == nil {
					return &evmtest.Reply{}
				}
				return &evmtest.Reply{Result: block.raw}
			}})

			db := pgtest.New(t)
			table := newTable(t, db, "logs", evm.LogFilter{})
			table.index.Start = uint64(shown[0].Number)
			var prunes atomic.Int64
			var stop atomic.Value
			config := engineConfig(db)
			config.OnEvent = func(event chainsink.Event) {
				switch event.(type) {
				case chainsink.Pruned:
					prunes.Add(1)
				case chainsink.Fault: // The logs of some orphans were never served.
					stop.Load().(context.CancelFunc)()
				}
			}
			chain := chainsink.NewChain(config, connect(t, chainsink.RPC{URLs: []string{node.URL}}), table.index)
			for _, block := range shown {
				mu.Lock()
				head = block
				mu.Unlock()
				ctx, cancel := context.WithCancel(t.Context())
				stop.Store(cancel)
				if err := chainsink.Converge(ctx, chain); ctx.Err() == nil {
					require.NoError(t, err)
				}
				cancel()
			}

			var surviving []types.Log
			count := 0
			for block := head; block != nil; block, count = blocks[block.ParentHash], count+1 {
				for i := range block.logs {
					block.logs[i].BlockTimestamp = uint64(block.Timestamp)
				}
				surviving = slices.Concat(block.logs, surviving)
			}
			require.Equal(t, want.blocks, count)
			require.Len(t, surviving, want.logs)
			table.require(t, surviving)
			assert.Positive(t, prunes.Load())
		})
	}
}

func TestLogsThatShareAnIndex(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	logs := chain.Mine(transfer(otherToken, 1), transfer(token, 2), transfer(token, 3), transfer(token, 4)).Logs()
	for i := range logs {
		logs[i].Index = 0xfffffff7
	}
	logs[3].TxIndex, logs[3].TxHash = logs[2].TxIndex, logs[2].TxHash
	served := []types.Log{logs[2], logs[1], logs[1], logs[3], logs[0], logs[2]}
	chain.MineEmpty(3)

	bothWays(t, func(t *testing.T, linked bool) {
		_, source := serve(t, chain, evmtest.Config{Hook: onLogs(func(q query) *evmtest.Reply {
			if q.BlockHash != nil && *q.BlockHash == logs[0].BlockHash || q.FromBlock <= 1 && q.ToBlock >= 1 {
				return &evmtest.Reply{Result: served}
			}
			return nil
		})})
		db := pgtest.New(t)
		all, own := newTable(t, db, "everything", evm.LogFilter{}, ofToken), newTable(t, db, "own", ofToken)
		config := engineConfig(db)
		if !linked {
			config.MaxReorgDepth = 1
		}
		require.NoError(t, chainsink.Converge(t.Context(), chainsink.NewChain(config, source, all.index, own.index)))
		all.require(t, logs)
		own.require(t, logs[1:])
		assert.Equal(t, []string{"0", "1", "2", "3"}, all.column(t, "repeat"))
		assert.Equal(t, []string{"0", "1", "2"}, own.column(t, "repeat"))
	})
}

func TestSharedSourceKeepsNoOrphan(t *testing.T) {
	t.Parallel()
	chain := newChain(5, 1)
	_, source := serve(t, chain, evmtest.Config{})
	var tables []*table
	var tasks []chainsink.Task
	for range 2 {
		db := pgtest.New(t)
		table := newTable(t, db, "logs", ofToken)
		tables, tasks = append(tables, table), append(tasks, chainsink.NewChain(engineConfig(db), source, table.index))
	}
	require.NoError(t, chainsink.Converge(t.Context(), tasks[0]))
	chain.Fork(1, []evmtest.Log{transfer(token, 99)})
	for _, i := range []int{1, 0} {
		require.NoError(t, chainsink.Converge(t.Context(), tasks[i]))
		tables[i].require(t, chain.Logs())
	}
}

// A gateway that gives up on a slow query looks like an outage, so it is the engine that asks for less.
func TestGatewayErrorsOnWideRanges(t *testing.T) {
	t.Parallel()
	chain := newChain(12, 1)
	_, source := serve(t, chain, evmtest.Config{Fault: func(calls []evmtest.Call) evmtest.Fault {
		for _, call := range calls {
			if q, ok := queryOf(call); ok && q.blocks() > 8 {
				return evmtest.FaultBadGateway
			}
		}
		return evmtest.FaultNone
	}})
	db := pgtest.New(t)
	table := newTable(t, db, "logs", ofToken)
	config := engineConfig(db)
	config.MaxReorgDepth = 1
	require.NoError(t, chainsink.Converge(t.Context(), chainsink.NewChain(config, source, table.index)))
	table.require(t, chain.Logs())
}

// The socket stays open and says nothing, while requests fail in every way.
func TestFollowThroughFaults(t *testing.T) {
	t.Parallel()
	chain := newChain(200, 3)
	faults := []evmtest.Fault{
		evmtest.FaultHangInBody, evmtest.FaultBadGateway, evmtest.FaultCutOff, evmtest.FaultHTML,
		evmtest.FaultHalfJSON, evmtest.FaultReset, evmtest.FaultHang, evmtest.FaultTooManyRequests,
	}
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 1))
	node := evmtest.Start(t, chain, evmtest.Config{MuteSubscriptions: true, Fault: func([]evmtest.Call) (fault evmtest.Fault) {
		mu.Lock()
		defer mu.Unlock()
		if len(faults) > 0 && random.IntN(2) == 0 {
			fault, faults = faults[0], faults[1:]
		}
		return fault
	}})
	db := pgtest.New(t)
	table := newTable(t, db, "logs", ofToken)
	config := engineConfig(db)
	config.MaxReorgDepth, config.MaxBatchBlocks = 20, 20
	source := connect(t, chainsink.RPC{URLs: []string{node.URL, node.WebsocketURL}, Timeout: 500 * time.Millisecond})

	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	group.Go(func() { _ = chainsink.Follow(ctx, chainsink.NewChain(config, source, table.index)) })
	for range 2 {
		want := texts(t, chain.Logs())
		require.Eventually(t, func() bool { return slices.Equal(want, table.column(t, "log")) }, time.Minute, 100*time.Millisecond)
		chain.Fork(3, nil, nil, []evmtest.Log{transfer(token, 1)}, nil)
	}
	mu.Lock()
	defer mu.Unlock()
	assert.Empty(t, faults)
}
