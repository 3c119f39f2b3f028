package chainsink

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
)

// seamError means that a range does not build on the block before it. That is a reason to look for
// a fork, but no proof of one.
type seamError struct {
	heights Range
}

func (e *seamError) Error() string {
	return fmt.Sprintf("blocks %s do not build on the block before them", e.heights)
}

// verification is a head and a cursor that were found to agree.
type verification struct {
	head     Hash
	revision int64
}

// seamTries is how often a settled range may fail to join before the source is blamed.
const seamTries = 5

// lookForFork undoes any fork under the cursors, after a batch has failed to join them.
func (s *step) lookForFork(ctx context.Context) (pruned bool, err error) {
	clear(s.keys) // some may have been found beyond that batch
	if err := s.reread(ctx); err != nil {
		return false, err
	}
	return s.reorg(ctx, s.node.at)
}

// mendSeam undoes the fork behind a seam that did not join.
func (s *step) mendSeam(ctx context.Context, seam *seamError) error {
	pruned, err := s.lookForFork(ctx)
	if err != nil || pruned {
		return err
	}
	// Near the head, a node can flip between two forks. Further down it has no such excuse.
	if seam.heights.First < s.settledEnd {
		if s.advanced.Load() {
			s.badSeams = 0
		}
		if s.badSeams++; s.badSeams >= seamTries {
			return breach(seam.heights, "they do not build on the block before them, which it still calls canonical")
		}
	}
	return seam
}

// isVerified reports whether m's tip is known to be canonical as of this step's head.
func (s *step) isVerified(m *member) bool {
	return m.tip == nil || m.moved || m.tip.hash == s.head.Hash || s.verified[m.id] == verification{s.head.Hash, m.revision}
}

// verifyIdle looks for the forks that no new block will show: those to a chain that is no longer,
// and those under a destination that waits at its stop.
func (s *step) verifyIdle(ctx context.Context) error {
	if !slices.ContainsFunc(s.served(), func(m *member) bool {
		return m.next >= m.end && !s.isVerified(m) && (m.floor < m.next || s.head.Height < m.next)
	}) {
		return nil
	}
	_, err := s.reorg(ctx, func(ctx context.Context, height uint64) (Header, error) {
		// After a load, the head that the step began with may be the older news.
		if height == s.head.Height && !s.advanced.Load() {
			return s.head, nil
		}
		return s.node.at(ctx, height)
	})
	return err
}

type lookup func(ctx context.Context, height uint64) (Header, error)

// reorg searches for a fork under each served member and its dependents, and undoes those found.
func (s *step) reorg(ctx context.Context, at lookup) (pruned bool, err error) {
	answers := map[uint64]Header{}
	remembered := func(ctx context.Context, height uint64) (header Header, err error) {
		header, ok := answers[height]
		if !ok {
			if header, err = at(ctx, height); err == nil {
				answers[height] = header
			}
		}
		return header, err
	}

	served := s.served()
	forks := map[*member]*fork{}
	for _, m := range s.members {
		// A dependent goes wherever its dependency is pruned, whichever task moves it.
		orphaned := slices.ContainsFunc(m.dependsOn, func(name string) bool {
			f := forks[s.member(name)]
			return f != nil && f.height < m.next
		})
		if m.tip == nil || !orphaned && !slices.Contains(served, m) {
			continue
		}
		f, err := s.findFork(ctx, m, remembered, orphaned)
		if err != nil {
			return false, err
		}
		if f != nil {
			forks[m] = f
		} else {
			s.verified[m.id] = verification{s.head.Hash, m.revision}
		}
	}
	if len(forks) == 0 {
		return false, nil
	}
	// A node that was swapped for one of another network looks like a fork.
	if _, err := s.checkNetwork(ctx); err != nil {
		return false, err
	}
	if err := s.pruneSuspended(ctx, forks, remembered); IsPermanent(err) {
		// It is still not for a failed destination to stop the others.
		s.log.Warn("could not prune a failed dependent", "error", err)
	} else if err != nil {
		return false, err
	}
	return true, s.replace(ctx, forks)
}

// pruneSuspended prunes the dependents that the host carries on without, whose foreign keys would
// refuse the prune of their dependencies. They keep their status.
func (s *step) pruneSuspended(ctx context.Context, forks map[*member]*fork, at lookup) error {
	cuts := map[string]uint64{}
	for m, f := range forks {
		cuts[m.name] = f.height
	}
	var moves []move
	for _, d := range s.destinations {
		row := s.cursors[d.name]
		orphaned := slices.ContainsFunc(d.dependsOn, func(name string) bool {
			cut, forked := cuts[name]
			return forked && cut < row.next
		})
		if !orphaned || s.member(d.name) != nil || row.tip == nil || row.status == StatusRemoved || !d.canPrune() {
			continue
		}
		// It may have failed because its settings or its tables are refused.
		if _, err := s.open(ctx, d); err != nil || d.matches(row) != nil {
			return cmp.Or(err, d.matches(row))
		}
		m := s.newMember(d, row.cursor)
		f, err := s.findFork(ctx, m, at, true)
		if err != nil {
			return err
		}
		if f != nil {
			to := m.pruned(*f)
			to.revision++
			moves, cuts[d.name] = append(moves, move{member: m, fork: f, to: to}), f.height
		}
	}
	if len(moves) == 0 {
		return nil
	}
	return s.commit(ctx, moves)
}

// findFork returns where m must be pruned, or nil if nothing proves that it must. orphaned is set
// if the proof comes from a dependency.
func (s *step) findFork(ctx context.Context, m *member, at lookup, orphaned bool) (*fork, error) {
	tooDeep := m.blame(Permanent(&DeepReorgError{m.floor}))
	top := min(m.next-1, s.head.Height)
	switch {
	case orphaned && top < m.floor && m.floor == m.start:
		return &fork{height: m.start}, nil
	case orphaned && top < m.floor:
		return nil, tooDeep
	case top+1 < m.floor:
		return nil, nil // no block that low is held, so the node may be merely behind
	}

	checkpoints, err := fetch(ctx, s.db, scanRef, selectCheckpoints, m.id, m.revision)
	if err != nil {
		return nil, err
	}
	if len(checkpoints) == 0 {
		return nil, errStale
	}
	// holds reports whether the heights below end are as m has indexed them.
	holds := func(end uint64) bool {
		if end <= m.start || err != nil {
			return true
		}
		var canonical Header
		if canonical, err = at(ctx, end-1); err != nil {
			return true
		}
		if i := heldAt(checkpoints, end-1); i >= 0 {
			return canonical.ref() == checkpoints[i]
		}
		return canonical.Height < m.start
	}
	if holds(top + 1) {
		return nil, err
	}

	cuts := s.possibleCuts(m, checkpoints, top)
	i := gallop(len(cuts), func(i int) bool { return holds(cuts[i]) })
	switch {
	case err != nil:
		return nil, err
	case i == len(cuts):
		return nil, tooDeep
	}
	return new(m.forkAt(cuts[i], checkpoints)), nil
}

// possibleCuts returns the heights up to top at which m can be pruned, from the highest down: after
// any block, and at the floor. A dependent may stand among empty heights that the fork leaves as
// they are, and a cut under it would be one that it cannot follow. So those count too.
func (s *step) possibleCuts(m *member, checkpoints []ref, top uint64) []uint64 {
	var cuts []uint64
	for _, block := range checkpoints {
		cuts = append(cuts, block.height+1)
	}
	for name, row := range s.cursors {
		if dependent := s.member(name); dependent != nil {
			row.cursor = dependent.cursor
		}
		if len(row.dependsOn) > 0 && !m.journaled() {
			cuts = append(cuts, row.floor, row.next)
		}
	}
	cuts = append(slices.DeleteFunc(cuts, func(cut uint64) bool { return cut <= m.floor || cut > top }), m.floor)
	slices.SortFunc(cuts, func(a, b uint64) int { return cmp.Compare(b, a) })
	return slices.Compact(cuts)
}

// forkAt returns the fork at a height that is not below the floor.
func (c cursor) forkAt(height uint64, checkpoints []ref) fork {
	if height > c.start {
		if i := heldAt(checkpoints, height-1); i >= 0 {
			return fork{height, &checkpoints[i]}
		}
	}
	return fork{height: height}
}

// gallop is sort.Search for an answer that is likely to be low. Most reorgs are shallow, and each
// try is a call to the node.
func gallop(n int, found func(int) bool) int {
	low, high := 0, 0
	for ; high < n && !found(high); high = 2*high + 1 {
		low = high + 1
	}
	return low + sort.Search(min(high, n)-low, func(i int) bool { return found(low + i) })
}

// replace loads what takes the place of the forked blocks, and then prunes and inserts in one
// transaction, so that readers see no gap.
func (s *step) replace(ctx context.Context, forks map[*member]*fork) error {
	served := s.served()
	// Members that lose and regain the same heights are loaded for together.
	groups := map[[2]uint64][]*member{}
	ends := map[string]uint64{}
	for _, m := range s.members {
		ends[m.name] = m.next
		f := forks[m]
		if f == nil {
			continue
		}
		if !m.canPrune() {
			return m.blame(Permanent(m.invalid("Undo", errNoUndo)))
		}
		end := min(m.end, m.next+linkedLoadBlocks)
		for _, name := range m.dependsOn {
			end = min(end, ends[name])
		}
		if !slices.Contains(served, m) {
			end = f.height
		}
		ends[m.name] = max(end, f.height)
		span := [2]uint64{f.height, ends[m.name]}
		groups[span] = append(groups[span], m)
	}

	byMember := map[*member]move{}
	for span, members := range groups {
		b, err := s.loadReplacement(ctx, members, forks, span[0], span[1])
		if err != nil {
			return err
		}
		for i, m := range members {
			byMember[m] = s.newMove(m, forks[m], b, i)
		}
	}
	var moves []move
	for _, m := range s.members {
		if mv, ok := byMember[m]; ok {
			mv.dependents = s.dependentsOf(m)
			moves = append(moves, mv)
		}
	}
	return s.commit(ctx, moves)
}

func (s *step) dependentsOf(m *member) (dependents []cursor) {
	for _, other := range s.members {
		if slices.Contains(other.dependsOn, m.name) {
			dependents = append(dependents, other.cursor)
		}
	}
	return dependents
}

// loadReplacement returns the heights from first up to end as one batch, or nil if there are none.
func (s *step) loadReplacement(ctx context.Context, members []*member, forks map[*member]*fork, first, end uint64) (*batch, error) {
	var batches []*batch
	p := s.newPipeline(members, first, end, &lane{write: func(_ context.Context, b *batch) error {
		batches = append(batches, b)
		return nil
	}})
	for _, m := range members {
		p.buildOn(forks[m].parent)
		delete(s.keys, m.id)
		if err := s.attachKeys(ctx, m, first); err != nil {
			return nil, err
		}
	}
	if err := p.run(ctx); err != nil || len(batches) == 0 {
		return nil, err
	}
	return joinBatches(batches), nil
}
