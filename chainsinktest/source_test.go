package chainsinktest_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
)

type (
	chain   = chainsinktest.Chain[string]
	request = chainsink.Request[chainsinktest.Filter]
	span    = chainsink.Span[[]string]
)

func sourceTest(node *chain, source chainsink.Source[chainsinktest.Filter, []string]) chainsinktest.SourceTest[chainsinktest.Filter, []string] {
	return chainsinktest.SourceTest[chainsinktest.Filter, []string]{
		Source:  source,
		Filters: []chainsinktest.Filter{nil},
		Mine: func(random *rand.Rand) (items []string) {
			node.Skip(random.Uint64N(4) / 2)
			for range random.IntN(3) {
				items = append(items, fmt.Sprint(random.Int()))
			}
			node.Mine(items...)
			return items
		},
		Items: func(block chainsink.Block[[]string]) []string { return block.Data },
		Fork:  node.Fork,
	}
}

func TestChainKeepsTheContract(t *testing.T) {
	t.Parallel()
	for seed := range uint64(10) {
		node := &chain{}
		node.Mine()
		node.Prune(seed % 2)
		node.LimitLoads(seed % 4)
		test := sourceTest(node, node)
		test.Seed = seed
		chainsinktest.CheckSource(t, test)
	}
}

// faulty changes a request, an answer, or both.
type faulty struct {
	*chain
	before func(*request)
	after  func(request, *span, *error)
	// headers, if set, is a cache that a fork does not clear.
	headers map[uint64]chainsink.Header
}

func (f faulty) Load(ctx context.Context, r request) (span, error) {
	if f.before != nil {
		f.before(&r)
	}
	s, err := f.chain.Load(ctx, r)
	if f.after != nil {
		f.after(r, &s, &err)
	}
	return s, err
}

func (f faulty) At(ctx context.Context, height uint64) (chainsink.Header, error) {
	if header, ok := f.headers[height]; ok {
		return header, nil
	}
	header, err := f.chain.At(ctx, height)
	if f.headers != nil && err == nil {
		f.headers[height] = header
	}
	return header, err
}

func TestWrongSourcesAreCaught(t *testing.T) {
	t.Parallel()
	swallow := func(target error) func(request, *span, *error) {
		return func(r request, s *span, err *error) {
			if errors.Is(*err, target) {
				s.Range, *err = r.Range, nil
			}
		}
	}
	var mu sync.Mutex
	buffer := make([]string, 0, 2)
	for want, source := range map[string]faulty{
		"a linked span needs every block": {before: func(r *request) { r.Linked = false }},
		"though it is marked":             {before: func(r *request) { r.Marks = nil }},
		"it returns the range":            {after: func(_ request, s *span, _ *error) { s.Last++ }},
		"does not give ErrNotReached":     {after: swallow(chainsink.ErrNotReached)},
		"does not give ErrPruned":         {after: swallow(chainsink.ErrPruned)},
		"its context had ended":           {after: swallow(context.Canceled)},
		"its Parent is":                   {after: func(_ request, s *span, _ *error) { s.Parent = chainsink.Hash{} }},
		"its Tip is":                      {after: func(_ request, s *span, _ *error) { s.Tip.Height = s.Last }},
		"counts no Bytes":                 {after: func(_ request, s *span, _ *error) { s.Bytes = 0 }},
		"out of order":                    {after: func(_ request, s *span, _ *error) { slices.Reverse(s.Blocks) }},
		"is missing or out":               {after: func(_ request, s *span, _ *error) { s.Blocks = s.Blocks[:min(5, len(s.Blocks))] }},
		"after a fork of depth 1":         {headers: map[uint64]chainsink.Header{}},
		"has the items": {after: func(_ request, s *span, _ *error) {
			mu.Lock()
			defer mu.Unlock()
			if len(s.Blocks) > 0 {
				s.Blocks[0].Data = append(buffer, s.Blocks[0].Data...)
			}
		}},
	} {
		source.chain = &chain{}
		source.Mine()
		source.Prune(1)
		s := &spy{TB: t}
		chainsinktest.CheckSource(s, sourceTest(source.chain, source))
		assert.Contains(t, s.failure, want)
	}
}
