package evm

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

func headerCall(method string, block any, into *header, check func(header) error) jsonrpc.Call {
	return jsonrpc.Call{Method: method, Params: []any{block, false}, Result: func(v *fastjson.Value) error {
		h, err := parseHeader(v)
		if err == nil && check != nil {
			err = check(h)
		}
		if err == nil {
			*into = h
		}
		return err
	}}
}

func headerByTag(tag string, into *header) jsonrpc.Call {
	return headerCall("eth_getBlockByNumber", tag, into, nil)
}

// headerByHeight sets into only to a block of that very height. Forest answers a null round with
// the block before it.
func headerByHeight(height uint64, into *header) jsonrpc.Call {
	return headerCall("eth_getBlockByNumber", hexutil.Uint64(height), into, func(h header) error {
		switch {
		case h.Height < height:
			return chainsink.ErrNotReached
		case h.Height > height:
			return disagree("block %d was sent for block %d", h.Height, height)
		}
		return nil
	})
}

func headerByHash(hash chainsink.Hash, into *header) jsonrpc.Call {
	return headerCall("eth_getBlockByHash", common.Hash(hash), into, func(h header) error {
		if h.Hash != hash {
			return disagree("block %s was sent for block %s", h.Hash, hash)
		}
		return nil
	})
}

// found reports whether a header call has set h.
func (h *header) found() bool { return h.Hash != chainsink.Hash{} }

// unlessAbsent drops an error which only says that a height has no block, or none yet.
func unlessAbsent(err error) error {
	if cause := causeOf(err); cause == causeLag || cause == causeNullRound {
		return nil
	}
	return err
}

// headers returns the blocks at the heights, leaving zero those that the node does not show.
func (r *reader) headers(ctx context.Context, tries int, heights ...uint64) ([]header, error) {
	headers, calls := make([]header, len(heights)), make([]jsonrpc.Call, len(heights))
	for i, height := range heights {
		calls[i] = r.needs.withBody(headerByHeight(height, &headers[i]))
	}
	options := r.options
	if len(heights) > 1 {
		options.MaxBytes, options.Shrinkable = maxReplyBytes, r.needs.everyBlock()
	}
	_, err := r.ask(ctx, options, tries, calls)
	for i := 0; i < len(calls) && err == nil; i++ {
		err = unlessAbsent(calls[i].Err)
	}
	return headers, err
}

func (r *reader) latest(ctx context.Context) (h header, err error) {
	err = r.do(ctx, fewTries, headerByTag("latest", &h))
	return h, err
}

func (r *reader) finalized(ctx context.Context) (h header, err error) {
	err = r.do(ctx, manyTries, headerByTag("finalized", &h))
	cause := causeOf(err)
	switch {
	case err == nil:
		r.hasFinality.Store(true)
	case r.hasFinality.Load() || cause == causeOther:
	case cause == causeLag || cause == causeUnsupported || findIn(err, noFinality) != nil:
		// It does not wrap err, which would call the block one to wait for.
		return h, chainsink.Permanent(fmt.Errorf(
			"the node has no finalized block: use Confirmations instead of Finalized, or a node that has synced (%s)", err.Error()))
	}
	return h, err
}

func (r *reader) parent(ctx context.Context, child header) (h header, err error) {
	err = r.do(ctx, manyTries, headerByHash(child.Parent, &h))
	if causeOf(err) == causeLag {
		err = r.prunedOrLagging(ctx, child, err)
	} else if err == nil && h.Height >= child.Height {
		err = disagree("the parent of block %d is block %d", child.Height, h.Height)
	}
	return h, err
}

// at returns the canonical block at or below height.
func (r *reader) at(ctx context.Context, height uint64) (header, error) {
	headers, err := r.headers(ctx, 1, height)
	if err != nil || headers[0].found() {
		return headers[0], err
	}
	return r.resolve(ctx, height)
}

// resolve is at for a height whose block the node did not show. It is then a null round, pruned, or
// not reached by the backend that answered, and nodes say each of these in the same words. Only the
// parent link of a higher block tells them apart.
func (r *reader) resolve(ctx context.Context, height uint64) (header, error) {
	above, err := r.latest(ctx)
	for try := 1; try < manyTries && err == nil && above.Height < height && height <= r.head.Height; try++ {
		above, err = r.latest(ctx)
	}
	if err != nil {
		return header{}, err
	}
	if above.Height < height {
		return header{}, fmt.Errorf("%s is at block %d, below block %d: %w", r.endpoint, above.Height, height, chainsink.ErrNotReached)
	}

	// Gallop up from the height and then bisect, for the lowest block above it that the node shows.
	for hidden, step := height, uint64(1); above.Height > height; step *= 2 {
		if above.Height <= hidden {
			hidden, step = height, 1
		}
		if probe := hidden + min(step, (above.Height-hidden)/2); probe > hidden {
			headers, err := r.headers(ctx, 1, probe)
			if err != nil {
				return header{}, err
			}
			if headers[0].found() {
				above = headers[0]
			} else {
				hidden = probe
			}
			continue
		}
		parent, err := r.parent(ctx, above)
		if err != nil {
			return header{}, err
		}
		above, step = parent, 1
	}
	return above, nil
}

// prunedOrLagging explains why the node does not show the parent of a block.
func (r *reader) prunedOrLagging(ctx context.Context, child header, lag error) error {
	if lagging, err := r.mayLack(ctx, child.Height); err != nil || lagging || r.justBehind.recent() {
		return lag
	}
	// Pruning is fatal, so the block must still be there, and the height below it must not.
	now, err := r.headers(ctx, manyTries, child.Height, child.Height-1)
	if err != nil || now[0].Hash != child.Hash || now[1].found() {
		return cmp.Or(err, lag)
	}
	return fmt.Errorf("%s has no block below %d: %w", r.endpoint, child.Height, chainsink.ErrPruned)
}

// oldest bisects for the lowest block whose header and logs the node serves. The earliest tag is no
// help: it may name genesis on a pruned node, or be refused.
func (r *reader) oldest(ctx context.Context) (header, error) {
	oldest, err := r.latest(ctx)
	for low, probe := uint64(0), uint64(0); err == nil && low < oldest.Height; probe = low + (oldest.Height-low)/2 {
		var h header
		if h, err = r.at(ctx, probe); err == nil {
			nothing := LogFilter{Addresses: []common.Address{{}}}
			err = r.do(ctx, fewTries, rangeLogsCall(nothing, chainsink.Range{First: h.Height, Last: h.Height}, new([]Log)))
		}
		if err == nil {
			oldest = h
		} else if errors.Is(err, chainsink.ErrPruned) {
			low, err = probe+1, nil
		}
	}
	return oldest, err
}
