package chainsink

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
)

// Skip tells of something that a feed selected and cannot read, such as a log with another layout.
// ctx is the decoder's. Once the batch is committed, it counts in [Inserted.Skipped]. The logger is
// warned when a destination's count reaches 1, 10, 100 and so on.
func Skip(ctx context.Context, reason error) {
	if t, ok := ctx.Value(tallyKey{}).(*tally); ok {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.add(skipped{1, reason})
	}
}

// skipped counts what a destination's decoder could not read, and keeps the first reason.
type skipped struct {
	count  int
	reason error
}

func (s *skipped) add(more skipped) {
	if s.count == 0 {
		s.reason = more.reason
	}
	s.count += more.count
}

func (d *destination) warnOfSkips(log *slog.Logger, s skipped) {
	total := d.skipped.Add(uint64(s.count))
	before := total - uint64(s.count)
	if before == 0 || len(strconv.FormatUint(total, 10)) > len(strconv.FormatUint(before, 10)) {
		log.Warn("skipped what could not be read", "destination", d.name, "count", total, "example", s.reason)
	}
}

// A tally is where a decoder's context takes [Skip].
type tally struct {
	mu sync.Mutex
	skipped
}

type tallyKey struct{}
