package chainsink

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// TestPollingAdapts runs the poller on a simulated clock. The headers have no time at all.
func TestPollingAdapts(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	between := func(low, high time.Duration) func() time.Duration {
		return func() time.Duration { return low + time.Duration(random.Int64N(int64(high-low))) }
	}
	for name, tc := range map[string]struct {
		gap     func() time.Duration
		polls   float64
		latency time.Duration
	}{
		"12 s":         {between(11800*time.Millisecond, 12200*time.Millisecond), 12, 100 * time.Millisecond},
		"12 s, jitter": {between(10*time.Second, 14*time.Second), 12, 400 * time.Millisecond},
		"0.5 to 1.2 s": {between(500*time.Millisecond, 1200*time.Millisecond), 12, 60 * time.Millisecond},
		"250 ms":       {between(240*time.Millisecond, 260*time.Millisecond), 12, 15 * time.Millisecond},
	} {
		const blocks = 200
		var p poller
		now := time.Unix(0, 0)
		due, polls, height, late := now.Add(tc.gap()), 0, uint64(0), time.Duration(0)
		for ; height < blocks; now = now.Add(p.wait(now)) {
			for ; !due.After(now); due = due.Add(tc.gap()) {
				height, late = height+1, late+now.Sub(due)
			}
			polls++
			p.saw(Header{Height: height}, now)
		}
		t.Log(name, float64(polls)/blocks, late/blocks)
		assert.LessOrEqual(t, float64(polls)/blocks, tc.polls, name)
		assert.LessOrEqual(t, late/blocks, tc.latency, name)
	}
}
