package chainsink

import (
	"context"
	"errors"
	"slices"
	"time"
)

// rangeBytes is past where a larger range saves time.
const rangeBytes = 4 << 20

// gather starts the lane's wait for its next batch.
func (p *pipeline) gather(l *lane) {
	l.began = time.Now()
	nudge := p.nudge
	time.AfterFunc(p.pacer.gatherTime(), func() { signal(nudge) })
}

// gathering reports whether to wait for more loads. A destination that folds its rows does less
// work the fewer batches it gets. Near the head, nothing waits.
func (p *pipeline) gathering(l *lane) bool {
	if l.writeRange != nil || !p.loading() || time.Since(l.began) >= p.pacer.gatherTime() || l.queuedBytes() >= p.pacer.commitBytes {
		return false
	}
	first := l.queue[0].First
	return first+p.handoverGap < min(p.end, p.settledEnd) && p.next-first < p.config.MaxBatchBlocks
}

// loading reports whether more batches are on their way, or will be once some ranges are written.
func (p *pipeline) loading() bool {
	return p.loads > 0 || slices.ContainsFunc(p.lanes, func(l *lane) bool { return l.writeRange != nil && l.busy() && p.next < p.end })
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
	if settled && l.writeRange != nil {
		write, limit = l.writeRange, min(limit/3, rangeBytes)
		// A transaction costs as much as some thousand rows, so only a full one is worth a rival.
		if l.writers >= l.maxWriters || l.writers > 0 && p.loads > 0 && l.queuedBytes() < limit {
			return
		}
	} else if l.writers > 0 || p.gathering(l) {
		return
	}
	batches, claims, bytes := l.take(end, limit, p.config.MaxBatchBlocks)

	l.writers++
	p.gather(l)
	began := l.began
	p.spawn(ctx, func() error {
		b := joinBatches(batches)
		batches = nil // so that the rows are not held twice during the write
		return write(ctx, b)
	}, func(err error) {
		l.writers--
		p.release(claims)
		l.took, p.err = time.Since(began), err
		if err == nil && !slices.ContainsFunc(p.lanes, func(other *lane) bool { return other.took > l.took }) {
			p.pacer.committed(bytes, l.took) // The slowest lane sets the size.
		} else if err != nil && isTransient(err, false) && !errors.Is(err, errStale) {
			p.pacer.commitFailed(bytes, err)
		}
	})
}
