package chainsink

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// A step is one look at the head and the cursors, and the work that follows from it.
type step struct {
	*follower

	head Header
	// settledEnd is the first height that a reorg could still replace, and finalEnd the first that
	// the chain does not call final. That is only asked for if a destination needs it.
	settledEnd, finalEnd uint64

	cursors map[string]stored
	// members are the chain's active destinations, in dependency order, whichever task moves them.
	members []*member
	// mainNext is the stored position of the main task.
	mainNext uint64

	advanced atomic.Bool
}

// A member is a destination as a step sees it.
type member struct {
	*destination
	cursor
	// end is the first height that it may not index yet, and lag how far its confirmations hold it
	// back from the head.
	end, lag uint64
	// moved is set once the step has committed something for it.
	moved bool
	keys  *Keys
}

// stepTime is how long a step takes on new ranges before it looks at the head again.
const stepTime = 15 * time.Second

func (s *step) take(ctx context.Context) (Progress, error) {
	if standby, err := s.onStandby(ctx); err != nil || standby {
		return Progress{Finished: standby && s.spawned, Wait: standbyPoll}, err
	}
	if err := s.look(ctx, s.active()); err != nil {
		return Progress{}, err
	}
	position, err := s.assign(ctx)
	if err != nil {
		return Progress{}, err
	}
	s.emitHead()
	s.startBackfills()

	if err := s.serve(ctx); err != nil {
		return Progress{}, err
	}
	if s.only != nil {
		return s.endBackfillStep(ctx)
	}
	return s.endMainStep(ctx, position)
}

// look reads the head and the cursors.
func (s *step) look(ctx context.Context, active []*destination) error {
	network, err := s.open(ctx, active...)
	if err != nil {
		return err
	}
	s.listen()
	if s.head, err = s.node.head(ctx, TagLatest); err != nil {
		return err
	}
	s.poller.saw(s.head, time.Now())

	s.settledEnd = minus(s.head.Height, s.config.MaxReorgDepth)
	if network.Final {
		s.settledEnd, s.finalEnd = s.head.Height+1, s.head.Height+1
	} else if i := slices.IndexFunc(active, func(d *destination) bool { return d.finalized }); i >= 0 {
		if s.finalEnd, err = s.poller.finalEnd(ctx, s.node); err != nil {
			if !isTransient(err, true) {
				return active[i].blame(err)
			}
			// Only the destinations that wait for finality have to wait for this.
			s.report(err, false)
		}
	}
	return s.refresh(ctx, active)
}

// refresh reads the cursors and makes members of the given destinations.
func (s *step) refresh(ctx context.Context, destinations []*destination) (err error) {
	if s.cursors, err = s.readCursors(ctx, s.db); err != nil {
		return err
	}
	var members []*member
	var revisions int64
	for _, d := range destinations {
		row, ok := s.cursors[d.name]
		if !ok {
			return Permanent(fmt.Errorf("the cursor of destination %q was deleted while it ran", d.name))
		}
		if row.status == StatusRemoved {
			continue
		}
		if err := d.matches(row); err != nil {
			return err
		}
		s.mainNext = row.mainNext
		revisions += row.revision
		members = append(members, s.newMember(d, row.cursor))
	}
	s.members = members
	if revisions != s.revisions {
		s.revisions = revisions
		s.progressed()
	}
	return nil
}

// reread reads the members' cursors again.
func (s *step) reread(ctx context.Context) error {
	destinations := make([]*destination, len(s.members))
	for i, m := range s.members {
		destinations[i] = m.destination
	}
	return s.refresh(ctx, destinations)
}

func (s *step) newMember(d *destination, c cursor) *member {
	m := &member{destination: d, cursor: c, end: minus(s.head.Height+1, d.confirmations)}
	if d.finalized {
		m.end = min(m.end, s.finalEnd)
	}
	m.lag = s.head.Height + 1 - m.end
	if d.stop != nil {
		m.end = min(m.end, *d.stop+1)
	}
	if s.only != nil {
		m.end = min(m.end, s.mainNext)
	}
	return m
}

func (m *member) pastStop(next uint64) bool { return m.stop != nil && next > *m.stop }

func (s *step) member(name string) *member {
	if i := slices.IndexFunc(s.members, func(m *member) bool { return m.name == name }); i >= 0 {
		return s.members[i]
	}
	return nil
}

// served returns the members whose cursors this task moves.
func (s *step) served() []*member {
	return slices.DeleteFunc(slices.Clone(s.members), func(m *member) bool {
		return m.task != s.id.Kind || s.only != nil && m.destination != s.only
	})
}

func (s *step) emitHead() {
	if s.config.OnEvent == nil {
		return
	}
	event := HeadSeen{Task: s.id, Head: s.head.Height}
	for _, m := range s.served() {
		event.Destinations = append(event.Destinations, Position{m.name, m.start, m.next, m.end})
	}
	s.emit(event)
}
