package evm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"
)

// Filter says what a destination needs loaded. Its JSON form is stored with the destination's
// cursor, and does not depend on the order of any list or on duplicates.
type Filter struct {
	// Logs selects the logs that any of its elements matches.
	Logs []LogFilter `json:"logs,omitempty"`

	// Transactions and Traces select what any of their elements matches.
	Transactions []CallFilter `json:"transactions,omitempty"`
	Traces       []CallFilter `json:"traces,omitempty"`

	// Headers selects the header of every block.
	Headers bool `json:"headers,omitempty"`

	// With says what to load beside each log, transaction and trace that is selected.
	With Parts `json:"with,omitzero"`

	// Layout stands for how a feed reads what it selects. It loads nothing, but a change refuses the
	// old cursor.
	Layout string `json:"layout,omitempty"`

	// misfit, if set, says why a typed decoder cannot read a log that was meant for it.
	misfit func(*Log) error
}

// LogFilter selects logs as eth_getLogs does. The zero value selects every log.
type LogFilter struct {
	// Addresses are the contracts to accept. Default: any.
	Addresses []common.Address `json:"addresses,omitempty"`

	// Topics has the values to accept at each of up to four positions. An empty position accepts any
	// value, and empty positions at the end are ignored.
	Topics [][]common.Hash `json:"topics,omitempty"`
}

const maxTopics = 4

// MarshalJSON returns the canonical form.
func (f Filter) MarshalJSON() ([]byte, error) {
	type fields Filter
	return json.Marshal(fields(f.canonical()))
}

// Or returns the filter that selects what either does, for a feed that reads with several decoders.
func (f Filter) Or(g Filter) Filter {
	layouts := []string{f.Layout, g.Layout}
	slices.Sort(layouts)
	return Filter{
		Logs: slices.Concat(f.Logs, g.Logs), Transactions: slices.Concat(f.Transactions, g.Transactions), Traces: slices.Concat(f.Traces, g.Traces),
		Headers: f.Headers || g.Headers, With: f.With.or(g.With), Layout: strings.TrimPrefix(strings.Join(layouts, "\n"), "\n"),
		misfit: func(log *Log) error { return cmp.Or(f.misfitOf(log), g.misfitOf(log)) },
	}.canonical()
}

func (f *Filter) misfitOf(log *Log) error {
	if f.misfit == nil {
		return nil
	}
	return f.misfit(log)
}

// validate reports a filter that no node accepts.
func (f Filter) validate() error {
	for _, filter := range f.Logs {
		if len(filter.Topics) > maxTopics {
			return fmt.Errorf("a log has at most %d topics, but the filter has %d positions: "+
				"alternatives for one position go in one inner list", maxTopics, len(filter.Topics))
		}
	}
	return nil
}

// canonical returns a copy in which every list is sorted and has no duplicates.
func (f Filter) canonical() Filter {
	logs := make([]LogFilter, len(f.Logs))
	for i, filter := range f.Logs {
		logs[i] = filter.canonical()
	}
	slices.SortFunc(logs, LogFilter.compare)
	f.Logs = slices.CompactFunc(logs, func(a, b LogFilter) bool { return a.compare(b) == 0 })
	f.Transactions, f.Traces = canonicalCalls(f.Transactions), canonicalCalls(f.Traces)
	return f
}

func (f LogFilter) canonical() LogFilter {
	c := LogFilter{Addresses: union(f.Addresses)}
	for _, values := range f.Topics {
		c.Topics = append(c.Topics, union(values))
	}
	for len(c.Topics) > 0 && len(c.Topics[len(c.Topics)-1]) == 0 {
		c.Topics = c.Topics[:len(c.Topics)-1]
	}
	return c
}

func (f LogFilter) compare(g LogFilter) int {
	return cmp.Or(slices.CompareFunc(f.Topics, g.Topics, compareLists), compareLists(f.Addresses, g.Addresses))
}

// matches needs a canonical filter.
func (f *LogFilter) matches(log *Log) bool {
	if len(log.Topics) < len(f.Topics) || !accepts(f.Addresses, log.Address) {
		return false
	}
	for i, values := range f.Topics {
		if !accepts(values, log.Topics[i]) {
			return false
		}
	}
	return true
}

func matchesAny(filters []LogFilter, log *Log) bool {
	for i := range filters {
		if filters[i].matches(log) {
			return true
		}
	}
	return false
}

// term is an address or a topic.
type term[T any] interface {
	comparable
	Cmp(T) int
	Bytes() []byte
}

// union returns the lists' values sorted and without duplicates, and nil if there are none.
func union[T term[T]](lists ...[]T) []T {
	all := slices.Concat(lists...)
	slices.SortFunc(all, T.Cmp)
	return slices.Compact(all)
}

func compareLists[T term[T]](a, b []T) int { return slices.CompareFunc(a, b, T.Cmp) }

// accepts reports whether a sorted list has the value, or is empty.
func accepts[T term[T]](list []T, value T) bool {
	if len(list) <= 8 {
		return len(list) == 0 || slices.Contains(list, value)
	}
	_, found := slices.BinarySearchFunc(list, value, T.Cmp)
	return found
}
