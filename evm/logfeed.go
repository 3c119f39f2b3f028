package evm

import (
	"context"
	"errors"
	"iter"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink"
)

// Logs returns a feed of the logs that filter matches. decode turns one log into a row, or returns
// false to skip it. It runs concurrently, with no transaction open, and its error is the
// destination's failure.
func Logs[R any](filter LogFilter, decode func(*Log) (row R, ok bool, err error)) chainsink.Feed[R] {
	return LogsOf(Filter{Logs: []LogFilter{filter}}, decode)
}

// LogsOf is [Logs] for a whole filter. A log that several of its Logs match is decoded once, and
// its With can ask for each log's header, transaction and receipt.
func LogsOf[R any](filter Filter, decode func(*Log) (row R, ok bool, err error)) chainsink.Feed[R] {
	switch err := filter.validate(); {
	case err != nil:
		return chainsink.Feed[R]{Err: err}
	case len(filter.Logs) == 0:
		return chainsink.Feed[R]{Err: errors.New("a log filter is required")}
	case decode == nil:
		return chainsink.Feed[R]{Err: errNoDecode}
	}
	matcher := newLogMatcher(filter.Logs...)
	return chainsink.NewFeed(filter.canonical(), func(ctx context.Context, block chainsink.Block[Block], rows []R) (_ []R, err error) {
		for log := range matcher.matches(block.Data.Logs) {
			if rows, err = appendLog(ctx, rows, log, &filter, decode); err != nil {
				break
			}
		}
		return rows, err
	})
}

// appendLog decodes a log, and tells the engine if it gave no row for its layout.
func appendLog[R any](ctx context.Context, rows []R, log *Log, filter *Filter, decode func(*Log) (R, bool, error)) ([]R, error) {
	more, err := appendRow(rows, log, decode)
	if len(more) == len(rows) {
		if reason := filter.misfitOf(log); reason != nil {
			chainsink.Skip(ctx, reason)
		}
	}
	return more, err
}

// A logMatcher picks a feed's own logs out of a block, which holds those of every destination.
type logMatcher struct {
	filters []LogFilter
	// also, if set, must accept a log too. byAddress counts repeats for each contract apart.
	also      func(*Log) bool
	byAddress bool
}

// newLogMatcher returns a matcher for the logs that any of the filters matches.
func newLogMatcher(filters ...LogFilter) logMatcher {
	return logMatcher{filters: Filter{Logs: filters}.canonical().Logs}
}

// matches yields the matches among one block's logs in order, with [Log.Repeat] set.
func (m logMatcher) matches(logs []Log) iter.Seq[*Log] {
	return func(yield func(*Log) bool) {
		type place struct {
			index   uint64
			address common.Address
		}
		var repeats map[place]int
		for i := 1; i < len(logs) && repeats == nil; i++ {
			if logs[i].Index <= logs[i-1].Index {
				repeats = map[place]int{}
			}
		}
		for i := range logs {
			log := &logs[i]
			if !matchesAny(m.filters, log) || m.also != nil && !m.also(log) {
				continue
			}
			if repeats != nil {
				at := place{index: log.Index}
				if m.byAddress {
					at.address = log.Address
				}
				if n := repeats[at]; n > 0 {
					log = new(*log)
					log.Repeat = n
				}
				repeats[at]++
			}
			if !yield(log) {
				return
			}
		}
	}
}
