package evm

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/ethereum/go-ethereum/common"
)

// CallFilter selects the transactions or traces that pass all its lists. An empty list passes any,
// so the zero value selects them all. Nodes cannot filter these, so every block is read.
type CallFilter struct {
	From []common.Address `json:"from,omitempty"`

	// To passes a creation's trace by its new contract, and no creating transaction.
	To []common.Address `json:"to,omitempty"`

	// Selectors are the first four bytes of calldata, as from [InputDecoder.Selector]. They pass no
	// creation.
	Selectors [][4]byte `json:"selectors,omitempty"`
}

func compareSelectors(a, b [4]byte) int { return bytes.Compare(a[:], b[:]) }

func canonicalCalls(filters []CallFilter) (canonical []CallFilter) {
	for _, f := range filters {
		selectors := slices.SortedFunc(slices.Values(f.Selectors), compareSelectors)
		canonical = append(canonical, CallFilter{union(f.From), union(f.To), slices.Compact(selectors)})
	}
	slices.SortFunc(canonical, CallFilter.compare)
	return slices.CompactFunc(canonical, func(a, b CallFilter) bool { return a.compare(b) == 0 })
}

func (f CallFilter) compare(g CallFilter) int {
	return cmp.Or(compareLists(f.From, g.From), compareLists(f.To, g.To), slices.CompareFunc(f.Selectors, g.Selectors, compareSelectors))
}

// matches needs a canonical filter.
func (f *CallFilter) matches(from common.Address, to *common.Address, calldata []byte) bool {
	return accepts(f.From, from) && (len(f.To) == 0 || to != nil && accepts(f.To, *to)) &&
		(len(f.Selectors) == 0 || len(calldata) >= 4 && slices.Contains(f.Selectors, [4]byte(calldata)))
}

func (t *Transaction) passes(f *CallFilter) bool {
	if t.To == nil {
		return f.matches(t.From, nil, nil)
	}
	return f.matches(t.From, t.To, t.Input)
}

func (t *Trace) passes(f *CallFilter) bool {
	if t.Type == TraceCreate {
		return f.matches(t.From, t.To, nil)
	}
	return f.matches(t.From, t.To, t.Input)
}

// matchCalls yields the transactions or traces that any of the canonical filters selects.
func matchCalls[T any, P interface {
	*T
	passes(*CallFilter) bool
}](filters []CallFilter, all []T) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for i := range all {
			for j := range filters {
				if !P(&all[i]).passes(&filters[j]) {
					continue
				}
				if !yield(&all[i]) {
					return
				}
				break
			}
		}
	}
}
