package evm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

const (
	// maxSilence is how long a socket may bring nothing before it is replaced. A subscription can
	// die on a connection that still answers pings.
	maxSilence = 2 * time.Minute

	minRedial, maxRedial = 100 * time.Millisecond, time.Minute
	maxMessageBytes      = 4 << 20
)

// socket is a websocket URL.
type socket struct {
	chainsink.Endpoint
	redactor jsonrpc.Redactor
}

func (s *Source) addSocket(node chainsink.Endpoint) bool {
	u, err := url.Parse(node.URL)
	if err != nil || (u.Scheme != "ws" && u.Scheme != "wss") || u.Hostname() == "" {
		return false
	}
	node.Header = node.Header.Clone()
	s.sockets = append(s.sockets, socket{node, jsonrpc.NewRedactor(u, node.Header)})
	return true
}

// Notify calls wake for each head that a websocket announces, until ctx ends. With no ws or wss URL
// in the config it returns at once.
func (s *Source) Notify(ctx context.Context, wake func()) {
	var group sync.WaitGroup
	for i, socket := range s.sockets {
		group.Go(func() {
			for wait := minRedial; ; wait = min(2*wait, maxRedial) {
				start := time.Now()
				err := s.subscribe(ctx, socket, wake)
				if ctx.Err() != nil {
					return
				}
				if time.Since(start) > maxRedial {
					wait = minRedial
				}
				s.client.Config().Logger.Warn("no new heads over the websocket, polling goes on",
					"websocket", i+1, "error", socket.redactor.Transport(err))
				if jsonrpc.Sleep(ctx, wait) != nil {
					return
				}
			}
		})
	}
	group.Wait()
}

// subscribe follows newHeads over one connection, and returns why it ended. That is not redacted.
func (s *Source) subscribe(ctx context.Context, socket socket, wake func()) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(s.client.Config().Timeout, func() { cancel(errors.New("it was silent for too long")) })
	defer watchdog.Stop()

	transport := s.client.Config().Transport
	if transport == nil {
		own := &http.Transport{Proxy: http.ProxyFromEnvironment}
		defer own.CloseIdleConnections()
		transport = own
	}
	conn, _, err := websocket.Dial(ctx, socket.URL, &websocket.DialOptions{ //nolint:bodyclose // Dial closes it.
		HTTPHeader: socket.Header, HTTPClient: &http.Client{Transport: transport, CheckRedirect: jsonrpc.SameOrigin},
	})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(maxMessageBytes)

	err = conn.Write(ctx, websocket.MessageText, []byte(`{"jsonrpc":"2.0","id":1,"method":"eth_subscribe","params":["newHeads"]}`))
	var parser fastjson.Parser
	for err == nil {
		var message []byte
		if _, message, err = conn.Read(ctx); err != nil {
			break
		}
		v, _ := parser.ParseBytes(message)
		if refusal := v.GetObject("error"); refusal != nil {
			return fmt.Errorf("eth_subscribe: %s", refusal.Get("message").GetStringBytes())
		}
		// The acknowledgement wakes the poller too, as heads may have passed since the last socket.
		watchdog.Reset(maxSilence)
		wake()
	}
	return cmp.Or(context.Cause(ctx), err)
}
