package chainsink

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Share is a settled range of an order-independent destination that any process may index. It
// can be sent through a queue as JSON.
type Share struct {
	Destination string `json:"destination"`
	// Generation is the destination's [State.Generation] when the share was made.
	Generation int64  `json:"generation"`
	First      uint64 `json:"first"`
	Last       uint64 `json:"last"`
}

// maxShares bounds one call of Shares. The rest are returned once the cursor has moved on.
const maxShares = 100_000

// Shares divides what a destination lacks of the settled chain, below the main task, into ranges
// of size heights, at most 100,000 at a time. The ranges end on multiples of size, so that
// processes which ask at different times get mostly the same ones.
//
// It takes the destination from the main task if it is far behind the head, and the main task skips
// ahead, so any other destination that is behind gets a backfill too. The destination's backfill
// indexes what is left once the shares are done, and the handover is as usual.
func (c *Chain) Shares(ctx context.Context, name string, size uint64) ([]Share, error) {
	if size == 0 || size > maxHeight {
		return nil, Permanent(&ConfigError{"size", fmt.Errorf("it must be from 1 to %d", uint64(maxHeight))})
	}
	s, m, err := c.shareStep(ctx, name)
	if err != nil || m == nil {
		return nil, err
	}
	end := min(s.settledEnd, s.head.Height+1-m.lag)
	if m.stop != nil {
		end = min(end, *m.stop+1)
	}
	if m.task == KindMain {
		if end <= m.next+s.handoverGap {
			return nil, nil
		}
		if err := s.giveToBackfill(ctx, m); err != nil {
			return nil, err
		}
	}
	// The main task skips ahead, running or not, so that it does not take the destination back.
	position := max(s.position(), end)
	if _, err := s.db.exec(ctx, advanceMain, c.config.Name, position, s.head.Height); err != nil {
		return nil, err
	}

	var shares []Share
	for next := m.next; next < end && len(shares) < maxShares; {
		last := min(end, next-next%size+size) - 1
		shares = append(shares, Share{name, m.generation, next, last})
		next = last + 1
	}
	return shares, nil
}

// IndexShare loads and commits whatever part of a share is not indexed yet, each range with its
// record. A share that is done already, or that a prune, rewind or reset has made void, writes
// nothing and returns nil. It does not retry, and [IsPermanent] tells whether the caller should.
func (c *Chain) IndexShare(ctx context.Context, share Share) error {
	if share.Last < share.First || share.Last > maxHeight {
		return Permanent(&ConfigError{"share", fmt.Errorf("%d-%d is not a range of heights", share.First, share.Last)})
	}
	s, m, err := c.shareStep(ctx, share.Destination)
	if err != nil {
		return err
	}
	if learned := c.sharePace.Load(); learned != nil {
		*s.pacer = *learned
	}
	defer c.sharePace.Store(s.pacer)

	for ; m != nil && m.generation == share.Generation; m = s.member(share.Destination) {
		missing, ok, err := s.firstMissing(ctx, m, Range{share.First, share.Last})
		if err != nil || !ok {
			return err
		}
		if missing.Last >= min(s.settledEnd, m.end) || s.reach(m, nil) <= missing.Last {
			return fmt.Errorf("blocks %s are not settled, or are ahead of the main task or a dependency: %w", missing, ErrNotReached)
		}
		members := []*member{m}
		err = s.newPipeline(members, missing.First, missing.Last+1, &lane{write: func(ctx context.Context, b *batch) error {
			return s.commitRange(ctx, members, b)
		}}).run(ctx)
		// Losing a range to a rival leaves less to do, and is no failure.
		if err != nil && !errors.Is(err, errStale) {
			return err
		}
		if err != nil {
			s.setbacks++
			if err := sleep(ctx, backoff(s.setbacks, 5*time.Millisecond, time.Second), nil); err != nil {
				return err
			}
		}
		if err := s.reread(ctx); err != nil {
			return err
		}
	}
	return nil
}

// shareStep looks at the chain as a backfill would. The member is nil if it was removed.
func (c *Chain) shareStep(ctx context.Context, name string) (*step, *member, error) {
	d, err := c.find(name)
	if err != nil {
		return nil, nil, err
	}
	if !d.takesRanges() {
		return nil, nil, Permanent(d.invalid("OrderIndependent", errors.New("it must be set, on a feed that watches no keys, to index in shares")))
	}
	s := &step{follower: c.newFollower(d)}
	if err := s.look(ctx, c.destinations); err != nil {
		return nil, nil, err
	}
	return s, s.member(name), nil
}

// firstMissing returns the first run of heights within wanted that m has not indexed.
func (s *step) firstMissing(ctx context.Context, m *member, wanted Range) (missing Range, ok bool, err error) {
	records, err := fetch(ctx, s.db, scanRecord, selectRecords+` AND last >= $2::bigint AND first <= $3::bigint ORDER BY first`,
		m.id, wanted.First, wanted.Last)
	missing = Range{max(wanted.First, m.next), wanted.Last}
	for _, r := range records {
		if r.First > missing.First {
			missing.Last = r.First - 1
			break
		}
		missing.First = max(missing.First, r.Last+1)
	}
	return missing, missing.First <= missing.Last, err
}
