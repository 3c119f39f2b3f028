package stellar

import (
	"context"
	"errors"

	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// oldestMargin is about five minutes of ledgers.
const oldestMargin = 60

// window is the ledgers that a server holds.
type window struct {
	oldest, latest uint64
	// retention is how many it keeps at most, or 0 if it did not say.
	retention uint64
}

// askWindow prefers getHealth, because getLatestLedger carries a whole ledger. But getHealth fails
// whenever the latest ledger is old, and then only the latest is known.
func askWindow(ctx context.Context, e *jsonrpc.Endpoint) (w window, err error) {
	_, err = e.Call(ctx, jsonrpc.Options{}, "getHealth", nil, func(v *fastjson.Value) error {
		w = window{v.GetUint64("oldestLedger"), v.GetUint64("latestLedger"), v.GetUint64("ledgerRetentionWindow")}
		return nil
	})
	if w.latest > 0 || (err != nil && jsonrpc.CodeOf(err) == 0) {
		return w, err
	}
	_, err = e.Call(ctx, jsonrpc.Options{}, "getLatestLedger", nil, func(v *fastjson.Value) error {
		if w.latest = v.GetUint64("sequence"); w.latest == 0 {
			return errors.New("the reply has no sequence")
		}
		return nil
	})
	return w, err
}

func (s *Source) latestHeader(ctx context.Context, e *jsonrpc.Endpoint) (chainsink.Header, error) {
	w, err := askWindow(ctx, e)
	if err != nil {
		return chainsink.Header{}, err
	}
	ledgers, err := s.ledgers(ctx, e, chainsink.Range{First: w.latest, Last: w.latest}, false)
	if err != nil {
		return chainsink.Header{}, err
	}
	s.latest.Store(ledgers[0])
	return ledgers[0].Header, nil
}

func (s *Source) oldestHeader(ctx context.Context, e *jsonrpc.Endpoint) (chainsink.Header, error) {
	w, err := askWindow(ctx, e)
	if err == nil && w.oldest == 0 {
		var p page
		p, err = s.getLedgers(ctx, e, jsonrpc.Options{}, w.latest, 1)
		w.oldest = p.oldest
	}
	if err != nil {
		return chainsink.Header{}, err
	}
	if margin := min(oldestMargin, w.retention/8); w.latest-w.oldest+1+margin >= w.retention {
		w.oldest = min(w.oldest+margin, w.latest)
	}
	return s.header(ctx, e, w.oldest)
}

func (s *Source) header(ctx context.Context, e *jsonrpc.Endpoint, height uint64) (chainsink.Header, error) {
	ledgers, err := s.ledgers(ctx, e, chainsink.Range{First: height, Last: height}, false)
	if err != nil {
		return chainsink.Header{}, err
	}
	return ledgers[0].Header, nil
}
