package chainsink

import (
	"context"
	"slices"
	"time"
)

const (
	// handoverGap is how far behind a destination can be for the main task to load the gap itself.
	// It must exceed the blocks that arrive during a few round trips to the node.
	handoverGap = 128
	// finalityGap takes its place for a destination that follows finality, which moves in jumps.
	finalityGap = 4096
	// A backfill that is close has handoverGrace to get within trivialGap by itself.
	trivialGap    = 4
	handoverGrace = time.Second
)

const advanceMain = `UPDATE {schema}.chains SET next = greatest(next, $2::bigint), head = $3::bigint WHERE name = $1::text`

func (s *step) nearHead(m *member) bool { return m.next+m.lag+s.handoverGap > s.head.Height }

// position is where the main task stands. It goes along with its lowest destination, but skips
// ahead for one that waits at the head, or if it has none.
func (s *step) position() uint64 {
	lowest, live := never, uint64(0)
	for _, m := range s.members {
		if m.task != KindMain || m.pastStop(m.next) {
			continue
		}
		lowest = min(lowest, m.next+m.lag)
		if s.nearHead(m) {
			live = max(live, m.next+m.lag)
		}
	}
	return max(s.mainNext, min(max(lowest, live), s.head.Height+1))
}

// gap is how far m is behind a main task at position.
func (m *member) gap(position uint64) uint64 {
	return minus(min(minus(position, m.lag), m.end), m.next)
}

// isBehind reports whether m needs a backfill while the main task is at position.
func (s *step) isBehind(m *member, position uint64) bool {
	allowed := s.handoverGap
	if m.finalized && m.status == StatusSuccess {
		allowed = finalityGap
	}
	if m.gap(position) > allowed {
		return true
	}
	return m.next < m.end && slices.ContainsFunc(m.dependsOn, func(name string) bool {
		dependency := s.member(name)
		return dependency != nil && dependency.task == KindBackfill && dependency.next < m.end
	})
}

// assign gives the destinations that are behind to their backfills, and lets the main task take
// over those that are close. It returns the main task's position.
func (s *step) assign(ctx context.Context) (position uint64, err error) {
	if position = s.mainNext; s.only == nil {
		position = s.position()
	}
	changed := false
	for _, m := range s.members {
		behind := s.isBehind(m, position)
		switch {
		case behind && m.task == KindMain && (s.only == nil || s.only == m.destination):
			err = s.giveToBackfill(ctx, m)
		case !behind && m.task == KindBackfill && s.only == nil && (!s.nodeIsBehind() || m.pastStop(m.next)):
			if s.leavesGapToBackfill(m, position) {
				continue
			}
			err = s.takeOver(ctx, m)
		default:
			continue
		}
		if changed = true; err != nil {
			return 0, err
		}
	}
	if changed {
		err = s.reread(ctx)
	}
	return position, err
}

// nodeIsBehind reports whether the head is too far below what was indexed to be the real one.
func (s *step) nodeIsBehind() bool { return s.head.Height+s.config.MaxReorgDepth+1 < s.mainNext }

func (s *step) giveToBackfill(ctx context.Context, m *member) error {
	s.log.Info("a destination is behind", "destination", m.name, "next", m.next, "backfill", s.taskID(KindBackfill, m.destination).String())
	m.task = KindBackfill
	_, err := s.db.exec(ctx, `
		UPDATE {schema}.destinations SET task = 'backfill', revision = revision + 1, updated_at = now(),
			status = CASE status WHEN 'success' THEN 'in_progress' ELSE status END
		WHERE id = $1::bigint AND task = 'main' AND generation = $2::bigint AND next <= $3::bigint`, m.id, m.generation, m.next+s.handoverGap/2)
	return err
}

// leavesGapToBackfill gives a backfill that is close a moment to finish, because the head would
// wait while the main task loaded a gap of full blocks.
func (s *step) leavesGapToBackfill(m *member, position uint64) bool {
	if _, ok := s.closeSince[m.id]; !ok {
		s.closeSince[m.id] = time.Now()
	}
	if m.gap(position) > trivialGap && time.Since(s.closeSince[m.id]) < handoverGrace {
		return true
	}
	delete(s.closeSince, m.id)
	return false
}

// takeOver is the handover's swap. It compares the generation and not the revision, so that a busy
// backfill cannot make it lose. The backfill's next commit loses instead.
func (s *step) takeOver(ctx context.Context, m *member) error {
	s.log.Info("taking over from the backfill", "destination", m.name, "next", m.next)
	m.task = KindMain
	_, err := s.db.exec(ctx, `
		UPDATE {schema}.destinations SET task = 'main', revision = revision + 1, updated_at = now()
		WHERE id = $1::bigint AND task = 'backfill' AND generation = $2::bigint`, m.id, m.generation)
	return err
}

// isLevel reports whether a member at the cursor c has nothing left to catch up on.
func (s *step) isLevel(m *member, c cursor) bool {
	waitsForFinality := m.finalized && s.finalEnd == 0
	return m.pastStop(c.next) || s.only == nil && c.task == KindMain && c.next >= m.end && !s.nodeIsBehind() && !waitsForFinality
}

func (m *member) needsBackfill() bool { return m.task == KindBackfill || m.catchingUp }

// startBackfills starts the backfills that the main task finds to be needed.
func (s *step) startBackfills() {
	if s.only != nil || s.run == nil || s.config.ManualBackfills {
		return
	}
	for _, m := range s.members {
		if m.needsBackfill() && !s.run.isRunning(s.taskID(KindBackfill, m.destination)) {
			backfill := s.newFollower(m.destination)
			backfill.spawned = true
			s.run.start(backfill)
		}
	}
}

// endMainStep stores the main task's position, and says whether it has converged.
func (s *step) endMainStep(ctx context.Context, position uint64) (Progress, error) {
	if position > s.mainNext {
		if _, err := s.db.exec(ctx, advanceMain, s.config.Name, position, s.head.Height); err != nil {
			return Progress{}, err
		}
	}
	s.reportStuckNode()

	progress := Progress{Converged: true, Finished: len(s.members) > 0 && len(s.members) == len(s.destinations), Wait: s.wait()}
	for _, m := range s.members {
		signal(m.wake)
		s.startDeferred(m)
		arrived := m.status == StatusSuccess && (m.pastStop(m.next) || m.stop == nil && m.next >= m.end)
		if m.needsBackfill() {
			// A backfill that is left to another process is not waited for.
			arrived = s.config.ManualBackfills && (s.run == nil || !s.run.isRunning(s.taskID(KindBackfill, m.destination)))
		}
		if m.task == KindMain && !m.catchingUp && m.finalized && s.poller.finalErr {
			arrived = false
		}
		progress.Converged = progress.Converged && arrived
		progress.Finished = progress.Finished && arrived && !m.needsBackfill() && m.pastStop(m.next) && m.floor == m.next
	}
	return progress, nil
}

// endBackfillStep catches up on added keys, and says whether the backfill is finished.
func (s *step) endBackfillStep(ctx context.Context) (Progress, error) {
	m := s.member(s.only.name)
	if m == nil {
		// The destination failed or was removed. A main task starts a new backfill when it is back.
		gaveUp := s.spawned || s.cursors[s.only.name].status == StatusRemoved
		return Progress{Converged: true, Finished: gaveUp, Wait: standbyPoll}, nil
	}
	if m.catchingUp {
		return Progress{}, s.catchUp(ctx, m)
	}
	if m.status == StatusSuccess && (m.task == KindMain || m.pastStop(m.next)) {
		s.log.Info("the backfill is finished", "next", m.next)
		return Progress{Converged: true, Finished: true}, nil
	}
	if m.next >= s.mainNext && !s.started[s.id] {
		s.started[s.id] = true
		s.log.Info("waiting for the main task", "main", s.main.id.String(), "next", m.next)
	}
	return Progress{Wait: s.wait()}, nil
}
