package jsonrpc

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/chainsink/chainsink"
)

const (
	// DefaultMaxBytes caps a reply for which [Options.MaxBytes] is not set.
	DefaultMaxBytes = 256 << 20

	// progressBytes is how much of a body must arrive within the timeout, so that a trickle ends too.
	progressBytes = 1 << 10

	// maxStretch bounds the timeout of a slow node, as a multiple of the configured one.
	maxStretch = 12
)

// Endpoint is one URL, and what has been learned of its limits. It is safe for concurrent use.
type Endpoint struct {
	client   *Client
	index    int
	url      string
	header   http.Header
	redactor Redactor
	pacer    *pacer
	batch    Limit
	health   health

	served  atomic.Bool  // whether it has ever given a result
	slowest atomic.Int64 // a decaying maximum of the wait for a reply
}

func newEndpoint(c *Client, index int, node chainsink.Endpoint) (*Endpoint, error) {
	u, err := url.Parse(node.URL)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, errors.New("it is not a valid http:// or https:// URL")
	}
	if _, err := strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16); err != nil {
		return nil, errors.New("its port is above 65535")
	}
	header := http.Header{"Content-Type": {"application/json"}, "User-Agent": {"chainsink"}, "Accept-Encoding": {"gzip"}}
	if u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback() {
		header.Set("Accept-Encoding", "identity") // Compressing costs more than it saves there.
	}
	for name, values := range node.Header {
		header[http.CanonicalHeaderKey(name)] = values
	}
	return &Endpoint{
		client: c, index: index, url: node.URL, header: header,
		redactor: NewRedactor(u, node.Header), pacer: newPacer(node.RateLimit),
	}, nil
}

var (
	headerName  = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")
	controlByte = regexp.MustCompile(`[\x00-\x08\x0a-\x1f\x7f]`)
)

// checkHeader refuses what net/http would not send, and quotes none of it.
func checkHeader(header http.Header) error {
	for name, values := range header {
		if !headerName.MatchString(name) {
			return errors.New("a name is empty, or has a colon, a space or another character that HTTP forbids")
		}
		if slices.ContainsFunc(values, controlByte.MatchString) {
			return errors.New("a value has a line break or another control character")
		}
	}
	return nil
}

// Index returns the endpoint's position, from 0, for a caller that keeps state for each.
func (e *Endpoint) Index() int { return e.index }

// String names the endpoint by its position, from 1.
func (e *Endpoint) String() string { return "endpoint " + strconv.Itoa(e.index+1) }

func newHTTPClient(transport http.RoundTripper) *http.Client {
	if transport == nil {
		transport = &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			ForceAttemptHTTP2:   true,
			HTTP2:               &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 10 * time.Second},
			MaxIdleConnsPerHost: maxInFlight,
			IdleConnTimeout:     time.Minute,
			TLSHandshakeTimeout: defaultTimeout,
			ReadBufferSize:      32 << 10,
		}
	}
	return &http.Client{Transport: transport, CheckRedirect: SameOrigin}
}

// SameOrigin is a redirect policy that never takes credentials to another server.
func SameOrigin(next *http.Request, via []*http.Request) error {
	first := via[0]
	if len(via) > 3 || next.Method != first.Method || next.URL.Scheme != first.URL.Scheme || next.URL.Host != first.URL.Host {
		return http.ErrUseLastResponse
	}
	return nil
}

// response is an HTTP reply, apart from its body.
type response struct {
	status     int
	retryAfter time.Duration
}

// post sends a request and reads the reply into body. The timeout doubles for each earlier one.
func (e *Endpoint) post(ctx context.Context, payload []byte, body *body, maxBytes, timeouts int) (response, error) {
	base := e.client.config.Timeout
	timeout := min(max(base, 3*time.Duration(e.slowest.Load()))<<timeouts, maxStretch*base)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(timeout, func() { cancel(ErrTimeout) })
	defer watchdog.Stop()
	failed := func(err error) (response, error) {
		if errors.Is(context.Cause(ctx), ErrTimeout) {
			return response{}, fmt.Errorf("%w after %s", ErrTimeout, timeout.Round(time.Millisecond))
		}
		return response{}, e.redactor.Transport(err)
	}

	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(payload))
	if err != nil {
		return failed(err)
	}
	request.Header = e.header.Clone()
	request.Header["Idempotency-Key"] = nil // Not sent. It lets the transport resend on a stale connection.
	request.Host = cmp.Or(e.header.Get("Host"), request.Host)
	start := time.Now()
	reply, err := e.client.http.Do(request)
	if err != nil {
		return failed(err)
	}
	defer reply.Body.Close()
	e.slowest.Store(max(int64(time.Since(start)), e.slowest.Load()/100*99))

	tooLarge := fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, maxBytes)
	if reply.ContentLength > int64(maxBytes) {
		return response{}, tooLarge
	}
	watchdog.Reset(timeout)
	var reader io.Reader = &watchedReader{Reader: reply.Body, progress: func() { watchdog.Reset(timeout) }}
	if strings.EqualFold(reply.Header.Get("Content-Encoding"), "gzip") {
		if reader, err = gzip.NewReader(reader); err != nil {
			return failed(err)
		}
	}
	if err := body.read(reader, maxBytes+1, func(places chan<- struct{}) error {
		// This wait is not the server's.
		watchdog.Stop()
		defer watchdog.Reset(timeout)
		return enter(ctx, places)
	}); err != nil {
		return failed(fmt.Errorf("the reply was cut off: %w", err))
	}
	if body.Len() > maxBytes {
		return response{}, tooLarge
	}
	return response{reply.StatusCode, parseRetryAfter(reply.Header.Get("Retry-After"))}, nil
}

// watchedReader calls progress for every progressBytes read.
type watchedReader struct {
	io.Reader
	progress func()
	read     int
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if r.read += n; r.read >= progressBytes {
		r.read = 0
		r.progress()
	}
	return n, err
}

func parseRetryAfter(value string) time.Duration {
	if date, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(date), 0), maxPause)
	}
	wait, _ := time.ParseDuration(value + "s")
	return min(max(wait, 0), maxPause)
}
