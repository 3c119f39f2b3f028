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

// Config holds the settings of a [Client]. It needs one URL or node.
type Config struct {
	// URLs are nodes that need no other setting. They are numbered before Nodes.
	URLs  []string
	Nodes []Node

	// Timeout is how long a request may make no progress. It stretches for a node that proves to be
	// slow. Default: 10 seconds.
	Timeout time.Duration

	// Transport replaces the client's own connection pool.
	Transport http.RoundTripper

	// Logger gets a line for each retry and failover. Default: [slog.Default].
	Logger *slog.Logger

	// Observe is told of each HTTP request. It is called concurrently, and must not block.
	Observe func(Observation)

	// Identify asks an endpoint which network it is on. If it is set, no endpoint is used before it
	// has given the same answer as the others.
	Identify func(context.Context, *Endpoint) (string, error)

	// Divert is offered each node during [New], and returns true for one that the caller keeps for
	// another protocol.
	Divert func(Node) bool
}

// Node is the address of an endpoint, with the settings that belong to it alone.
type Node struct {
	// URL is an http or https URL. Its user info is sent as basic authentication.
	URL string
	// Header is added to each request.
	Header http.Header
	// RateLimit caps the calls a second, counting each call of a batch. Default: none.
	RateLimit float64
}

// Observation describes one HTTP request.
type Observation struct {
	// Endpoint is the endpoint's position, from 1.
	Endpoint int
	// Calls counts the request's calls by method, and Errors those of them that failed.
	Calls, Errors map[string]int
	// Bytes is the size of the reply, uncompressed.
	Bytes    int
	Duration time.Duration
}

// Client reaches one chain through one or more endpoints. It is safe for concurrent use.
type Client struct {
	config    Config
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

// New returns a client, and does no I/O. Its error is a permanent [chainsink.ConfigError] that
// names a field as prefix+".URLs[0]", prefix+".Endpoints[0].URL" or prefix+".Timeout".
func New(prefix string, config Config) (*Client, error) {
	invalid := func(field string, err error) (*Client, error) {
		return nil, chainsink.Permanent(&chainsink.ConfigError{Field: prefix + "." + field, Err: err})
	}
	if config.Timeout < 0 {
		return invalid("Timeout", errors.New("it must not be negative"))
	}
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.Logger = cmp.Or(config.Logger, slog.Default())

	c := &Client{config: config, http: newHTTPClient(config.Transport), memory: newMemory()}
	for i, url := range config.URLs {
		if err := c.add(Node{URL: url}); err != nil {
			return invalid(fmt.Sprintf("URLs[%d]", i), err)
		}
	}
	for i, node := range config.Nodes {
		if !(node.RateLimit >= 0) {
			return invalid(fmt.Sprintf("Endpoints[%d].RateLimit", i), errors.New("it must not be negative"))
		}
		if err := c.add(node); err != nil {
			return invalid(fmt.Sprintf("Endpoints[%d].URL", i), err)
		}
	}
	if len(c.endpoints) == 0 {
		return invalid("URLs", errors.New("an http or https URL is required"))
	}
	return c, nil
}

func (c *Client) add(node Node) error {
	if c.config.Divert != nil && c.config.Divert(node) {
		return nil
	}
	endpoint, err := newEndpoint(c, len(c.endpoints), node)
	c.endpoints = append(c.endpoints, endpoint)
	return err
}

// Len returns the number of endpoints.
func (c *Client) Len() int { return len(c.endpoints) }

// Close drops the idle connections, which otherwise end within a minute. The client stays usable.
func (c *Client) Close() {
	if c.config.Transport == nil {
		c.http.CloseIdleConnections()
	}
}
