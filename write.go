package chainsink

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"
)

// slowInsert is how long a writer has the table to itself. Postgres appends to an index about twice
// as fast from one connection as from several, so a second one pays only beside a commit, which
// waits for the disk, or beside a destination that is slow.
const slowInsert = 50 * time.Millisecond

// A turn is a parallel writer's place in line. It opens its transaction while the one before it is
// inserting, and inserts when that is done or proves slow. A nil turn waits for nothing.
type turn struct {
	previous, over <-chan struct{}
	end            context.CancelFunc
	begun          atomic.Bool
	// nudge tells the pipeline that the next writer may get ready.
	nudge chan struct{}
}

// take runs insert in its turn.
func (t *turn) take(ctx context.Context, insert func() error) error {
	if t == nil {
		return insert()
	}
	if t.previous != nil {
		select {
		case <-t.previous:
		case <-ctx.Done():
		}
	}
	t.begun.Store(true)
	signal(t.nudge)
	defer t.end()
	defer time.AfterFunc(slowInsert, t.end).Stop()
	return insert()
}

func (p *pipeline) nextTurn(ctx context.Context) *turn {
	over, end := context.WithCancel(ctx)
	t := &turn{over: over.Done(), end: end, nudge: p.nudge}
	if p.lastTurn != nil {
		t.previous = p.lastTurn.over
	}
	p.lastTurn = t
	return t
}

// gatherTime is how long a lone writer waits for a batch to fill, from the start of the last one.
const gatherTime = 500 * time.Millisecond

// gather starts the lane's wait for its next batch.
func (p *pipeline) gather(l *lane) {
	l.began = time.Now()
	nudge := p.nudge
	time.AfterFunc(gatherTime, func() { signal(nudge) })
}

// gathering reports whether to wait for more loads. A destination that folds its rows does less
// work the fewer batches it gets. Near the head, nothing waits.
func (p *pipeline) gathering(l *lane) bool {
	if l.eager || p.writeRange != nil || p.loads == 0 || time.Since(l.began) >= gatherTime || l.queuedBytes() >= p.pacer.commitBytes {
		return false
	}
	first := l.queue[0].First
	return first+p.handoverGap < min(p.end, p.settledEnd) && p.next-first < p.config.MaxBatchBlocks
}

// startWrite hands a free writer the front of a lane's queue, joined into one batch.
func (p *pipeline) startWrite(ctx context.Context, l *lane) {
	if len(l.queue) == 0 {
		return
	}
	end, limit := p.end, p.pacer.commitBytes
	settled := l.queue[0].First < p.settledEnd
	if settled {
		end = p.settledEnd
	}
	write := l.write
	if settled && p.writeRange != nil {
		if l.writers >= p.maxWriters || p.lastTurn != nil && !p.lastTurn.begun.Load() {
			return
		}
		t := p.nextTurn(ctx)
		write, limit = func(ctx context.Context, b *batch) error { return p.writeRange(ctx, b, t) }, limit/3
	} else if l.writers > 0 || p.gathering(l) {
		return
	}
	batches, bytes := l.take(end, limit, p.config.MaxBatchBlocks)

	l.writers++
	p.gather(l)
	began := l.began
	p.spawn(ctx, func() error {
		b := joinBatches(batches)
		batches = nil // so that the rows are not held twice during the write
		return write(ctx, b)
	}, func(err error) {
		l.writers--
		p.bytes -= bytes
		l.took, p.err = time.Since(began), err
		if err == nil && !slices.ContainsFunc(p.lanes, func(other *lane) bool { return other.took > l.took }) {
			p.pacer.committed(bytes, l.took) // The slowest lane sets the size.
		} else if err != nil && isTransient(err, false) && !errors.Is(err, errStale) {
			p.pacer.commitFailed(bytes)
		}
	})
}
