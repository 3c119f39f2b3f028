// Package jsonrpc is the JSON-RPC over HTTP client of every source.
//
// A [Client] shares work among endpoints and fails over between them. An [Endpoint] makes calls,
// retries passing faults a few times, and learns its provider's batch size and rate. No error or
// log line holds any part of a URL or a header: endpoints are named by their position.
package jsonrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chainsink/chainsink"
)

// Protocol is what a [Client] must know of its kind of chain.
type Protocol struct {
	// Identify asks an endpoint which network it is on. If it is set, no endpoint is used before it
	// has given the same answer as the others.
	Identify func(context.Context, *Endpoint) (string, error)

	// Divert is offered each node during [New], and returns true for one that the caller keeps for
	// another transport.
	Divert func(chainsink.Endpoint) bool
}

// Client reaches one chain through one or more endpoints. It is safe for concurrent use.
type Client struct {
	config    chainsink.RPC
	protocol  Protocol
	err       error // why the config cannot be used
	endpoints []*Endpoint
	http      *http.Client
	memory    *memory
	ids       atomic.Uint64

	mu         sync.Mutex
	turn       int       // rotates the choice among equally busy endpoints
	network    string    // the first answer to Identify
	identifier *Endpoint // the endpoint that gave it
	head       uint64    // the height that Highest last returned
}

const defaultTimeout = 10 * time.Second

// New returns a client, and does no I/O. If config is invalid, each method that would reach a node
// returns a permanent [chainsink.ConfigError].
func New(config chainsink.RPC, protocol Protocol) *Client {
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	c := &Client{config: config, protocol: protocol, http: newHTTPClient(config.Transport), memory: newMemory()}
	c.err = chainsink.Permanent(c.configure())
	return c
}

func (c *Client) configure() error {
	if c.config.Timeout < time.Millisecond {
		return invalid("Timeout", fmt.Errorf("it is %s, and must be at least 1ms", c.config.Timeout))
	}
	for i, url := range c.config.URLs {
		if err := c.add(chainsink.Endpoint{URL: url}); err != nil {
			return invalid(fmt.Sprintf("URLs[%d]", i), err)
		}
	}
	for i, node := range c.config.Endpoints {
		if !(node.RateLimit >= 0) {
			return invalid(fmt.Sprintf("Endpoints[%d].RateLimit", i), errNegative)
		}
		if err := checkHeader(node.Header); err != nil {
			return invalid(fmt.Sprintf("Endpoints[%d].Header", i), err)
		}
		if err := c.add(node); err != nil {
			return invalid(fmt.Sprintf("Endpoints[%d].URL", i), err)
		}
	}
	if len(c.endpoints) == 0 {
		return invalid("URLs", errors.New("an http or https URL is required"))
	}
	return nil
}

var errNegative = errors.New("it must not be negative")

func invalid(field string, err error) error {
	return &chainsink.ConfigError{Field: "RPC." + field, Err: err}
}

func (c *Client) add(node chainsink.Endpoint) error {
	if c.protocol.Divert != nil && c.protocol.Divert(node) {
		return nil
	}
	endpoint, err := newEndpoint(c, len(c.endpoints), node)
	c.endpoints = append(c.endpoints, endpoint)
	return err
}

// Config returns the client's settings, with the defaults filled in.
func (c *Client) Config() chainsink.RPC { return c.config }

// Err returns why the settings cannot be used.
func (c *Client) Err() error { return c.err }

// Len returns the number of endpoints.
func (c *Client) Len() int { return len(c.endpoints) }

// Close drops the idle connections, which otherwise end within a minute. The client stays usable.
func (c *Client) Close() {
	if c.config.Transport == nil {
		c.http.CloseIdleConnections()
	}
}
