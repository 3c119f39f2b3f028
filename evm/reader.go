package evm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

const (
	// maxReplyBytes caps the reply for several blocks, and maxBlockBytes that for a single one.
	maxReplyBytes = 4 << 20
	maxBlockBytes = 128 << 20

	// How often a call is sent while the node lacks its block: manyTries if the block is known to
	// exist, and fewTries if there is another way to find out.
	fewTries  = 3
	manyTries = 10
)

// A reader makes the calls of one operation, all to one endpoint.
type reader struct {
	*provider
	endpoint *jsonrpc.Endpoint
	options  jsonrpc.Options
	// head is a block that was the latest a moment ago, if one is known.
	head chainsink.Header
	// needs is nil unless a request is being loaded.
	needs *needs
	// bytes is how much has been read.
	bytes int
	// lagged says that a call of the last ask met a node that lacked its block.
	lagged bool
}

func (s *Source) reader(e *jsonrpc.Endpoint) *reader {
	return &reader{provider: &s.providers[e.Index()], endpoint: e, options: jsonrpc.Options{MaxBytes: maxBlockBytes, Claim: concernsCall}}
}

// do is ask for calls that must all succeed.
func (r *reader) do(ctx context.Context, tries int, calls ...jsonrpc.Call) error {
	_, err := r.ask(ctx, r.options, tries, calls)
	return cmp.Or(err, jsonrpc.FirstError(calls))
}

// ask makes calls, and repeats at once those that may have met a lagging, pruned or faulty backend.
// It reports whether one HTTP reply held every answer. If it returns no error, each call has its own,
// which wraps [chainsink.ErrNotReached] or [chainsink.ErrPruned] where the node said as much.
func (r *reader) ask(ctx context.Context, options jsonrpc.Options, tries int, calls []jsonrpc.Call) (together bool, err error) {
	pending := make([]*jsonrpc.Call, len(calls))
	for i := range calls {
		pending[i] = &calls[i]
	}
	r.lagged = false
	for try := 0; try < tries && len(pending) > 0; try++ {
		if err := pause(ctx, try); err != nil {
			return false, err
		}
		batch := make([]jsonrpc.Call, len(pending))
		for i, call := range pending {
			batch[i] = *call
		}
		stats, err := r.send(ctx, options, batch)
		if err != nil {
			return false, err
		}
		r.bytes += stats.Bytes
		together = stats.Together && try == 0

		again := pending[:0]
		for i, call := range pending {
			call.Err = explain(batch[i].Err)
			cause := causeOf(call.Err)
			r.lagged = r.lagged || cause == causeLag
			if cause == causeLag || cause == causePruned || try == 0 && (cause == causeUnknown || cause == causeOther) {
				again = append(again, call)
			}
		}
		pending = again
	}
	return together, nil
}

// send is [jsonrpc.Endpoint.Batch], except that a missing block is always its call's error, even if
// the server put it in place of the whole batch.
func (r *reader) send(ctx context.Context, options jsonrpc.Options, calls []jsonrpc.Call) (jsonrpc.Stats, error) {
	stats, err := r.endpoint.Batch(ctx, options, calls)
	if cause := causeOf(err); cause != causeLag && cause != causePruned && cause != causeNullRound {
		return stats, err
	}
	if len(calls) == 1 {
		calls[0].Err = err
		return stats, nil
	}
	for _, half := range [][]jsonrpc.Call{calls[:len(calls)/2], calls[len(calls)/2:]} {
		part, err := r.send(ctx, options, half)
		if err != nil {
			return stats, err
		}
		stats.Bytes += part.Bytes
	}
	return stats, nil
}

// pause waits before a repeated call: not at all at first, and about 130 ms over manyTries.
func pause(ctx context.Context, try int) error {
	if try < 3 {
		return ctx.Err()
	}
	return jsonrpc.Sleep(ctx, time.Millisecond<<min(try-3, 6))
}

// explain adds the engine's name for a missing block to the node's.
func explain(err error) error {
	switch cause := causeOf(err); {
	case cause == causeLag && !errors.Is(err, chainsink.ErrNotReached):
		return fmt.Errorf("%w: %w", chainsink.ErrNotReached, err)
	case cause == causePruned && !errors.Is(err, chainsink.ErrPruned):
		return fmt.Errorf("%w: %w", chainsink.ErrPruned, err)
	}
	return err
}

// disagreement reports answers that cannot all be of one chain. Asking again mends it, unless the
// node is faulty.
type disagreement struct{ error }

func disagree(format string, args ...any) error { return disagreement{fmt.Errorf(format, args...)} }
