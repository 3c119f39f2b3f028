package evmtest

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
)

// backend answers one call from the part of the chain that it has at that moment.
type backend struct {
	*Config
	chain    *Chain
	blocks   branch
	ceiling  uint64 // no higher block has reached it, on any branch
	rendered *rendering
}

func (n *Node) backend(lag uint64) *backend {
	b := &backend{Config: n.config.Load(), chain: n.chain, blocks: n.chain.snapshot(), ceiling: math.MaxUint64, rendered: n.rendered.Load()}
	if lag > 0 {
		b.ceiling = below(b.blocks.head().Number, lag)
	}
	if b.SyncedTo > 0 {
		b.ceiling = min(b.ceiling, b.SyncedTo)
	}
	if b.ceiling < b.blocks.head().Number {
		b.blocks = b.blocks.through(b.ceiling)
	}
	return b
}

// below returns the height that is depth under height, or 0.
func below(height, depth uint64) uint64 { return height - min(height, depth) }

func (b *backend) answer(call Call) answer {
	switch call.Method {
	case "eth_chainId":
		return encoded(hexutil.Uint64(b.chain.config.ID))
	case "net_version":
		return encoded(strconv.FormatUint(b.chain.config.ID, 10))
	case "eth_blockNumber":
		return encoded(hexutil.Uint64(b.blocks.head().Number))
	case "eth_getBlockByNumber":
		return b.getBlockByNumber(call)
	case "eth_getBlockByHash":
		return b.getBlockByHash(call)
	case "eth_getLogs":
		return b.getLogs(call)
	case BlockReceipts, TransactionReceipt, TraceBlock, CallTracer:
		if slices.Contains(b.Methods, call.Method) {
			return b.execute(call)
		}
	}
	return failed(-32601, fmt.Sprintf("the method %s does not exist/is not available", call.Method))
}

// decodeParams fills one target from each of the call's parameters.
func decodeParams(call Call, targets ...any) *Error {
	if len(call.Params) != len(targets) {
		return &Error{Code: -32602, Message: fmt.Sprintf("want %d arguments, got %d", len(targets), len(call.Params))}
	}
	for i, target := range targets {
		if err := json.Unmarshal(call.Params[i], target); err != nil {
			return &Error{Code: -32602, Message: fmt.Sprintf("invalid argument %d: %v", i, err)}
		}
	}
	return nil
}

func (b *backend) getBlockByNumber(call Call) answer {
	var tag string
	var full bool
	if err := decodeParams(call, &tag, &full); err != nil {
		return answer{err: err}
	}
	height, err := b.resolve(tag)
	switch {
	case err != nil:
		return answer{err: err}
	case height > b.blocks.head().Number:
		return encoded(nil)
	case height < b.Oldest:
		return pruned()
	}
	block := b.blocks.through(height).head()
	if block.Number != height {
		switch b.NullRounds {
		case NullRoundError:
			return answer{err: &Error{Code: 12, Message: fmt.Sprintf("requested epoch was a null round (%d)", height), Data: height}}
		case NullRoundOldError:
			return failed(1, "requested epoch was a null round")
		case NullRoundNull:
			return encoded(nil)
		}
	}
	return b.block(block, full)
}

func (b *backend) getBlockByHash(call Call) answer {
	var hash common.Hash
	var full bool
	if err := decodeParams(call, &hash, &full); err != nil {
		return answer{err: err}
	}
	switch block := b.byHash(hash); {
	case block == nil:
		return encoded(nil)
	case block.Number < b.Oldest:
		return pruned()
	default:
		return b.block(block, full)
	}
}

func pruned() answer { return failed(4444, "pruned history unavailable") }

// resolve returns the height that a tag or a hex number names.
func (b *backend) resolve(tag string) (uint64, *Error) {
	head := b.blocks.head().Number
	switch tag {
	case "", "latest", "pending":
		return head, nil
	case "earliest":
		if kept := b.blocks.between(b.Oldest, head); len(kept) > 0 {
			return kept[0].Number, nil
		}
		return b.Oldest, nil
	case "finalized", "safe":
		if b.FinalityDepth == 0 {
			return 0, &Error{Code: -32000, Message: tag + " block not found"}
		}
		return b.blocks.through(below(head, b.FinalityDepth)).head().Number, nil
	}
	height, err := hexutil.DecodeUint64(tag)
	if err != nil {
		return 0, &Error{Code: -32602, Message: "invalid block number: " + err.Error()}
	}
	return height, nil
}

// byHash returns the block, or nil if this backend does not know it.
func (b *backend) byHash(hash common.Hash) *Block {
	block := b.chain.ByHash(hash)
	if block == nil || block.Number > b.ceiling || b.ForgetOrphans && b.blocks.through(block.Number).head() != block {
		return nil
	}
	return block
}
