package chainsink

import "context"

// A Feed is a filter and a decoder: what a destination needs loaded, and how a block becomes its
// rows. Each chain's package has ready ones.
type Feed[R any] struct {
	// Err is why the feed could not be made. It is reported as a [ConfigError].
	Err error

	filter any
	decode any
}

// NewFeed returns a feed for a Source[Q, T].
//
// The filter's JSON form is its identity: when that changes, the old cursor is refused.
//
// decode appends a block's rows to rows. It runs concurrently and out of order, with no
// transaction open. A block is loaded once for all destinations, so decode must not change it,
// and must pass over what only other filters match.
func NewFeed[Q, T, R any](filter Q, decode func(ctx context.Context, block Block[T], rows []R) ([]R, error)) Feed[R] {
	return Feed[R]{filter: filter, decode: decode}
}
