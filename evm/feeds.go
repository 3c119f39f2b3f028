package evm

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/chainsink/chainsink"
)

var errNoDecode = errors.New("a decode function is required")

// Transactions returns a feed of the transactions that any of the filters selects, failed ones too.
// decode is as for [Logs].
func Transactions[R any](filters []CallFilter, with Parts, decode func(*Transaction) (row R, ok bool, err error)) chainsink.Feed[R] {
	filter := Filter{Transactions: filters, With: with}.canonical()
	if len(filters) == 0 {
		return chainsink.Feed[R]{Err: errNoCallFilter}
	}
	return feedOf(filter, decode, func(b *Block) iter.Seq[*Transaction] { return matchCalls(filter.Transactions, b.Transactions) })
}

// Traces returns a feed of the frames that any of the filters selects. Those that had no effect are
// included, with [Trace.Reverted] set. decode is as for [Logs].
func Traces[R any](filters []CallFilter, with Parts, decode func(*Trace) (row R, ok bool, err error)) chainsink.Feed[R] {
	filter := Filter{Traces: filters, With: with}.canonical()
	if len(filters) == 0 {
		return chainsink.Feed[R]{Err: errNoCallFilter}
	}
	return feedOf(filter, decode, func(b *Block) iter.Seq[*Trace] { return matchCalls(filter.Traces, b.Traces) })
}

var errNoCallFilter = errors.New("a call filter is required: its zero value selects everything")

// Headers returns a feed of every block's header. decode is as for [Logs].
func Headers[R any](decode func(*Header) (row R, ok bool, err error)) chainsink.Feed[R] {
	return feedOf(Filter{Headers: true}, decode, func(b *Block) iter.Seq[*Header] {
		return func(yield func(*Header) bool) { yield(b.Header) }
	})
}

// An item is something of a block that a feed decodes. where names it in an error.
type item interface{ where() string }

func (h *Header) where() string      { return "header" }
func (t *Transaction) where() string { return "transaction " + t.Hash.Hex() }
func (t *Trace) where() string       { return fmt.Sprintf("trace %v of transaction %s", t.Path, t.TxHash) }
func (l *Log) where() string         { return fmt.Sprintf("log %d of transaction %s", l.Index, l.TxHash) }

// feedOf returns a feed of what items picks out of each block.
func feedOf[T item, R any](filter Filter, decode func(T) (R, bool, error), items func(*Block) iter.Seq[T]) chainsink.Feed[R] {
	if decode == nil {
		return chainsink.Feed[R]{Err: errNoDecode}
	}
	return chainsink.NewFeed(filter, func(_ context.Context, block chainsink.Block[Block], rows []R) ([]R, error) {
		return appendRows(rows, items(&block.Data), decode)
	})
}

func appendRows[T item, R any](rows []R, items iter.Seq[T], decode func(T) (R, bool, error)) (_ []R, err error) {
	for item := range items {
		if rows, err = appendRow(rows, item, decode); err != nil {
			break
		}
	}
	return rows, err
}

func appendRow[T item, R any](rows []R, item T, decode func(T) (R, bool, error)) ([]R, error) {
	row, ok, err := decode(item)
	if err != nil {
		return rows, fmt.Errorf("%s: %w", item.where(), err)
	}
	if ok {
		rows = append(rows, row)
	}
	return rows, nil
}
