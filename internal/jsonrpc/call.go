package jsonrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
)

// Call is one remote procedure call.
type Call struct {
	Method string

	// Params is marshalled by encoding/json: a slice for positional parameters, a struct or a map
	// for named ones. Nil leaves them out.
	Params any

	// Result is given the result, which may be JSON null, at most once. It must copy what it keeps
	// and must not make calls. Those of different calls can run concurrently.
	Result func(*fastjson.Value) error

	// Text takes the place of Result for a caller that reads the result's JSON itself.
	Text func(result []byte) error

	// Err is set by [Endpoint.Batch]. It wraps the server's [*Error] or what Result returned.
	Err error
}

// Options qualify a request.
type Options struct {
	// Background leaves a share of the endpoint's requests and rate to those without it.
	Background bool

	// MaxBytes caps each HTTP reply, uncompressed. Default: [DefaultMaxBytes].
	MaxBytes int

	// Shrinkable says that the caller would rather ask for less than repeat the request:
	// [ErrTimeout] and [ErrTooLarge] are then returned at once, and MaxBytes caps the replies' sum.
	Shrinkable bool

	// Claim recognises errors that concern a call although the server sent one in place of a whole
	// batch, or as a page. They are returned at once.
	Claim func(*Error) bool
}

// Stats describes how calls were answered.
type Stats struct {
	// Bytes is the size of the replies, uncompressed.
	Bytes int
	// Together is true if one HTTP reply answered all the calls.
	Together bool
}

const (
	maxBatch = 1000

	// maxWave is how many HTTP requests one Batch has in flight.
	maxWave = 8

	// A request is tried until it has failed this often with no call answered in between. With other
	// endpoints to turn to, it gives up sooner.
	maxFailures       = 6
	maxSharedFailures = 3

	firstBackoff = 25 * time.Millisecond
)

// Call makes one call. The server's refusal wraps an [*Error].
func (e *Endpoint) Call(ctx context.Context, options Options, method string, params any, result func(*fastjson.Value) error) (Stats, error) {
	calls := []Call{{Method: method, Params: params, Result: result}}
	stats, err := e.Batch(ctx, options, calls)
	return stats, cmp.Or(err, calls[0].Err)
}

// Batch makes any number of calls in as few HTTP requests as the endpoint takes. If it returns nil,
// each call has been answered, and has its own Err: see [FirstError].
func (e *Endpoint) Batch(ctx context.Context, options Options, calls []Call) (Stats, error) {
	b := batch{endpoint: e, options: options, ceiling: e.pacer.maxCalls()}
	b.options.MaxBytes = cmp.Or(options.MaxBytes, DefaultMaxBytes)
	for i := range calls {
		calls[i].Err = nil
		b.pending = append(b.pending, &calls[i])
	}
	var stats Stats
	for len(b.pending) > 0 {
		var failed *exchange
		for _, x := range b.send(ctx) {
			stats.Bytes += x.bytes
			stats.Together = stats.Together || x.answered() == len(calls)
			b.pending = append(b.pending, x.again...)
			if x.answered() > 0 {
				b.progressed(x)
			}
			if x.err != nil {
				failed = x
			}
		}
		if ctx.Err() != nil {
			return stats, ctx.Err()
		}
		if options.Shrinkable && stats.Bytes > b.options.MaxBytes {
			return stats, fmt.Errorf("%s: %s: %w", e, calls[0].Method, ErrTooLarge)
		}
		if failed != nil {
			if err := b.recover(ctx, failed); err != nil {
				return stats, fmt.Errorf("%s: %s: %w", e, failed.calls[0].Method, err)
			}
		}
	}
	return stats, nil
}

// FirstError returns the first Err among calls.
func FirstError(calls []Call) error {
	for _, call := range calls {
		if call.Err != nil {
			return call.Err
		}
	}
	return nil
}

// batch is the state of one [Endpoint.Batch].
type batch struct {
	endpoint *Endpoint
	options  Options
	pending  []*Call

	ceiling  int // bounds the calls in a request, below the endpoint's own limit
	suspect  int // a size that failed for no stated reason
	failures int
	timeouts int
	probing  bool // whether to send a single request, as the last one failed
}

// send sends the next pending calls.
func (b *batch) send(ctx context.Context) []*exchange {
	var wave []*exchange
	for len(b.pending) > 0 && len(wave) < maxWave && (!b.probing || len(wave) == 0) {
		size := b.endpoint.batch.Take(uint64(min(len(b.pending), b.ceiling)))
		wave = append(wave, &exchange{calls: b.pending[:size:size]})
		b.pending = b.pending[size:]
	}
	var group sync.WaitGroup
	for _, x := range wave[1:] {
		group.Go(func() { b.endpoint.exchange(ctx, x, b.options, b.timeouts) })
	}
	b.endpoint.exchange(ctx, wave[0], b.options, b.timeouts)
	group.Wait()
	return wave
}

func (b *batch) progressed(x *exchange) {
	b.failures, b.probing = 0, false
	if len(x.again) > 0 {
		return
	}
	b.endpoint.pacer.succeeded()
	b.endpoint.batch.Accepted(uint64(len(x.calls)))
	if b.suspect > 0 && len(b.pending) == 0 && !slices.ContainsFunc(x.calls, func(c *Call) bool { return c.Err != nil }) {
		b.endpoint.batch.Refused(uint64(b.suspect), 0)
		b.suspect = 0
	}
}

// recover prepares the next try after a request left calls unanswered, or returns why to give up.
func (b *batch) recover(ctx context.Context, x *exchange) error {
	e, size := b.endpoint, len(x.calls)
	refusal, refused := errors.AsType[*Error](x.err)
	limited := refused && refusal.RateLimited()
	timeout, tooLarge := errors.Is(x.err, ErrTimeout), errors.Is(x.err, ErrTooLarge)
	b.probing = true

	switch {
	case errors.As(x.err, new(marshalError)):
		return chainsink.Permanent(x.err)
	case (timeout || tooLarge) && b.options.Shrinkable, tooLarge && size == 1:
		return x.err
	case tooLarge:
		b.ceiling = size / 2
		return nil
	case limited:
		e.pacer.refused(refusal.delay())
	case x.answered() > 0:
		return nil
	case refused:
		if stated, ok := refusal.batchLimit(); ok && size > 1 {
			e.batch.Refused(uint64(size), stated)
			b.ceiling = size - 1
			return nil
		}
		if b.options.Claim != nil && b.options.Claim(refusal) {
			return x.err
		}
	case timeout:
		b.timeouts++
	}

	b.failures++
	if b.failures > 1 && size > 1 && !errors.As(x.err, new(dialError)) {
		// Some servers refuse a large batch, or any, by dropping the connection or with a bare status.
		b.suspect, b.ceiling = size, max(size/4, 1)
		if !limited {
			b.failures--
		}
	}
	shared := e.client.Len() > 1
	wait := firstBackoff << b.failures
	if limited {
		wait *= 2
	}
	wait = wait/2 + rand.N(wait/2)
	switch {
	case refused && refusal.unauthorized() && !limited && !e.served.Load() && b.failures >= maxSharedFailures:
		return chainsink.Permanent(x.err)
	case b.failures >= maxFailures, b.timeouts >= maxSharedFailures,
		shared && (b.failures >= maxSharedFailures || timeout && !e.served.Load() || b.timeouts > 1 || limited && refusal.delay() > minRest):
		return fmt.Errorf("%w: %w", ErrUnavailable, x.err)
	}
	if refused && !limited {
		wait = max(wait, refusal.retryAfter)
	}
	e.client.config.Logger.Warn("retrying an RPC request",
		"endpoint", e.index+1, "method", x.calls[0].Method, "calls", len(x.again), "error", x.err)
	return Sleep(ctx, wait)
}
