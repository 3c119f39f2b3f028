package stellar

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// Config holds the settings of a [Source]. It needs one URL or endpoint.
type Config struct {
	// URLs are Stellar RPC servers of one network. Work is shared among them.
	URLs []string
	// Endpoints are servers that need a header or a rate limit.
	Endpoints []Endpoint

	// Passphrase names the network, and a server on another is refused. Default: any network at
	// first, and from then on the one that the chain's cursors were made on.
	Passphrase string

	// Timeout is how long a request may make no progress. Default: 10 seconds.
	Timeout time.Duration
	// Transport replaces the source's own connection pool.
	Transport http.RoundTripper
	// Logger gets a line for each retry and failover. Default: [slog.Default].
	Logger *slog.Logger
	// OnRequest is told of each HTTP request. It is called concurrently, and must not block.
	OnRequest func(RequestStats)
}

type (
	// Endpoint is a server's URL, with its own Header and RateLimit.
	Endpoint = jsonrpc.Node
	// RequestStats describes one HTTP request.
	RequestStats = jsonrpc.Observation
)

// Source reads a Stellar network. It is safe for concurrent use.
type Source struct {
	client *jsonrpc.Client
	err    error // why there is no client
	want   string

	servers []server // by endpoint
	// latest saves loading a ledger once for its header and again for its contents.
	latest atomic.Pointer[Ledger]
}

// server is what has been learned of an endpoint.
type server struct {
	passphrase atomic.Pointer[string] // set before the endpoint is used
	page       jsonrpc.Limit
}

var _ chainsink.Source[Filter, *Ledger] = (*Source)(nil)

// NewSource returns a source, and does no I/O. A bad config is reported by its first call.
func NewSource(config Config) *Source {
	s := &Source{want: config.Passphrase, servers: make([]server, len(config.URLs)+len(config.Endpoints))}
	s.client, s.err = jsonrpc.New("stellar.Config", jsonrpc.Config{
		URLs: config.URLs, Nodes: config.Endpoints, Timeout: config.Timeout, Transport: config.Transport,
		Logger: config.Logger, Observe: config.OnRequest, Identify: s.identify,
	})
	return s
}

// Close drops the idle connections. The source stays usable.
func (s *Source) Close() {
	if s.err == nil {
		s.client.Close()
	}
}

// Network returns the network's passphrase as its id.
func (s *Source) Network(ctx context.Context) (chainsink.Network, error) {
	if s.err != nil {
		return chainsink.Network{}, s.err
	}
	passphrase, err := s.client.Network(ctx)
	return chainsink.Network{ID: passphrase, Final: true}, err
}

func (s *Source) identify(ctx context.Context, e *jsonrpc.Endpoint) (string, error) {
	var passphrase string
	_, err := e.Call(ctx, jsonrpc.Options{}, "getNetwork", nil, func(v *fastjson.Value) error {
		passphrase = string(v.GetStringBytes("passphrase"))
		return nil
	})
	switch {
	case refusalCode(err) == codeNoMethod, err == nil && passphrase == "":
		return "", chainsink.Permanent(fmt.Errorf("%s is not a Stellar RPC server: it gives no network passphrase", e))
	case err != nil:
		return "", err
	case s.want != "" && passphrase != s.want:
		return "", chainsink.Permanent(&chainsink.ConfigError{
			Field: "stellar.Config.Passphrase",
			Err:   fmt.Errorf("it is %q, but %s is on the network %.200q", s.want, e, passphrase),
		})
	}
	s.servers[e.Index()].passphrase.Store(&passphrase)
	return passphrase, nil
}

// do runs work on an endpoint that has proved to be on the network.
func do[T any](ctx context.Context, s *Source, work func(*jsonrpc.Endpoint) (T, error)) (result T, err error) {
	if s.err != nil {
		return result, s.err
	}
	err = s.client.Do(ctx, func(e *jsonrpc.Endpoint) (err error) {
		result, err = work(e)
		return err
	})
	return result, err
}

// Head returns the latest ledger, which is also final, or the oldest. If the server is dropping a
// ledger for each new one, the oldest is taken a few minutes inside its window.
func (s *Source) Head(ctx context.Context, tag chainsink.Tag) (chainsink.Header, error) {
	if s.err != nil {
		return chainsink.Header{}, s.err
	}
	if tag == chainsink.TagOldest {
		return do(ctx, s, func(e *jsonrpc.Endpoint) (chainsink.Header, error) { return s.oldestHeader(ctx, e) })
	}
	return s.client.Highest(ctx, func(e *jsonrpc.Endpoint) (chainsink.Header, error) { return s.latestHeader(ctx, e) })
}

// At returns a ledger's header.
func (s *Source) At(ctx context.Context, height uint64) (chainsink.Header, error) {
	return do(ctx, s, func(e *jsonrpc.Endpoint) (chainsink.Header, error) { return s.header(ctx, e, height) })
}

// Load returns up to 200 ledgers. The server cannot filter them, so the span has every one.
func (s *Source) Load(ctx context.Context, request chainsink.Request[Filter]) (chainsink.Span[*Ledger], error) {
	ledgers, err := do(ctx, s, func(e *jsonrpc.Endpoint) ([]*Ledger, error) {
		return s.ledgers(ctx, e, request.Range, request.Backfill)
	})
	if err != nil {
		return chainsink.Span[*Ledger]{}, err
	}
	first, last := ledgers[0], ledgers[len(ledgers)-1]
	span := chainsink.Span[*Ledger]{
		Range: chainsink.Range{First: first.Height, Last: last.Height}, Parent: first.Parent, Tip: last.Header,
	}
	for _, ledger := range ledgers {
		span.Blocks = append(span.Blocks, chainsink.Block[*Ledger]{Header: ledger.Header, Data: ledger})
		span.Bytes += len(ledger.Meta)
	}
	return span, nil
}
