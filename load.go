package chainsink

import (
	"context"
	"errors"
	"slices"
	"time"
)

// loaded is one range on its way from the source to a batch: load, discover, decode.
type loaded struct {
	*batch
	members []*member
	// keys are, for each member, those that its filter was made from. covered is set where that
	// filter serves for any keys.
	keys    [][]string
	covered []bool
	// blocks is the source's []Block[T], until it is decoded.
	blocks any
}

// newLoaded notes the keys that are known now. Only the goroutine that discovers keys may call it.
func newLoaded(members []*member) *loaded {
	l := &loaded{members: members, keys: make([][]string, len(members)), covered: make([]bool, len(members))}
	for i, m := range members {
		if m.keys != nil {
			l.keys[i] = slices.Clip(m.keys.seen)
		}
	}
	return l
}

func (l *loaded) load(ctx context.Context, n node, request Request[any]) (err error) {
	began := time.Now()
	for i, m := range l.members {
		if !m.hasFeed() {
			continue
		}
		filter := m.filter
		if m.filterFor != nil {
			if err := guard(func() error {
				filter, l.covered[i] = m.filterFor(l.keys[i])
				return nil
			}); err != nil {
				return m.blame(err)
			}
		}
		request.Filters = append(request.Filters, filter)
	}
	request.Marks = marks(l.members, request.Range)

	if l.batch, l.blocks, err = n.span(ctx, request); err != nil {
		return err
	}
	l.parts = make([]part, len(l.members))
	l.loadTime = time.Since(began)
	return nil
}

// marks returns the heights whose blocks the members need whatever they hold. The first height is
// one of them, in case the range before ended on an empty height that was marked.
func marks(members []*member, heights Range) []uint64 {
	var all, strides []uint64
	for _, m := range members {
		stride := m.headerStride()
		if stride == 0 || slices.Contains(strides, stride) {
			continue
		}
		strides = append(strides, stride)
		all = append(all, heights.First)
		for n := heights.First/stride + 1; n <= heights.Last/stride; n++ {
			all = append(all, n*stride)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// discover adds the keys that the blocks create, and reports whether the filters covered them. If
// not, the keys are taken back: the next load may come from another fork.
func (l *loaded) discover() (covered bool, err error) {
	covered = true
	for i, m := range l.members {
		if m.discover == nil {
			continue
		}
		m.keys.found = nil
		if err := guard(func() error {
			m.discover(l.blocks, m.keys)
			for _, found := range m.keys.found {
				if err := checkKey(found.key); err != nil {
					return Permanent(err)
				}
			}
			return nil
		}); err != nil {
			return false, m.blame(err)
		}
		l.parts[i].found = m.keys.found
		covered = covered && (l.covered[i] || len(m.keys.seen) == len(l.keys[i]))
	}
	for i, m := range l.members {
		if !covered && m.discover != nil {
			m.keys.takeBack(l.parts[i].found)
		}
	}
	return covered, nil
}

func (l *loaded) decode(ctx context.Context) error {
	began := time.Now()
	for i, m := range l.members {
		if !m.hasFeed() {
			l.parts[i] = part{rows: typedRows[struct{}]{}, ends: make([]int, len(l.headers))}
			continue
		}
		if err := guard(func() error {
			decoded, err := m.decode(ctx, l.blocks, m.keys)
			decoded.found = l.parts[i].found
			l.parts[i] = decoded
			return err
		}); err != nil {
			return m.blame(mark(err, isTransient(err, errors.Is(err, ErrNotReached))))
		}
	}
	l.blocks = nil
	l.loadTime += time.Since(began)
	return nil
}
