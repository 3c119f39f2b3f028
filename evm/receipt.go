package evm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/holiman/uint256"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// Receipt is what came of a transaction. Destinations share it, so it must not be changed.
type Receipt struct {
	TxHash common.Hash
	Status Status

	GasUsed, CumulativeGasUsed uint64
	// EffectiveGasPrice is nil if the node does not give it.
	EffectiveGasPrice *uint256.Int
	// ContractAddress is nil unless the transaction is a creation.
	ContractAddress *common.Address

	// Logs are all the transaction's logs.
	Logs []Log

	// Extra has the other fields, such as l1Fee and blobGasUsed, but not logsBloom.
	Extra Fields
}

// Status says whether a transaction succeeded.
type Status uint8

// The statuses of a [Receipt].
const (
	StatusUnknown Status = iota // before Byzantium, a receipt did not say
	StatusFailed
	StatusSucceeded
)

// parseReceipts reads receipts that must all be of one block, and passes over nulls.
func parseReceipts(items []*fastjson.Value, block chainsink.Header) ([]Receipt, error) {
	p, receipts := newObjectParser(len(items)), make([]Receipt, 0, len(items))
	logs := newLogParser(len(items))
	for _, item := range items {
		if item.Type() == fastjson.TypeNull {
			continue
		}
		var r Receipt
		var blockHash chainsink.Hash
		var parsed []Log
		var err error
		r.Extra = p.visit(item, func(key []byte, v *fastjson.Value) verdict {
			switch string(key) {
			case "blockNumber", "transactionIndex", "from", "to", "type", "logsBloom":
				return fieldTaken
			case "blockHash":
				return must(parseFixed(blockHash[:], v), v)
			case "transactionHash":
				return must(parseFixed(r.TxHash[:], v), v)
			case "status":
				status, ok := parseQuantity(v)
				if ok {
					r.Status = StatusFailed
				}
				if status == 1 {
					r.Status = StatusSucceeded
				}
				return must(ok, v)
			case "gasUsed":
				return must(setQuantity(&r.GasUsed, v), v)
			case "cumulativeGasUsed":
				return may(setQuantity(&r.CumulativeGasUsed, v), v)
			case "effectiveGasPrice":
				return may(p.amount(&r.EffectiveGasPrice, v), v)
			case "contractAddress":
				return must(p.address(&r.ContractAddress, v), v)
			case "logs":
				parsed, err = logs.parseValue(v)
				return must(v.Type() == fastjson.TypeArray, v)
			}
			return fieldOther
		})
		switch {
		case p.bad != "":
			return nil, malformed("receipt", p.bad)
		case !item.Exists("transactionHash"):
			return nil, malformed("receipt", "transactionHash")
		case blockHash != block.Hash:
			return nil, disagree("block %d is %s, but has a receipt of block %s", block.Height, block.Hash, blockHash)
		}
		if err = cmp.Or(err, keepLogs(block, parsed, &r.Logs)); err != nil {
			return nil, err
		}
		for i := range r.Logs {
			r.Logs[i].BlockTime = block.Time
		}
		receipts = append(receipts, r)
	}
	return receipts, nil
}

// fewReceipts is how many of a block's receipts are asked for singly, to spare loading the rest.
const fewReceipts = 4

// receiptsOf is the search for some of a block's receipts.
type receiptsOf struct {
	block   chainsink.Header
	missing []common.Hash
	found   map[common.Hash]*Receipt
	// listed says that the node has given a list of this block's receipts, and stray is its having
	// put one of the missing in another block.
	listed bool
	stray  error
}

func (s *receiptsOf) take(receipts []Receipt) {
	for i := range receipts {
		if r := &receipts[i]; s.found[r.TxHash] == nil {
			s.found[r.TxHash] = r
		}
	}
	s.missing = slices.DeleteFunc(s.missing, func(hash common.Hash) bool { return s.found[hash] != nil })
}

// loadReceipts finds the missing receipts. Each way of asking makes up for the other: a list may be
// refused or have holes, and a node may have no index by transaction hash for old blocks.
func (l *loader) loadReceipts(ctx context.Context, r chainsink.Range, searches []*receiptsOf) error {
	open := func(also func(*receiptsOf) bool) []*receiptsOf {
		return slices.DeleteFunc(slices.Clone(searches), func(s *receiptsOf) bool { return len(s.missing) == 0 || also != nil && !also(s) })
	}
	if !l.noReceiptLists.recent() {
		few := open(func(s *receiptsOf) bool { return len(s.missing) <= fewReceipts })
		if err := l.receiptsSingly(ctx, r, 1, few); err != nil && !refused(err) {
			return err
		}
		if err := l.receiptLists(ctx, r, open(nil)); err != nil {
			return err
		}
	}
	singly := func(tries int, searches []*receiptsOf) error {
		err := l.receiptsSingly(ctx, r, tries, searches)
		if causeOf(err) == causeUnsupported && !l.noReceiptLists.recent() {
			return nil // The lists may yet bring them.
		}
		return err
	}
	if err := singly(manyTries, open(nil)); err != nil {
		return err
	}

	for range fewTries { // A hole in a list may be gone the next time.
		if err := l.receiptLists(ctx, r, open(func(s *receiptsOf) bool { return s.listed })); err != nil {
			return err
		}
	}

	for _, s := range open(nil) {
		if err := l.excuse(ctx, s); err != nil {
			return err
		}
	}
	// A node might be catching up, so it gets many more tries.
	return singly(waryAnswers, open(func(s *receiptsOf) bool { return !s.listed || l.request.Linked }))
}

// excuse returns an error unless the block can lack the receipts that are still missing. Those of the
// chain's own transactions stay missing, and are believed only of a node that has shown others.
func (l *loader) excuse(ctx context.Context, s *receiptsOf) error {
	if l.needs.bodies[s.block.Hash].transactions == nil {
		if err := l.do(ctx, manyTries, l.needs.keepBody(headerByHash(s.block.Hash, new(header)), true)); err != nil {
			return err
		}
	}
	transactions := l.needs.bodies[s.block.Hash].transactions
	for i := range transactions {
		tx := &transactions[i]
		at := slices.Index(s.missing, tx.Hash)
		if at < 0 || tx.fromSystem() {
			continue
		}
		if skipped, err := l.neverRan(ctx, s, tx, transactions); err != nil {
			return err
		} else if !skipped {
			return cmp.Or(s.stray, fmt.Errorf("%s has no receipt of transaction %s in block %d: %w",
				l.endpoint, tx.Hash, s.block.Height, chainsink.ErrNotReached))
		}
		s.missing = slices.Delete(s.missing, at, at+1)
	}
	if len(s.missing) > 0 && (len(s.found) == 0 || s.stray != nil && !s.listed) {
		return cmp.Or(s.stray, fmt.Errorf("%s has no receipts for block %d: %w", l.endpoint, s.block.Height, chainsink.ErrNotReached))
	}
	return nil
}

// neverRan reports whether tx is one of those that early Cronos blocks list but did not run. Its
// nonce is then unused after the block, or was used by another transaction of the block.
func (l *loader) neverRan(ctx context.Context, s *receiptsOf, tx *Transaction, all []Transaction) (bool, error) {
	const cronos = 25
	if l.chainID.Load() != cronos {
		return false, nil
	}
	for i := range all {
		if receipt := s.found[all[i].Hash]; all[i].From == tx.From && all[i].Nonce == tx.Nonce && receipt != nil && receipt.Status == StatusSucceeded {
			return true, nil
		}
	}
	var next uint64
	call := quantityCall("eth_getTransactionCount", &next)
	call.Params = []any{tx.From, hexutil.Uint64(s.block.Height)}
	err := l.do(ctx, manyTries, call)
	return next <= tx.Nonce, err
}

// refused reports whether the node turned a call down for a reason that another method may not share.
func refused(err error) bool {
	_, isRefusal := errors.AsType[*jsonrpc.Error](err)
	return isRefusal && causeOf(err) != causeOther
}

func (l *loader) receiptLists(ctx context.Context, r chainsink.Range, searches []*receiptsOf) error {
	calls := make([]jsonrpc.Call, len(searches))
	for i, s := range searches {
		calls[i] = jsonrpc.Call{Method: "eth_getBlockReceipts", Params: []any{common.Hash(s.block.Hash)}, Result: func(v *fastjson.Value) error {
			receipts, err := parseReceipts(v.GetArray(), s.block)
			if err == nil && len(receipts) == 0 {
				return chainsink.ErrNotReached
			}
			s.take(receipts)
			s.listed = s.listed || err == nil
			return err
		}}
	}
	_, err := l.ask(ctx, l.bounded(r), manyTries, calls)
	if err != nil && !refused(err) {
		return err
	}
	for _, call := range calls {
		switch err := cmp.Or(err, call.Err); {
		case causeOf(err) == causeUnsupported:
			l.noReceiptLists.note()
		case causeOf(err) == causePruned, !refused(err) && unlessAbsent(err) != nil:
			return err
		}
	}
	return nil
}

// receiptsSingly asks for each missing receipt. One that the node lacks stays missing.
func (l *loader) receiptsSingly(ctx context.Context, r chainsink.Range, tries int, searches []*receiptsOf) error {
	type answer struct {
		*receiptsOf
		receipt []Receipt
	}
	var answers []*answer
	var calls []jsonrpc.Call
	for _, s := range searches {
		for _, hash := range s.missing {
			a := &answer{receiptsOf: s}
			answers = append(answers, a)
			calls = append(calls, jsonrpc.Call{Method: "eth_getTransactionReceipt", Params: []any{hash}, Result: func(v *fastjson.Value) (err error) {
				if a.receipt, err = parseReceipts([]*fastjson.Value{v}, s.block); err == nil && len(a.receipt) == 0 {
					return chainsink.ErrNotReached
				}
				return err
			}})
		}
	}
	_, err := l.ask(ctx, l.bounded(r), tries, calls)
	if err != nil {
		return err
	}
	received := map[*receiptsOf][]Receipt{}
	for i, a := range answers {
		if received[a.receiptsOf] = append(received[a.receiptsOf], a.receipt...); errors.As(calls[i].Err, new(disagreement)) {
			a.stray = calls[i].Err
		} else {
			err = cmp.Or(err, unlessAbsent(calls[i].Err))
		}
	}
	for s, receipts := range received {
		s.take(receipts)
	}
	return err
}
