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

// gathering reports whether to wait for more loads. A destination that folds its rows does less
// work the fewer batches it gets. Near the head, nothing waits.
func (p *pipeline) gathering() bool {
	if p.gathered == nil || p.writeRange != nil || p.loads == 0 || p.bytes >= p.pacer.commitBytes {
		return false
	}
	first := p.jobs[0].First
	return first+p.handoverGap < min(p.end, p.settledEnd) && p.next-first < p.config.MaxBatchBlocks
}

// startWrites hands a free writer the ready jobs at the front, joined into one batch.
func (p *pipeline) startWrites(ctx context.Context) {
	if len(p.jobs) == 0 {
		return
	}
	end, limit := p.end, p.pacer.commitBytes
	settled := p.jobs[0].First < p.settledEnd
	if settled {
		end = p.settledEnd
	}
	parallel := settled && p.writeRange != nil
	if parallel {
		if p.writers >= p.maxWriters || p.lastTurn != nil && !p.lastTurn.begun.Load() {
			return
		}
		limit /= 3
	} else if p.writers > 0 || p.gathering() {
		return
	}
	batches, bytes := p.takeReady(end, limit)
	if len(batches) == 0 {
		return
	}

	write, began := p.write, time.Now()
	if parallel {
		t := p.nextTurn(ctx)
		write = func(ctx context.Context, b *batch) error { return p.writeRange(ctx, b, t) }
	}
	p.writers++
	p.gathered = time.After(gatherTime)
	p.spawn(ctx, func() error {
		b := joinBatches(batches)
		batches = nil // so that the rows are not held twice during the write
		return write(ctx, b)
	}, func(err error) {
		p.writers--
		p.bytes -= bytes
		if p.err = err; err == nil {
			p.pacer.committed(bytes, time.Since(began))
		} else if isTransient(err, false) && !errors.Is(err, errStale) {
			p.pacer.commitFailed(bytes)
		}
	})
}

// takeReady takes the jobs for one commit, below the height end and up to limit bytes, and checks
// the seam before each.
func (p *pipeline) takeReady(end uint64, limit int) (batches []*batch, bytes int) {
	for len(p.jobs) > 0 && p.jobs[0].state == jobReady && p.jobs[0].First < end {
		j := p.jobs[0]
		b := j.loaded.batch
		if len(batches) > 0 && (bytes+j.bytes > limit || b.Last-batches[0].First >= p.config.MaxBatchBlocks) {
			break
		}
		if slices.ContainsFunc(p.parents, func(parent Hash) bool { return parent != b.parent }) {
			j.state, j.err = jobFailed, &seamError{b.Range}
			break
		}
		p.parents = append(p.parents[:0], b.tip.Hash)
		batches, bytes = append(batches, b), bytes+j.bytes
		p.jobs = slices.Delete(p.jobs, 0, 1)
	}
	return batches, bytes
}
