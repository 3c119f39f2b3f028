package stellar

import (
	"context"

	"github.com/chainsink/chainsink"
)

// Events returns a feed of the events that match.
func Events(filter Filter) chainsink.Feed[Event] {
	return NewFeed(filter, func(_ *Ledger, events, rows []Event) ([]Event, error) {
		return append(rows, events...), nil
	})
}

// NewFeed returns a feed of the host's own rows. decode is given every ledger, with the events
// that match, and appends to rows. It runs concurrently and out of order, with no transaction open.
func NewFeed[R any](filter Filter, decode func(ledger *Ledger, events []Event, rows []R) ([]R, error)) chainsink.Feed[R] {
	m, err := filter.compile()
	if err != nil {
		return chainsink.Feed[R]{Err: err}
	}
	return chainsink.NewFeed(filter.sorted(), func(_ context.Context, block chainsink.Block[*Ledger], rows []R) ([]R, error) {
		events, err := block.Data.events(m)
		if err != nil {
			return nil, err
		}
		return decode(block.Data, events, rows)
	})
}

// Ledgers is [NewFeed] for a host that wants no events decoded.
func Ledgers[R any](decode func(ledger *Ledger, rows []R) ([]R, error)) chainsink.Feed[R] {
	return chainsink.NewFeed(Filter{}, func(_ context.Context, block chainsink.Block[*Ledger], rows []R) ([]R, error) {
		return decode(block.Data, rows)
	})
}
