package chainsink

import (
	"context"
	"errors"
	"slices"
	"time"
)

// slowInsert is how long a writer has the table to itself. Postgres appends to an index about twice
// as fast from one connection as from several, so a second one pays only beside a commit, which
// waits for the disk, or beside a destination that is slow.
const slowInsert = 50 * time.Millisecond

// follow lets the next writer start, if it was waiting for b.
func (p *pipeline) follow(b *batch) {
	if p.leader == b {
		p.leader, p.impatient = nil, nil
	}
}

// gatherTime is how long a lone writer waits for a batch to fill, from the start of the last one.
const gatherTime = 500 * time.Millisecond

// gathering reports whether to wait for more loads. A destination that folds its rows does less
// work the fewer batches it gets. Near the head, nothing waits.
func (p *pipeline) gathering() bool {
	if p.gathered == nil || p.maxWriters > 1 || p.loads == 0 || p.bytes >= p.pacer.commitBytes {
		return false
	}
	first := p.jobs[0].First
	return first+p.handoverGap < min(p.end, p.settledEnd) && p.next-first < p.config.MaxBatchBlocks
}

// startWrites hands a free writer the ready jobs at the front, joined into one batch.
func (p *pipeline) startWrites(ctx context.Context) {
	if p.writers < p.maxWriters && p.leader == nil && !p.gathering() {
		batches, bytes := p.takeReady()
		if len(batches) == 0 {
			return
		}
		b, began := joinBatches(batches), time.Now()
		p.gathered = time.After(gatherTime)
		if p.writers++; p.maxWriters > 1 {
			p.leader, p.impatient = b, time.After(slowInsert)
		}
		p.spawn(ctx, func() error { return p.write(ctx, b) }, func(err error) {
			p.follow(b)
			p.writers--
			p.bytes -= bytes
			if p.err = err; err == nil {
				p.pacer.committed(bytes, time.Since(began))
			} else if isTransient(err, false) && !errors.Is(err, errStale) {
				p.pacer.commitFailed(bytes)
			}
		})
	}
}

// takeReady takes the jobs for one commit, and checks the seam before each.
func (p *pipeline) takeReady() (batches []*batch, bytes int) {
	for len(p.jobs) > 0 && p.jobs[0].state == jobReady {
		j := p.jobs[0]
		b := j.loaded.batch
		if len(batches) > 0 &&
			(bytes+j.bytes > p.pacer.commitBytes/min(p.maxWriters, max(2, p.writers+1)) || b.Last-batches[0].First >= p.config.MaxBatchBlocks) {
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
