package evm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// An empty answer for a block hash names no block, so it cannot be checked. Some nodes give it for a
// hash that they do not know, and some for a block whose logs they have yet to index. Where there is
// reason to doubt it, all of the block's logs are asked for: any one of them proves that reply.
const (
	// bloomAnswers are needed to overrule a bloom, and fewAnswers where it says nothing.
	fewAnswers, bloomAnswers = 1, 7

	// bloomPatience is how long a block waits for the logs that its bloom promises, if the node can
	// neither say that it lacks a block nor show receipts.
	bloomPatience = 20 * time.Second
)

// doubt is a block in which some queries found nothing.
type doubt struct {
	header
	queries []LogFilter
	logs    *[]Log

	promised bool // whether its bloom says that there are logs to find
	needed   int  // the empty answers still needed
	proven   bool
}

// confirmSilence adds the logs that empty answers left out. together says that those answers came
// in one HTTP reply with the last block's header.
func (l *loader) confirmSilence(ctx context.Context, r chainsink.Range, doubts []*doubt, together bool) error {
	if len(doubts) == 0 {
		return nil
	}
	vague, err := l.vague(ctx)
	if err != nil {
		return err
	}
	for _, d := range doubts {
		full, blank := d.fullBloom(), d.bloom == types.Bloom{}
		d.promised = d.promised || !full && slices.ContainsFunc(d.queries, func(query LogFilter) bool { return query.inBloom(&d.bloom) })
		switch {
		case blank && d.transactions == 0 && l.hasBlooms.Load():
		case vague && (d.promised || l.justBehind.recent() || l.farBehind.recent()):
			d.needed = waryAnswers
		case d.promised:
			d.needed = bloomAnswers
		case full, vague && (blank || !together):
			d.needed = fewAnswers
		}
	}

	doubts = slices.DeleteFunc(doubts, func(d *doubt) bool { return d.needed == 0 })
	pending := slices.Clone(doubts)
	for round := 0; len(pending) > 0; round++ {
		if round == maxRounds {
			return fmt.Errorf("%s keeps lacking block %d: %w", l.endpoint, pending[0].Height, chainsink.ErrNotReached)
		}
		if err := cmp.Or(pause(ctx, round), l.askAgain(ctx, r, pending, min(1<<round, maxCopies), vague)); err != nil {
			return err
		}
		pending = slices.DeleteFunc(pending, func(d *doubt) bool { return d.proven || d.needed <= 0 })
	}

	// Transactions and a bloom, but no log at all: either the bloom is false or the node is behind.
	var unresolved error
	for _, d := range doubts {
		if d.proven || !d.promised || d.transactions == 0 {
			continue
		}
		logs, err := l.receiptLogs(ctx, d.header)
		switch cause := causeOf(err); {
		case err == nil:
			*d.logs = joinLogs(*d.logs, logs)
		case cause == causeLag || cause == causePruned || errors.Is(err, jsonrpc.ErrUnavailable) || ctx.Err() != nil:
			return err
		case vague && l.doubtedFor(d.Hash) < bloomPatience:
			unresolved = fmt.Errorf("%s has no logs for block %d, against its bloom: %w", l.endpoint, d.Height, chainsink.ErrNotReached)
		}
	}
	return unresolved
}

// awaitLogs checks that the nodes that serve logs have a block, where they would not say so if they
// lacked it. That takes a block which has logs of some kind.
func (l *loader) awaitLogs(ctx context.Context, block header) error {
	vague, err := l.vague(ctx)
	if err != nil || !vague || block.transactions == 0 || !(LogFilter{}).inBloom(&block.bloom) || block.fullBloom() || l.needsFilter.recent() {
		return err
	}
	d := &doubt{header: block, queries: l.queries, logs: new([]Log), promised: true}
	return l.confirmSilence(ctx, chainsink.Range{First: block.Height, Last: block.Height}, []*doubt{d}, true)
}

// fullBloom reports whether the bloom matches everything, as some Filecoin nodes make it.
func (h *header) fullBloom() bool { return bytes.Count(h.bloom[:], []byte{0xff}) == len(h.bloom) }

// askAgain asks for all the logs of each block some more times. A provider that refuses that is
// asked the silent queries. A vague one is asked by height too, since it may ignore the hash.
func (l *loader) askAgain(ctx context.Context, r chainsink.Range, doubts []*doubt, copies int, vague bool) error {
	type attempt struct {
		*doubt
		logs []Log
	}
	whole := !l.needsFilter.recent()
	var attempts []*attempt
	var tip header
	calls := []jsonrpc.Call{headerByHash(doubts[len(doubts)-1].Hash, &tip)}
	for _, d := range doubts {
		queries := d.queries
		if whole {
			queries = []LogFilter{{}}
		}
		for _, query := range slices.Repeat(queries, min(copies, d.needed)) {
			a := &attempt{doubt: d}
			attempts, calls = append(attempts, a), append(calls, blockLogsCall(query, d.Header, &a.logs))
		}
		for i := 0; vague && i < len(queries); i++ {
			a := &attempt{doubt: d}
			call := blockLogsCall(queries[i], d.Header, &a.logs)
			call.Params = []any{queries[i].inRange(chainsink.Range{First: d.Height, Last: d.Height})}
			attempts, calls = append(attempts, a), append(calls, call)
		}
	}
	options := l.bounded(r)
	options.Shrinkable = false // Few of these logs are kept, so more requests will do.
	_, err := l.ask(ctx, options, 1, calls)

	for i := 0; i < len(attempts) && err == nil; i++ {
		a := attempts[i]
		if err = unlessAbsent(calls[1+i].Err); len(a.logs) > 0 {
			wanted := l.wanted(a.logs)
			*a.doubt.logs, a.proven = joinLogs(*a.doubt.logs, wanted), a.proven || whole
		}
	}
	if cause := causeOf(err); whole && err != nil && cause != causeOther && cause != causePruned {
		l.needsFilter.note()
		return nil
	}
	if err != nil {
		return err
	}
	if err := jsonrpc.FirstError(calls); err != nil {
		// These answers may all be from a backend that lacks the blocks.
		l.justBehind.note()
		for _, d := range doubts {
			d.needed = max(d.needed, bloomAnswers)
		}
		return unlessAbsent(err)
	}
	for _, d := range doubts {
		d.needed -= copies
	}
	return nil
}

// receiptLogs returns the matching logs in a block's receipts.
func (l *loader) receiptLogs(ctx context.Context, block header) (logs []Log, err error) {
	err = l.do(ctx, manyTries, jsonrpc.Call{
		Method: "eth_getBlockReceipts", Params: []any{common.Hash(block.Hash)},
		Result: func(v *fastjson.Value) error {
			all, receipts, err := parseReceiptLogs(v)
			if err == nil && receipts == 0 && block.transactions > 0 {
				err = chainsink.ErrNotReached
			} else if err == nil && receipts < block.transactions {
				err = fmt.Errorf("block %d has %d transactions but %d receipts", block.Height, block.transactions, receipts)
			}
			return cmp.Or(err, keepLogs(block.Header, l.wanted(joinLogs(all)), &logs))
		},
	})
	return logs, err
}

// crowdedBlock returns the matching logs of a block that has more than the provider gives in one
// answer: from its receipts, or else by narrower queries.
func (l *loader) crowdedBlock(ctx context.Context, block header, refusal error) ([]Log, error) {
	// The header may be the request's head, which does not count its transactions.
	if err := l.do(ctx, manyTries, headerByHash(block.Hash, &block)); err != nil {
		return nil, err
	}
	logs, receiptsErr := l.receiptLogs(ctx, block)
	if cause := causeOf(receiptsErr); cause == causeNone || cause == causeLag || errors.Is(receiptsErr, jsonrpc.ErrUnavailable) {
		return logs, receiptsErr
	}

	var doubts []*doubt
	for queries := slices.Clone(l.queries); len(queries) > 0; queries = queries[1:] {
		var part []Log
		err := l.do(ctx, manyTries, blockLogsCall(queries[0], block.Header, &part))
		switch terms := longestList(queries[0]); {
		case causeOf(err) == causeResults && terms > 1:
			queries = append(queries, splitQueries(queries[:1], (terms+1)/2)...)
		case causeOf(err) == causeResults:
			failure := fmt.Errorf("block %d has more logs than can be loaded: use another provider or a narrower filter: %w; and %s",
				block.Height, refusal, receiptsErr.Error())
			if cause := causeOf(receiptsErr); cause == causeUnsupported || cause == causeResults {
				return nil, chainsink.Permanent(failure)
			}
			return nil, failure
		case err != nil:
			return nil, err
		case len(part) == 0:
			doubts = append(doubts, &doubt{header: block, queries: queries[:1], logs: &logs})
		}
		logs = append(logs, part...)
	}
	logs = joinLogs(logs)
	err := l.confirmSilence(ctx, chainsink.Range{First: block.Height, Last: block.Height}, doubts, false)
	return logs, err
}
