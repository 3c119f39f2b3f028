package evm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// Parts says what to load with each log, transaction or trace that a filter selects. Their methods
// of the same names return it.
type Parts struct {
	Header      bool `json:"header,omitempty"`
	Transaction bool `json:"transaction,omitempty"`
	Receipt     bool `json:"receipt,omitempty"`
}

func (p Parts) or(q Parts) Parts {
	return Parts{p.Header || q.Header, p.Transaction || q.Transaction, p.Receipt || q.Receipt}
}

// Header returns the log's block, if [Parts] asked for it.
func (l *Log) Header() *Header { return l.parts.getHeader() }

// Transaction returns the log's transaction, if [Parts] asked for it. A log that the chain itself
// made may have none.
func (l *Log) Transaction() *Transaction { return l.parts.getTransaction(l.TxHash) }

// Receipt returns the receipt of the log's transaction, if [Parts] asked for it. A log that the
// chain itself made may have none.
func (l *Log) Receipt() *Receipt { return l.parts.getReceipt(l.TxHash) }

// blockParts is what a block's logs, transactions and traces lead to. A nil one has nothing.
type blockParts struct {
	header       *Header
	transactions map[common.Hash]*Transaction
	receipts     map[common.Hash]*Receipt
	chainID      uint64
}

func (p *blockParts) getHeader() *Header {
	if p == nil {
		return nil
	}
	return p.header
}

func (p *blockParts) getTransaction(hash common.Hash) *Transaction {
	if p == nil {
		return nil
	}
	return p.transactions[hash]
}

func (p *blockParts) getReceipt(hash common.Hash) *Receipt {
	if p == nil {
		return nil
	}
	return p.receipts[hash]
}

// needs is what a request asks for beyond logs.
type needs struct {
	// filters are the canonical forms of those that ask for more than logs.
	filters []Filter
	// What is needed of every block.
	headers, transactions, traces bool

	// bodies are the blocks that were read while the span was found.
	mu     sync.Mutex
	bodies map[chainsink.Hash]body
}

func newNeeds(filters []Filter) *needs {
	n := &needs{bodies: map[chainsink.Hash]body{}}
	for _, f := range filters {
		n.traces = n.traces || len(f.Traces) > 0
		// Traces are checked against the transactions.
		n.transactions = n.transactions || len(f.Transactions) > 0 || n.traces
		n.headers = n.headers || f.Headers || n.transactions
		if f.Headers || len(f.Transactions) > 0 || len(f.Traces) > 0 || f.With != (Parts{}) {
			n.filters = append(n.filters, f.canonical())
		}
	}
	return n
}

// everyBlock reports whether blocks are needed that have no logs.
func (n *needs) everyBlock() bool { return n != nil && n.headers }

// withBody makes a header call keep the whole block, if every block is needed.
func (n *needs) withBody(call jsonrpc.Call) jsonrpc.Call {
	if !n.everyBlock() {
		return call
	}
	return n.keepBody(call, n.transactions)
}

func (n *needs) keepBody(call jsonrpc.Call, full bool) jsonrpc.Call {
	readHeader := call.Result
	call.Params = []any{call.Params.([]any)[0], full}
	call.Result = func(v *fastjson.Value) error {
		b, err := parseBody(v, full)
		if err == nil {
			err = readHeader(v)
		}
		if err == nil {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.bodies[chainsink.Hash(b.header.Hash)] = b
		}
		return err
	}
	return call
}

// ofLogs returns the parts that a block's logs need.
func (n *needs) ofLogs(logs []Log) (parts Parts) {
	for _, f := range n.filters {
		for i := 0; i < len(logs) && (f.With.Header || f.With.Transaction); i++ {
			if matchesAny(f.Logs, &logs[i]) {
				parts.Header, parts.Transaction = true, parts.Transaction || f.With.Transaction
				break
			}
		}
	}
	return parts
}

// receiptsIn returns the transactions of a block whose receipts are needed.
func (n *needs) receiptsIn(block *Block) (hashes []common.Hash) {
	for _, f := range n.filters {
		if !f.With.Receipt {
			continue
		}
		for i := range block.Logs {
			if matchesAny(f.Logs, &block.Logs[i]) {
				hashes = append(hashes, block.Logs[i].TxHash)
			}
		}
		for tx := range matchCalls(f.Transactions, block.Transactions) {
			hashes = append(hashes, tx.Hash)
		}
		for trace := range matchCalls(f.Traces, block.Traces) {
			hashes = append(hashes, trace.TxHash)
		}
	}
	return slices.DeleteFunc(union(hashes), func(hash common.Hash) bool { return hash == common.Hash{} })
}

// complete adds to a span's blocks what the filters need beyond logs, all by their hashes.
func (l *loader) complete(ctx context.Context, span *chainsink.Span[Block]) error {
	if len(l.needs.filters) == 0 {
		return nil
	}
	if err := l.loadBodies(ctx, span); err != nil {
		return err
	}
	if l.needs.traces {
		if err := l.loadTraces(ctx, span); err != nil {
			return err
		}
	}
	var searches []*receiptsOf
	for i := range span.Blocks {
		block := &span.Blocks[i]
		search := &receiptsOf{block: block.Header, missing: l.needs.receiptsIn(&block.Data), found: map[common.Hash]*Receipt{}}
		searches = append(searches, search)
		block.Data.link(&blockParts{header: block.Data.Header, receipts: search.found, chainID: l.chainID.Load()})
	}
	return l.loadReceipts(ctx, span.Range, searches)
}

// link points everything in the block at parts, and indexes its transactions there.
func (b *Block) link(parts *blockParts) {
	b.parts, parts.transactions = parts, make(map[common.Hash]*Transaction, len(b.Transactions))
	for i := range b.Transactions {
		b.Transactions[i].parts, parts.transactions[b.Transactions[i].Hash] = parts, &b.Transactions[i]
	}
	for i := range b.Logs {
		b.Logs[i].parts = parts
	}
	for i := range b.Traces {
		b.Traces[i].parts = parts
	}
}

func (l *loader) loadBodies(ctx context.Context, span *chainsink.Span[Block]) error {
	var calls []jsonrpc.Call
	for _, block := range span.Blocks {
		parts := l.needs.ofLogs(block.Data.Logs)
		full := l.needs.transactions || parts.Transaction
		known, ok := l.needs.bodies[block.Hash]
		if !ok && (l.needs.headers || parts.Header) || ok && full && known.transactions == nil {
			calls = append(calls, l.needs.keepBody(headerByHash(block.Hash, new(header)), full))
		}
	}
	_, err := l.ask(ctx, l.bounded(span.Range), manyTries, calls)
	if err = cmp.Or(err, jsonrpc.FirstError(calls)); err != nil {
		return err
	}
	for i := range span.Blocks {
		block, b := &span.Blocks[i].Data, l.needs.bodies[span.Blocks[i].Hash]
		block.Header, block.Transactions = b.header, b.transactions
	}
	return nil
}

// noState matches the refusals of a node that lacks the state of a block.
var noState = regexp.MustCompile(`missing trie node|historical state|state (\S+ )?(is )?(not available|unavailable|pruned)|no state (available|found)`)

// loadTraces asks with trace_block, and with callTracer for the blocks that this fails for.
func (l *loader) loadTraces(ctx context.Context, span *chainsink.Span[Block]) error {
	var blocks []*Block
	for i := range span.Blocks {
		if block := &span.Blocks[i].Data; block.Header.Number > 0 && (len(block.Transactions) > 0 || block.mayReward()) {
			blocks = append(blocks, block)
		}
	}

	var flatErr error
	if !l.noFlatTraces.recent() {
		blocks, flatErr = l.askTraces(ctx, span.Range, fewTries, blocks, parseFlatTraces, func(h *Header) jsonrpc.Call {
			// By hash, some nodes refuse and some give only the reward.
			return jsonrpc.Call{Method: "trace_block", Params: []any{hexutil.Uint64(h.Number)}}
		})
		switch cause := causeOf(flatErr); {
		case cause == causeUnsupported:
			l.noFlatTraces.note()
		case cause != causeLag && cause != causeUnknown && cause != causePruned && !errors.As(flatErr, new(disagreement)):
			return flatErr
		case !refused(flatErr) && slices.ContainsFunc(blocks, (*Block).mayReward):
			return flatErr // callTracer would leave out the rewards that another try may bring.
		}
	}
	blocks = slices.DeleteFunc(blocks, func(b *Block) bool { return len(b.Transactions) == 0 })
	_, err := l.askTraces(ctx, span.Range, manyTries, blocks, parseCallTrees, func(h *Header) jsonrpc.Call {
		return jsonrpc.Call{Method: "debug_traceBlockByHash", Params: []any{h.Hash, map[string]string{"tracer": "callTracer", "timeout": "60s"}}}
	})
	if err == nil && len(blocks) > 0 && causeOf(flatErr) == causeUnknown {
		l.noFlatTraces.note()
	}
	if causeOf(err) == causeUnsupported {
		if flatErr == nil || causeOf(flatErr) == causeUnsupported {
			return chainsink.Permanent(fmt.Errorf("traces need a node that serves trace_block or debug_traceBlockByHash: %w", err))
		}
		err = flatErr
	}
	if findIn(err, noState) != nil && !l.request.Linked {
		return fmt.Errorf("%w: %w", chainsink.ErrPruned, err)
	}
	return err
}

// mayReward reports whether the block was mined by work. Authority's difficulties are small.
func (b *Block) mayReward() bool { return b.Header.Difficulty.BitLen() > 16 }

// askTraces gives blocks their traces, and returns those that it failed for with the first error.
func (l *loader) askTraces(ctx context.Context, r chainsink.Range, tries int, blocks []*Block,
	parse func(*fastjson.Value, body) ([]Trace, error), method func(*Header) jsonrpc.Call,
) (failed []*Block, err error) {
	calls := make([]jsonrpc.Call, len(blocks))
	for i, block := range blocks {
		calls[i] = method(block.Header)
		calls[i].Result = func(v *fastjson.Value) (err error) {
			block.Traces, err = parse(v, body{block.Header, block.Transactions})
			return err
		}
	}
	if _, err := l.ask(ctx, l.bounded(r), tries, calls); err != nil {
		return blocks, err
	}
	for i, call := range calls {
		if call.Err != nil {
			failed = append(failed, blocks[i])
		}
	}
	return failed, jsonrpc.FirstError(calls)
}
