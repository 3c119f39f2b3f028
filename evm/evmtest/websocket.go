package evmtest

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/coder/websocket"
)

// DropWebsockets breaks every open websocket without a closing handshake. New ones are accepted.
func (n *Node) DropWebsockets() {
	n.mu.Lock()
	defer n.mu.Unlock()
	close(n.dropSockets)
	n.dropSockets = make(chan struct{})
}

// socket is one websocket connection, with its subscriptions.
type socket struct {
	node          *Node
	conn          *websocket.Conn
	running       sync.WaitGroup
	subscriptions map[string]context.CancelFunc
}

func (n *Node) serveWebsocket(w http.ResponseWriter, r *http.Request) {
	n.mu.Lock()
	dropped := n.dropSockets
	n.mu.Unlock()

	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(32 << 20)

	s := &socket{node: n, conn: conn, subscriptions: map[string]context.CancelFunc{}}
	defer s.running.Wait()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	s.running.Go(func() {
		select {
		case <-dropped:
			cancel()
		case <-ctx.Done():
		}
	})
	for {
		_, message, err := conn.Read(ctx)
		if err != nil {
			return
		}
		s.handle(ctx, parseRequest(message))
	}
}

func (s *socket) handle(ctx context.Context, request request) {
	s.node.count(request.calls)
	method := ""
	if !request.batch && len(request.calls) == 1 {
		method = request.calls[0].Method
	}
	switch method {
	case "eth_subscribe":
		s.subscribe(ctx, request)
	case "eth_unsubscribe":
		var id string
		known := decodeParams(request.calls[0], &id) == nil && s.subscriptions[id] != nil
		if known {
			s.subscriptions[id]()
		}
		s.write(ctx, single(request.ids[0], encoded(known)).parts)
	default:
		s.write(ctx, s.node.respond(request).parts)
	}
}

// subscribe sends each new head. Like a real node it skips heads that are replaced at once.
func (s *socket) subscribe(ctx context.Context, request request) {
	var kind string
	if decodeParams(request.calls[0], &kind) != nil || kind != "newHeads" {
		s.write(ctx, single(request.ids[0], failed(-32602, "only newHeads is supported")).parts)
		return
	}
	id := fmt.Sprintf("0x%x", len(s.subscriptions)+1)
	subscribed, unsubscribe := context.WithCancel(ctx)
	s.subscriptions[id] = unsubscribe
	changed := s.node.chain.nextChange()
	s.write(ctx, single(request.ids[0], encoded(id)).parts)

	prefix := []byte(`{"jsonrpc":"2.0","method":"eth_subscription","params":{"subscription":"` + id + `","result":`)
	s.running.Go(func() {
		for {
			select {
			case <-subscribed.Done():
				return
			case <-changed:
			}
			changed = s.node.chain.nextChange()
			if b := s.node.backend(0); !b.MuteSubscriptions {
				s.write(ctx, result{prefix, renderBlock(b.blocks.head(), false, b.chain.config.ID), []byte("}}")})
			}
		}
	})
}

// write sends one message. A failure closes the connection, which ends the reading loop.
func (s *socket) write(ctx context.Context, parts result) {
	_ = s.conn.Write(ctx, websocket.MessageText, bytes.Join(parts, nil))
}
