package status

import (
	"maps"
	"time"

	"github.com/chainsink/chainsink"
)

// destination is what is known of one destination, from events and from its stored state.
type destination struct {
	task        chainsink.TaskID
	start, next uint64
	// placed is false until next is known.
	placed bool
	// ahead has the ends of the ranges committed above next, by their first height.
	ahead map[uint64]uint64

	// end is the first height that it may not index, as its task said at polledAt.
	end      uint64
	polledAt time.Time
	// eventAt is when an event last concerned it.
	eventAt time.Time
	// stored is nil until it has been read.
	stored *chainsink.State

	// caughtUp is set from when it is level with the head until it needs a backfill again.
	caughtUp bool
	// waitingSince is when it last moved or had nothing to do, and movedAt when it last moved.
	waitingSince, movedAt time.Time
	// idle is set if the last report found nothing to do. With no poll since, it is not known when
	// that ended.
	idle bool
	// failed is set by a fatal error in this process.
	failed  bool
	lastErr *Error

	rows  uint64
	meter meter
}

// maxAhead bounds ahead in a worker, which sees few of a destination's ranges.
const maxAhead = 1024

// moveTo sets the cursor, and reports whether that moved it.
func (d *destination) moveTo(next uint64, now time.Time) (moved bool) {
	var gained uint64
	if moved = d.placed && next != d.next; moved {
		if gained = minus(next, d.next); gained == 0 {
			clear(d.ahead)
		}
		maps.DeleteFunc(d.ahead, func(first, _ uint64) bool { return first < next })
		d.waitingSince, d.movedAt, d.failed = now, now, false
	}
	d.next, d.placed = next, true
	d.meter.add(gained, now)
	return moved
}

func (d *destination) polled(task chainsink.TaskID, p chainsink.Position, now time.Time) {
	if d.next >= d.end && !d.polledAt.IsZero() || p.Next >= p.End {
		d.waitingSince = now
	}
	if task.Kind != chainsink.KindMain || p.Next < d.next {
		d.caughtUp = false
	}
	d.task, d.start, d.end, d.polledAt, d.eventAt, d.idle = task, p.Start, p.End, now, now, false
	d.moveTo(p.Next, now)
	d.checkLevel()
}

func (d *destination) inserted(heights chainsink.Range, rows int, now time.Time) {
	d.rows += uint64(rows)
	d.waitingSince, d.movedAt, d.failed = now, now, false
	if d.stored != nil && d.stored.Status == chainsink.StatusFailed {
		d.stored.Status = chainsink.StatusInProgress
	}
	if !d.placed || heights.First > d.next {
		if len(d.ahead) < maxAhead {
			d.ahead[heights.First] = heights.Last + 1
		}
		return
	}
	next := max(d.next, heights.Last+1)
	for d.ahead[next] > 0 {
		next = d.ahead[next]
	}
	d.eventAt = now
	d.moveTo(next, now)
	d.checkLevel()
}

func (d *destination) checkLevel() {
	if d.task.Kind == chainsink.KindMain && !d.polledAt.IsZero() && d.next >= d.end {
		d.caughtUp, d.failed = true, false
	}
}

// read takes in the stored state, and reports whether the cursor moved.
func (d *destination) read(s chainsink.State, began, now time.Time) (moved bool) {
	if s.Status == chainsink.StatusFailed && (d.lastErr == nil || !d.failed) {
		d.lastErr = newError(s.Error, s.UpdatedAt)
	}
	d.stored = &s
	if d.placed && d.eventAt.After(began) {
		return false // the event may be the newer
	}
	if s.Task != d.task {
		d.polledAt = time.Time{}
	}
	if d.idle {
		d.waitingSince = now
	}
	d.task, d.start, d.caughtUp = s.Task, s.Start, s.Status == chainsink.StatusSuccess
	return d.moveTo(s.Next, now)
}

// target returns the first height that it may not index yet.
func (d *destination) target(head uint64, polledSince time.Time) uint64 {
	s := d.stored
	if s == nil || d.polledAt.After(polledSince) {
		return d.end
	}
	if s.Finalized && d.caughtUp {
		return d.next // only its task knows how far finality has come
	}
	end := minus(head+1, s.Confirmations)
	if s.Stop != nil {
		end = min(end, *s.Stop+1)
	}
	return end
}

// unregistered reports whether only another program can have the destination.
func (d *destination) unregistered() bool { return d.stored != nil && !d.stored.Registered }

func (d *destination) atStop() bool {
	return d.stored != nil && d.stored.Stop != nil && d.next > *d.stored.Stop
}

// minus stops at zero.
func minus(a, b uint64) uint64 { return a - min(a, b) }
