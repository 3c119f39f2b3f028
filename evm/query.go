package evm

import (
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/chainsink/chainsink"
)

const (
	// fewQueries is how many queries are worth sending to avoid loading what nobody wants.
	fewQueries = 8

	// maxTerms is geth's cap on the addresses, and on the topics at one position, of a query.
	maxTerms = 1000
)

// planQueries returns few canonical filters that together match all that the given ones do.
func planQueries(filters []Filter) []LogFilter {
	var all Filter
	for _, filter := range filters {
		all.Logs = append(all.Logs, filter.Logs...)
	}
	queries := all.canonical().Logs

	// Filters that differ in one list alone merge exactly.
	queries = mergeAlike(queries, func(f LogFilter) LogFilter { return LogFilter{Topics: f.Topics} })
	for position := range maxTopics {
		queries = mergeAlike(queries, func(f LogFilter) LogFilter {
			if f.Topics = slices.Clone(f.Topics); position < len(f.Topics) {
				f.Topics[position] = nil
			}
			return f
		})
	}

	// Any other merge loads one filter's events from the other's contracts. That is bounded only
	// where both name their contracts, and is worth it only for many filters.
	if len(queries) > fewQueries {
		var named, open []LogFilter
		for _, query := range queries {
			if len(query.Addresses) > 0 && len(query.Topics) == 1 {
				named = append(named, query)
			} else {
				open = append(open, query)
			}
		}
		queries = append(open, mergeAlike(named, func(LogFilter) LogFilter { return LogFilter{} })...)
	}

	for i := len(queries) - 1; i >= 0; i-- {
		query := queries[i]
		covers := func(other LogFilter) bool { return other.covers(query) }
		if slices.ContainsFunc(queries[:i], covers) || slices.ContainsFunc(queries[i+1:], covers) {
			queries = slices.Delete(queries, i, i+1)
		}
	}
	return queries
}

// mergeAlike merges the filters that have the same key. Those must have equally many positions.
func mergeAlike(filters []LogFilter, key func(LogFilter) LogFilter) (merged []LogFilter) {
	compare := func(a, b LogFilter) int { return key(a).compare(key(b)) }
	slices.SortStableFunc(filters, compare)
	for len(filters) > 0 {
		n := 1
		for n < len(filters) && compare(filters[0], filters[n]) == 0 {
			n++
		}
		filter := filters[0]
		if n > 1 {
			filter = LogFilter{Addresses: widen(filters[:n], func(f LogFilter) []common.Address { return f.Addresses })}
			for i := range filters[0].Topics {
				filter.Topics = append(filter.Topics, widen(filters[:n], func(f LogFilter) []common.Hash { return f.Topics[i] }))
			}
		}
		merged, filters = append(merged, filter), filters[n:]
	}
	return merged
}

// widen returns the list that accepts what any filter's list does.
func widen[T term[T]](filters []LogFilter, list func(LogFilter) []T) []T {
	lists := make([][]T, len(filters))
	for i, filter := range filters {
		if lists[i] = list(filter); len(lists[i]) == 0 {
			return nil
		}
	}
	return union(lists...)
}

// covers reports whether f matches every log that g does.
func (f LogFilter) covers(g LogFilter) bool {
	return len(f.Topics) <= len(g.Topics) && includes(f.Addresses, g.Addresses) &&
		slices.EqualFunc(f.Topics, g.Topics[:len(f.Topics)], includes)
}

func includes[T term[T]](wide, narrow []T) bool {
	return len(wide) == 0 || len(narrow) > 0 && !slices.ContainsFunc(narrow, func(value T) bool { return !accepts(wide, value) })
}

// longestList returns the length of the longest list in any query.
func longestList(queries ...LogFilter) (n int) {
	for _, query := range queries {
		n = max(n, len(query.Addresses))
		for _, values := range query.Topics {
			n = max(n, len(values))
		}
	}
	return n
}

// splitQueries returns queries that match the same logs with no list longer than limit.
func splitQueries(queries []LogFilter, limit int) (parts []LogFilter) {
	for _, query := range queries {
		position := slices.IndexFunc(query.Topics, func(values []common.Hash) bool { return len(values) > limit })
		switch {
		case len(query.Addresses) > limit:
			for addresses := range slices.Chunk(query.Addresses, limit) {
				parts = append(parts, splitQueries([]LogFilter{{addresses, query.Topics}}, limit)...)
			}
		case position >= 0:
			for values := range slices.Chunk(query.Topics[position], limit) {
				topics := slices.Clone(query.Topics)
				topics[position] = values
				parts = append(parts, splitQueries([]LogFilter{{query.Addresses, topics}}, limit)...)
			}
		default:
			parts = append(parts, query)
		}
	}
	return parts
}

// inBloom reports whether the bloom says that its block may have a match.
func (f LogFilter) inBloom(bloom *types.Bloom) bool {
	return *bloom != types.Bloom{} && anyInBloom(bloom, f.Addresses) &&
		!slices.ContainsFunc(f.Topics, func(values []common.Hash) bool { return !anyInBloom(bloom, values) })
}

func anyInBloom[T term[T]](bloom *types.Bloom, values []T) bool {
	return len(values) == 0 || slices.ContainsFunc(values, func(value T) bool { return bloom.Test(value.Bytes()) })
}

// logsParams is the argument of eth_getLogs.
type logsParams struct {
	From      *hexutil.Uint64  `json:"fromBlock,omitempty"`
	To        *hexutil.Uint64  `json:"toBlock,omitempty"`
	BlockHash *common.Hash     `json:"blockHash,omitempty"`
	Addresses []common.Address `json:"address,omitempty"`
	Topics    [][]common.Hash  `json:"topics,omitempty"`
}

func (f LogFilter) inRange(r chainsink.Range) logsParams {
	return logsParams{From: new(hexutil.Uint64(r.First)), To: new(hexutil.Uint64(r.Last)), Addresses: f.Addresses, Topics: f.Topics}
}

func (f LogFilter) inBlock(hash chainsink.Hash) logsParams {
	return logsParams{BlockHash: new(common.Hash(hash)), Addresses: f.Addresses, Topics: f.Topics}
}
