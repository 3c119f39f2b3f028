package chainsink

import (
	"cmp"
	"context"
	"slices"
	"sync"
)

// commitApart commits one batch for several destinations. Far from the head, those that no
// dependency ties together take separate transactions, so that Postgres works on them at once. If
// only some commit, the others are a batch behind, and the next step brings them up.
func (s *step) commitApart(ctx context.Context, moves []move) error {
	groups := untied(moves, min(backgroundConns(s.db.pool), maxParallelCommits))
	if len(groups) == 1 || slices.ContainsFunc(moves, func(mv move) bool {
		return mv.to.next > s.settledEnd || mv.to.next+mv.lag+s.handoverGap > s.head.Height
	}) {
		return s.commit(ctx, moves)
	}

	errs := make([]error, len(groups))
	var commits sync.WaitGroup
	for i, group := range groups {
		commits.Go(func() {
			errs[i] = errGoexit
			// The main task's position waits for the next step, so that no group is left behind it.
			errs[i] = s.commitGroup(ctx, group, 0)
		})
	}
	commits.Wait()
	if i := slices.IndexFunc(errs, IsPermanent); i >= 0 {
		return errs[i]
	}
	return cmp.Or(errs...)
}

// untied deals moves into at most n groups, in order. All that have a dependency or a dependent
// among them go into the first.
func untied(moves []move, n int) [][]move {
	tied := map[string]bool{}
	for _, mv := range moves {
		for _, name := range mv.dependsOn {
			tied[name], tied[mv.name] = true, true
		}
	}
	groups, dealt := make([][]move, n), min(1, len(tied))
	for _, mv := range moves {
		i := 0
		if !tied[mv.name] {
			i, dealt = dealt%n, dealt+1
		}
		groups[i] = append(groups[i], mv)
	}
	return slices.DeleteFunc(groups, func(group []move) bool { return group == nil })
}
