package jsonrpc

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
)

// exchange is one HTTP request and what came of it.
type exchange struct {
	calls   []*Call
	firstID uint64

	bytes int
	again []*Call // the calls that were not answered
	err   error   // why they were not
}

func (x *exchange) answered() int { return len(x.calls) - len(x.again) }

type marshalError struct{ error }

// exchange sends x's calls once, and hands out the results.
func (e *Endpoint) exchange(ctx context.Context, x *exchange, options Options, timeouts int) {
	c, size := e.client, uint64(len(x.calls))
	x.firstID, x.again = c.ids.Add(size)-size+1, x.calls
	payload, err := x.encode()
	if err != nil {
		x.err = marshalError{err}
		return
	}

	body := &body{memory: c.memory}
	defer body.release()

	var reply response
	var took time.Duration
	if err := e.pacer.run(ctx, len(x.calls), options.Background, func() {
		start := time.Now()
		reply, x.err = e.post(ctx, payload, body, options.MaxBytes, timeouts)
		took = time.Since(start)
	}); err != nil {
		x.err = err
		return
	}
	if x.err == nil {
		x.bytes = body.Len()
		body.whileParsing(func() {
			if !e.dispatch(x, splitReply(body.Bytes()), reply) {
				x.err = pageError(body.Bytes(), reply)
			}
		})
	}
	if c.config.OnRequest != nil && ctx.Err() == nil {
		c.config.OnRequest(x.observation(e, took))
	}
}

func (x *exchange) encode() ([]byte, error) {
	type request struct {
		Version string `json:"jsonrpc"`
		ID      uint64 `json:"id"`
		Method  string `json:"method"`
		Params  any    `json:"params,omitempty"`
	}
	requests := make([]request, len(x.calls))
	for i, call := range x.calls {
		requests[i] = request{"2.0", x.firstID + uint64(i), call.Method, call.Params}
	}
	if len(requests) == 1 {
		return json.Marshal(requests[0])
	}
	return json.Marshal(requests)
}

// dispatch matches a reply's answers to the calls by id. It returns false if none is JSON-RPC.
func (e *Endpoint) dispatch(x *exchange, answers []answer, reply response) (valid bool) {
	done := make([]bool, len(x.calls))
	results := 0
	for _, a := range answers {
		i, known := x.position(a.id)
		if a.failure != nil {
			failure, err := fastjson.ParseBytes(a.failure)
			if err != nil {
				continue
			}
			valid = true
			refusal := e.newError(failure, reply)
			if len(x.calls) == 1 {
				i, known = 0, true
			}
			// A lone error can carry the first call's id and yet refuse the whole batch.
			whole := len(answers) == 1 && len(x.calls) > 1
			spent := results > 0 && i > 0 && spentText.MatchString(refusal.Text())
			_, oversize := refusal.batchLimit()
			if !known || whole || spent || (oversize && len(x.calls) > 1) || refusal.RateLimited() || refusal.gateway() ||
				reply.status == http.StatusUnauthorized || (refusal.unauthorized() && !e.served.Load()) {
				x.err = refusal
			} else if !done[i] {
				done[i] = true
				x.calls[i].Err = fmt.Errorf("%s: %s: %w", e, x.calls[i].Method, refusal)
			}
		} else if a.result != nil && known && !done[i] {
			valid, done[i] = true, true
			results++
			e.served.Store(true)
			if err := e.client.memory.deliver(x.calls[i], a.result); err != nil {
				text := fmt.Sprintf("%s: %s: %s", e, x.calls[i].Method, printable(e.redactor.Text(err.Error())))
				x.calls[i].Err = &redactedError{text, err}
			}
		}
	}
	x.again = nil
	for i, call := range x.calls {
		if !done[i] {
			x.again = append(x.again, call)
		}
	}
	switch {
	case len(x.again) == 0:
		x.err = nil
	case x.err == nil && reply.status == http.StatusTooManyRequests:
		x.err = pageError(nil, reply)
	case x.err == nil:
		x.err = errUnanswered
	}
	return valid
}

// position returns which call an id belongs to. Some proxies turn ids into strings.
func (x *exchange) position(id []byte) (int, bool) {
	n, _ := strconv.ParseUint(string(bytes.Trim(id, `"`)), 10, 64)
	if n < x.firstID || n-x.firstID >= uint64(len(x.calls)) {
		return 0, false
	}
	return int(n - x.firstID), true
}

func (x *exchange) observation(e *Endpoint, took time.Duration) chainsink.RequestStats {
	o := chainsink.RequestStats{Endpoint: e.index + 1, Calls: map[string]int{}, Errors: map[string]int{}, Bytes: x.bytes, Duration: took}
	for _, call := range x.calls {
		o.Calls[call.Method]++
		if call.Err != nil || slices.Contains(x.again, call) {
			o.Errors[call.Method]++
		}
	}
	return o
}
