package app

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/chainsink/chainsink"
)

// farBehind is how many blocks behind bring the bar back after the first catch-up.
const farBehind = 100

// console shares the output between log lines and, on a terminal, a progress bar.
type console struct {
	libraryLog *slog.Logger // leaves out the line for each batch while the bar shows
	level      slog.Level
	terminal   bool

	mu       sync.Mutex
	out      io.Writer
	bar      *progressbar.ProgressBar
	indexes  map[indexKey]*chainsink.Position // Start is where the index stood when the bar began
	caughtUp bool
}

type indexKey struct{ chain, name string }

func newConsole(out *os.File, level slog.Level) *console {
	c := &console{out: out, level: level, terminal: term.IsTerminal(int(out.Fd())), indexes: map[indexKey]*chainsink.Position{}}
	c.libraryLog = slog.New(slog.NewTextHandler(c, &slog.HandlerOptions{Level: c}))
	return c
}

// Level is the library's log level.
func (c *console) Level() slog.Level {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil && c.level == slog.LevelInfo {
		return slog.LevelWarn
	}
	return c.level
}

// Write puts lines in place of the bar, which the next event draws again.
func (c *console) Write(lines []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		_ = c.bar.Clear()
	}
	return c.out.Write(lines)
}

func (c *console) onEvent(event chainsink.Event) {
	if !c.terminal {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch event := event.(type) {
	case chainsink.HeadSeen:
		for _, position := range event.Destinations {
			key := indexKey{event.Task.Chain, position.Name}
			position.Start = position.Next
			if known := c.indexes[key]; known != nil && c.bar != nil {
				position.Start = min(known.Start, position.Next)
			}
			c.indexes[key] = &position
		}
	case chainsink.Inserted:
		for name := range event.Rows {
			if index := c.indexes[indexKey{event.Task.Chain, name}]; index != nil {
				index.Next += event.Range.Len() // ranges may commit out of order
			}
		}
	default:
		return
	}
	c.draw()
}

// draw shows the index that has the most blocks left.
func (c *console) draw() {
	var total, left uint64
	for _, index := range c.indexes {
		total = max(total, index.End-min(index.Start, index.End))
		left = max(left, index.End-min(index.Next, index.End))
	}
	if c.bar == nil && left > 0 && (!c.caughtUp || left > farBehind) {
		c.bar = progressbar.NewOptions64(int64(total),
			progressbar.OptionSetWriter(c.out), progressbar.OptionSetDescription("indexing"),
			progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("blocks"),
			progressbar.OptionSetWidth(20), progressbar.OptionThrottle(100*time.Millisecond))
	}
	if c.bar == nil {
		return
	}
	if c.bar.GetMax64() != int64(total) { // this draws, and so would throttle the next line
		c.bar.ChangeMax64(int64(total))
	}
	_ = c.bar.Set64(int64(total - left))
	if left == 0 {
		c.caughtUp = true
		c.endBar()
	}
}

func (c *console) endBar() {
	if c.bar != nil {
		fmt.Fprintln(c.out)
		c.bar = nil
	}
}

func (c *console) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endBar()
}
