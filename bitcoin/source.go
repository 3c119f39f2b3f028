// Package bitcoin reads Bitcoin, and chains that have its transactions, from the JSON-RPC of
// Bitcoin Core or btcd. It loads raw blocks, so the node needs no transaction index.
package bitcoin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// Config holds the settings of a [Source]. It needs one URL or endpoint.
type Config struct {
	// URLs are nodes of one network, as in "http://user:password@127.0.0.1:8332". The source
	// shares its requests among them, and fails over.
	URLs []string
	// Endpoints are nodes that need headers or a rate limit.
	Endpoints []Endpoint

	// Format is the chain's format. Default: [Bitcoin].
	Format Format
	// Params has the prefixes of addresses. Default: what Format gives for the node's genesis block.
	Params *chaincfg.Params

	// Timeout is how long a request may make no progress. Default: 10 seconds.
	Timeout time.Duration
	// Transport replaces the source's own connection pool, for instance to trust btcd's certificate.
	Transport http.RoundTripper
	// Logger gets a line for each retry and failover. Default: [slog.Default].
	Logger *slog.Logger
	// OnRequest is told of each HTTP request. It is called concurrently, and must not block.
	OnRequest func(RequestStats)
}

// Endpoint is a node with settings of its own.
type Endpoint struct {
	URL string
	// Header is added to each request, and is as secret as the URL.
	Header http.Header
	// RateLimit caps the calls a second, counting each call of a batch. Default: learned.
	RateLimit float64
}

// RequestStats describes one HTTP request: its Endpoint's position from 1, its Calls and Errors by
// method, the Bytes of its reply, and its Duration.
type RequestStats = jsonrpc.Observation

// Filter is empty, because a node can only give whole blocks.
type Filter struct{}

// Feed returns a feed of every block. decode is as in [chainsink.NewFeed].
func Feed[R any](decode func(ctx context.Context, block chainsink.Block[*Block], rows []R) ([]R, error)) chainsink.Feed[R] {
	return chainsink.NewFeed(Filter{}, decode)
}

// Source is a [chainsink.Source] of whole blocks.
type Source struct {
	client *jsonrpc.Client
	err    error // why there is no client
	format Format
	params *chaincfg.Params

	// networks has what each endpoint's genesis block says about addresses.
	networks []atomic.Pointer[chaincfg.Params]
	// loads and backfills each hold a token for a load in flight.
	loads, backfills chan struct{}
}

var _ chainsink.Source[Filter, *Block] = (*Source)(nil)

// loadsPerNode, for each of the two kinds of load, stays under btcd's default of 10 clients.
const loadsPerNode = 4

// NewSource returns a source, and does no I/O. A fault in config is returned by each method, as a
// [chainsink.ConfigError].
func NewSource(config Config) *Source {
	nodes := len(config.URLs) + len(config.Endpoints)
	s := &Source{
		format:    cmp.Or[Format](config.Format, Bitcoin{}),
		params:    config.Params,
		networks:  make([]atomic.Pointer[chaincfg.Params], nodes),
		loads:     make(chan struct{}, loadsPerNode*nodes),
		backfills: make(chan struct{}, loadsPerNode*nodes),
	}
	settings := jsonrpc.Config{
		URLs: config.URLs, Timeout: config.Timeout, Transport: config.Transport,
		Logger: config.Logger, Observe: config.OnRequest, Identify: s.identify,
	}
	for _, endpoint := range config.Endpoints {
		settings.Nodes = append(settings.Nodes, jsonrpc.Node(endpoint))
	}
	s.client, s.err = jsonrpc.New("bitcoin.Config", settings)
	return s
}

// Close drops the idle connections, which otherwise end within a minute.
func (s *Source) Close() {
	if s.err == nil {
		s.client.Close()
	}
}

// Network identifies the chain by the hash of its genesis block.
func (s *Source) Network(ctx context.Context) (chainsink.Network, error) {
	if s.err != nil {
		return chainsink.Network{}, s.err
	}
	id, err := s.client.Network(ctx)
	return chainsink.Network{ID: id}, err
}

func (s *Source) identify(ctx context.Context, e *jsonrpc.Endpoint) (string, error) {
	hashes, err := s.node(e).hashes(ctx, 0, 1)
	if err != nil {
		return "", err
	}
	s.networks[e.Index()].Store(cmp.Or(s.params, s.format.Params(hashes[0])))
	return hashes[0].String(), nil
}

var errNoFinality = errors.New("the chain calls no block final: use Confirmations")

// Head returns the node's best block, or the oldest that it has not pruned.
func (s *Source) Head(ctx context.Context, tag chainsink.Tag) (chainsink.Header, error) {
	switch {
	case s.err != nil:
		return chainsink.Header{}, s.err
	case tag == chainsink.TagFinalized:
		return chainsink.Header{}, chainsink.Permanent(&chainsink.ConfigError{Field: "Index.Finalized", Err: errNoFinality})
	case tag == chainsink.TagOldest:
		return s.header(ctx, func(n node) (uint64, error) { return n.oldest(ctx) })
	}
	return s.client.Highest(ctx, func(e *jsonrpc.Endpoint) (chainsink.Header, error) {
		var height uint64
		if err := s.node(e).call(ctx, "getblockcount", nil, func(v *fastjson.Value) (err error) {
			height, err = v.Uint64()
			return err
		}); err != nil {
			return chainsink.Header{}, err
		}
		return s.node(e).header(ctx, height)
	})
}

// At returns the canonical block at height. Nodes keep the headers of pruned blocks.
func (s *Source) At(ctx context.Context, height uint64) (chainsink.Header, error) {
	if s.err != nil {
		return chainsink.Header{}, s.err
	}
	return s.header(ctx, func(node) (uint64, error) { return height, nil })
}

// header returns the header at the height that find gives, from the same node.
func (s *Source) header(ctx context.Context, find func(node) (uint64, error)) (header chainsink.Header, err error) {
	err = s.client.Do(ctx, func(e *jsonrpc.Endpoint) error {
		height, err := find(s.node(e))
		if err == nil {
			header, err = s.node(e).header(ctx, height)
		}
		return err
	})
	return header, err
}

// Load returns every block of the range, or of a leading part of about 4 MiB in hex. Blocks are
// always requested by hash, and checked against it.
func (s *Source) Load(ctx context.Context, request chainsink.Request[Filter]) (span chainsink.Span[*Block], err error) {
	if s.err != nil {
		return span, s.err
	}
	if request.Last < request.First {
		return span, chainsink.Permanent(fmt.Errorf("the range %s ends before it starts", request.Range))
	}
	tokens := s.loads
	if request.Backfill {
		tokens = s.backfills
	}
	select {
	case tokens <- struct{}{}:
		defer func() { <-tokens }()
	case <-ctx.Done():
		return span, ctx.Err()
	}
	err = s.client.Do(ctx, func(e *jsonrpc.Endpoint) (err error) {
		n := s.node(e)
		n.options.Background = request.Backfill
		span, err = n.load(ctx, request.Range)
		return err
	})
	return span, err
}
