package main

import (
	"context"
	"encoding/json"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
)

// reorgDepth is the library's default. Blocks below that many others are settled.
const reorgDepth = 256

// mineLogs mines count logs in blocks of 1 to 199, and buries them. It returns those blocks.
func (s *scene) mineLogs(chain *evmtest.Chain, count int, logs func(n int) []evmtest.Log) (blocks []*evmtest.Block) {
	for count > 0 {
		n := min(count, 1+s.IntN(2*transfersPerBlock-1))
		blocks, count = append(blocks, chain.Mine(logs(n)...)), count-n
	}
	chain.MineEmpty(reorgDepth + 1)
	return blocks
}

// serve gives the host a node, on which it is to index through the last of the blocks.
func (s *scene) serve(chain *evmtest.Chain, blocks []*evmtest.Block, config evmtest.Config) (*evmtest.Node, error) {
	node, err := evmtest.Serve(chain, config)
	if err != nil {
		return nil, err
	}
	node.Prerender()
	s.addNode(node.URL, blocks[len(blocks)-1].Number, node.Close)
	return node, nil
}

func (s *scene) addNode(url string, stop uint64, release func()) {
	s.job.NodeURLs, s.job.Stops, s.releases = append(s.job.NodeURLs, url), append(s.job.Stops, stop), append(s.releases, release)
}

// backfill serves the scene's chain, runs the stages, and times the parsing of the blocks' logs.
func (s *scene) backfill(ctx context.Context, blocks []*evmtest.Block, stages ...stage) error {
	node, err := s.serve(s.chain, blocks, evmtest.Config{})
	if err != nil {
		return err
	}
	return inTurn(ctx, append(stages, s.parseFloor(node, blocks, blockLogs))...)
}

func eachLog(blocks []*evmtest.Block, visit func(*types.Log)) {
	for _, block := range blocks {
		for _, log := range block.Logs() {
			visit(&log)
		}
	}
}

// evmBackfill plays a feature that copies items from a settled chain of transfers, each of which
// has a transaction of its own.
type evmBackfill struct {
	node evmtest.Config
	// item turns a transfer's item into those that the host must write. Default: that item.
	item func(item) []item
	// replies are what the host has to read of each block. Default: its logs.
	replies []request
}

func serving(method string) evmtest.Config { return evmtest.Config{Methods: []string{method}} }

func (b evmBackfill) play(ctx context.Context, s *scene) error {
	if b.item == nil {
		b.item = func(it item) []item { return []item{it} }
	}
	if b.replies == nil {
		b.replies = []request{blockLogs}
	}
	blocks := s.mineLogs(s.chain, s.size, s.transfers)
	eachLog(blocks, func(l *types.Log) {
		for _, it := range b.item(minedItem(l)) {
			s.expectItem(itemTable, it)
		}
	})
	node, err := s.serve(s.chain, blocks, b.node)
	if err != nil {
		return err
	}
	return inTurn(ctx, s.createItems(itemTable), s.converge, s.check, s.copyFloor(itemTable), s.parseFloor(node, blocks, b.replies...))
}

// What evmtest's transactions have.
const gasLimit, gasUsed = 100_000, 21_000

var everyCall = []evm.CallFilter{{}}

func transactionItem(it item) []item {
	return []item{{it.height, it.position, it.tx, token, uint256.Int{gasLimit}}}
}

func transactionsHost(h *host) []chainsink.Task {
	return h.on(itemIndex(itemTable, h.Stops[0], evm.Transactions(everyCall, evm.Parts{}, func(t *evm.Transaction) (item, bool, error) {
		return item{t.BlockNumber, t.Index, t.Hash, *t.To, uint256.Int{t.Gas}}, true, nil
	})))
}

func receiptItem(it item) []item {
	it.amount.SetUint64(gasUsed * (it.position + 1))
	return []item{it}
}

func receiptsHost(h *host) []chainsink.Task {
	return h.on(itemIndex(itemTable, h.Stops[0], evm.Transactions(everyCall, evm.Parts{Receipt: true}, func(t *evm.Transaction) (item, bool, error) {
		r := t.Receipt()
		return item{t.BlockNumber, t.Index, r.TxHash, common.Address(r.Logs[0].Topics[2][12:]), uint256.Int{r.CumulativeGasUsed}}, true, nil
	})))
}

// traceItem has the transaction's own frame, and its inner call of 1 wei.
func traceItem(it item) []item {
	return []item{{it.height, 2 * it.position, it.tx, token, uint256.Int{0}}, {it.height, 2*it.position + 1, it.tx, token, uint256.Int{1}}}
}

func tracesHost(h *host) []chainsink.Task {
	return h.on(itemIndex(itemTable, h.Stops[0], evm.Traces(everyCall, evm.Parts{}, func(t *evm.Trace) (item, bool, error) {
		return item{t.BlockNumber, 2*t.TxIndex + uint64(len(t.Path)), t.TxHash, *t.To, t.Value}, true, nil
	})))
}

// answerBalanceOf gives each holder a balance that is its own address.
func answerBalanceOf(call evmtest.Call) *evmtest.Reply {
	var params struct{ Data, Input hexutil.Bytes }
	if call.Method != "eth_call" || json.Unmarshal(call.Params[0], &params) != nil {
		return nil
	}
	return &evmtest.Reply{Result: common.BytesToHash(append(params.Data, params.Input...))}
}

func balanceItem(it item) []item {
	it.amount.SetBytes(it.account[:])
	return []item{it}
}

// callsHost asks for the balance of each transfer's recipient at its block.
func callsHost(h *host) []chainsink.Task {
	type transfer struct {
		item
		block common.Hash
	}
	balanceOf := crypto.Keccak256([]byte("balanceOf(address)"))[:4:4]
	return h.on(chainsink.Index[transfer]{
		Name: itemTable, Stop: &h.Stops[0], Undo: chainsink.Rows{Table: itemTable, Height: "height"},
		Feed: evm.Logs(transfersOf(token), func(l *evm.Log) (transfer, bool, error) {
			it, ok, err := loadedItem(l)
			return transfer{it, l.BlockHash}, ok, err
		}),
		Prepare: func(ctx context.Context, rows []transfer) error {
			calls := make([]evm.Call, len(rows))
			for i, row := range rows {
				calls[i] = evm.Call{BlockHash: row.block, To: token, Data: append(balanceOf, common.LeftPadBytes(row.account[:], 32)...)}
			}
			err := h.sources[0].Call(ctx, calls)
			for i := range rows {
				rows[i].amount.SetBytes(calls[i].Output)
			}
			return err
		},
		Destination: chainsink.InsertFunc[transfer](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[transfer]) error {
			items := make([]item, len(batch.Rows))
			for i, row := range batch.Rows {
				items[i] = row.item
			}
			return copyItems(ctx, tx, itemTable, items)
		}),
	})
}

// playFactories has the token's contract create a child with every 50th log. The other logs are
// transfers, of which one in five is of a contract that is no child.
func playFactories(ctx context.Context, s *scene) error {
	created, stranger := crypto.Keccak256Hash([]byte("Created(address)")), common.Address{1}
	var children []common.Address
	blocks := s.mineLogs(s.chain, s.size, func(n int) []evmtest.Log {
		logs := s.transfers(n)
		for i := range logs {
			switch {
			case children == nil || s.IntN(50) == 0:
				child := common.BigToHash(new(big.Int).SetUint64(s.Uint64()))
				children = append(children, common.Address(child[12:]))
				logs[i] = evmtest.Log{Address: token, Topics: []common.Hash{created, child}}
			case s.IntN(5) == 0:
				logs[i].Address = stranger
			default:
				logs[i].Address = children[s.IntN(len(children))]
			}
		}
		return logs
	})
	eachLog(blocks, func(l *types.Log) {
		if l.Address != token && l.Address != stranger {
			s.expectItem(itemTable, minedItem(l))
		}
	})
	return s.backfill(ctx, blocks, s.createItems(itemTable), s.converge, s.check, s.copyFloor(itemTable, "chainsink.keys"))
}

func factoriesHost(h *host) []chainsink.Task {
	return h.on(itemIndex(itemTable, h.Stops[0], evm.Factories(
		evm.Contracts[item]{Kind: "factory", Addresses: []common.Address{token}, Creates: []evm.Creation{
			{Kind: "child", Event: evm.EventFilter{Event: "Created(address indexed child)"}, Arguments: []string{"child"}},
		}},
		evm.Contracts[item]{Kind: "child", Filter: evm.Filter{Logs: []evm.LogFilter{{Topics: [][]common.Hash{{transferTopic}}}}}, Decode: loadedItem},
	)))
}
