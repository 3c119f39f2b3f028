package chainsink

import (
	"context"
	"slices"
	"time"
)

// A lane writes a pipeline's batches for some of its members, in order and at its own pace.
type lane struct {
	// places are those of its members among the pipeline's, or nil for all.
	places []int
	write  func(context.Context, *batch) error
	// eager is set if its members gain nothing from larger batches.
	eager bool

	queue   []queued
	writers int
	// began is when its last write did, and took how long the last one that ended has taken.
	began time.Time
	took  time.Duration
}

// queued is a batch whose seam is checked, with its share of the buffer.
type queued struct {
	*batch
	bytes int
}

// lanesApart returns lanes that let Postgres work for several members at once, and the height up to
// which they may. Near the head, one transaction serves all. It returns no lanes if one would do.
//
// If a lane fails, its members are left behind the others, and the next step brings them up.
func (s *step) lanesApart(members []*member, end uint64) (lanes []*lane, _ uint64) {
	apart := min(end, s.settledEnd)
	for _, m := range members {
		apart = min(apart, minus(s.head.Height, m.lag+s.handoverGap))
	}
	groups := untied(members, min(backgroundConns(s.db.pool), maxParallelCommits))
	if len(groups) == 1 || apart <= members[0].next {
		return nil, end
	}
	for _, places := range groups {
		own := pick(members, places)
		lanes = append(lanes, &lane{
			places: places,
			eager:  !slices.ContainsFunc(own, func(m *member) bool { return !m.unordered }),
			// The main task's position waits for the next step, so that no lane is left behind it.
			write: func(ctx context.Context, b *batch) error { return s.commitGroup(ctx, s.inserts(own, b), 0) },
		})
	}
	return lanes, apart
}

// untied deals the members' places into at most n groups, in order. All that have a dependency or a
// dependent among them go into the first.
func untied(members []*member, n int) [][]int {
	tied := map[string]bool{}
	for _, m := range members {
		for _, name := range m.dependsOn {
			tied[name], tied[m.name] = true, true
		}
	}
	groups, dealt := make([][]int, n), min(1, len(tied))
	for place, m := range members {
		i := 0
		if !tied[m.name] {
			i, dealt = dealt%n, dealt+1
		}
		groups[i] = append(groups[i], place)
	}
	return slices.DeleteFunc(groups, func(group []int) bool { return group == nil })
}

func pick[T any](all []T, places []int) []T {
	picked := make([]T, len(places))
	for i, place := range places {
		picked[i] = all[place]
	}
	return picked
}

// deal checks the seam before each ready job at the front, and gives each lane its parts. The job's
// bytes are shared out by the size of those, so that a quick lane frees the buffer for a slow one.
func (p *pipeline) deal() {
	for len(p.jobs) > 0 && p.jobs[0].state == jobReady {
		j := p.jobs[0]
		b := j.loaded.batch
		if slices.ContainsFunc(p.parents, func(parent Hash) bool { return parent != b.parent }) {
			j.state, j.err = jobFailed, &seamError{b.Range}
			return
		}
		p.parents, p.jobs = append(p.parents[:0], b.tip.Hash), slices.Delete(p.jobs, 0, 1)

		shares, total := make([]queued, len(p.lanes)), 0
		for i, l := range p.lanes {
			own := *b
			if l.places != nil {
				own.parts = pick(b.parts, l.places)
			}
			shares[i] = queued{&own, own.memory()}
			total += shares[i].bytes
		}
		p.bytes -= j.bytes
		for i, share := range shares {
			share.bytes = int(float64(j.bytes) * float64(share.bytes) / float64(max(1, total)))
			p.bytes += share.bytes
			p.lanes[i].queue = append(p.lanes[i].queue, share)
		}
	}
}

// take returns the batches for one commit: below the height end, and up to so many bytes and blocks.
func (l *lane) take(end uint64, maxBytes int, maxBlocks uint64) (batches []*batch, bytes int) {
	for _, q := range l.queue {
		if len(batches) > 0 && (q.First >= end || bytes+q.bytes > maxBytes || q.Last-batches[0].First >= maxBlocks) {
			break
		}
		batches, bytes = append(batches, q.batch), bytes+q.bytes
	}
	l.queue = slices.Delete(l.queue, 0, len(batches))
	return batches, bytes
}

func (l *lane) queuedBytes() (bytes int) {
	for _, q := range l.queue {
		bytes += q.bytes
	}
	return bytes
}

func (l *lane) busy() bool { return l.writers > 0 || len(l.queue) > 0 }
