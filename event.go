package chainsink

import "time"

// An Event is something that a task did or saw: [HeadSeen], [Inserted], [Pruned], [Fault] or
// [Standby]. [Config.OnEvent] receives them.
type Event interface {
	event()
}

// HeadSeen is sent each time a task has polled the head and read its cursors.
type HeadSeen struct {
	Task TaskID
	Head uint64
	// Destinations are those that the task moves.
	Destinations []Position
}

// Position is how far a destination has come.
type Position struct {
	Name string
	// Start is its first height, Next the first that it has not indexed, and End the first that it
	// may not index yet, because of the head, its confirmations or its stop.
	Start, Next, End uint64
}

// Inserted is sent after a commit that moved cursors forward.
type Inserted struct {
	Task  TaskID
	Range Range
	// Rows counts the rows by destination. Every destination that moved has an entry.
	Rows map[string]int
	// Skipped counts by destination what its decoder could not read: see [Skip].
	Skipped map[string]int
	// Bytes is how much was loaded.
	Bytes int
	// Load is the time spent loading and decoding, summed over loads that may have overlapped.
	// Insert is how long the transaction took.
	Load, Insert time.Duration
}

// Pruned is sent after a commit that undid a reorg.
type Pruned struct {
	Task         TaskID
	Destinations []string
	// Range is the heights undone, and its length the depth of the reorg.
	Range Range
}

// Fault is sent for an error or a stall.
type Fault struct {
	Task TaskID
	Err  error
	// Fatal is false if the task will try again. It is true for a [DestinationError] even if
	// [Config.OnError] chooses to carry on.
	Fatal bool
}

// Standby is sent each time a task finds that another replica holds its lease.
type Standby struct {
	Task TaskID
}

func (HeadSeen) event() {}
func (Inserted) event() {}
func (Pruned) event()   {}
func (Fault) event()    {}
func (Standby) event()  {}

func (c *Chain) emit(event Event) {
	if c.config.OnEvent == nil {
		return
	}
	if err := guard(func() error {
		c.config.OnEvent(event)
		return nil
	}); err != nil {
		c.config.Logger.Error("OnEvent failed", "error", err)
	}
}

// announce logs a commit, and tells the host.
func (s *step) announce(moves []move, took time.Duration) {
	s.advanced.Store(true)
	s.progressed()
	pruned := Pruned{Task: s.id, Range: Range{First: never}}
	inserted := map[*batch]*Inserted{}
	var order []*Inserted
	for _, mv := range moves {
		if mv.fork != nil {
			pruned.Destinations = append(pruned.Destinations, mv.name)
			pruned.Range = Range{min(pruned.Range.First, mv.fork.height), max(pruned.Range.Last, mv.next-1)}
		}
		if b := mv.batch; b != nil {
			if inserted[b] == nil {
				inserted[b] = &Inserted{s.id, b.Range, map[string]int{}, map[string]int{}, b.bytes, b.loadTime, took}
				order = append(order, inserted[b])
			}
			inserted[b].Rows[mv.name] = mv.part.rows.count()
			if skips := mv.part.skipped; skips.count > 0 {
				inserted[b].Skipped[mv.name] = skips.count
				mv.warnOfSkips(s.log, skips)
			}
		}
	}
	if len(pruned.Destinations) > 0 {
		s.log.Warn("undid a reorg", "blocks", pruned.Range.String(), "depth", pruned.Range.Len(), "destinations", pruned.Destinations)
		s.emit(pruned)
	}
	for _, e := range order {
		rows := 0
		for _, count := range e.Rows {
			rows += count
		}
		s.log.Info("inserted", "blocks", e.Range.String(), "rows", rows, "head", s.head.Height,
			"load", e.Load.Round(time.Millisecond), "insert", e.Insert.Round(time.Millisecond))
		s.emit(*e)
	}
}
