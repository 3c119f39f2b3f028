package evm

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// Source reads an EVM chain over JSON-RPC. It is safe for concurrent use, and keeps no block between
// calls, so a reorg leaves nothing stale in it.
type Source struct {
	config    Config
	err       error // why the config cannot be used
	client    *jsonrpc.Client
	providers []provider // one for each of the client's endpoints
	sockets   []socket
}

var (
	_ chainsink.Source[Filter, Block] = (*Source)(nil)
	_ chainsink.Notifier              = (*Source)(nil)
)

// NewSource returns a source, and does no I/O. If the config is invalid, each method returns a
// [chainsink.ConfigError].
func NewSource(config Config) *Source {
	s := &Source{config: config}
	settings := jsonrpc.Config{
		URLs: config.URLs, Timeout: config.Timeout, Transport: config.Transport, Logger: config.Logger,
		Identify: s.identify, Divert: s.addSocket,
	}
	for _, endpoint := range config.Endpoints {
		settings.Nodes = append(settings.Nodes, jsonrpc.Node(endpoint))
	}
	if config.OnRequest != nil {
		settings.Observe = func(o jsonrpc.Observation) { config.OnRequest(RequestStats(o)) }
	}
	if s.client, s.err = jsonrpc.New("evm.Config", settings); s.err == nil {
		s.providers = make([]provider, s.client.Len())
	}
	return s
}

// Close drops the idle connections, which otherwise end within a minute. The source stays usable.
func (s *Source) Close() {
	if s.err == nil {
		s.client.Close()
	}
}

// Network returns the chain id in decimal, after checking that the endpoints agree on it.
func (s *Source) Network(ctx context.Context) (chainsink.Network, error) {
	if s.err != nil {
		return chainsink.Network{}, s.err
	}
	id, err := s.client.Network(ctx)
	return chainsink.Network{ID: id}, err
}

// Name returns the chain id in decimal, which is the usual [chainsink.Config.Name]. It asks the node
// only if [Config.ChainID] is not set.
func (s *Source) Name(ctx context.Context) (string, error) {
	if s.config.ChainID != 0 && s.err == nil {
		return strconv.FormatUint(s.config.ChainID, 10), nil
	}
	network, err := s.Network(ctx)
	return network.ID, err
}

func (s *Source) identify(ctx context.Context, e *jsonrpc.Endpoint) (string, error) {
	var id uint64
	if err := s.reader(e).do(ctx, fewTries, quantityCall("eth_chainId", &id)); err != nil {
		return "", err
	}
	s.providers[e.Index()].chainID.Store(id)
	given := strconv.FormatUint(id, 10)
	if want := s.config.ChainID; want != 0 && id != want {
		return given, jsonrpc.WrongNetwork(&chainsink.ConfigError{
			Field: "evm.Config.ChainID", Err: fmt.Errorf("it is %d, but %s is on chain %d", want, e, id),
		})
	}
	return given, nil
}

func quantityCall(method string, into *uint64) jsonrpc.Call {
	return jsonrpc.Call{Method: method, Params: []any{}, Result: func(v *fastjson.Value) error {
		var ok bool
		if *into, ok = parseQuantity(v); !ok {
			return errors.New("the result is not a number")
		}
		return nil
	}}
}

// Head returns the block that tag names.
func (s *Source) Head(ctx context.Context, tag chainsink.Tag) (chainsink.Header, error) {
	if s.err != nil {
		return chainsink.Header{}, s.err
	}
	using := func(find func(*reader, context.Context) (header, error)) func(*jsonrpc.Endpoint) (chainsink.Header, error) {
		return func(e *jsonrpc.Endpoint) (chainsink.Header, error) {
			h, err := find(s.reader(e), ctx)
			return h.Header, err
		}
	}
	switch tag {
	case chainsink.TagLatest:
		return s.client.Highest(ctx, using((*reader).latest))
	case chainsink.TagOldest:
		return s.client.Lowest(ctx, using((*reader).oldest))
	case chainsink.TagFinalized:
		h, err := read(ctx, s, func(r *reader) (header, error) { return r.finalized(ctx) })
		return h.Header, err
	}
	return chainsink.Header{}, chainsink.Permanent(fmt.Errorf("unknown tag %d", tag))
}

// At returns the canonical block at height, or the nearest one below a null round.
func (s *Source) At(ctx context.Context, height uint64) (chainsink.Header, error) {
	h, err := read(ctx, s, func(r *reader) (header, error) { return r.at(ctx, height) })
	return h.Header, err
}

// Load returns the blocks of interest in the request's range, or in as much of it as the provider
// and the cap on replies allow.
func (s *Source) Load(ctx context.Context, request chainsink.Request[Filter]) (chainsink.Span[Block], error) {
	for _, filter := range request.Filters {
		if err := filter.Validate(); err != nil {
			return chainsink.Span[Block]{}, chainsink.Permanent(err)
		}
	}
	if request.Last < request.First {
		return chainsink.Span[Block]{}, chainsink.Permanent(fmt.Errorf("the range %s is inverted", request.Range))
	}
	plan := planQueries(request.Filters)
	return read(ctx, s, func(r *reader) (chainsink.Span[Block], error) {
		r.options.Background, r.head, r.needs = request.Backfill, request.Head, newNeeds(request.Filters)
		return (&loader{reader: r, request: request, plan: plan}).load(ctx)
	})
}

// read runs work on one endpoint, and on the others if it fails.
func read[V any](ctx context.Context, s *Source, work func(*reader) (V, error)) (value V, err error) {
	if s.err != nil {
		return value, s.err
	}
	err = s.client.Do(ctx, func(e *jsonrpc.Endpoint) (err error) {
		value, err = work(s.reader(e))
		return err
	})
	return value, err
}
