package evmtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// Node serves a [Chain] over HTTP and websockets on loopback. It is safe for concurrent use.
type Node struct {
	// URL is the node's HTTP address, and WebsocketURL the same with the ws scheme.
	URL, WebsocketURL string

	chain    *Chain
	server   *http.Server
	stop     context.CancelFunc
	running  sync.WaitGroup // the listener and every handler
	config   atomic.Pointer[Config]
	rendered atomic.Pointer[rendering]

	mu          sync.Mutex
	closed      bool
	random      *rand.Rand
	calls       map[string]int
	requests    int
	serving     int
	slotFreed   *sync.Cond
	second      time.Time // when the rate limit's current second began
	secondCalls int
	dropSockets chan struct{}
}

// Serve starts a node on a free loopback port. The caller must close it.
func Serve(chain *Chain, config Config) (*Node, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("evmtest: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	n := &Node{
		URL:          "http://" + listener.Addr().String(),
		WebsocketURL: "ws://" + listener.Addr().String(),
		chain:        chain,
		stop:         stop,
		random:       rand.New(rand.NewPCG(config.Seed, 0)),
		calls:        map[string]int{},
		dropSockets:  make(chan struct{}),
	}
	n.slotFreed = sync.NewCond(&n.mu)
	n.config.Store(&config)
	n.server = &http.Server{
		Handler:     http.HandlerFunc(n.serve),
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	n.running.Go(func() { _ = n.server.Serve(listener) })
	return n, nil
}

// TB is the part of testing.TB that [Start] uses.
type TB interface {
	Helper()
	Fatal(args ...any)
	Cleanup(func())
}

// Start is [Serve] for a test. The node is closed when the test ends.
func Start(t TB, chain *Chain, config Config) *Node {
	t.Helper()
	node, err := Serve(chain, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(node.Close)
	return node
}

// Close drops every connection and waits for calls in progress, so a hook must not call it.
func (n *Node) Close() {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	n.stop()
	_ = n.server.Close()
	n.running.Wait()
}

// Configure changes the node's behaviour from the next call on. The function must not use the node,
// and must replace Lags rather than write to it.
func (n *Node) Configure(change func(*Config)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	config := *n.config.Load()
	change(&config)
	n.config.Store(&config)
	n.slotFreed.Broadcast()
}

// Calls returns how many calls of the given methods have arrived, refused or not. With no methods
// it counts them all.
func (n *Node) Calls(methods ...string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	total := 0
	for _, method := range methods {
		total += n.calls[method]
	}
	if len(methods) == 0 {
		for _, count := range n.calls {
			total += count
		}
	}
	return total
}

// Requests returns how many requests have arrived. A batch is one request.
func (n *Node) Requests() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.requests
}

func (n *Node) count(calls []Call) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.requests++
	for _, call := range calls {
		n.calls[call.Method]++
	}
}

// enter registers a handler, unless the node is closed.
func (n *Node) enter() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.closed {
		n.running.Add(1)
	}
	return !n.closed
}

// takeSlot waits until the concurrency limit admits one more request.
func (n *Node) takeSlot() (release func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		if limit := n.config.Load().Concurrency; limit == 0 || n.serving < limit {
			break
		}
		n.slotFreed.Wait()
	}
	n.serving++
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.serving--
		n.slotFreed.Signal()
	}
}

// withinRate reports whether the current second has room for the calls, and takes it if so.
func (n *Node) withinRate(limit Limit, calls int) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if now := time.Now(); now.Sub(n.second) >= time.Second {
		n.second, n.secondCalls = now, 0
	}
	if limit.exceededBy(uint64(n.secondCalls + calls)) {
		return false
	}
	n.secondCalls += calls
	return true
}

// pickLag chooses a backend and returns how far behind it is.
func (n *Node) pickLag() uint64 {
	lags := n.config.Load().Lags
	if len(lags) == 0 {
		return 0
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return lags[n.random.IntN(len(lags))]
}

func (n *Node) shuffle(order []int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
}
