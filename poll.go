package chainsink

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// A poller learns how often blocks arrive, by the clock and not by their timestamps.
type poller struct {
	head Header
	// arrived is when the head last rose, and gaps are the latest times between such arrivals.
	arrived time.Time
	gaps    []time.Duration
	// timed is false until an arrival was seen: the first head may have been there for long.
	timed bool
	// highest keeps a balancer's lagging backends from counting as arrivals.
	highest uint64

	// final is the height after the finalized block, as of finalAsOf.
	final     uint64
	finalAsOf Hash
	finalErr  bool

	// behindSince is set while the node is below a cursor, and complained when that was reported.
	behindSince, complained time.Time
}

const (
	gapsKept     = 16
	gapsToTrust  = 3
	shortestPoll = 20 * time.Millisecond
)

func (p *poller) saw(head Header, now time.Time) {
	first := p.arrived.IsZero()
	p.head = head
	if !first && head.Height <= p.highest {
		return
	}
	if p.timed {
		p.gaps = append(p.gaps[max(0, len(p.gaps)-gapsKept+1):], now.Sub(p.arrived))
	}
	p.timed, p.arrived, p.highest = !first, now, head.Height
}

// expected returns the usual time between blocks, and how soon one can be expected at all.
func (p *poller) expected() (usual, earliest time.Duration) {
	if len(p.gaps) == 0 {
		return 0, 0
	}
	sorted := slices.Sorted(slices.Values(p.gaps))
	usual, shortest := sorted[len(sorted)/2], sorted[0]
	// The steadier the chain, the less margin the shortest gap needs.
	return usual, shortest - min(max(sorted[len(sorted)-1]-shortest, usual/25), shortest*15/100)
}

// wait polls seldom while no block is due, often while one is, and ever less once it is overdue.
// That comes to about ten polls a block.
func (p *poller) wait(now time.Time) time.Duration {
	usual, earliest := p.expected()
	since := now.Sub(p.arrived)
	wait := max((usual-earliest)/7, (since-usual)/6)
	if since < earliest {
		wait = min(earliest-since, usual/3)
	}
	if len(p.gaps) < gapsToTrust {
		wait = max(usual, since) / 12
	}
	return min(max(wait, shortestPoll), max(time.Second, min(usual/3, 5*time.Second)))
}

// finalEnd asks for the finalized block once for each head. On an error it returns the last answer.
func (p *poller) finalEnd(ctx context.Context, n node) (uint64, error) {
	if p.finalAsOf == p.head.Hash && time.Since(p.arrived) < time.Second && !p.finalErr {
		return p.final, nil
	}
	final, err := n.head(ctx, TagFinalized)
	if p.finalErr = err != nil; err == nil {
		p.final, p.finalAsOf = final.Height+1, p.head.Hash
	}
	return p.final, err
}

// wait is how long the task should sleep after this step.
func (s *step) wait() time.Duration {
	if cohort, _ := s.nextCohort(); cohort != nil {
		return 0
	}
	return s.poller.wait(time.Now())
}

// listen lets a source that can tell of new heads wake the main task, for the rest of the run.
func (s *step) listen() {
	if s.only == nil && s.notifier != nil && s.run != nil && s.run.follow && !s.started[s.id] {
		s.started[s.id] = true
		notifier, wake := s.notifier, s.wake
		s.run.serve(func(ctx context.Context) { notifier.Notify(ctx, func() { signal(wake) }) })
	}
}

// reportStuckNode reports a node that stays below what is indexed, or has stopped following its chain.
func (s *step) reportStuckNode() {
	p, now := &s.poller, time.Now()
	if s.head.Height+1 >= s.mainNext {
		p.behindSince = time.Time{}
	} else if p.behindSince.IsZero() {
		p.behindSince = now
	}
	usual, _ := p.expected()
	quiet := now.Sub(p.arrived)
	behind := s.nodeIsBehind() || !p.behindSince.IsZero() && now.Sub(p.behindSince) > max(patience, 10*usual)
	overdue := quiet > max(2*time.Minute, 20*usual)
	stopped := overdue && len(p.gaps) == gapsKept
	s.nodeStuck.Store(behind || stopped)

	switch {
	case now.Sub(p.complained) < stallTime:
		return
	case behind:
		s.report(fmt.Errorf("the node is at block %d, behind block %d that was seen before; waiting for it", s.head.Height, s.mainNext-1), false)
	case stopped:
		s.report(fmt.Errorf("the head has been at block %d for %s; the node may be stuck", s.head.Height, quiet.Round(time.Second)), false)
	case overdue && now.Sub(p.complained) > quiet/2:
		// Too few blocks were seen to call this a fault.
		s.log.Warn("no new block", "head", s.head.Height, "for", quiet.Round(time.Second))
	default:
		return
	}
	p.complained = now
}
