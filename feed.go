package chainsink

import (
	"context"
	"fmt"
	"slices"
)

// A Feed is a filter and a decoder: what a destination needs loaded, and how a block becomes its
// rows. Each chain's package has ready ones.
type Feed[R any] struct {
	// Err is why the feed could not be made. It is reported as a [ConfigError].
	Err error

	selector
	// decode returns the rows of a []Block[T], and where each block's rows end.
	decode func(ctx context.Context, blocks any, keys *Keys) (rows []R, ends []int, err error)
}

// selector is the part of a feed that does not depend on its rows, with Q and T erased.
type selector struct {
	// filter is a Q. For a watching feed it is only the identity.
	filter any
	// accepts reports whether blocks is a []Block[T].
	accepts func(blocks any) bool

	// The rest is set for a watching feed.
	seeds     []string
	filterFor func(keys []string) (filter any, complete bool)
	discover  func(blocks any, keys *Keys)
}

// NewFeed returns a feed for a Source[Q, T].
//
// The filter's JSON form is its identity: when that changes, the old cursor is refused.
//
// decode appends a block's rows to rows. It runs concurrently and out of order, with no
// transaction open. A block is loaded once for all destinations, so decode must not change it,
// and must pass over what only other filters match.
func NewFeed[Q, T, R any](filter Q, decode func(ctx context.Context, block Block[T], rows []R) ([]R, error)) Feed[R] {
	if decode == nil {
		return Feed[R]{Err: errNoDecoder}
	}
	return newFeed(filter, func(ctx context.Context, block Block[T], _ *Keys, rows []R) ([]R, error) {
		return decode(ctx, block, rows)
	})
}

var errNoDecoder = fmt.Errorf("its decoder: %w", errRequired)

func newFeed[Q, T, R any](filter Q, decode func(context.Context, Block[T], *Keys, []R) ([]R, error)) Feed[R] {
	feed := Feed[R]{selector: selector{filter: filter}}
	feed.accepts = func(blocks any) bool {
		_, ok := blocks.([]Block[T])
		return ok
	}
	feed.decode = func(ctx context.Context, erased any, keys *Keys) (rows []R, ends []int, err error) {
		blocks := erased.([]Block[T])
		ends = make([]int, len(blocks))
		for i, block := range blocks {
			// Growing toward the likely total saves most of append's copying.
			if each := len(rows)/max(i, 1) + 1; i > 0 && cap(rows)-len(rows) < each {
				rows = slices.Grow(rows, min(each*(len(blocks)-i), 16*len(rows)))
			}
			if rows, err = decode(ctx, block, keys, rows); err != nil {
				return nil, nil, fmt.Errorf("decode block %d: %w", block.Height, err)
			}
			ends[i] = len(rows)
		}
		return rows, ends, nil
	}
	return feed
}

// A Watcher describes a feed that follows a growing set of keys, such as a factory's children.
// The library stores the set with the cursor, and prunes it with the rows. [Chain.Watch] adds keys
// from outside.
type Watcher[Q, T, R any] struct {
	// Identity stands for the filter in the sense of [NewFeed]. Seeds are part of the identity too.
	Identity Q

	// Seeds are the keys that are watched from the start.
	Seeds []string

	// Filter returns the filter for the given keys, which it must not change. If the filter would
	// serve for any keys at all, it is complete. If not, a range is loaded again when it turns out
	// to need a key that was found meanwhile.
	Filter func(keys []string) (filter Q, complete bool)

	// Discover, if set, adds the keys that a block creates. It gets blocks in chain order, and gets
	// a block again for as long as it finds new keys in it.
	Discover func(block Block[T], keys *Keys)

	// Decode is as in [NewFeed]. The keys are final up to the block's height.
	Decode func(ctx context.Context, block Block[T], keys *Keys, rows []R) ([]R, error)
}

// Feed returns the watcher as a feed.
func (w Watcher[Q, T, R]) Feed() Feed[R] {
	if w.Decode == nil {
		return Feed[R]{Err: errNoDecoder}
	}
	if w.Filter == nil {
		return Feed[R]{Err: fmt.Errorf("its filter: %w", errRequired)}
	}
	feed := newFeed(w.Identity, w.Decode)
	feed.seeds = w.Seeds
	feed.filterFor = func(keys []string) (any, bool) { return w.Filter(keys) }
	if w.Discover != nil {
		feed.discover = func(blocks any, keys *Keys) {
			for _, block := range blocks.([]Block[T]) {
				for before := -1; before != len(keys.found); {
					before = len(keys.found)
					w.Discover(block, keys)
				}
			}
		}
	}
	return feed
}
