package chainsink

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// Timers schedules a destination's keys, as part of the transaction that a handler runs in. A key
// is any bytes, up to 1,024 of them, and has at most one timer.
//
// A timer fires once: after the rows at or before its due point, and before any later ones. Timers
// with the same due point fire in the order of their keys, and one that is set for the past fires
// right after the current block. A reorg undoes both scheduling and firing.
//
// The methods do no I/O and are not safe for concurrent use. A misuse fails the batch.
type Timers struct {
	db          database
	chain       string
	destination *destination

	// armed has the timers that were set or can fall due in this batch. The queues order them, and
	// may also hold outdated entries.
	armed            map[string]timer
	byHeight, byTime timerQueue
	// changed are the keys whose stored timer is not the armed one.
	changed map[string]struct{}
	// lineage is that of the timer whose handler is running.
	lineage lineage
	err     error
}

type timer struct {
	key    string
	byTime bool
	// due is a height, or microseconds since 1970.
	due     int64
	lineage lineage
}

// A lineage is the timers that led to one, each set by the handler of the one before.
type lineage struct {
	// height and time are their furthest due points, and stalled is how many in a row were no further.
	height, time int64
	stalled      int
}

// maxStalled is where timers that set each other are taken for an endless loop.
const maxStalled = 10_000

// then returns the lineage of the timers that tm's handler sets.
func (l lineage) then(tm timer) lineage {
	furthest := &l.height
	if tm.byTime {
		furthest = &l.time
	}
	if l.stalled++; tm.due > *furthest {
		*furthest, l.stalled = tm.due, 0
	}
	return l
}

// AtHeight sets or moves the key's timer, to fire through [Index.OnHeight] once the chain has
// reached height, whether or not that height has a block.
func (t *Timers) AtHeight(key string, height uint64) {
	t.mustExist()
	if t.destination.onHeight == nil {
		t.fail(errors.New("AtHeight needs Index.OnHeight"))
		return
	}
	// No chain gets to maxHeight, so any later height means never just as well.
	t.set(timer{key: key, due: int64(min(height, maxHeight))})
}

// AtTime sets or moves the key's timer, to fire through [Index.OnTime] before the first block that
// is later than due. Blocks can share a time, so one at due is not yet enough. The time is kept to
// the microsecond.
func (t *Timers) AtTime(key string, due time.Time) {
	t.mustExist()
	switch {
	case t.destination.onTime == nil:
		t.fail(errors.New("AtTime needs Index.OnTime"))
	case !time.UnixMicro(due.UnixMicro()).Equal(due.Truncate(time.Microsecond)):
		t.fail(fmt.Errorf("the time of timer %q is more than 290,000 years from 1970", key))
	default:
		t.set(timer{key: key, byTime: true, due: due.UnixMicro()})
	}
}

// Cancel removes the key's timer, if it has one.
func (t *Timers) Cancel(key string) {
	t.mustExist()
	delete(t.armed, key)
	t.changed[key] = struct{}{}
}

func (t *Timers) mustExist() {
	if t == nil {
		panic("timers need Index.OnHeight or Index.OnTime")
	}
}

func (t *Timers) fail(err error) {
	if t.err == nil {
		t.err = err
	}
}

func (t *Timers) set(tm timer) {
	t.fail(checkKey(tm.key))
	tm.lineage = t.lineage
	t.arm(tm)
	t.changed[tm.key] = struct{}{}
}

func (t *Timers) arm(tm timer) {
	t.armed[tm.key] = tm
	if tm.byTime {
		heap.Push(&t.byTime, tm)
	} else {
		heap.Push(&t.byHeight, tm)
	}
}

// takeDue returns the next timer that is due below the height end or, at a block, before its time.
func (t *Timers) takeDue(end uint64, block *Header) (timer, bool) {
	tm, ok := t.takeBefore(&t.byHeight, int64(end))
	if !ok && block != nil {
		return t.takeBefore(&t.byTime, block.Time.UnixMicro())
	}
	return tm, ok
}

func (t *Timers) takeBefore(queue *timerQueue, end int64) (timer, bool) {
	for len(*queue) > 0 && (*queue)[0].due < end {
		tm := heap.Pop(queue).(timer)
		if armed, ok := t.armed[tm.key]; ok && armed == tm {
			return tm, true
		}
	}
	return timer{}, false
}

// firing removes a timer and calls its handler.
func (t *Timers) firing(tm timer, handler func() error) error {
	t.Cancel(tm.key)
	t.lineage = tm.lineage.then(tm)
	defer func() { t.lineage = lineage{} }()
	if t.lineage.stalled > maxStalled {
		return fmt.Errorf("more than %d timers in a row have set each other without moving forward", maxStalled)
	}
	if err := handler(); err != nil {
		return err
	}
	if again, ok := t.armed[tm.key]; ok && again.byTime == tm.byTime && again.due <= tm.due {
		return errors.New("its handler set it again without moving it forward, so it would fire for ever")
	}
	return nil
}

// readTimers returns a destination's timers with those armed that can fall due in b.
func (c *Chain) readTimers(ctx context.Context, tx pgx.Tx, d *destination, b *batch) (*Timers, error) {
	t := &Timers{db: c.db, chain: c.config.Name, destination: d, armed: map[string]timer{}, changed: map[string]struct{}{}}
	// Block times need not rise.
	latest := b.tip.Time.UnixMicro()
	for _, header := range b.headers {
		latest = max(latest, header.Time.UnixMicro())
	}
	due, err := collect(ctx, tx, func(row pgx.CollectableRow) (tm timer, err error) {
		var key []byte
		err = row.Scan(&key, &tm.byTime, &tm.due)
		tm.key = string(key)
		return tm, err
	}, c.db.sql(`
		SELECT key, by_time, due FROM {schema}.timers
		WHERE chain = $1::text AND destination = $2::text AND NOT by_time AND due <= $3::bigint
		UNION ALL
		SELECT key, by_time, due FROM {schema}.timers
		WHERE chain = $1::text AND destination = $2::text AND by_time AND due < $4::bigint`),
		t.chain, d.name, b.Last, latest)
	for _, tm := range due {
		if tm.byTime && d.onTime == nil || !tm.byTime && d.onHeight == nil {
			return nil, fmt.Errorf("timer %q is due, but the index no longer has its handler", tm.key)
		}
		t.arm(tm)
	}
	return t, err
}

// flush stores the changes. t may be nil.
func (t *Timers) flush(ctx context.Context, tx pgx.Tx) error {
	if t == nil || len(t.changed) == 0 {
		return nil
	}
	var removed, keys [][]byte
	var byTime []bool
	var due []int64
	// In the order of the key's index, each of its pages is visited once.
	for _, key := range slices.Sorted(maps.Keys(t.changed)) {
		if tm, ok := t.armed[key]; ok {
			keys, byTime, due = append(keys, []byte(key)), append(byTime, tm.byTime), append(due, tm.due)
		} else {
			removed = append(removed, []byte(key))
		}
	}
	clear(t.changed)

	var statements pgx.Batch
	if len(removed) > 0 {
		// With statistics of a small table, the planner would read all of the destination's timers for
		// each key. So it gets neither a sequential scan nor, through the || '', the index by due point.
		statements.Queue(`SELECT set_config('chainsink.seqscan', current_setting('enable_seqscan'), true), set_config('enable_seqscan', 'off', true)`)
		statements.Queue(t.db.sql(`
			DELETE FROM {schema}.timers WHERE ctid = ANY(ARRAY(
				SELECT (SELECT ctid FROM {schema}.timers t WHERE t.key = gone.key AND chain || '' = $1::text AND destination || '' = $2::text)
				FROM unnest($3::bytea[]) AS gone (key)))`), t.chain, t.destination.name, removed)
		statements.Queue(`SELECT set_config('enable_seqscan', current_setting('chainsink.seqscan'), true)`)
	}
	if len(keys) > 0 {
		statements.Queue(t.db.sql(`
			INSERT INTO {schema}.timers (chain, destination, key, by_time, due)
			SELECT $1::text, $2::text, * FROM unnest($3::bytea[], $4::boolean[], $5::bigint[])
			ON CONFLICT (chain, destination, key) DO UPDATE SET by_time = excluded.by_time, due = excluded.due`),
			t.chain, t.destination.name, keys, byTime, due)
	}
	return tx.SendBatch(ctx, &statements).Close()
}

// timerQueue is a heap, by due point and then by key.
type timerQueue []timer

func (q timerQueue) Len() int      { return len(q) }
func (q timerQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q timerQueue) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(q[i].due, q[j].due), cmp.Compare(q[i].key, q[j].key)) < 0
}
func (q *timerQueue) Push(x any) { *q = append(*q, x.(timer)) }
func (q *timerQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
