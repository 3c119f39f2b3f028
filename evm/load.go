package evm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

const (
	// maxLinkedBlocks caps a span that has every block, and maxMarks the marked blocks of any.
	maxLinkedBlocks = 128
	maxMarks        = 4096
)

// A loader answers one request from one endpoint.
type loader struct {
	*reader
	request chainsink.Request[Filter]
	// plan covers the request's log filters, and queries is the plan cut to the provider's limits.
	plan, queries []LogFilter
}

// load returns the longest leading part of the request that the provider gives.
func (l *loader) load(ctx context.Context) (chainsink.Span[Block], error) {
	first, byHash := l.request.First, l.request.Linked
	size := min(l.request.Last-first, 1<<62) + 1
	if len(l.request.Marks) > maxMarks {
		size = min(size, max(l.request.Marks[maxMarks]-first, 1))
	}
	if byHash || l.needs.everyBlock() {
		size = min(size, maxLinkedBlocks)
	}
	if !byHash && len(l.plan) > 0 {
		size = l.blocks.Take(size)
	}
	terms := l.terms.Take(uint64(min(max(longestList(l.plan...), 1), maxTerms)))

	var unexplained uint64 // the smallest size that was refused in unknown words
	for repeats := 0; ; {
		l.queries, l.bytes = splitQueries(l.plan, int(terms)), 0
		clear(l.needs.bodies)
		load := l.loadSettled
		if byHash {
			load = l.loadLinked
		}
		span, err := load(ctx, chainsink.Range{First: first, Last: first + size - 1}, repeats == 0)
		if err == nil {
			err = l.complete(ctx, &span)
		}
		if err == nil {
			if l.terms.Accepted(terms); !byHash && len(l.plan) > 0 {
				l.blocks.Accepted(size)
			}
			if unexplained > 0 && !l.request.Linked {
				l.blocks.Refused(unexplained, 0)
			}
			span.Bytes = l.bytes
			return span, nil
		}

		why, stated := causeOf(err), statedLimit(err)
		switch {
		case ctx.Err() != nil:
			return span, ctx.Err()
		case errors.As(err, new(disagreement)) && repeats < fewTries, why == causeLag && byHash && repeats == 0:
			repeats++ // The chain may have changed between two calls.
		case why == causeTerms && terms > 1:
			l.terms.Refused(terms, stated)
			terms = shrink(terms, stated, 2)
		case !slices.Contains([]cause{causeRange, causeResults, causeTimeout, causeUnknown}, why):
			return span, err
		case size == 1 && !byHash:
			byHash = true // That way has other means to get one block's logs.
		case size == 1 && why == causeUnknown && terms > 16 && repeats < 2*fewTries:
			repeats, terms = repeats+1, terms/2
		case size == 1 && errors.Is(err, jsonrpc.ErrTooLarge):
			return span, chainsink.Permanent(fmt.Errorf("block %d is too large to load: narrow the filter: %w", first, err))
		case size == 1:
			return span, err
		case why == causeRange && !byHash:
			l.blocks.Refused(size, stated)
			size = min(l.blocks.Take(size-1), shrink(size, stated, 1))
		case why == causeUnknown:
			unexplained, size = size, shrink(size, suggestedBlocks(err, first), 4)
		case why == causeTimeout, errors.Is(err, jsonrpc.ErrTooLarge):
			size = shrink(size, 0, 4)
		default:
			size = shrink(size, suggestedBlocks(err, first), 2)
		}
	}
}

// shrink returns the hint if it is below size, and otherwise a fraction of size.
func shrink(size, hint, divisor uint64) uint64 {
	if hint > 0 && hint < size {
		return hint
	}
	return max(size/divisor, 1)
}

// bounded returns the options for calls whose replies grow with the range.
func (l *loader) bounded(r chainsink.Range) jsonrpc.Options {
	options := l.options
	if r.Len() > 1 {
		options.MaxBytes, options.Shrinkable = maxReplyBytes, true
	}
	return options
}

// fill gives a block its logs, which must all be of that block.
func fill(block *chainsink.Block[Block], logs []Log) error {
	for i := range logs {
		if logs[i].BlockHash != [32]byte(block.Hash) {
			return disagree("block %d is %s, but has a log of block %s", block.Height, block.Hash, logs[i].BlockHash)
		}
		logs[i].BlockTime = block.Time
	}
	block.Data.Logs = logs
	return nil
}
