package jsonrpc

import "sync"

// A Limit learns the largest size that a server accepts, such as of a batch or of a block range. It
// falls when a size is refused. After a run of successes it lets one request try twice the size,
// and it waits longer each time that such a try fails. The zero value is no limit.
type Limit struct {
	mu       sync.Mutex
	size     uint64
	accepted uint64 // the largest size that worked since a smaller one failed
	wins     int
	patience int // the wins needed for the next try
}

const (
	minPatience    = 2
	statedPatience = 32
	maxPatience    = 256
)

// Take returns the size to use for a request that would like want.
func (l *Limit) Take(want uint64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.size == 0 || want <= l.size:
		return want
	case l.wins >= l.patience:
		l.wins = 0
		return min(want, 2*l.size)
	}
	return l.size
}

// Accepted records that a request of this size worked.
func (l *Limit) Accepted(size uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accepted = max(l.accepted, size)
	switch {
	case l.size == 0:
	case size > l.size:
		l.size, l.wins, l.patience = size, minPatience, minPatience
	case 2*size >= l.size:
		l.wins++
	}
}

// Refused records that a request of this size failed. stated is the limit that the server named, or
// 0. It is believed only if it is below size.
func (l *Limit) Refused(size, stated uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.accepted >= size {
		l.accepted = 0
	}
	next, patience := max(size/2, l.accepted, 1), minPatience
	if stated > 0 && stated < size {
		next, patience = stated, statedPatience
	}
	if l.size != 0 && size > l.size {
		next, patience = min(next, l.size), max(patience, min(2*l.patience, maxPatience))
	}
	l.size, l.wins, l.patience = next, 0, patience
}
