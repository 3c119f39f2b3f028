package evm

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"golang.org/x/sync/semaphore"

	"github.com/chainsink/chainsink"
)

// Constants makes calls whose results never change. Each is asked once, for all indexes and across
// restarts, and none needs an archive node. It is safe for concurrent use.
type Constants struct {
	source *Source
	facts  *chainsink.Facts
	// asking lets one caller at a time turn to the node, since parallel loads lack the same values.
	asking *semaphore.Weighted
}

// NewConstants returns the constants of the chain that has this config and source. It does no I/O.
func NewConstants(config chainsink.Config, source *Source) *Constants {
	return &Constants{source, chainsink.NewFacts(config), semaphore.NewWeighted(1)}
}

// Clear forgets what is stored, as after a dev chain was started afresh.
func (c *Constants) Clear(ctx context.Context) error { return c.facts.Clear(ctx) }

// constant is the calls that ask for one value.
type constant struct {
	key   []byte
	calls []*Call
	// stored is a value whose block is not yet known to be settled.
	stored *chainsink.Fact
}

// Call is [Source.Call] for values that never change. Each call names a block in which its contract
// exists. A revert is stored like any value, but an empty output is not: the contract may yet come.
//
// Forks can put different contracts at one address. So a value that was read at a recent block
// serves only while that block is canonical, and a call from another fork gets that fork's value.
func (c *Constants) Call(ctx context.Context, calls []Call) error {
	wanted := map[string]*constant{}
	for i := range calls {
		call := &calls[i]
		key := slices.Concat(call.To[:], crypto.Keccak256(call.From[:], call.Data))
		if wanted[string(key)] == nil {
			wanted[string(key)] = &constant{key: key}
		}
		wanted[string(key)].calls = append(wanted[string(key)].calls, call)
	}
	if err := c.recall(ctx, wanted); err != nil || len(wanted) == 0 {
		return err
	}
	if err := c.asking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.asking.Release(1)
	if err := c.recall(ctx, wanted); err != nil || len(wanted) == 0 {
		return err
	}
	return c.ask(ctx, wanted)
}

// recall answers and removes the constants that are stored for good.
func (c *Constants) recall(ctx context.Context, wanted map[string]*constant) error {
	if len(wanted) == 0 {
		return nil
	}
	keys := make([][]byte, 0, len(wanted))
	for _, w := range wanted {
		keys = append(keys, w.key)
	}
	facts, err := c.facts.Get(ctx, keys)
	for i, fact := range facts {
		w := wanted[string(fact.Key)]
		if w.stored = &facts[i]; fact.Settled {
			for _, call := range w.calls {
				call.setResult(fact.Value)
			}
			delete(wanted, string(fact.Key))
		}
	}
	return err
}

// A stored result is 1 for a revert or else 0, and then the output.
func (c *Call) setResult(stored []byte) { c.Reverted, c.Output = stored[0] == 1, stored[1:] }

func (c *Call) result() []byte {
	if c.Reverted {
		return append([]byte{1}, c.Output...)
	}
	return append([]byte{0}, c.Output...)
}

// chainView is the canonical chain at the heights that matter to some calls.
type chainView struct {
	head   chainsink.Header
	hashes map[uint64]chainsink.Hash
}

func (c *Constants) view(ctx context.Context, wanted map[string]*constant) (chainView, error) {
	return read(ctx, c.source, func(r *reader) (chainView, error) {
		head, err := r.latest(ctx)
		if err != nil {
			return chainView{}, err
		}
		view := chainView{head.Header, map[uint64]chainsink.Hash{}}
		for _, w := range wanted {
			if w.stored != nil {
				view.hashes[w.stored.Height] = chainsink.Hash{}
			}
			for _, call := range w.calls {
				if !c.facts.Settled(call.BlockNumber, head.Height) {
					view.hashes[call.BlockNumber] = chainsink.Hash{}
				}
			}
		}
		delete(view.hashes, head.Height)
		heights := slices.Collect(maps.Keys(view.hashes))
		headers, err := r.headers(ctx, fewTries, heights...)
		if errors.Is(err, chainsink.ErrPruned) {
			err = nil // A value whose block cannot be checked is asked for again.
		}
		for i, h := range headers {
			view.hashes[heights[i]] = h.Hash
		}
		view.hashes[head.Height] = head.Hash
		return view, err
	})
}

func (c *Constants) ask(ctx context.Context, wanted map[string]*constant) error {
	view, err := c.view(ctx, wanted)
	if err != nil {
		return passing(err)
	}
	// The calls of the canonical chain share a question, at its head. Others ask at their own blocks.
	type question struct {
		calls  []*Call
		shared *constant
	}
	var questions []question
	var asks []Call
	var facts []chainsink.Fact
	for _, w := range wanted {
		var canonical []*Call
		for _, call := range w.calls {
			if c.facts.Settled(call.BlockNumber, view.head.Height) || view.hashes[call.BlockNumber] == chainsink.Hash(call.BlockHash) {
				canonical = append(canonical, call)
			} else {
				questions, asks = append(questions, question{calls: []*Call{call}}), append(asks, *call)
			}
		}
		switch {
		case len(canonical) == 0:
		case w.stored != nil && view.hashes[w.stored.Height] == w.stored.Hash:
			for _, call := range canonical {
				call.setResult(w.stored.Value)
			}
			if w.stored.Settled = c.facts.Settled(w.stored.Height, view.head.Height); w.stored.Settled {
				facts = append(facts, *w.stored)
			}
		default:
			atHead := *canonical[0]
			atHead.BlockHash = common.Hash(view.head.Hash)
			questions, asks = append(questions, question{canonical, w}), append(asks, atHead)
		}
	}
	if err := c.source.Call(ctx, asks); err != nil {
		return err
	}

	// The head and the calls' blocks were seen in two requests, and a reorg may have come between.
	if len(asks) > 0 && len(view.hashes) > 1 {
		if now, err := c.source.At(ctx, view.head.Height); err != nil {
			return passing(err)
		} else if now.Hash != view.head.Hash {
			return chainsink.Transient(disagree("block %d was replaced while constants were read at it", now.Height))
		}
	}
	for i, q := range questions {
		answer := &asks[i]
		for _, call := range q.calls {
			call.Output, call.Reverted = answer.Output, answer.Reverted
		}
		if q.shared != nil && (answer.Reverted || len(answer.Output) > 0) {
			facts = append(facts, chainsink.Fact{Key: q.shared.key, Value: answer.result(), Height: view.head.Height, Hash: view.head.Hash})
		}
	}
	return c.facts.Put(ctx, facts)
}
