package bitcoin

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/btcsuite/btcd/chainhash/v2"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// node makes the calls that Bitcoin Core and btcd answer alike.
type node struct {
	endpoint *jsonrpc.Endpoint
	options  jsonrpc.Options
	format   Format
	params   *chaincfg.Params
}

func (s *Source) node(e *jsonrpc.Endpoint) node {
	// A reply has room for the blocks of a span, and then for the largest block in hex.
	options := jsonrpc.Options{MaxBytes: spanBytes + 2*s.format.MaxBlockBytes()}
	return node{e, options, s.format, s.networks[e.Index()].Load()}
}

func (n node) call(ctx context.Context, method string, params []any, result func(*fastjson.Value) error) error {
	_, err := n.endpoint.Call(ctx, n.options, method, append([]any{}, params...), result)
	return err
}

// hashes returns the canonical hashes of count heights, or of as many as the node has if that is
// one or more.
func (n node) hashes(ctx context.Context, first uint64, count int) ([]chainhash.Hash, error) {
	if first > math.MaxInt32-maxChunk { // btcd would wrap the height around
		return nil, fmt.Errorf("block %d: %w", first, chainsink.ErrNotReached)
	}
	hashes, calls := make([]chainhash.Hash, count), make([]jsonrpc.Call, count)
	for i := range calls {
		calls[i] = jsonrpc.Call{Method: "getblockhash", Params: []uint64{first + uint64(i)}, Result: func(v *fastjson.Value) error {
			raw, err := decodeHex(v)
			if err != nil || len(raw) != chainhash.HashSize {
				return errors.New("the result is not a hash")
			}
			hashes[i] = chainhash.Hash(Display(chainhash.Hash(raw)))
			return nil
		}}
	}
	if _, err := n.endpoint.Batch(ctx, n.options, calls); err != nil {
		return nil, err
	}
	for i, call := range calls {
		switch {
		case call.Err == nil:
		case !says(call.Err, "out of range"):
			return nil, call.Err
		case i == 0:
			return nil, fmt.Errorf("block %d: %w", first, chainsink.ErrNotReached)
		default:
			return hashes[:i], nil
		}
	}
	return hashes, nil
}

// header asks for the raw form, the only one that btcd still gives once a block is replaced.
func (n node) header(ctx context.Context, height uint64) (chainsink.Header, error) {
	hashes, err := n.hashes(ctx, height, 1)
	if err != nil {
		return chainsink.Header{}, err
	}
	var raw []byte
	if err := n.call(ctx, "getblockheader", []any{hashes[0].String(), false}, func(v *fastjson.Value) (err error) {
		raw, err = decodeHex(v)
		return err
	}); err != nil {
		return chainsink.Header{}, err
	}
	header, err := n.checkedHeader(raw, hashes[0])
	if err != nil {
		return chainsink.Header{}, fmt.Errorf("block %d: %w", height, err)
	}
	return header.at(height), nil
}

// checkedHeader reads a bare header that must have the given hash.
func (n node) checkedHeader(raw []byte, hash chainhash.Hash) (Header, error) {
	header, err := n.format.ReadHeader(raw)
	switch {
	case err == nil && header.Hash == hash:
		return header, nil
	case chainhash.DoubleHashH(raw) == hash: // so the node is right
		return Header{}, chainsink.Permanent(fmt.Errorf("its header of %d bytes is not in the format %T: "+
			"the node is on another kind of chain", len(raw), n.format))
	}
	return Header{}, errWrongHash
}

var errWrongHash = errors.New("the node's bytes do not match the block's hash")

func (h Header) at(height uint64) chainsink.Header {
	return chainsink.Header{Height: height, Hash: Display(h.Hash), Parent: Display(h.Parent), Time: h.Time}
}

// oldest returns the lowest height from which the node has every block.
func (n node) oldest(ctx context.Context) (uint64, error) {
	var low, high uint64
	if err := n.call(ctx, "getblockchaininfo", nil, func(v *fastjson.Value) error {
		if v.GetBool("pruned") && !v.Exists("pruneheight") {
			high = v.GetUint64("blocks")
		}
		low = v.GetUint64("pruneheight")
		return nil
	}); err != nil {
		return 0, err
	}
	// btcd says that it prunes, but not how far.
	for low < high {
		middle := low + (high-low)/2
		hashes, err := n.hashes(ctx, middle, 1)
		if err != nil {
			return 0, err
		}
		switch err := n.call(ctx, "getblock", []any{hashes[0].String(), 0}, func(*fastjson.Value) error { return nil }); {
		case err == nil:
			high = middle
		case says(err, "not found"), says(err, "pruned"):
			low = middle + 1
		default:
			return 0, err
		}
	}
	return low, nil
}

// says reports whether err is a node's refusal with this phrase. Nodes agree on the words, and not
// on the codes.
func says(err error, phrase string) bool {
	refusal, ok := errors.AsType[*jsonrpc.Error](err)
	return ok && refusal.Code != 0 && strings.Contains(refusal.Text(), phrase)
}

func decodeHex(v *fastjson.Value) ([]byte, error) {
	if text, err := v.StringBytes(); err == nil {
		if raw, err := hex.AppendDecode(nil, text); err == nil {
			return raw, nil
		}
	}
	return nil, errors.New("the result is not a string of hex")
}
