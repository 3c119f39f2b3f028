package stellar

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// Source reads a Stellar network. It is safe for concurrent use.
type Source struct {
	client  *jsonrpc.Client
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

// NewSource returns a source that reads Stellar RPC servers, and does no I/O.
func NewSource(config chainsink.RPC) *Source {
	s := new(Source)
	s.client = jsonrpc.New(config, jsonrpc.Protocol{Identify: s.identify})
	s.servers = make([]server, s.client.Len())
	return s
}

// Close drops the idle connections, which otherwise end within a minute. The source stays usable.
func (s *Source) Close() { s.client.Close() }

// Network returns the network's passphrase as its id.
func (s *Source) Network(ctx context.Context) (chainsink.Network, error) {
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
	case jsonrpc.CodeOf(err) == jsonrpc.CodeNoMethod, err == nil && passphrase == "":
		return "", chainsink.Permanent(fmt.Errorf("%s is not a Stellar RPC server: it gives no network passphrase", e))
	case err != nil:
		return "", err
	}
	s.servers[e.Index()].passphrase.Store(&passphrase)
	return passphrase, nil
}

// Head returns the latest ledger, which is also final, or the oldest. If the server is dropping a
// ledger for each new one, the oldest is taken a few minutes inside its window.
func (s *Source) Head(ctx context.Context, tag chainsink.Tag) (chainsink.Header, error) {
	if tag == chainsink.TagOldest {
		return jsonrpc.Get(ctx, s.client, func(e *jsonrpc.Endpoint) (chainsink.Header, error) { return s.oldestHeader(ctx, e) })
	}
	return s.client.Highest(ctx, func(e *jsonrpc.Endpoint) (chainsink.Header, error) { return s.latestHeader(ctx, e) })
}

// At returns a ledger's header.
func (s *Source) At(ctx context.Context, height uint64) (chainsink.Header, error) {
	return jsonrpc.Get(ctx, s.client, func(e *jsonrpc.Endpoint) (chainsink.Header, error) { return s.header(ctx, e, height) })
}

// Load returns up to 200 ledgers. The server cannot filter them, so the span has every one.
func (s *Source) Load(ctx context.Context, request chainsink.Request[Filter]) (chainsink.Span[*Ledger], error) {
	ledgers, err := jsonrpc.Get(ctx, s.client, func(e *jsonrpc.Endpoint) ([]*Ledger, error) {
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
