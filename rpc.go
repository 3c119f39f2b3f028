package chainsink

import (
	"log/slog"
	"net/http"
	"time"
)

// RPC says how a source reaches its nodes. Packages evm, bitcoin and stellar all take it, and need
// one http or https URL. If it is invalid, each of the source's methods returns a [ConfigError].
type RPC struct {
	// URLs are nodes of one network. Calls are shared among them and fail over. Errors and logs name
	// them by their order, as "endpoint 1". User info is sent as basic authentication.
	URLs []string

	// Endpoints are further nodes, which need more than a URL.
	Endpoints []Endpoint

	// Network is the [Network.ID] that each node must have: an EVM chain's id in decimal, the hash of
	// a Bitcoin chain's genesis block, or a Stellar network's passphrase. Default: that of the first
	// node to answer.
	Network string

	// Timeout is how long a request may make no progress. It stretches up to twelvefold for a node
	// that proves to be slow. Default: 10 seconds.
	Timeout time.Duration

	// Transport replaces the source's own connection pool.
	Transport http.RoundTripper

	// Logger gets a line for each retry and failover. Default: [slog.Default].
	Logger *slog.Logger

	// OnRequest is told of each HTTP request. It is called concurrently, and must not block.
	OnRequest func(RequestStats)
}

// Endpoint is a node's URL, with the settings that belong to it alone.
type Endpoint struct {
	URL string
	// Header is added to each request, and is as secret as the URL.
	Header http.Header
	// RateLimit caps the calls a second, counting each call of a batch. Default: learned.
	RateLimit float64
}

// RequestStats describes one HTTP request to a node.
type RequestStats struct {
	// Endpoint is the endpoint's position, from 1.
	Endpoint int
	// Calls counts the request's calls by method, and Errors those of them that failed.
	Calls, Errors map[string]int
	// Bytes is the size of the reply, uncompressed.
	Bytes    int
	Duration time.Duration
}
