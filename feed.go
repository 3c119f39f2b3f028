package chainsink

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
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

// Skip tells of something that a feed selected and cannot read, such as a log with another layout.
// ctx is the decoder's. Once the batch is committed, it counts in [Inserted.Skipped]. The logger is
// warned when a destination's count reaches 1, 10, 100 and so on.
func Skip(ctx context.Context, reason error) {
	if t, ok := ctx.Value(tallyKey{}).(*tally); ok {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.add(skipped{1, reason})
	}
}

// skipped counts what a destination's decoder could not read, and keeps the first reason.
type skipped struct {
	count  int
	reason error
}

func (s *skipped) add(more skipped) {
	if s.count == 0 {
		s.reason = more.reason
	}
	s.count += more.count
}

func (d *destination) warnOfSkips(log *slog.Logger, s skipped) {
	total := d.skipped.Add(uint64(s.count))
	before := total - uint64(s.count)
	if before == 0 || len(strconv.FormatUint(total, 10)) > len(strconv.FormatUint(before, 10)) {
		log.Warn("skipped what could not be read", "destination", d.name, "count", total, "example", s.reason)
	}
}

// A tally is where a decoder's context takes [Skip].
type tally struct {
	mu sync.Mutex
	skipped
}

type tallyKey struct{}
