package jsonrpc

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxInFlight bounds an endpoint's requests, and maxBackground those of them that can wait.
	// Providers commonly serve 16 at once.
	maxInFlight   = 32
	maxBackground = 12

	// backgroundShare is the part of a rate that background requests may use.
	backgroundShare = 0.75

	// maxPause bounds how long one reply can silence an endpoint.
	maxPause = time.Minute

	// A learned rate starts no lower than minRate requests a second, doubles every rateDoubling, and
	// is dropped after rateMemory with no refusal.
	minRate      = 4
	rateDoubling = 2 * time.Second
	rateMemory   = 30 * time.Second
)

// pacer decides when an endpoint may send. A configured rate counts calls; a learned one counts
// HTTP requests.
type pacer struct {
	slots, backgroundSlots chan struct{}
	fixed, backgroundFixed *rate.Limiter

	mu                   sync.Mutex
	pausedUntil          time.Time
	refusedAt, learnedAt time.Time
	learned              float64
	sent, backgroundSent time.Time
	accepted             [32]time.Time // a ring of when the latest requests succeeded
	oldest               int
}

func newPacer(callsPerSecond float64) *pacer {
	limit, burst := rate.Inf, maxBatch
	if callsPerSecond > 0 {
		limit, burst = rate.Limit(callsPerSecond), int(min(max(callsPerSecond/4, 1), maxBatch))
	}
	return &pacer{
		slots: make(chan struct{}, maxInFlight), backgroundSlots: make(chan struct{}, maxBackground),
		fixed: rate.NewLimiter(limit, burst), backgroundFixed: rate.NewLimiter(limit*backgroundShare, burst),
	}
}

// maxCalls returns the largest batch that the configured rate allows.
func (p *pacer) maxCalls() int { return p.fixed.Burst() }

// run calls send once a request of that many calls may go.
func (p *pacer) run(ctx context.Context, calls int, background bool, send func()) error {
	if background {
		if err := enter(ctx, p.backgroundSlots); err != nil {
			return err
		}
		defer func() { <-p.backgroundSlots }()
		if err := Sleep(ctx, p.backgroundFixed.ReserveN(time.Now(), calls).Delay()); err != nil {
			return err
		}
	}
	if err := enter(ctx, p.slots); err != nil {
		return err
	}
	defer func() { <-p.slots }()
	for wait := p.turn(background); wait > 0; wait = p.turn(background) {
		if err := Sleep(ctx, wait); err != nil {
			return err
		}
	}
	if err := Sleep(ctx, p.fixed.ReserveN(time.Now(), calls).Delay()); err != nil {
		return err
	}
	send()
	return nil
}

// turn takes the next turn under the learned rate, or returns how long to wait before asking again.
func (p *pacer) turn(background bool) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	wait := p.pausedUntil.Sub(now)
	if age := now.Sub(p.learnedAt); age < rateMemory {
		gap := float64(time.Second) / (p.learned * math.Exp2(float64(age)/float64(rateDoubling)))
		wait = max(wait, p.sent.Add(time.Duration(gap)).Sub(now))
		if background {
			wait = max(wait, p.backgroundSent.Add(time.Duration(gap/backgroundShare)).Sub(now))
		}
	}
	if wait <= 0 {
		p.sent = now
		if background {
			p.backgroundSent = now
		}
	}
	return wait
}

func (p *pacer) succeeded() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accepted[p.oldest] = time.Now()
	p.oldest = (p.oldest + 1) % len(p.accepted)
}

// refused records a rate limit. A lone one costs only its pause; a second one soon after it sets
// the rate to what the server has lately accepted.
func (p *pacer) refused(pause time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Sub(p.refusedAt) < rateDoubling {
		count, window := 0, time.Duration(0)
		for _, at := range p.accepted {
			if age := now.Sub(at); age < rateDoubling {
				count, window = count+1, max(window, age)
			}
		}
		p.learned, p.learnedAt = max(minRate, float64(count)/max(window.Seconds(), 0.01)), now
	}
	p.refusedAt = now
	if until := now.Add(pause); until.After(p.pausedUntil) {
		p.pausedUntil = until
	}
}

func enter(ctx context.Context, slots chan<- struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
