package evm

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/chainsink/chainsink"
)

// Logs returns a feed of the logs that filter matches. decode turns one log into a row, or returns
// false to skip it. It runs concurrently, with no transaction open, and its error is the
// destination's failure.
func Logs[R any](filter LogFilter, decode func(*Log) (row R, ok bool, err error)) chainsink.Feed[R] {
	return LogsOfAny([]LogFilter{filter}, decode)
}

// LogsOfAny is [Logs] for several filters. A log that more than one matches is decoded once.
func LogsOfAny[R any](filters []LogFilter, decode func(*Log) (row R, ok bool, err error)) chainsink.Feed[R] {
	filter := Filter{Logs: filters}
	switch err := filter.Validate(); {
	case err != nil:
		return chainsink.Feed[R]{Err: err}
	case len(filters) == 0:
		return chainsink.Feed[R]{Err: errors.New("a log filter is required")}
	case decode == nil:
		return chainsink.Feed[R]{Err: errors.New("a decode function is required")}
	}
	matcher := NewLogMatcher(filters...)
	return chainsink.NewFeed(filter.canonical(), func(_ context.Context, block chainsink.Block[Block], rows []R) ([]R, error) {
		for log := range matcher.Matches(block.Data.Logs) {
			row, ok, err := decode(log)
			if err != nil {
				return rows, fmt.Errorf("log %d of transaction %s: %w", log.Index, log.TxHash, err)
			}
			if ok {
				rows = append(rows, row)
			}
		}
		return rows, nil
	})
}

// A LogMatcher picks a feed's own logs out of a block, which holds those of every destination.
type LogMatcher struct {
	filters []LogFilter
}

// NewLogMatcher returns a matcher for the logs that any of the filters matches.
func NewLogMatcher(filters ...LogFilter) LogMatcher {
	return LogMatcher{Filter{Logs: filters}.canonical().Logs}
}

// Matches yields the matches among one block's logs in order, with [Log.Repeat] set.
func (m LogMatcher) Matches(logs []Log) iter.Seq[*Log] {
	return func(yield func(*Log) bool) {
		var repeats map[uint64]int
		for i := 1; i < len(logs) && repeats == nil; i++ {
			if logs[i].Index <= logs[i-1].Index {
				repeats = map[uint64]int{}
			}
		}
		for i := range logs {
			log := &logs[i]
			if !matchesAny(m.filters, log) {
				continue
			}
			if repeats != nil {
				if n := repeats[log.Index]; n > 0 {
					log = new(*log)
					log.Repeat = n
				}
				repeats[log.Index]++
			}
			if !yield(log) {
				return
			}
		}
	}
}
