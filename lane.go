package chainsink

import (
	"context"
	"slices"
	"time"
)

// A lane writes a pipeline's batches for some of its members, at its own pace.
type lane struct {
	// places are those of its members among the pipeline's, or nil for all.
	places []int
	// write commits a batch alone and in order. If writeRange is set, settled batches go to that
	// instead, up to maxWriters at once.
	write, writeRange func(context.Context, *batch) error
	maxWriters        int

	queue   []queued
	writers int
	// began is when its last write did, and took how long the last one that ended has taken.
	began time.Time
	took  time.Duration
}

// queued is a batch whose seam is checked, with its share of the buffer.
type queued struct {
	*batch
	claim *claim
}

// A claim is bytes of the buffer, and how many lanes have yet to write what takes them.
type claim struct{ bytes, lanes int }

// maxParallelCommits is about where more connections stop helping one table.
const maxParallelCommits = 4

// planLanes lets Postgres work for several members at once, and returns the height up to which the
// lanes hold. Near the head, one transaction serves all.
//
// If a lane fails, its members are left behind the others, and the next step brings them up.
func (s *step) planLanes(members []*member, end uint64) ([]*lane, uint64) {
	conns, next := min(backgroundConns(s.db.pool), maxParallelCommits), members[0].next
	whole := &lane{write: func(ctx context.Context, b *batch) error { return s.commitInOrder(ctx, members, b) }}
	if conns == 1 || time.Now().Before(s.pacer.serialUntil) || min(end, s.settledEnd) <= next+1 {
		return []*lane{whole}, end
	}
	ranged, groups := group(members, conns)
	writeRange := func(ctx context.Context, b *batch) error { return s.commitRange(ctx, pick(members, ranged), b) }
	if len(groups) == 0 {
		whole.writeRange, whole.maxWriters = writeRange, conns
		return []*lane{whole}, end
	}

	var lanes []*lane
	for _, places := range groups {
		// The main task's position waits for the next step, so that no lane is left behind it.
		lanes = append(lanes, &lane{places: places, write: func(ctx context.Context, b *batch) error {
			return s.commitGroup(ctx, s.inserts(pick(members, places), b), 0)
		}})
	}
	if ranged != nil {
		lanes = append(lanes, &lane{places: ranged, writeRange: writeRange, maxWriters: conns - len(groups)})
	}
	apart := min(end, s.settledEnd)
	for _, m := range members {
		apart = min(apart, minus(s.head.Height, m.lag+s.handoverGap))
	}
	if len(lanes) == 1 || apart <= next {
		return []*lane{whole}, end
	}
	return lanes, apart
}

// group returns the places of the members that can commit ranges, and deals the others out among
// the connections that remain. All that have a dependency or a dependent among the members go into
// the first group, in order.
func group(members []*member, conns int) (ranged []int, groups [][]int) {
	tied := map[string]bool{}
	for _, m := range members {
		for _, name := range m.dependsOn {
			if slices.ContainsFunc(members, func(other *member) bool { return other.name == name }) {
				tied[name], tied[m.name] = true, true
			}
		}
	}
	// With ranges, a dependency's cursor would move only after its dependent had to check it.
	takesRanges := func(m *member) bool { return m.takesRanges() && !tied[m.name] }
	if slices.ContainsFunc(members, takesRanges) {
		conns--
	}
	groups, dealt := make([][]int, conns), min(1, len(tied))
	for place, m := range members {
		switch {
		case takesRanges(m):
			ranged = append(ranged, place)
		case tied[m.name]:
			groups[0] = append(groups[0], place)
		default:
			groups[dealt%conns] = append(groups[dealt%conns], place)
			dealt++
		}
	}
	return ranged, slices.DeleteFunc(groups, func(group []int) bool { return group == nil })
}

func pick[T any](all []T, places []int) []T {
	picked := make([]T, len(places))
	for i, place := range places {
		picked[i] = all[place]
	}
	return picked
}

// deal checks the seam before each ready job at the front, and hands it to the lanes.
func (p *pipeline) deal() {
	for len(p.jobs) > 0 && p.jobs[0].state == jobReady {
		j := p.jobs[0]
		b := j.loaded.batch
		if slices.ContainsFunc(p.parents, func(parent Hash) bool { return parent != b.parent }) {
			j.state, j.err = jobFailed, &seamError{b.Range}
			return
		}
		p.parents, p.jobs = append(p.parents[:0], b.tip.Hash), slices.Delete(p.jobs, 0, 1)
		p.enqueue(b, j.bytes)
	}
}

// enqueue gives each lane its parts of b. The batch's bytes are shared out by the size of those, so
// that a quick lane frees the buffer for a slow one. Lanes whose rows point into what was loaded
// have one claim between them, since any of them keeps all of it alive.
func (p *pipeline) enqueue(b *batch, bytes int) {
	joint := new(claim)
	claims, total := []*claim{joint}, 0
	for _, l := range p.lanes {
		own := *b
		if l.places != nil {
			own.parts = pick(b.parts, l.places)
		}
		size, keepsLoad := own.memory()
		c := joint
		if !keepsLoad {
			c = new(claim)
			claims = append(claims, c)
		}
		c.bytes, c.lanes, total = c.bytes+size, c.lanes+1, total+size
		l.queue = append(l.queue, queued{&own, c})
	}
	p.bytes -= bytes
	for _, c := range claims {
		c.bytes = int(float64(bytes) * float64(c.bytes) / float64(max(1, total)))
		p.bytes += c.bytes
	}
}

// release frees each claim that no other lane still has.
func (p *pipeline) release(claims []*claim) {
	for _, c := range claims {
		if c.lanes--; c.lanes == 0 {
			p.bytes -= c.bytes
		}
	}
}

// take returns the batches for one commit: below the height end, and up to so many bytes and blocks.
func (l *lane) take(end uint64, maxBytes int, maxBlocks uint64) (batches []*batch, claims []*claim, bytes int) {
	for _, q := range l.queue {
		if len(batches) > 0 && (q.First >= end || bytes+q.claim.bytes > maxBytes || q.Last-batches[0].First >= maxBlocks) {
			break
		}
		batches, claims, bytes = append(batches, q.batch), append(claims, q.claim), bytes+q.claim.bytes
	}
	l.queue = slices.Delete(l.queue, 0, len(batches))
	return batches, claims, bytes
}

func (l *lane) queuedBytes() (bytes int) {
	for _, q := range l.queue {
		bytes += q.claim.bytes
	}
	return bytes
}

func (l *lane) busy() bool { return l.writers > 0 || len(l.queue) > 0 }
