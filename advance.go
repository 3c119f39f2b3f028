package chainsink

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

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
