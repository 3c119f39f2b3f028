package chainsink

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// node is a Source with its types erased. Its answers are checked, and a panic is an error.
type node struct {
	headers
	// load takes filters of the source's Q, and returns a []Block[T] beside their headers.
	load func(ctx context.Context, request Request[any]) (span Span[struct{}], blocks any, err error)
}

type headers interface {
	Network(ctx context.Context) (Network, error)
	Head(ctx context.Context, tag Tag) (Header, error)
	At(ctx context.Context, height uint64) (Header, error)
}

func eraseSource[Q, T any](source Source[Q, T]) node {
	return node{source, func(ctx context.Context, r Request[any]) (Span[struct{}], any, error) {
		filters := make([]Q, len(r.Filters))
		for i, filter := range r.Filters {
			filters[i], _ = filter.(Q) // a nil interface value is the zero Q
		}
		span, err := source.Load(ctx, Request[Q]{r.Range, filters, r.Linked, r.Marks, r.Head, r.Backfill})
		bare := make([]Block[struct{}], len(span.Blocks))
		for i, block := range span.Blocks {
			bare[i].Header = block.Header
		}
		return Span[struct{}]{span.Range, span.Parent, span.Tip, bare, span.Bytes}, span.Blocks, err
	}}
}

// ask calls the source. Behind a load balancer the next call may well reach a node that has the
// block, so that answer is worth a few quick tries.
func ask[V any](ctx context.Context, call func() (V, error)) (value V, err error) {
	for failures := 0; ; failures++ {
		err = guard(func() (err error) {
			value, err = call()
			return err
		})
		lacksBlock := errors.Is(err, ErrNotReached) || errors.Is(err, ErrPruned)
		if !lacksBlock || failures == 5 || sleep(ctx, backoff(failures, 4*time.Millisecond, time.Second), nil) != nil {
			return value, err
		}
	}
}

func (n node) network(ctx context.Context) (Network, error) {
	return ask(ctx, func() (Network, error) { return n.Network(ctx) })
}

func (n node) head(ctx context.Context, tag Tag) (Header, error) {
	head, err := ask(ctx, func() (Header, error) { return n.Head(ctx, tag) })
	if err != nil {
		block := "head"
		switch tag {
		case TagOldest:
			block = "oldest block, for want of a start height"
		case TagFinalized:
			block = "finalized block"
		case TagLatest:
		}
		return head, fmt.Errorf("get the %s: %w", block, err)
	}
	if head.Height > maxHeight {
		return head, breach(Range{head.Height, head.Height}, "the head's height is out of range")
	}
	return head, nil
}

func (n node) at(ctx context.Context, height uint64) (Header, error) {
	header, err := ask(ctx, func() (Header, error) { return n.At(ctx, height) })
	if err != nil {
		return header, fmt.Errorf("get block %d: %w", height, err)
	}
	if header.Height > height {
		return header, breach(Range{height, height}, "At returned the higher block %d", header.Height)
	}
	return header, nil
}

// span loads a request, and returns a batch without parts beside the blocks to decode.
func (n node) span(ctx context.Context, request Request[any]) (*batch, any, error) {
	var blocks any
	span, err := ask(ctx, func() (span Span[struct{}], err error) {
		span, blocks, err = n.load(ctx, request)
		return span, err
	})
	if err != nil {
		return nil, nil, fmt.Errorf("load blocks %s: %w", request.Range, err)
	}
	b := &batch{Range: span.Range, parent: span.Parent, tip: span.Tip, bytes: max(0, span.Bytes)}
	b.headers = make([]Header, len(span.Blocks))
	for i, block := range span.Blocks {
		b.headers[i] = block.Header
	}
	if err := checkSpan(request, b); err != nil {
		return nil, nil, err
	}

	if request.Linked && len(b.headers) > 0 {
		for _, header := range b.headers {
			b.checkpoints = append(b.checkpoints, header.ref())
		}
	} else {
		b.checkpoints = []ref{b.tip.ref()}
	}
	if !request.Linked {
		b.settledEnd = b.Last + 1
	}
	return b, blocks, nil
}

func breach(heights Range, format string, args ...any) error {
	return Permanent(&ContractError{heights, fmt.Sprintf(format, args...)})
}

// checkSpan checks what one span can show. Seams between spans are checked as they are written.
func checkSpan(request Request[any], b *batch) error {
	fail := func(format string, args ...any) error { return breach(request.Range, format, args...) }
	switch {
	case b.First != request.First || b.Last < b.First || b.Last > request.Last:
		return fail("it returned the range %s", b.Range)
	case b.tip.Height > b.Last:
		return fail("its tip, block %d, is past its end", b.tip.Height)
	case b.tip.Hash == Hash{}:
		return fail("its tip has no hash")
	case b.tip.Height < b.First && b.tip.Hash != b.parent:
		return fail("it has no block, but its tip is not its parent")
	}

	parent, next, marks := b.parent, b.First, request.Marks
	for _, h := range b.headers {
		// Where no height lies between two blocks, the link can be checked in a sparse span too.
		linked := request.Linked || h.Height == next && h.Parent != Hash{}
		switch {
		case h.Height < b.First || h.Height > b.tip.Height:
			return fail("block %d is outside the span", h.Height)
		case h.Height < next:
			return fail("block %d is out of order", h.Height)
		case h.Hash == Hash{}:
			return fail("block %d has no hash", h.Height)
		case linked && h.Parent != parent:
			return fail("block %d does not build on the block before it", h.Height)
		case h.Height == b.tip.Height && h.Hash != b.tip.Hash:
			return fail("block %d differs from its tip", h.Height)
		}
		parent, next = h.Hash, h.Height+1
		for len(marks) > 0 && marks[0] < next {
			marks = marks[1:]
		}
	}
	if request.Linked && parent != b.tip.Hash {
		return fail("it leaves out its tip, block %d", b.tip.Height)
	}
	if len(marks) > 0 && marks[0] <= b.tip.Height {
		return fail("it leaves out the marked block %d", marks[0])
	}
	return nil
}
