package chainsink

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/jackc/pgx/v5"
)

// part is one destination's share of a batch.
type part struct {
	rows rowSet
	// ends[i] is where the rows of the batch's block i end.
	ends []int
	// found are the keys that the batch's blocks created.
	found   []foundKey
	skipped skipped
}

// rowSet is a destination's decoded rows, with their type erased.
type rowSet interface {
	count() int
	// bytes is the memory that the rows take, and is known unless they point to more.
	bytes() (size int, known bool)
	// concat returns all of sets, which are of the receiver's type, as one.
	concat(sets []rowSet) rowSet
	insert(ctx context.Context, tx pgx.Tx, scope Scope, heights Range, from, to int) error
}

type typedRows[R any] struct {
	destination Destination[R]
	rows        []R
}

func (x Index[R]) decode(ctx context.Context, blocks any, keys *Keys) (part, error) {
	var skips tally
	ctx = context.WithValue(ctx, tallyKey{}, &skips)
	rows, ends, err := x.Feed.decode(ctx, blocks, keys)
	if err != nil {
		return part{}, err
	}
	if x.Prepare != nil && len(rows) > 0 {
		if err := x.Prepare(ctx, rows); err != nil {
			return part{}, fmt.Errorf("prepare: %w", err)
		}
	}
	return part{rows: typedRows[R]{x.Destination, rows}, ends: ends, skipped: skips.skipped}, nil
}

func (t typedRows[R]) count() int { return len(t.rows) }

func (t typedRows[R]) bytes() (int, bool) {
	row := reflect.TypeFor[R]()
	return cap(t.rows) * int(row.Size()), len(t.rows) == 0 || selfContained(row)
}

// selfContained reports whether a value of the type keeps no other memory alive.
func selfContained(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return selfContained(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if !selfContained(field.Type) {
				return t == reflect.TypeFor[time.Time]()
			}
		}
		return true
	}
	return t.Kind() <= reflect.Complex128
}

func (t typedRows[R]) concat(sets []rowSet) rowSet {
	count := 0
	for _, set := range sets {
		count += set.count()
	}
	// slices.Concat would clear it all in one call, which no collection can interrupt, and the main
	// task would wait with the collector.
	all := make([]R, 0, count)
	for _, set := range sets {
		all = append(all, set.(typedRows[R]).rows...)
	}
	return typedRows[R]{t.destination, all}
}

func (t typedRows[R]) insert(ctx context.Context, tx pgx.Tx, scope Scope, heights Range, from, to int) error {
	return t.destination.Insert(ctx, tx, Batch[R]{scope, heights, t.rows[from:to:to]})
}

// ref names a block.
type ref struct {
	height uint64
	hash   Hash
}

func (h Header) ref() ref { return ref{h.Height, h.Hash} }

// batch is a range that is decoded and ready to commit.
type batch struct {
	Range
	parent  Hash
	tip     Header
	headers []Header
	// parts has an entry for each destination that the batch was loaded for, in their order.
	parts []part

	// settledEnd is the height after those that were loaded as settled, or 0 if none was.
	settledEnd uint64
	// checkpoints are the last block of each settled range, and every block after them.
	checkpoints []ref

	bytes    int
	loadTime time.Duration
}

// memory is about how much the decoded batch takes. Rows that point elsewhere may keep all that was
// loaded alive, and are taken to be as large as that.
func (b *batch) memory() (bytes int, keepsLoad bool) {
	bytes = len(b.headers) * (int(reflect.TypeFor[Header]().Size()) + 8*len(b.parts))
	for _, p := range b.parts {
		size, known := p.rows.bytes()
		bytes, keepsLoad = bytes+size, keepsLoad || !known
	}
	if keepsLoad {
		bytes = max(bytes, b.bytes)
	}
	return bytes, keepsLoad
}

// joinBatches makes one of consecutive batches.
func joinBatches(batches []*batch) *batch {
	if len(batches) == 1 {
		return batches[0]
	}
	first, last := batches[0], batches[len(batches)-1]
	joined := &batch{Range: Range{first.First, last.Last}, parent: first.parent, tip: last.tip}
	for _, b := range batches {
		joined.headers = append(joined.headers, b.headers...)
		joined.checkpoints = append(joined.checkpoints, b.checkpoints...)
		joined.settledEnd = max(joined.settledEnd, b.settledEnd)
		joined.bytes += b.bytes
		joined.loadTime += b.loadTime
	}
	for i := range first.parts {
		var whole part
		var sets []rowSet
		offset := 0
		for _, b := range batches {
			p := b.parts[i]
			for _, end := range p.ends {
				whole.ends = append(whole.ends, offset+end)
			}
			offset += p.rows.count()
			whole.found = append(whole.found, p.found...)
			whole.skipped.add(p.skipped)
			sets = append(sets, p.rows)
		}
		whole.rows = sets[0].concat(sets)
		joined.parts = append(joined.parts, whole)
	}
	return joined
}
