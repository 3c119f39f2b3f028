package jsonrpc_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

type call struct {
	ID     json.RawMessage
	Params []int
}

// A server answers the calls of one request. It returns false to have each echo its parameter.
type server func(w http.ResponseWriter, r *http.Request, calls []call) bool

func (s server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	calls := make([]call, 1)
	batch := json.Unmarshal(body, &calls[0]) != nil && json.Unmarshal(body, &calls) == nil
	if s != nil && s(w, r, calls) {
		return
	}
	items := results(calls)
	slices.Reverse(items)
	if batch {
		items = []string{list(items...)}
	}
	_, _ = io.WriteString(w, items[0])
}

// RoundTrip serves with no socket, so that a test can run on a fake clock.
func (s server) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	s.ServeHTTP(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}

func results(calls []call) (items []string) {
	for _, c := range calls {
		items = append(items, fmt.Sprintf(`{"id":%s,"result":%d,"error":null}`, c.ID, c.Params[0]))
	}
	return items
}

func list(items ...string) string { return "[" + strings.Join(items, ",") + "]" }

func failure(id json.RawMessage, code int, message string) string {
	return fmt.Sprintf(`{"id":%s,"error":{"code":%d,"message":%q}}`, id, code, message)
}

var null = json.RawMessage("null")

func reply(w http.ResponseWriter, status int, body string) bool {
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
	return true
}

func connect(t *testing.T, config chainsink.RPC) (endpoint *jsonrpc.Endpoint) {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	client := jsonrpc.New(config, jsonrpc.Protocol{})
	t.Cleanup(client.Close)
	require.NoError(t, client.Do(t.Context(), func(e *jsonrpc.Endpoint) error {
		endpoint = e
		return nil
	}))
	return endpoint
}

func inMemory(t *testing.T, s server) *jsonrpc.Endpoint {
	return connect(t, chainsink.RPC{URLs: []string{"http://node.invalid"}, Transport: s})
}

func listen(t *testing.T, s server) string {
	listener := httptest.NewServer(s)
	t.Cleanup(listener.Close)
	return listener.URL
}

// echo makes n calls, and checks that each got its own result exactly once.
func echo(ctx context.Context, e *jsonrpc.Endpoint, options jsonrpc.Options, n int) (jsonrpc.Stats, error) {
	calls, got := make([]jsonrpc.Call, n), make([][]int, n)
	for i := range calls {
		calls[i] = jsonrpc.Call{Method: "echo", Params: []int{i}, Result: func(v *fastjson.Value) error {
			got[i] = append(got[i], v.GetInt())
			return nil
		}}
	}
	stats, err := e.Batch(ctx, options, calls)
	if err = errors.Join(err, jsonrpc.FirstError(calls)); err != nil {
		return stats, err
	}
	for i := range got {
		if !slices.Equal(got[i], []int{i}) {
			return stats, fmt.Errorf("call %d got %v", i, got[i])
		}
	}
	return stats, nil
}

func mustEcho(t *testing.T, e *jsonrpc.Endpoint, n int) jsonrpc.Stats {
	t.Helper()
	stats, err := echo(t.Context(), e, jsonrpc.Options{}, n)
	require.NoError(t, err)
	return stats
}

func onFakeClock(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, test)
	})
}

func TestBatchLimits(t *testing.T) {
	t.Parallel()
	const erigon = "batch limit 100 exceeded (can increase by --rpc.batch.limit). Requested batch of size: 250"
	bare := func(code int, message string) func([]call) string {
		return func([]call) string { return failure(null, code, message) }
	}
	listed := func(message string) func([]call) string {
		return func(calls []call) string { return list(failure(calls[0].ID, -32600, message)) }
	}
	page := func(body string) func([]call) string { return func([]call) string { return body } }
	partly := func(code int, message string) func([]call) string {
		return func(calls []call) string {
			items := results(calls[:60])
			for _, c := range calls[60:] {
				items = append(items, failure(c.ID, code, message))
			}
			return list(items...)
		}
	}
	for name, tc := range map[string]struct {
		max, status int
		body        func([]call) string
		refusals    int64 // 0 where the limit is not stated
	}{
		"geth items":      {100, 200, listed("batch too large"), 0},
		"geth bytes":      {60, 200, partly(-32003, "response too large"), 0},
		"geth timeout":    {60, 200, partly(-32002, "request timed out"), 0},
		"geth request":    {100, 413, page("content length too large (5242881>5242880)"), 0},
		"old erigon":      {100, 200, bare(-32000, erigon), 1},
		"erigon":          {100, 200, listed(erigon), 1},
		"proxyd":          {100, 413, bare(-32014, "too many RPC calls in batch request"), 0},
		"old proxyd":      {100, 200, bare(-32014, "too many RPC calls in batch request"), 0},
		"base":            {10, 200, bare(-32014, "maximum 10 calls in 1 batch"), 1},
		"op":              {10, 413, page(""), 0},
		"drpc":            {3, 500, bare(31, "Batch of more than 3 requests are not allowed on free tier"), 0},
		"no batches":      {1, 200, bare(-32600, "batch requests are not supported"), 0},
		"unknown error":   {1, 200, bare(-32700, "computer says no"), 0},
		"unknown page":    {7, 400, page("<html>no</html>"), 0},
		"short reply":     {60, 200, func(calls []call) string { return list(results(calls[:60])...) }, 0},
		"over every rate": {20, 429, page("Too Many Requests"), 0},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			var refusals atomic.Int64
			var lifted atomic.Bool
			e := inMemory(t, func(w http.ResponseWriter, _ *http.Request, calls []call) bool {
				return len(calls) > tc.max && !lifted.Load() && refusals.Add(1) > 0 && reply(w, tc.status, tc.body(calls))
			})
			assert.False(t, mustEcho(t, e, 250).Together)
			if tc.refusals > 0 {
				assert.Equal(t, tc.refusals, refusals.Load())
			}
			assert.Less(t, refusals.Load(), int64(20))

			lifted.Store(true)
			for batches := 0; !mustEcho(t, e, 250).Together; batches++ {
				require.Less(t, batches, 60, "the size grows back")
			}
		})
	}
}

func TestRateLimits(t *testing.T) {
	t.Parallel()
	const alchemy = "Your app has exceeded its compute units per second capacity. If you have retries enabled, you can safely ignore this message."
	infura := func(seconds int) string {
		return fmt.Sprintf(`{"id":{id},"error":{"code":-32005,"message":"daily request count exceeded, request rate limited",`+
			`"data":{"rate":{"backoff_seconds":%d}}}}`, seconds)
	}
	id := json.RawMessage("{id}")
	for i, tc := range []struct {
		status           int
		retryAfter, body string
		wait             time.Duration
	}{
		{429, "7", "", 7 * time.Second},
		{429, "Sat, 01 Jan 2000 00:00:09 GMT", "<html></html>", 9 * time.Second},
		{429, "999999", "", time.Minute},
		{429, "", `{"jsonrpc":"2.0","error":{"code":429,"message":"` + alchemy + `"}}`, 0},
		{200, "", failure(id, 429, alchemy), 0},
		{429, "", infura(30), 30 * time.Second},
		{429, "", infura(0), 0},
		{200, "", `{"code":-32005,"message":"Too Many Requests"}`, 0},
		{200, "", failure(id, -32007, "100/second request limit reached"), 0},
		{200, "", failure(id, -32012, "credits limited to 6000/sec"), 0},
		{429, "", failure(id, -32016, "over rate limit"), 0},
		{429, "", failure(id, -32012, "backend is over capacity"), 0},
		{429, "", failure(id, -32024, "too many requests"), 0},
		{503, "", failure(id, -32011, "no backend is currently healthy to serve traffic"), 0},
		{200, "", failure(id, 1008, "limit"), 0},
		{200, "", failure(id, -32055, "limit"), 0},
		{200, "", failure(id, -32000, "try again in 4000ms"), 4 * time.Second},
		{402, "", "Payment Required", 0},
		{200, "", failure(id, -32000, "Monthly capacity limit exceeded"), 0},
		{403, "", failure(id, -32000, "You have reached the free tier limit"), 0},
	} {
		for _, size := range []int{1, 3} {
			onFakeClock(t, fmt.Sprint(i, "-", size), func(t *testing.T) {
				start, requests := time.Now(), 0
				e := inMemory(t, func(w http.ResponseWriter, _ *http.Request, calls []call) bool {
					if requests++; requests > 1 {
						return false
					}
					body := strings.ReplaceAll(tc.body, "{id}", string(calls[0].ID))
					if size > 1 && tc.status == http.StatusOK {
						body = list(append(results(calls[1:]), body)...)
					}
					w.Header().Set("Retry-After", tc.retryAfter)
					return reply(w, tc.status, body)
				})
				mustEcho(t, e, size)
				assert.Equal(t, 2, requests)
				assert.Positive(t, time.Since(start))
				assert.InDelta(t, tc.wait, time.Since(start), float64(200*time.Millisecond))
				assert.GreaterOrEqual(t, time.Since(start), tc.wait)
			})
		}
	}
}

// hammer makes single calls from 16 goroutines for a while, and returns how many succeeded.
func hammer(t *testing.T, e *jsonrpc.Endpoint, options jsonrpc.Options, duration time.Duration) int64 {
	ctx, cancel := context.WithTimeout(t.Context(), duration)
	defer cancel()
	var done atomic.Int64
	var group sync.WaitGroup
	for range 16 {
		group.Go(func() {
			for ctx.Err() == nil {
				if _, err := echo(ctx, e, options, 1); err == nil {
					done.Add(1)
				}
			}
		})
	}
	group.Wait()
	return done.Load()
}

func TestRates(t *testing.T) {
	t.Parallel()
	onFakeClock(t, "a learned rate stays near the limit and grows back", func(t *testing.T) {
		var mu sync.Mutex
		limit, refused, bySecond := 20, 0, map[int64]int{}
		e := inMemory(t, func(w http.ResponseWriter, _ *http.Request, _ []call) bool {
			time.Sleep(50 * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			if bySecond[time.Now().Unix()]++; bySecond[time.Now().Unix()] <= limit {
				return false
			}
			refused++
			return reply(w, http.StatusTooManyRequests, "")
		})
		assert.Greater(t, hammer(t, e, jsonrpc.Options{}, 20*time.Second), int64(300))
		assert.Less(t, refused, 150)

		limit = 1000
		time.Sleep(10 * time.Second)
		assert.Greater(t, hammer(t, e, jsonrpc.Options{}, time.Second), int64(250))
	})
	onFakeClock(t, "a fixed rate leaves a share to the head", func(t *testing.T) {
		e := connect(t, chainsink.RPC{Endpoints: []chainsink.Endpoint{{URL: "http://node.invalid", RateLimit: 20}}, Transport: server(nil)})
		assert.InDelta(t, 150, hammer(t, e, jsonrpc.Options{Background: true}, 10*time.Second), 6)
		assert.InDelta(t, 200, hammer(t, e, jsonrpc.Options{}, 10*time.Second), 6)
		start := time.Now()
		mustEcho(t, e, 100)
		assert.GreaterOrEqual(t, time.Since(start), 4*time.Second, "each call of a batch counts")
	})
	onFakeClock(t, "the background leaves requests to the head", func(t *testing.T) {
		e := inMemory(t, func(http.ResponseWriter, *http.Request, []call) bool {
			time.Sleep(time.Second)
			return false
		})
		assert.EqualValues(t, 12, hammer(t, e, jsonrpc.Options{Background: true}, 1500*time.Millisecond))
		assert.EqualValues(t, 16, hammer(t, e, jsonrpc.Options{}, 1500*time.Millisecond))
	})
}

func TestSlowAndDeadServers(t *testing.T) {
	t.Parallel()
	after := func(delay time.Duration, requests *int) server {
		return func(_ http.ResponseWriter, r *http.Request, _ []call) bool {
			*requests++
			return jsonrpc.Sleep(r.Context(), delay) != nil
		}
	}
	onFakeClock(t, "the timeout stretches", func(t *testing.T) {
		requests := 0
		e := inMemory(t, after(25*time.Second, &requests))
		mustEcho(t, e, 1)
		mustEcho(t, e, 1)
		assert.Equal(t, 3+1, requests)
	})
	onFakeClock(t, "retries are bounded", func(t *testing.T) {
		requests := 0
		e := inMemory(t, after(time.Hour, &requests))
		_, err := echo(t.Context(), e, jsonrpc.Options{Shrinkable: true}, 1)
		assert.ErrorIs(t, err, jsonrpc.ErrTimeout)
		assert.Equal(t, 1, requests)

		_, err = echo(t.Context(), e, jsonrpc.Options{}, 500)
		assert.ErrorIs(t, err, jsonrpc.ErrUnavailable)
		assert.False(t, chainsink.IsPermanent(err))
		assert.Equal(t, 1+3, requests)
	})
	onFakeClock(t, "a wrong key is fatal only if it never worked", func(t *testing.T) {
		for _, status := range []int{http.StatusUnauthorized, http.StatusForbidden} {
			accept := false
			e := inMemory(t, func(w http.ResponseWriter, _ *http.Request, _ []call) bool {
				return !accept && reply(w, status, "invalid project id")
			})
			for _, permanent := range []bool{true, false} {
				accept = false
				_, err := echo(t.Context(), e, jsonrpc.Options{}, 1)
				assert.ErrorContains(t, err, "check the API key")
				assert.Equal(t, permanent, chainsink.IsPermanent(err))
				accept = true
				mustEcho(t, e, 1)
			}
		}
	})
}

func TestOverHTTP(t *testing.T) {
	t.Parallel()
	t.Run("credentials and gzip", func(t *testing.T) {
		url := listen(t, func(w http.ResponseWriter, r *http.Request, calls []call) bool {
			user, password, _ := r.BasicAuth()
			assert.Equal(t, []string{"me", "p@ss", "key"}, []string{user, password, r.Header.Get("X-Key")})
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			_, _ = fmt.Fprintf(zipped, `{"id":"%s","result":0}%s`, calls[0].ID, strings.Repeat(" ", 5000))
			return zipped.Close() == nil
		})
		var observed []chainsink.RequestStats
		e := connect(t, chainsink.RPC{
			Endpoints: []chainsink.Endpoint{{URL: strings.Replace(url, "//", "//me:p%40ss@", 1), Header: http.Header{"x-key": {"key"}}}},
			OnRequest: func(o chainsink.RequestStats) { observed = append(observed, o) },
		})
		assert.Greater(t, mustEcho(t, e, 1).Bytes, 5000)
		_, err := echo(t.Context(), e, jsonrpc.Options{MaxBytes: 1000}, 1)
		assert.ErrorIs(t, err, jsonrpc.ErrTooLarge)

		require.Len(t, observed, 2)
		assert.Equal(t, map[string]int{"echo": 1}, observed[0].Calls)
		assert.Empty(t, observed[0].Errors)
		assert.Equal(t, map[string]int{"echo": 1}, observed[1].Errors)
	})
	t.Run("a byte order mark and escapes", func(t *testing.T) {
		mustEcho(t, inMemory(t, func(w http.ResponseWriter, _ *http.Request, calls []call) bool {
			return reply(w, http.StatusOK, "\uFEFF"+`{"\u0072esult":0,"id":"\u003`+string(calls[0].ID)+`"}`)
		}), 1)
	})
	t.Run("an endless reply", func(t *testing.T) {
		e := connect(t, chainsink.RPC{URLs: []string{listen(t, func(w http.ResponseWriter, _ *http.Request, _ []call) bool {
			for {
				if _, err := w.Write(make([]byte, 4096)); err != nil {
					return true
				}
			}
		})}})
		_, err := echo(t.Context(), e, jsonrpc.Options{MaxBytes: 1 << 16}, 1)
		assert.ErrorIs(t, err, jsonrpc.ErrTooLarge)
	})
	t.Run("a trickle", func(t *testing.T) {
		e := connect(t, chainsink.RPC{Timeout: 100 * time.Millisecond, URLs: []string{listen(t, func(w http.ResponseWriter, r *http.Request, _ []call) bool {
			for jsonrpc.Sleep(r.Context(), 10*time.Millisecond) == nil {
				_, _ = io.WriteString(w, " ")
				_ = http.NewResponseController(w).Flush()
			}
			return true
		})}})
		_, err := echo(t.Context(), e, jsonrpc.Options{Shrinkable: true}, 1)
		assert.ErrorIs(t, err, jsonrpc.ErrTimeout)
	})
	t.Run("a server that hangs up on large batches", func(t *testing.T) {
		mustEcho(t, connect(t, chainsink.RPC{URLs: []string{listen(t, func(_ http.ResponseWriter, _ *http.Request, calls []call) bool {
			if len(calls) > 100 {
				panic(http.ErrAbortHandler)
			}
			return false
		})}}), 300)
	})
}

func TestErrorsHoldNoSecret(t *testing.T) {
	t.Parallel()
	quote := func(r *http.Request) string {
		user, password, _ := r.BasicAuth()
		return fmt.Sprint("x", r.Host, r.RequestURI, " ", r.URL.Path, r.URL.Query(), r.Header, " ", user, " ", password, strings.ToLower(r.RequestURI))
	}
	raw := func(before, after string) server {
		return func(w http.ResponseWriter, r *http.Request, _ []call) bool {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, before+quote(r)+after)
			return conn.Close() == nil
		}
	}
	elsewhere := listen(t, func(http.ResponseWriter, *http.Request, []call) bool {
		t.Error("a redirect took the credentials to another server")
		return true
	})
	for name, s := range map[string]server{
		"message": func(w http.ResponseWriter, r *http.Request, calls []call) bool {
			return reply(w, 200, failure(calls[0].ID, -32000, quote(r)))
		},
		"data": func(w http.ResponseWriter, r *http.Request, _ []call) bool {
			return reply(w, 401, fmt.Sprintf(`{"error":{"data":{"request":%q}}}`, quote(r)))
		},
		"result": func(w http.ResponseWriter, r *http.Request, calls []call) bool {
			return reply(w, 200, fmt.Sprintf(`{"id":%s,"result":%q}`, calls[0].ID, quote(r)))
		},
		"start of the key": func(w http.ResponseWriter, r *http.Request, calls []call) bool {
			return reply(w, 200, failure(calls[0].ID, -32000, "bad key "+r.URL.Query().Get("long")[:12]+"..."))
		},
		"page": func(w http.ResponseWriter, r *http.Request, _ []call) bool { return reply(w, 404, quote(r)) },
		"redirect": func(w http.ResponseWriter, r *http.Request, _ []call) bool {
			http.Redirect(w, r, elsewhere+r.RequestURI, http.StatusTemporaryRedirect)
			return true
		},
		"bad redirect": raw("HTTP/1.1 307 x\r\nLocation: %zz", "\r\n\r\n"),
		"not HTTP":     raw("", "\r\n\r\n"),
		"bad header":   raw("HTTP/1.1 200 OK\r\nContent-Length: ", "\r\n\r\n"),
		"no TLS":       nil,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host, scheme := strings.TrimPrefix(listen(t, s), "http://"), "http"
			if s == nil {
				scheme = "https"
			}
			var log bytes.Buffer
			e := connect(t, chainsink.RPC{Logger: slog.New(slog.NewTextHandler(&log, nil)), Endpoints: []chainsink.Endpoint{{
				URL:    scheme + "://SECRETu:SECRET%2Fpass@" + host + "/v2/SECRET%20path?key=SECRET%2Bquery&long=0SECRET123456789abcdef",
				Header: http.Header{"X-Key": {"Bearer SECRET-header"}},
			}}})
			_, err := e.Call(t.Context(), jsonrpc.Options{}, "echo", []int{0}, func(v *fastjson.Value) error {
				return fmt.Errorf("cannot read %s", v)
			})
			require.ErrorContains(t, err, "endpoint 1: echo: ")
			refusal, _ := errors.AsType[*jsonrpc.Error](err)
			text := strings.ToUpper(fmt.Sprintf("%v %#v %s", err, refusal, &log))
			assert.NotContains(t, text, "SECRET")
			assert.NotContains(t, text, "U0VDUKVU", "the basic authentication")
			assert.NotContains(t, text, host)
		})
	}
}
