package chainsink

import (
	"cmp"
	"context"
	"errors"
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

// serve moves each cursor as far as it can go, and undoes any reorg on the way.
func (s *step) serve(ctx context.Context) error {
	deadline := time.Now().Add(stepTime)
	for time.Now().Before(deadline) {
		members, end := s.nextCohort()
		if members == nil {
			break
		}
		err := s.advance(ctx, members, end, deadline)
		if seam, ok := errors.AsType[*seamError](err); ok {
			err = s.mendSeam(ctx, seam)
		} else if errors.Is(err, errStale) && slices.ContainsFunc(members, func(m *member) bool { return len(m.dependsOn) > 0 }) {
			// A dependency may be on an orphaned fork, and its own turn comes only after theirs.
			if pruned, failure := s.lookForFork(ctx); pruned || failure != nil {
				err = failure
			}
		}
		if err != nil {
			return err
		}
	}
	if err := s.verifyIdle(ctx); err != nil {
		return err
	}
	return s.settleIdle(ctx)
}

// nextCohort returns members that stand at the same height, to be loaded for together, and where
// they must pause. Those near the head go first, for latency. The others go lowest first, so that
// they pick up the higher ones on their way.
func (s *step) nextCohort() (cohort []*member, end uint64) {
	served := s.served()
	rank := func(m *member) int64 {
		if s.nearHead(m) {
			return -int64(m.next) - 1
		}
		return int64(m.next)
	}
	leaders := slices.SortedFunc(slices.Values(served), func(a, b *member) int { return cmp.Compare(rank(a), rank(b)) })
	for _, leader := range slices.CompactFunc(leaders, func(a, b *member) bool { return a.next == b.next }) {
		end = never
		for _, m := range served {
			switch {
			case m.next > leader.next && m.next < m.end:
				end = min(end, m.next)
			case m.next == leader.next:
				if reach := s.reach(m, cohort); reach > m.next {
					cohort, end = append(cohort, m), min(end, reach)
				}
			}
		}
		if cohort != nil {
			return cohort, end
		}
	}
	return nil, 0
}

// reach is the first height that m cannot index when it moves along with cohort.
func (s *step) reach(m *member, cohort []*member) uint64 {
	reach := m.end
	for _, name := range m.dependsOn {
		if dependency := s.member(name); dependency == nil {
			return 0
		} else if !slices.Contains(cohort, dependency) {
			reach = min(reach, dependency.next)
		}
	}
	return reach
}

// advance loads and inserts for members, from where they stand up to end.
func (s *step) advance(ctx context.Context, members []*member, end uint64, deadline time.Time) error {
	next := members[0].next
	for _, m := range members {
		if m.recorded == next {
			return s.foldRecorded(ctx, m)
		}
		end = min(end, m.recorded)
		if err := s.attachKeys(ctx, m, next); err != nil {
			return err
		}
	}

	lanes, end := s.planLanes(members, end)
	// Lanes and ranges do not move the main task, and so would leave the stored head as it was.
	if s.only == nil && (len(lanes) > 1 || lanes[0].writeRange != nil) {
		if _, err := s.db.exec(ctx, advanceMain, s.config.Name, s.mainNext, s.head.Height); err != nil {
			return err
		}
	}
	p := s.newPipeline(members, next, end, lanes...)
	p.deadline = deadline
	for _, m := range members {
		p.buildOn(m.tip)
	}

	err := p.run(ctx)
	// Ranges leave the cursors in memory as they were.
	if err == nil && slices.ContainsFunc(members, func(m *member) bool { return m.next == next }) {
		err = s.reread(ctx)
	}
	if _, blamed := errors.AsType[*DestinationError](err); !blamed && errors.Is(err, ErrPruned) {
		return members[0].blame(err)
	}
	return err
}

// commitInOrder inserts a batch for all members in one transaction.
func (s *step) commitInOrder(ctx context.Context, members []*member, b *batch) error {
	if members[0].next != b.First {
		if err := s.resumeAt(ctx, members, b); err != nil {
			return err
		}
	}
	return s.commit(ctx, s.inserts(members, b))
}

// inserts returns the moves that give each member its part of a batch.
func (s *step) inserts(members []*member, b *batch) []move {
	moves := make([]move, len(members))
	for i, m := range members {
		moves[i] = s.newMove(m, nil, b, i)
	}
	return moves
}

// attachKeys gives a watching member its keys as they are below the height next, from the last
// step if nothing has changed since.
func (s *step) attachKeys(ctx context.Context, m *member, next uint64) (err error) {
	if m.filterFor == nil {
		return nil
	}
	if m.keys = s.keys[m.id]; m.keys != nil && m.keys.revision == m.revision {
		return nil
	}
	if m.keys, err = s.db.readKeys(ctx, m.id, m.seeds, next); err != nil {
		return err
	}
	m.keys.revision, s.keys[m.id] = m.revision, m.keys
	return nil
}

// settleIdle records what changes with no batch: that a member is level, or that no reorg can
// reach a member at its stop any more.
func (s *step) settleIdle(ctx context.Context) error {
	var moves []move
	for _, m := range s.served() {
		mv := s.newMove(m, nil, nil, 0)
		if m.pastStop(m.next) && m.next <= s.settledEnd && s.isVerified(m) {
			mv.to.floor = m.next
		}
		if mv.to.floor > m.floor || mv.to.status == StatusSuccess && m.status != StatusSuccess {
			moves = append(moves, mv)
		}
	}
	if len(moves) == 0 {
		return nil
	}
	return s.commit(ctx, moves)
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
