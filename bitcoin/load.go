package bitcoin

import (
	"context"
	"fmt"

	"github.com/btcsuite/btcd/chainhash/v2"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

const (
	// spanBytes of replies end a span.
	spanBytes = 4 << 20

	// A node builds a whole reply in its memory, and a block's size is not known beforehand. So a
	// load asks for one block, and then for chunks that grow while the blocks are small.
	chunkGrowth = 8
	maxChunk    = 128
)

func (n node) load(ctx context.Context, heights chainsink.Range) (chainsink.Span[*Block], error) {
	var span chainsink.Span[*Block]
	for next, count := heights.First, 1; count > 0; {
		blocks, bytes, err := n.blocks(ctx, next, count)
		for _, block := range blocks {
			header := block.at(next)
			if len(span.Blocks) > 0 && header.Parent != span.Tip.Hash {
				return chainsink.Span[*Block]{}, fmt.Errorf("block %d does not follow the one before it: the chain changed during the load", next)
			}
			span.Blocks, span.Tip = append(span.Blocks, chainsink.Block[*Block]{Header: header, Data: block}), header
			next++
		}
		span.Bytes += bytes
		if err != nil && len(span.Blocks) == 0 {
			return chainsink.Span[*Block]{}, err
		}
		if len(blocks) < count {
			break // the next load starts with the block that failed, alone, and reports why
		}
		fit := (spanBytes - span.Bytes) / max(bytes/count, 1)
		count = min(count*chunkGrowth, fit, int(min(heights.Last-span.Tip.Height, maxChunk)))
	}
	span.Range, span.Parent = chainsink.Range{First: heights.First, Last: span.Tip.Height}, span.Blocks[0].Parent
	return span, nil
}

// blocks returns up to count blocks and the size of their reply. An error concerns the first block
// that it does not return.
func (n node) blocks(ctx context.Context, first uint64, count int) ([]*Block, int, error) {
	hashes, err := n.hashes(ctx, first, count)
	if err != nil {
		return nil, 0, err
	}
	raws, calls := make([][]byte, len(hashes)), make([]jsonrpc.Call, len(hashes))
	for i, hash := range hashes {
		calls[i] = jsonrpc.Call{Method: "getblock", Params: []any{hash.String(), 0}, Result: func(v *fastjson.Value) (err error) {
			raws[i], err = decodeHex(v)
			return err
		}}
	}
	options := n.options
	options.Shrinkable = count > 1
	if _, err := n.endpoint.Batch(ctx, options, calls); err != nil {
		return nil, 0, fmt.Errorf("block %d: %w", first, err)
	}

	var blocks []*Block
	var bytes int
	for i, call := range calls {
		height := first + uint64(i)
		if call.Err != nil {
			return blocks, bytes, fmt.Errorf("block %d: %w", height, n.whyMissing(ctx, height, call.Err))
		}
		block, err := n.decode(raws[i], hashes[i])
		if err != nil {
			return blocks, bytes, fmt.Errorf("block %d: %w", height, err)
		}
		// A provider that takes no batches sends each block in a reply of its own, under the cap.
		if blocks, bytes = append(blocks, block), bytes+2*len(raws[i]); bytes > spanBytes {
			break
		}
	}
	return blocks, bytes, nil
}

func (n node) decode(raw []byte, hash chainhash.Hash) (*Block, error) {
	if header, err := n.format.ReadHeader(raw); err != nil || header.Hash != hash {
		return nil, errWrongHash
	}
	return ParseBlock(raw, n.format, n.params)
}

// whyMissing tells a pruned block from one that has not reached every node behind a load balancer.
// btcd says "not found" for both.
func (n node) whyMissing(ctx context.Context, height uint64, refusal error) error {
	switch {
	case says(refusal, "pruned"):
		return chainsink.ErrPruned
	case !says(refusal, "not found"):
		return refusal
	}
	switch oldest, err := n.oldest(ctx); {
	case err != nil:
		return err
	case height < oldest:
		return chainsink.ErrPruned
	}
	return chainsink.ErrNotReached
}
