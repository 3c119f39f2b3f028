package evm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// rangeLogsCall sets into to the query's logs in a range, in chain order.
func rangeLogsCall(query LogFilter, r chainsink.Range, into *[]Log) jsonrpc.Call {
	return jsonrpc.Call{Method: "eth_getLogs", Params: []any{query.inRange(r)}, Text: func(result []byte) error {
		logs, err := parseLogs(result)
		if logs = joinLogs(logs); len(logs) > 0 && (logs[0].BlockNumber < r.First || logs[len(logs)-1].BlockNumber > r.Last) {
			return disagree("the node sent logs from outside blocks %s", r)
		}
		*into = logs
		return err
	}}
}

// loadSettled loads a range by height. Where logs are near its end and carry their time, that takes
// one HTTP request: the queries, and the headers of both ends.
func (l *loader) loadSettled(ctx context.Context, r chainsink.Range, _ bool) (span chainsink.Span[Block], err error) {
	var first, last header
	replies := make([][]Log, len(l.queries))
	calls := []jsonrpc.Call{l.needs.withBody(headerByHeight(r.Last, &last))}
	for i, query := range l.queries {
		calls = append(calls, rangeLogsCall(query, r, &replies[i]))
	}
	start := headerByHeight(r.First, &first)
	if r.First < r.Last {
		start = l.needs.withBody(start)
	}
	calls = append(calls, start)
	required := len(calls)
	bridge := l.newBridge(r)
	for i := range bridge.replies {
		calls = append(calls, rangeLogsCall(l.queries[i], bridge.Range, &bridge.replies[i]))
	}

	tries := fewTries
	if r.Last <= l.head.Height {
		tries = manyTries
	}
	together, err := l.ask(ctx, l.bounded(r), tries, calls)
	err = cmp.Or(err, unlessAbsent(calls[required-1].Err), unlessAbsent(calls[0].Err), jsonrpc.FirstError(calls[1:required-1]))
	if err != nil {
		return span, err
	}
	if l.lagged && first.found() && last.found() {
		l.farBehind.note()
	}
	vouched := together && last.found()

	span.Range, span.Parent = r, first.Parent
	if !last.found() {
		if last, err = l.resolve(ctx, r.Last); err != nil {
			return span, err
		}
	}
	if !first.found() {
		if first, err = l.resolve(ctx, r.First); err != nil {
			return span, err
		}
		if span.Parent = first.Parent; first.Height < r.First {
			span.Parent = first.Hash
		}
	}
	if span.Tip = last.Header; last.Height < r.First {
		if span.Parent != last.Hash {
			return span, disagree("blocks %s are empty, but their ends have different parents", r)
		}
		return span, nil
	}

	if err := l.confirmTails(ctx, r, last, vouched, replies, bridge); err != nil {
		return span, err
	}
	err = l.assemble(ctx, &span, first.Header, joinLogs(replies...))
	return span, err
}

// assemble gives the span a block for each height that has logs or a mark, unless every block is
// needed. For logs it asks for a header only where they carry no believable time.
func (l *loader) assemble(ctx context.Context, span *chainsink.Span[Block], first chainsink.Header, logs []Log) error {
	logsAt := map[uint64][]Log{}
	headers := map[uint64]chainsink.Header{}
	ends := map[uint64]chainsink.Header{first.Height: first, span.Tip.Height: span.Tip}
	var wanted []uint64
	want := func(height uint64) {
		if end, ok := ends[height]; ok {
			headers[height] = end
		} else if _, ok := headers[height]; !ok {
			headers[height], wanted = chainsink.Header{}, append(wanted, height)
		}
	}
	for _, mark := range l.request.Marks {
		if mark <= span.Tip.Height {
			want(max(mark, span.First))
		}
	}
	for height := span.First; l.needs.everyBlock() && height <= span.Tip.Height; height++ {
		want(height)
	}
	for len(logs) > 0 {
		log, n := &logs[0], 1
		for n < len(logs) && logs[n].BlockNumber == log.BlockNumber {
			n++
		}
		if log.BlockNumber > span.Tip.Height {
			return disagree("the node sent logs of block %d, which it calls a null round", log.BlockNumber)
		}
		logsAt[log.BlockNumber], logs = logs[:n:n], logs[n:]
		_, isEnd := ends[log.BlockNumber]
		if isEnd || log.BlockTime.Before(first.Time) || log.BlockTime.After(span.Tip.Time) {
			want(log.BlockNumber)
		} else if _, ok := headers[log.BlockNumber]; !ok {
			headers[log.BlockNumber] = chainsink.Header{Height: log.BlockNumber, Hash: chainsink.Hash(log.BlockHash), Time: log.BlockTime}
		}
	}

	for len(wanted) > 0 {
		heights := wanted
		wanted = nil
		got, err := l.headers(ctx, manyTries, heights...)
		if err != nil {
			return err
		}
		for i, h := range got {
			if !h.found() {
				if h, err = l.resolve(ctx, heights[i]); err != nil {
					return err
				}
			}
			switch height := heights[i]; {
			case h.Height == height:
				headers[height] = h.Header
			case logsAt[height] != nil:
				return disagree("the node sent logs of block %d, which it calls a null round", height)
			default: // A mark on a null round passes to the next height.
				delete(headers, height)
				want(height + 1)
			}
		}
	}

	span.Blocks = make([]chainsink.Block[Block], len(headers))
	parent, next := span.Parent, span.First
	for i, height := range slices.Sorted(maps.Keys(headers)) {
		block := &span.Blocks[i]
		block.Header = headers[height]
		if height == next && block.Parent != (chainsink.Hash{}) && block.Parent != parent {
			return disagree("block %d does not build on the block before it", height)
		}
		if err := fill(block, logsAt[height]); err != nil {
			return fmt.Errorf("%s: %w", l.endpoint, err)
		}
		parent, next = block.Hash, height+1
	}
	return nil
}
