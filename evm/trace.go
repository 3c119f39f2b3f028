package evm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
)

// Trace is one frame of a transaction: the transaction itself, or a call, creation or self-destruct
// within it. Destinations share it, so it must not be changed.
type Trace struct {
	BlockNumber uint64
	BlockHash   common.Hash
	BlockTime   time.Time

	// TxHash and TxIndex are zero for a reward.
	TxHash  common.Hash
	TxIndex uint64
	// Path leads from the transaction's own frame, whose path is empty: [0 2] is the third frame
	// within the first. Index is the frame's position among all those of its block.
	Path  []int
	Index uint64

	Type TraceType
	From common.Address
	// To is the callee, the new contract or the beneficiary. It is nil for a creation that failed.
	To *common.Address
	// Value is only inherited, and not moved, by a delegate call.
	Value uint256.Int

	// Input and Output are the init code and the contract's code for a creation.
	Input, Output []byte
	Gas, GasUsed  uint64

	// Error is why this frame failed, in the node's words.
	Error string
	// Reverted says that the frame had no effect, because it or one above it failed.
	Reverted bool

	parts *blockParts
}

// TraceType is the kind of a frame. One that is not listed has the node's name in lower case.
type TraceType string

// The kinds of frames.
const (
	TraceCall         TraceType = "call"
	TraceCallCode     TraceType = "callcode"
	TraceDelegateCall TraceType = "delegatecall"
	TraceStaticCall   TraceType = "staticcall"
	TraceCreate       TraceType = "create" // also for CREATE2
	TraceSelfDestruct TraceType = "selfdestruct"
	TraceReward       TraceType = "reward" // a miner's, which only trace_block reports
)

// Header returns the frame's block, if [Parts] asked for it.
func (t *Trace) Header() *Header { return t.parts.getHeader() }

// Transaction returns the frame's transaction, if [Parts] asked for it and the block lists it.
func (t *Trace) Transaction() *Transaction { return t.parts.getTransaction(t.TxHash) }

// Receipt returns the receipt of the frame's transaction, if [Parts] asked for it and it has one.
func (t *Trace) Receipt() *Receipt { return t.parts.getReceipt(t.TxHash) }

func traceType(name []byte) TraceType {
	switch string(name) {
	case "call", "CALL":
		return TraceCall
	case "delegatecall", "DELEGATECALL":
		return TraceDelegateCall
	case "staticcall", "STATICCALL":
		return TraceStaticCall
	}
	switch lower := strings.ToLower(string(name)); lower {
	case "create2":
		return TraceCreate
	case "suicide":
		return TraceSelfDestruct
	default:
		return TraceType(lower)
	}
}

// traceParser reads the frames of one block.
type traceParser struct {
	*objectParser
	body
	paths  slab[int]
	traces []Trace
}

func newTraceParser(b body) *traceParser {
	p := &traceParser{objectParser: newObjectParser(2 * len(b.transactions)), body: b}
	p.paths.chunk, p.traces = 4*min(len(b.transactions), 256), make([]Trace, 0, 2*len(b.transactions))
	return p
}

// fields reads what the two formats have in common, under either one's names.
func (p *traceParser) fields(t *Trace, object *fastjson.Value) {
	object.GetObject().Visit(func(key []byte, v *fastjson.Value) {
		ok := true
		switch string(key) {
		case "from":
			ok = parseFixed(t.From[:], v) || isBlank(v)
		case "address":
			if t.Type == TraceSelfDestruct {
				ok = parseFixed(t.From[:], v)
			} else {
				ok = p.address(&t.To, v)
			}
		case "to", "refundAddress", "author":
			ok = p.address(&t.To, v)
		case "value", "balance":
			ok = parseUint256(&t.Value, v) || isBlank(v)
		case "input", "init":
			ok = p.bytes(&t.Input, v)
		case "output", "code":
			ok = p.bytes(&t.Output, v)
		case "gas":
			t.Gas, _ = parseQuantity(v) // Old tracers give negative amounts.
		case "gasUsed":
			t.GasUsed, _ = parseQuantity(v)
		case "callType":
			if name := v.GetStringBytes(); t.Type == TraceCall && len(name) > 0 && string(name) != "none" {
				t.Type = traceType(name)
			}
		}
		if must(ok, v) == fieldMalformed {
			p.bad = string(key)
		}
	})
}

// frame starts a frame from an object of either format.
func (p *traceParser) frame(v *fastjson.Value) *Trace {
	p.traces = append(p.traces, Trace{Type: traceType(v.GetStringBytes("type")), Error: string(v.GetStringBytes("error"))})
	t := &p.traces[len(p.traces)-1]
	if t.Type == "" && t.Error == "" {
		p.bad = "type"
	}
	return t
}

// parseFlatTraces reads the result of trace_block.
func parseFlatTraces(v *fastjson.Value, b body) ([]Trace, error) {
	items, err := traceItems(v)
	if err != nil {
		return nil, err
	}
	p := newTraceParser(b)
	p.traces = slices.Grow(p.traces, len(items))
	indexes := make(map[common.Hash]uint64, len(b.transactions))
	for i := range b.transactions {
		indexes[b.transactions[i].Hash] = b.transactions[i].Index
	}
	for _, item := range items {
		t := p.frame(item)
		p.fields(t, item.Get("action"))
		p.fields(t, item.Get("result"))

		// The call names a height, so only this ties its answer to the block.
		if parseFixed(t.BlockHash[:], item.Get("blockHash")); t.BlockHash != b.header.Hash {
			return nil, disagree("block %d is %s, but has a trace of block %s", b.header.Number, b.header.Hash, t.BlockHash)
		}
		if t.Type == TraceReward {
			continue
		}
		parseFixed(t.TxHash[:], item.Get("transactionHash"))
		var listed bool
		if t.TxIndex, listed = indexes[t.TxHash]; !listed {
			t.TxIndex, _ = parseQuantity(item.Get("transactionPosition"))
		}
		steps := item.GetArray("traceAddress")
		t.Path = p.paths.take(len(steps))
		for i, step := range steps {
			n, ok := parseQuantity(step)
			if t.Path[i] = int(n); !ok {
				p.bad = "traceAddress"
			}
		}
	}
	if !slices.IsSortedFunc(p.traces, compareFrames) {
		slices.SortStableFunc(p.traces, compareFrames)
	}
	p.traces = slices.CompactFunc(p.traces, func(a, b Trace) bool { return a.TxHash != common.Hash{} && compareFrames(a, b) == 0 })
	return p.finish()
}

// compareFrames orders a frame before those within it, and rewards last.
func compareFrames(a, b Trace) int {
	switch rewardA, rewardB := a.Type == TraceReward, b.Type == TraceReward; {
	case rewardA && !rewardB:
		return 1
	case rewardB && !rewardA:
		return -1
	}
	return cmp.Or(cmp.Compare(a.TxIndex, b.TxIndex), a.TxHash.Cmp(b.TxHash), slices.Compare(a.Path, b.Path))
}

// parseCallTrees reads the result of debug_traceBlockByHash with callTracer.
func parseCallTrees(v *fastjson.Value, b body) ([]Trace, error) {
	items, err := traceItems(v)
	if err != nil {
		return nil, err
	}
	p, pending := newTraceParser(b), b.transactions
	for _, item := range items {
		root := item
		if !item.Exists("type") { // Some nodes leave out the wrapper, and old ones its txHash.
			root = item.Get("result")
		}
		var hash common.Hash
		var from common.Address
		named := parseFixed(hash[:], item.Get("txHash")) && hash != common.Hash{}
		parseFixed(from[:], root.Get("from"))
		fits := func(tx *Transaction) bool {
			return named && hash == tx.Hash || !named && (from == tx.From || from == common.Address{})
		}
		for len(pending) > 0 && !fits(&pending[0]) && pending[0].fromSystem() {
			pending = pending[1:]
		}
		switch {
		case len(pending) == 0 && from == common.Address{}:
			continue // a state sync that the block does not list
		case len(pending) == 0 || !fits(&pending[0]):
			return nil, disagree("the traces of block %d are not those of its transactions", b.header.Number)
		case root.GetObject() != nil:
			p.tree(root, &pending[0], []int{})
		case !pending[0].fromSystem():
			return nil, fmt.Errorf("the node failed to trace transaction %s: %s", pending[0].Hash, item.GetStringBytes("error"))
		}
		pending = pending[1:]
	}
	return p.finish()
}

func (p *traceParser) tree(v *fastjson.Value, tx *Transaction, path []int) {
	t := p.frame(v)
	t.TxHash, t.TxIndex, t.Path = tx.Hash, tx.Index, path
	p.fields(t, v)
	for i, call := range v.GetArray("calls") {
		inner := p.paths.take(len(path) + 1)
		inner[copy(inner, path)] = i
		p.tree(call, tx, inner)
	}
}

func traceItems(v *fastjson.Value) ([]*fastjson.Value, error) {
	if v.Type() == fastjson.TypeNull {
		return nil, chainsink.ErrNotReached
	}
	items, err := v.Array()
	if err != nil {
		return nil, errors.New("the node sent traces that are not a list")
	}
	return items, nil
}

// finish places the ordered frames, marks the reverted ones, and checks that no transaction is left out.
func (p *traceParser) finish() ([]Trace, error) {
	if p.bad != "" {
		return nil, malformed("trace", p.bad)
	}
	traced := make(map[common.Hash]bool, len(p.transactions))
	var failed *Trace // the outermost failed frame so far
	for i := range p.traces {
		t := &p.traces[i]
		t.BlockNumber, t.BlockHash, t.BlockTime, t.Index = p.header.Number, p.header.Hash, p.header.Time, uint64(i)
		if len(t.Path) == 0 {
			traced[t.TxHash] = true
		}
		t.Reverted = failed != nil && failed.TxHash == t.TxHash && len(t.Path) > len(failed.Path) && slices.Equal(t.Path[:len(failed.Path)], failed.Path)
		if t.Error != "" && !t.Reverted {
			t.Reverted, failed = true, t
		}
		if t.Error != "" && t.Type == TraceCreate {
			t.To = nil
		}
	}
	for i := range p.transactions {
		if tx := &p.transactions[i]; !traced[tx.Hash] && !tx.fromSystem() {
			return nil, fmt.Errorf("block %d has no trace of transaction %s: %w", p.header.Number, tx.Hash, chainsink.ErrNotReached)
		}
	}
	return p.traces, nil
}
