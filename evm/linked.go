package evm

import (
	"cmp"
	"context"
	"slices"

	"github.com/ethereum/go-ethereum/core/types"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// blockLogsCall sets into to the query's logs in a block. Some nodes turn the hash into a height,
// and so answer for another block after a reorg.
func blockLogsCall(query LogFilter, block chainsink.Header, into *[]Log) jsonrpc.Call {
	return jsonrpc.Call{Method: "eth_getLogs", Params: []any{query.inBlock(block.Hash)}, Text: func(result []byte) error {
		logs, err := parseLogs(result)
		return cmp.Or(err, keepLogs(block, logs, into))
	}}
}

func keepLogs(block chainsink.Header, logs []Log, into *[]Log) error {
	for i := range logs {
		if logs[i].BlockHash != [32]byte(block.Hash) || logs[i].BlockNumber != block.Height {
			return disagree("block %d is %s, but has a log of block %s", block.Height, block.Hash, logs[i].BlockHash)
		}
	}
	*into = logs
	return nil
}

// loadLinked loads every block of a range by its hash. If trustHead is set, the request's head is
// not asked for again, so that one new block takes one HTTP request.
func (l *loader) loadLinked(ctx context.Context, r chainsink.Range, trustHead bool) (span chainsink.Span[Block], err error) {
	headers, tip, err := l.chain(ctx, r, trustHead)
	if err != nil {
		return span, err
	}
	span = chainsink.Span[Block]{Range: r, Parent: tip.Hash, Tip: tip.Header}
	if len(headers) == 0 {
		return span, nil
	}
	span.Parent = headers[0].Parent

	logs, err := l.logsByHash(ctx, r, headers)
	if err != nil {
		return span, err
	}
	span.Blocks = make([]chainsink.Block[Block], len(headers))
	for i := range headers {
		span.Blocks[i].Header = headers[i].Header
		if err := fill(&span.Blocks[i], logs[i]); err != nil {
			return span, err
		}
	}
	return span, nil
}

// chain returns the blocks of a range in order, and the last block at or below its end. It follows
// parent links down from the end, so they are of one chain whatever happens between the calls.
func (l *loader) chain(ctx context.Context, r chainsink.Range, trustHead bool) (chain []header, tip header, err error) {
	if trustHead && l.head.Height == r.Last && l.head.Parent != (chainsink.Hash{}) {
		tip.Header = l.head
	}
	var heights []uint64
	for i := range r.Len() {
		if r.First+i < r.Last || !tip.found() {
			heights = append(heights, r.First+i)
		}
	}
	headers, err := l.headers(ctx, fewTries, heights...)
	if err != nil {
		return nil, tip, err
	}
	if !tip.found() {
		if tip = headers[len(headers)-1]; !tip.found() {
			if tip, err = l.resolve(ctx, r.Last); err != nil {
				return nil, tip, err
			}
		}
	}

	for h := tip; h.Height >= r.First; {
		if chain = append(chain, h); h.Height == r.First {
			break
		}
		i := slices.IndexFunc(headers, func(p header) bool { return p.found() && p.Hash == h.Parent && p.Height < h.Height })
		if i >= 0 {
			h = headers[i]
		} else if h, err = l.parent(ctx, h); err != nil {
			return nil, tip, err
		}
	}
	slices.Reverse(chain)
	return chain, tip, nil
}

// logsByHash returns the matching logs of each block. The last block's header goes in the same
// batch: it shows that the node had them all, and brings the bloom that the request's head lacks.
func (l *loader) logsByHash(ctx context.Context, r chainsink.Range, headers []header) ([][]Log, error) {
	logs := make([][]Log, len(headers))
	if len(l.plan) == 0 {
		return logs, nil
	}
	queries := l.queries
	if len(queries) > fewQueries && !l.needsFilter.recent() {
		queries = []LogFilter{{}} // All of a block's logs cost less than that many queries.
	}

	tip := &headers[len(headers)-1]
	replies := make([][]Log, len(headers)*len(queries))
	calls := []jsonrpc.Call{headerByHash(tip.Hash, tip)}
	for i := range replies {
		calls = append(calls, blockLogsCall(queries[i%len(queries)], headers[i/len(queries)].Header, &replies[i]))
	}
	together, err := l.ask(ctx, l.bounded(r), manyTries, calls)
	if err = cmp.Or(err, jsonrpc.FirstError(calls)); l.lagged {
		l.justBehind.note()
	}
	switch cause := causeOf(err); {
	case cause == causeResults && len(headers) == 1:
		logs[0], err = l.crowdedBlock(ctx, *tip, err)
		return logs, err
	case cause == causeUnknown && len(queries) < len(l.queries):
		l.needsFilter.note()
		return l.logsByHash(ctx, r, headers)
	case err != nil:
		return nil, err
	}

	var doubts []*doubt
	for i, h := range headers {
		own := replies[i*len(queries) : (i+1)*len(queries)]
		if h.bloom != (types.Bloom{}) {
			l.hasBlooms.Store(true)
		}
		var silent []LogFilter
		for j, reply := range own {
			if len(reply) == 0 {
				silent = append(silent, queries[j])
			}
		}
		if logs[i] = l.wanted(joinLogs(own...)); len(silent) > 0 {
			doubts = append(doubts, &doubt{header: h, queries: silent, logs: &logs[i]})
		}
	}
	return logs, l.confirmSilence(ctx, r, doubts, together)
}

// wanted returns the logs that the plan matches, and lets go of the others.
func (l *loader) wanted(logs []Log) []Log {
	if !slices.ContainsFunc(logs, func(log Log) bool { return !matchesAny(l.plan, &log) }) {
		return logs
	}
	var kept []Log
	for _, log := range logs {
		if matchesAny(l.plan, &log) {
			log.Topics, log.Data = slices.Clone(log.Topics), slices.Clone(log.Data)
			kept = append(kept, log)
		}
	}
	return kept
}
