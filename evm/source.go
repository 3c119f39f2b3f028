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
	client    *jsonrpc.Client
	providers []provider // one for each of the client's endpoints
	sockets   []socket
}

var (
	_ chainsink.Source[Filter, Block] = (*Source)(nil)
	_ chainsink.Notifier              = (*Source)(nil)
)

// NewSource returns a source, and does no I/O. Beside its http or https URLs, config may have ws or
// wss ones, which only announce new heads.
func NewSource(config chainsink.RPC) *Source {
	s := new(Source)
	s.client = jsonrpc.New(config, jsonrpc.Protocol{Identify: s.identify, Divert: s.addSocket})
	s.providers = make([]provider, s.client.Len())
	return s
}

// Close drops the idle connections, which otherwise end within a minute. The source stays usable.
func (s *Source) Close() { s.client.Close() }

// Network returns the chain id in decimal, which is the usual [chainsink.Config.Name].
func (s *Source) Network(ctx context.Context) (chainsink.Network, error) {
	id, err := s.client.Network(ctx)
	return chainsink.Network{ID: id}, err
}

func (s *Source) identify(ctx context.Context, e *jsonrpc.Endpoint) (string, error) {
	id, err := needMethods(ctx, func() (id uint64, err error) {
		err = s.reader(e).do(ctx, fewTries, quantityCall("eth_chainId", &id))
		return id, err
	})
	if err != nil {
		return "", err
	}
	s.providers[e.Index()].chainID.Store(id)
	return strconv.FormatUint(id, 10), nil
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
	using := func(find func(*reader, context.Context) (header, error)) func(*jsonrpc.Endpoint) (chainsink.Header, error) {
		return func(e *jsonrpc.Endpoint) (chainsink.Header, error) {
			h, err := needMethods(ctx, func() (header, error) { return find(s.reader(e), ctx) })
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
		if err := filter.validate(); err != nil {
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
func read[V any](ctx context.Context, s *Source, work func(*reader) (V, error)) (V, error) {
	return jsonrpc.Get(ctx, s.client, func(e *jsonrpc.Endpoint) (V, error) {
		return needMethods(ctx, func() (V, error) { return work(s.reader(e)) })
	})
}
