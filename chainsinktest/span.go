package chainsinktest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/chainsink/chainsink"
)

func (c *sourceCheck[Q, T]) request(first, last uint64, linked bool) chainsink.Request[Q] {
	return chainsink.Request[Q]{Range: chainsink.Range{First: first, Last: last}, Filters: c.Filters, Linked: linked, Head: c.head()}
}

func blame[Q any](request chainsink.Request[Q], err error) error {
	return fmt.Errorf("the call to Load for blocks %s (linked %t, marks %v): %w", request.Range, request.Linked, request.Marks, err)
}

// requests covers the whole chain, each height alone, and some ranges with marks, linked and not.
func (c *sourceCheck[Q, T]) requests() (requests []chainsink.Request[Q]) {
	first, last := c.blocks[0].Height+1, c.head().Height
	for _, linked := range []bool{false, true} {
		requests = append(requests, c.request(first, last, linked))
		for height := first; height <= last; height++ {
			requests = append(requests, c.request(height, height, linked))
		}
		for range 6 {
			from := first + c.random.Uint64N(last-first+1)
			request := c.request(from, from+c.random.Uint64N(last-from+1), linked)
			request.Backfill = c.random.IntN(2) == 0
			for height := request.First; height <= request.Last; height++ {
				if c.random.IntN(3) == 0 {
					request.Marks = append(request.Marks, height)
				}
			}
			requests = append(requests, request)
		}
	}
	return requests
}

// checkLoads looks at the blocks only once all are loaded, which shows memory that was reused.
func (c *sourceCheck[Q, T]) checkLoads(ctx context.Context) error {
	type answer struct {
		request chainsink.Request[Q]
		span    chainsink.Span[T]
	}
	requests := c.requests()
	answers := make([][]answer, len(requests))
	var loads errgroup.Group
	loads.SetLimit(4)
	for i, request := range requests {
		loads.Go(func() error {
			for request.First <= request.Last {
				span, err := c.Source.Load(ctx, request)
				if err == nil && (span.First != request.First || span.Last < span.First || span.Last > request.Last) {
					err = fmt.Errorf("it returns the range %s", span.Range)
				}
				if err != nil {
					return blame(request, err)
				}
				answers[i] = append(answers[i], answer{request, span})
				passed, _ := slices.BinarySearch(request.Marks, span.Last+1)
				request.First, request.Marks = span.Last+1, request.Marks[passed:]
			}
			return nil
		})
	}
	if err := loads.Wait(); err != nil {
		return err
	}
	for _, a := range slices.Concat(answers...) {
		if err := c.checkSpan(a.request, a.span); err != nil {
			return blame(a.request, err)
		}
	}
	return nil
}

func (c *sourceCheck[Q, T]) checkSpan(request chainsink.Request[Q], span chainsink.Span[T]) error {
	parent, tip := c.at(span.First-1), c.at(span.Last)
	switch {
	case span.Parent != parent.Hash:
		return fmt.Errorf("its Parent is %.10s, not the hash of %s", span.Parent, describe(parent))
	case span.Tip.Height != tip.Height || span.Tip.Hash != tip.Hash || tip.Height >= span.First && !span.Tip.Time.Equal(tip.Time):
		return fmt.Errorf("its Tip is %s, not %s", describe(span.Tip), describe(tip))
	case len(span.Blocks) > 0 && span.Bytes <= 0:
		return errors.New("it counts no Bytes, so loading ahead would not be bounded")
	}

	rest, marks := span.Blocks, request.Marks
	for _, want := range c.blocks {
		if want.Height < span.First || want.Height > span.Last {
			continue
		}
		marked, _ := slices.BinarySearch(marks, want.Height+1)
		marks = marks[marked:]
		if len(rest) == 0 || rest[0].Height != want.Height {
			switch {
			case len(want.Data) > 0:
				return fmt.Errorf("block %d, which has %q, is missing or out of order", want.Height, want.Data)
			case request.Linked:
				return fmt.Errorf("block %d is missing, though a linked span needs every block", want.Height)
			case marked > 0:
				return fmt.Errorf("block %d is missing, though it is marked", want.Height)
			}
			continue
		}
		got := rest[0]
		if rest = rest[1:]; !same(got.Header, want.Header, request.Linked) {
			return fmt.Errorf("it has %s, not %s", describe(got.Header), describe(want.Header))
		}
		if items := c.Items(got); !slices.Equal(items, want.Data) {
			return fmt.Errorf("block %d has the items %q, not %q", got.Height, items, want.Data)
		}
	}
	if len(rest) > 0 {
		return fmt.Errorf("it has %s, which is repeated, out of order or not in the range", describe(rest[0].Header))
	}
	return nil
}
