package stellar

import (
	"context"

	"github.com/chainsink/chainsink"
)

// Events returns a feed of the events that match.
func Events(filter Filter) chainsink.Feed[Event] {
	return LedgerEvents(filter, func(_ context.Context, _ *Ledger, events, rows []Event) ([]Event, error) {
		return append(rows, events...), nil
	})
}

// LedgerEvents returns a feed of the host's own rows. decode is given every ledger, with the
// events that match, and is otherwise as in [chainsink.NewFeed].
func LedgerEvents[R any](filter Filter, decode func(ctx context.Context, ledger *Ledger, events []Event, rows []R) ([]R, error)) chainsink.Feed[R] {
	m, err := filter.compile()
	if err != nil {
		return chainsink.Feed[R]{Err: err}
	}
	return chainsink.NewFeed(filter.sorted(), func(ctx context.Context, block chainsink.Block[*Ledger], rows []R) ([]R, error) {
		events, err := block.Data.events(m)
		if err != nil {
			return nil, err
		}
		return decode(ctx, block.Data, events, rows)
	})
}

// Ledgers is [LedgerEvents] for a host that wants no events decoded.
func Ledgers[R any](decode func(ctx context.Context, ledger *Ledger, rows []R) ([]R, error)) chainsink.Feed[R] {
	return chainsink.NewFeed(Filter{}, func(ctx context.Context, block chainsink.Block[*Ledger], rows []R) ([]R, error) {
		return decode(ctx, block.Data, rows)
	})
}
