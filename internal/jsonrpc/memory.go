package jsonrpc

import (
	"bytes"
	"cmp"
	"io"
	"runtime"
	"sync"
	"time"
)

// memory bounds what replies take while they are read and parsed. Small replies, such as the
// head's, never wait for large ones.
type memory struct {
	small, large pools
	// Each channel has a place for each large reply that is being read or parsed, that has outgrown
	// usualReply, and that is being parsed.
	reading, oversize, parsing chan struct{}
}

type pools struct{ buffers, parsers sync.Pool }

const (
	smallReply = 64 << 10
	// usualReply is a little more than the engine sizes its loads for.
	usualReply = 9 << 18
	// maxParsers is enough to outrun a database. A parser takes several times its input.
	maxParsers = 4
	// slowRead is when a read counts as waiting for the network.
	slowRead = 50 * time.Millisecond
)

func newMemory() *memory {
	// With every processor parsing, each round trip to the database waits for one to be preempted.
	parsers := min(max(1, runtime.GOMAXPROCS(0)-1), maxParsers)
	return &memory{
		reading: make(chan struct{}, parsers+1), oversize: make(chan struct{}, parsers+1), parsing: make(chan struct{}, parsers),
	}
}

// A body is a reply's bytes, and the memory that it holds until it is released.
type body struct {
	*bytes.Buffer
	memory *memory
	held   []func()
}

// read takes in up to limit bytes. wait takes a place, and is the only thing that blocks on others.
//
// A node nearby sends faster than replies can be parsed, so a large one stays in its socket until
// a parser is about to be free. A slow read gives that place up. When a quiet range is followed by
// dense blocks, every load in flight is too wide at once, so only a few may pass the usual size.
func (b *body) read(from io.Reader, limit int, wait func(places chan<- struct{}) error) error {
	b.moveTo(&b.memory.small, smallReply)
	if full, err := b.fill(from, min(smallReply, limit)); !full || b.Len() == limit {
		return err
	}

	if err := wait(b.memory.reading); err != nil {
		return err
	}
	leave := sync.OnceFunc(func() { <-b.memory.reading })
	b.held = append(b.held, leave)
	defer time.AfterFunc(slowRead, leave).Stop()
	b.moveTo(&b.memory.large, usualReply)
	if full, err := b.fill(from, min(usualReply, limit)); !full || b.Len() == limit {
		return err
	}

	if err := wait(b.memory.oversize); err != nil {
		return err
	}
	b.held = append(b.held, func() { <-b.memory.oversize })
	_, err := b.fill(from, limit)
	return err
}

// moveTo continues in a pooled buffer that has room for size bytes.
func (b *body) moveTo(pool *pools, size int) {
	buffer, _ := pool.buffers.Get().(*bytes.Buffer)
	buffer = cmp.Or(buffer, new(bytes.Buffer))
	buffer.Reset()
	buffer.Grow(size + bytes.MinRead)
	if b.Buffer != nil {
		buffer.Write(b.Bytes())
	}
	b.Buffer, b.held = buffer, append(b.held, func() { pool.buffers.Put(buffer) })
}

// fill reads until the body has size bytes, or the reply ends.
func (b *body) fill(from io.Reader, size int) (full bool, err error) {
	_, err = b.ReadFrom(io.LimitReader(from, int64(size-b.Len())))
	return err == nil && b.Len() == size, err
}

func (b *body) release() {
	for _, release := range b.held {
		release()
	}
}

// whileParsing calls parse once a parser is free for a body of this size.
func (b *body) whileParsing(parse func()) {
	if b.Len() > smallReply {
		b.memory.parsing <- struct{}{}
		defer func() { <-b.memory.parsing }()
	}
	parse()
}
