// Package bitcoin reads Bitcoin, and chains that have its transactions, from the JSON-RPC of
// Bitcoin Core or btcd. It loads raw blocks, so the node needs no transaction index.
package bitcoin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// Filter is empty, because a node can only give whole blocks.
type Filter struct{}

// Blocks returns a feed of every block. decode is as in [chainsink.NewFeed].
func Blocks[R any](decode func(ctx context.Context, block chainsink.Block[*Block], rows []R) ([]R, error)) chainsink.Feed[R] {
	return chainsink.NewFeed(Filter{}, decode)
}

// Source is a [chainsink.Source] of whole blocks.
type Source struct {
	client *jsonrpc.Client
	format Format

	// networks has what each endpoint's genesis block says about addresses.
	networks []atomic.Pointer[chaincfg.Params]
	// loads and backfills each hold a token for a load in flight.
	loads, backfills chan struct{}
}

var _ chainsink.Source[Filter, *Block] = (*Source)(nil)

// loadsPerNode, for each of the two kinds of load, stays under btcd's default of 10 clients.
const loadsPerNode = 4

// NewSource returns a source for a chain of the given format, such as [Bitcoin] or [LBRY], and does
// no I/O. A URL has the node's user and password, as in "http://user:password@127.0.0.1:8332".
func NewSource(config chainsink.RPC, format Format) *Source {
	s := &Source{format: cmp.Or[Format](format, Bitcoin{})}
	s.client = jsonrpc.New(config, jsonrpc.Protocol{Identify: s.identify})
	nodes := s.client.Len()
	s.networks = make([]atomic.Pointer[chaincfg.Params], nodes)
	s.loads, s.backfills = make(chan struct{}, loadsPerNode*nodes), make(chan struct{}, loadsPerNode*nodes)
	return s
}

// Close drops the idle connections, which otherwise end within a minute. The source stays usable.
func (s *Source) Close() { s.client.Close() }

// Network identifies the chain by the hash of its genesis block.
func (s *Source) Network(ctx context.Context) (chainsink.Network, error) {
	id, err := s.client.Network(ctx)
	return chainsink.Network{ID: id}, err
}

func (s *Source) identify(ctx context.Context, e *jsonrpc.Endpoint) (string, error) {
	hashes, err := s.node(e).hashes(ctx, 0, 1)
	if jsonrpc.CodeOf(err) == jsonrpc.CodeNoMethod {
		return "", chainsink.Permanent(fmt.Errorf("it is not a Bitcoin node: %w", err))
	} else if err != nil {
		return "", err
	}
	s.networks[e.Index()].Store(s.format.Params(hashes[0]))
	return hashes[0].String(), nil
}

var errNoFinality = errors.New("the chain calls no block final: use Confirmations")

// Head returns the node's best block, or the oldest that it has not pruned.
func (s *Source) Head(ctx context.Context, tag chainsink.Tag) (chainsink.Header, error) {
	switch tag {
	case chainsink.TagFinalized:
		return chainsink.Header{}, chainsink.Permanent(&chainsink.ConfigError{Field: "Index.Finalized", Err: errNoFinality})
	case chainsink.TagOldest:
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
	return s.header(ctx, func(node) (uint64, error) { return height, nil })
}

// header returns the header at the height that find gives, from the same node.
func (s *Source) header(ctx context.Context, find func(node) (uint64, error)) (chainsink.Header, error) {
	return jsonrpc.Get(ctx, s.client, func(e *jsonrpc.Endpoint) (chainsink.Header, error) {
		height, err := find(s.node(e))
		if err != nil {
			return chainsink.Header{}, err
		}
		return s.node(e).header(ctx, height)
	})
}

// Load returns every block of the range, or of a leading part of about 4 MiB in hex. Blocks are
// always requested by hash, and checked against it.
func (s *Source) Load(ctx context.Context, request chainsink.Request[Filter]) (span chainsink.Span[*Block], err error) {
	if err := s.client.Err(); err != nil {
		return span, err // with no node, there is no token to wait for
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
	return jsonrpc.Get(ctx, s.client, func(e *jsonrpc.Endpoint) (chainsink.Span[*Block], error) {
		n := s.node(e)
		n.options.Background = request.Backfill
		return n.load(ctx, request.Range)
	})
}
