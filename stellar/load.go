package stellar

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

const (
	// maxPage is the most ledgers that a server gives at once by default.
	maxPage = 200

	codeTimeout = -32001
)

var (
	// The refusals of getLedgers and of getEvents for a ledger that the server does not hold.
	windowText = regexp.MustCompile(`(?:oldest ledger|ledger range): (\d+)(?: and the latest ledger:| -) (\d+)`)
	limitText  = regexp.MustCompile(`limit must not exceed (\d+)`)
)

// ledgers returns a leading part of the range, which is never empty.
func (s *Source) ledgers(ctx context.Context, e *jsonrpc.Endpoint, r chainsink.Range, background bool) ([]*Ledger, error) {
	switch latest := s.latest.Load(); {
	case latest != nil && latest.Height == r.First && r.Len() == 1:
		return []*Ledger{latest}, nil
	case r.First == 0:
		return nil, fmt.Errorf("there is no ledger 0, so give a start such as the oldest ledger: %w", chainsink.ErrPruned)
	case r.First > math.MaxUint32:
		return nil, fmt.Errorf("ledger %d: %w", r.First, chainsink.ErrNotReached)
	}
	limit := &s.servers[e.Index()].page
	for count := limit.Take(min(r.Len(), maxPage)); ; {
		p, err := s.getLedgers(ctx, e, jsonrpc.Options{Background: background, Shrinkable: count > 1}, r.First, count)
		if err == nil {
			limit.Accepted(count)
			return p.ledgers, nil
		}
		stated := refusalNumbers(err, limitText)
		tooMuch := errors.Is(err, jsonrpc.ErrTimeout) || errors.Is(err, jsonrpc.ErrTooLarge) || jsonrpc.CodeOf(err) == codeTimeout
		switch {
		case count > 1 && stated != nil:
			limit.Refused(count, stated[0])
		case count > 1 && tooMuch:
			limit.Refused(count, 0)
		default:
			return nil, err
		}
		count = limit.Take(count - 1)
	}
}

type page struct {
	ledgers []*Ledger
	oldest  uint64
}

type pagination struct {
	Limit uint64 `json:"limit"`
}

// getLedgers asks even for ledgers below the server's oldest, which one with a data lake serves.
func (s *Source) getLedgers(ctx context.Context, e *jsonrpc.Endpoint, options jsonrpc.Options, first, count uint64) (page, error) {
	params := struct {
		Start      uint64     `json:"startLedger"`
		Pagination pagination `json:"pagination"`
	}{first, pagination{count}}
	passphrase := *s.servers[e.Index()].passphrase.Load()

	var p page
	_, err := e.Call(ctx, options, "getLedgers", params, func(v *fastjson.Value) error {
		p.oldest = v.GetUint64("oldestLedger")
		items := v.GetArray("ledgers")
		if len(items) == 0 {
			return fmt.Errorf("the reply lacks ledger %d: %w", first, chainsink.ErrNotReached)
		}
		for i, item := range items[:min(uint64(len(items)), count)] {
			height := first + uint64(i)
			meta, err := base64.StdEncoding.AppendDecode(nil, item.GetStringBytes("metadataXdr"))
			if err != nil {
				return fmt.Errorf("ledger %d: %w", height, err)
			}
			ledger, err := ParseLedger(meta, passphrase)
			switch {
			case err != nil:
				return fmt.Errorf("ledger %d: %w", height, err)
			case ledger.Height != height:
				return fmt.Errorf("the reply has ledger %d in place of %d", ledger.Height, height)
			case i > 0 && ledger.Parent != p.ledgers[i-1].Hash:
				return fmt.Errorf("ledger %d does not follow the one before it", height)
			}
			p.ledgers = append(p.ledgers, ledger)
		}
		return nil
	})
	return p, outsideWindow(e, err, first)
}

// outsideWindow tells "not closed yet" from "no longer kept", which share an error and its code.
func outsideWindow(e *jsonrpc.Endpoint, err error, ledger uint64) error {
	held := refusalNumbers(err, windowText)
	if held == nil || (held[0] <= ledger && ledger <= held[1]) {
		return err
	}
	cause := chainsink.ErrNotReached
	if ledger < held[0] {
		cause = chainsink.ErrPruned
	}
	return fmt.Errorf("ledger %d: %s holds ledgers %d to %d: %w", ledger, e, held[0], held[1], cause)
}

// refusalNumbers returns the numbers that pattern captures in a server's error, or nil.
func refusalNumbers(err error, pattern *regexp.Regexp) []uint64 {
	refusal, ok := errors.AsType[*jsonrpc.Error](err)
	if !ok {
		return nil
	}
	var numbers []uint64
	for i, digits := range pattern.FindStringSubmatch(refusal.Text()) {
		if i > 0 {
			number, _ := strconv.ParseUint(digits, 10, 64)
			numbers = append(numbers, number)
		}
	}
	return numbers
}
