package evm

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// provider is what has been learned of the nodes behind one endpoint.
type provider struct {
	// blocks limits the range of a query, and terms its lists.
	blocks, terms jsonrpc.Limit
	// The node has shown a finalized block, and a bloom that is not blank.
	hasFinality, hasBlooms atomic.Bool

	// A backend has been caught lacking a settled block, or one near the head.
	farBehind, justBehind sighting
	// needsFilter is a refusal to give all the logs of a block.
	needsFilter sighting
	// The node does not serve eth_getBlockReceipts, or trace_block.
	noReceiptLists, noFlatTraces sighting

	chainID atomic.Uint64

	heads       memo[chainsink.Range] // the lowest and highest head among the backends
	vagueOnHash memo[bool]            // whether an unknown block hash gets no logs instead of an error

	mu      sync.Mutex
	doubted map[chainsink.Hash]time.Time // since when blocks have had a bloom and no logs
}

const (
	// memory is how long anything learned of the backends is believed.
	memory = 5 * time.Minute

	surveyCalls = 32
)

// A sighting is something that was seen, until it is forgotten.
type sighting struct{ at atomic.Pointer[time.Time] }

func (s *sighting) note() { s.at.Store(new(time.Now())) }

func (s *sighting) recent() bool {
	at := s.at.Load()
	return at != nil && time.Since(*at) < memory
}

// A memo is a value that is found once for all who ask, and again when it has been forgotten.
type memo[V any] struct {
	once  sync.Once
	turn  chan struct{} // a lock that a context can end the wait for
	known sighting
	value V
}

func (m *memo[V]) get(ctx context.Context, find func() (V, error)) (value V, err error) {
	m.once.Do(func() { m.turn = make(chan struct{}, 1) })
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return value, ctx.Err()
	}
	if !m.known.recent() {
		if m.value, err = find(); err != nil {
			return value, err
		}
		m.known.note()
	}
	return m.value, nil
}

// mayLack reports whether some backend is likely to be below height. It goes by a sample of their
// heads, which differ if a balancer routes each call on its own.
func (r *reader) mayLack(ctx context.Context, height uint64) (bool, error) {
	if r.farBehind.recent() {
		return true, nil
	}
	heads, err := r.heads.get(ctx, func() (chainsink.Range, error) {
		heads, calls := make([]uint64, surveyCalls), make([]jsonrpc.Call, surveyCalls)
		for i := range calls {
			calls[i] = quantityCall("eth_blockNumber", &heads[i])
		}
		// A call that fails counts as a backend at genesis.
		_, err := r.ask(ctx, r.options, fewTries, calls)
		return chainsink.Range{First: slices.Min(heads), Last: max(slices.Max(heads), r.head.Height)}, err
	})
	return height+(heads.Last-heads.First) > max(heads.Last, r.head.Height), err
}

// vague reports whether the node's empty answer for a block hash can mean that it lacks the block.
func (r *reader) vague(ctx context.Context) (bool, error) {
	return r.vagueOnHash.get(ctx, func() (bool, error) {
		noBlock := chainsink.Header{Hash: sha256.Sum256([]byte("no block has this hash"))}
		calls := []jsonrpc.Call{blockLogsCall(LogFilter{Addresses: []common.Address{{}}}, noBlock, new([]Log))}
		_, err := r.ask(ctx, r.options, 1, calls)
		return causeOf(calls[0].Err) != causeLag, err
	})
}

// doubtedFor returns how long ago it was first called for a block.
func (p *provider) doubtedFor(hash chainsink.Hash) time.Duration {
	const maxDoubted = 4096
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, ok := p.doubted[hash]; !ok {
		if len(p.doubted)%maxDoubted == 0 {
			p.doubted = map[chainsink.Hash]time.Time{}
		}
		p.doubted[hash] = time.Now()
	}
	return time.Since(p.doubted[hash])
}
