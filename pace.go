package chainsink

import "time"

// A pacer sizes a task's loads and commits, and says how many loads run at once, from how the
// earlier ones went.
type pacer struct {
	config Config

	blocks uint64
	loads  int
	// ceiling is what the source last cut a range down to. It doubles after a streak of whole loads.
	ceiling uint64
	streak  int

	// lastBytes is what the last load read, and lastMemory what it took once it was decoded.
	lastBytes, lastMemory int
	// commitBytes is how much one transaction should take.
	commitBytes int
	// serialUntil is when the task may again have several transactions at once.
	serialUntil time.Time
}

const (
	firstLoadBlocks = 16
	// linkedLoadBlocks caps loads by hash, which cost calls for each block and gain from overlap.
	linkedLoadBlocks = 32
	// largestLoad is past where a larger reply saves time, and well below what sources refuse.
	largestLoad   = 2 << 20
	growthPerLoad = 8
	streakToProbe = 8

	// commitTime is how long a transaction should take at most.
	commitTime = 4 * time.Second
	// serialTime is how long a task keeps to one transaction after its writers may have blocked each other.
	serialTime = time.Minute
)

func newPacer(config Config) *pacer {
	return &pacer{
		config: config, blocks: firstLoadBlocks, loads: min(4, config.MaxLoads), ceiling: maxHeight,
		commitBytes: config.MaxBufferBytes / 2,
	}
}

// loadBytes is how much a load should read.
func (p *pacer) loadBytes() int {
	return max(1, min(p.config.MaxBufferBytes/10, p.commitBytes, largestLoad))
}

// expectedBytes is the room to keep in the buffer for a load, once it is decoded. The next one may
// be denser than the last. A block that is larger than a load should be needs room on its way too.
func (p *pacer) expectedBytes() int {
	return max(p.lastMemory, p.loadBytes()/4) + max(0, p.lastBytes-p.loadBytes())
}

// gatherTime is how long a lane waits for a batch to fill, from the start of the last one. A host
// that raises the buffer wants larger batches.
func (p *pacer) gatherTime() time.Duration {
	return min(commitTime, time.Duration(max(1, p.config.MaxBufferBytes/defaultBufferBytes))*500*time.Millisecond)
}

func (p *pacer) loadBlocks(linked bool) uint64 {
	size := min(p.blocks, p.ceiling, p.config.MaxBatchBlocks)
	if linked {
		return min(size, linkedLoadBlocks)
	}
	return size
}

func (p *pacer) loaded(asked, got uint64, bytes int) {
	fits := float64(got) * float64(p.loadBytes()) / float64(max(1, bytes))
	p.blocks = uint64(max(1, min(fits, max(float64(p.blocks), float64(got)*growthPerLoad), maxHeight/2)))
	p.loads, p.lastBytes = min(p.loads+2, p.config.MaxLoads), bytes

	if got < asked {
		p.ceiling, p.streak = got, 0
	} else if p.streak++; p.streak >= streakToProbe {
		p.ceiling, p.streak = min(2*p.ceiling, maxHeight), 0
	}
}

func (p *pacer) loadFailed() {
	p.blocks = max(1, min(p.blocks, p.ceiling)/2)
	p.loads = max(1, p.loads/2)
}

// committed shrinks later commits after a slow one, though not below a load: a destination that
// is slow for each call would only get slower.
func (p *pacer) committed(bytes int, took time.Duration) {
	if took > commitTime {
		p.commitBytes = max(p.loadBytes(), bytes/2)
	} else {
		p.commitBytes = min(p.commitBytes+p.commitBytes/4+1, p.config.MaxBufferBytes/2)
	}
}

// commitFailed shrinks loads too, since a timeout in the database may hit every batch of that size.
// Writers that want the same rows would fail the same way at each try, so they then take turns.
func (p *pacer) commitFailed(bytes int, err error) {
	p.commitBytes = max(min(p.commitBytes, bytes)/2, p.commitBytes/8)
	if mayHaveWaitedForLock(err) {
		p.serialUntil = time.Now().Add(serialTime)
	}
}
