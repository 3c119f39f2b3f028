package jsonrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/chainsink/chainsink"
)

const (
	// An endpoint is set aside for minRest, and for twice as long each time that it fails again.
	minRest = time.Second
	maxRest = time.Minute

	// identifyGrace is how long Network waits for the other endpoints once one has answered.
	identifyGrace = 2 * time.Second
)

// health is what the client knows of an endpoint. Client.mu guards it.
type health struct {
	identified bool
	busy       int
	rest       time.Duration
	restUntil  time.Time
}

// networkError reports endpoints on different networks, which no failover may hide.
type networkError struct{ error }

func (e networkError) Unwrap() error { return e.error }

func wrongNetwork(err error) error { return chainsink.Permanent(networkError{err}) }

// Get is [Client.Do] for work that has a result.
func Get[V any](ctx context.Context, c *Client, work func(*Endpoint) (V, error)) (value V, err error) {
	err = c.Do(ctx, func(e *Endpoint) (err error) {
		value, err = work(e)
		return err
	})
	return value, err
}

// Do runs work on the least busy endpoint and, while it fails, on each of the others. An endpoint
// that fails where another succeeds is set aside for a while.
func (c *Client) Do(ctx context.Context, work func(*Endpoint) error) error {
	if c.err != nil {
		return c.err
	}
	order := c.order()
	var errs []error
	for _, endpoint := range order {
		err := c.run(ctx, endpoint, work)
		if err == nil {
			for i, err := range errs {
				c.setAside(order[i], err)
			}
			c.restore(endpoint)
			return nil
		}
		if ctx.Err() != nil || errors.As(err, new(networkError)) {
			return err
		}
		errs = append(errs, err)
	}
	return mostHopeful(errs)
}

// Highest returns the head of the chain as head reports it. If the chosen endpoint is below the
// last result, the others are asked too, and those behind the best are set aside.
func (c *Client) Highest(ctx context.Context, head func(*Endpoint) (chainsink.Header, error)) (chainsink.Header, error) {
	var best chainsink.Header
	var leader *Endpoint
	err := c.Do(ctx, func(e *Endpoint) (err error) {
		best, err = head(e)
		leader = e
		return err
	})
	if err != nil {
		return chainsink.Header{}, err
	}
	c.mu.Lock()
	last := c.head
	c.mu.Unlock()

	first := leader
	for _, other := range c.order() {
		if best.Height >= last || other == first || c.resting(other) {
			continue
		}
		err := c.run(ctx, other, func(e *Endpoint) error {
			header, err := head(e)
			if err == nil && header.Height > best.Height {
				c.setAside(leader, fmt.Errorf("it is %d blocks behind %s", header.Height-best.Height, e))
				best, leader = header, e
			}
			return err
		})
		if err != nil && ctx.Err() == nil {
			c.setAside(other, err)
		}
	}
	c.mu.Lock()
	c.head = best.Height
	c.mu.Unlock()
	return best, nil
}

// Lowest returns the lowest block that oldest reports for any endpoint that answers.
func (c *Client) Lowest(ctx context.Context, oldest func(*Endpoint) (chainsink.Header, error)) (chainsink.Header, error) {
	if c.err != nil {
		return chainsink.Header{}, c.err
	}
	var found []chainsink.Header
	errs := make([]error, len(c.endpoints))
	for i, endpoint := range c.endpoints {
		errs[i] = c.run(ctx, endpoint, func(e *Endpoint) error {
			header, err := oldest(e)
			if err == nil {
				found = append(found, header)
			}
			return err
		})
	}
	if err := cmp.Or(ctx.Err(), c.verdict(errs)); err != nil {
		return chainsink.Header{}, err
	}
	return slices.MinFunc(found, func(a, b chainsink.Header) int { return cmp.Compare(a.Height, b.Height) }), nil
}

// Network returns what [Protocol.Identify] says of the endpoints, and a permanent error if they
// differ. One that does not answer now is checked before its first use.
func (c *Client) Network(ctx context.Context) (string, error) {
	if c.err != nil {
		return "", c.err
	}
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	grace := time.AfterFunc(time.Hour, cancel)
	defer grace.Stop()

	errs := make([]error, len(c.endpoints))
	var group sync.WaitGroup
	for i, endpoint := range c.endpoints {
		group.Go(func() {
			if errs[i] = c.identify(asking, endpoint); errs[i] == nil {
				grace.Reset(identifyGrace)
			}
		})
	}
	group.Wait()

	if err := c.verdict(errs); err != nil {
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.network, nil
}

// verdict takes one outcome for each endpoint. If some succeeded, it sets the others aside.
func (c *Client) verdict(errs []error) error {
	for _, err := range errs {
		if errors.As(err, new(networkError)) {
			return err
		}
	}
	if !slices.Contains(errs, nil) {
		return mostHopeful(errs)
	}
	for i, err := range errs {
		if err != nil {
			c.setAside(c.endpoints[i], err)
		}
	}
	return nil
}

func (c *Client) identify(ctx context.Context, e *Endpoint) error {
	network, err := c.protocol.Identify(ctx, e)
	if err != nil {
		return err
	}
	if want := c.config.Network; want != "" && network != want {
		return wrongNetwork(invalid("Network", fmt.Errorf("it is %q, but %s is on the network %.200q", want, e, network)))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.identifier == nil {
		c.network, c.identifier = network, e
	}
	e.health.identified = network == c.network
	if !e.health.identified {
		return wrongNetwork(fmt.Errorf(
			"%s is on network %s, but %s gave network %s: every URL must be a node of the same chain",
			e, network, c.identifier, c.network))
	}
	return nil
}

func (c *Client) run(ctx context.Context, e *Endpoint, work func(*Endpoint) error) (err error) {
	c.mu.Lock()
	e.health.busy++
	identified := e.health.identified || c.protocol.Identify == nil
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		e.health.busy--
		if errors.Is(err, ErrUnavailable) {
			e.health.identified = false // Another node may come up at its address.
		}
	}()
	if !identified {
		if err := c.identify(ctx, e); err != nil {
			return err
		}
	}
	return work(e)
}

// order returns the endpoints from the most to the least fit for the next piece of work.
func (c *Client) order() []*Endpoint {
	c.mu.Lock()
	defer c.mu.Unlock()
	order := slices.Concat(c.endpoints[c.turn:], c.endpoints[:c.turn])
	c.turn = (c.turn + 1) % len(order)
	now := time.Now()
	slices.SortStableFunc(order, func(a, b *Endpoint) int {
		return cmp.Or(
			cmp.Compare(max(a.health.restUntil.Sub(now), 0), max(b.health.restUntil.Sub(now), 0)),
			cmp.Compare(a.health.busy, b.health.busy))
	})
	return order
}

func (c *Client) resting(e *Endpoint) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Now().Before(e.health.restUntil)
}

func (c *Client) setAside(e *Endpoint, why error) {
	c.mu.Lock()
	now := time.Now()
	if now.Before(e.health.restUntil) {
		c.mu.Unlock()
		return
	}
	if now.Sub(e.health.restUntil) > maxRest {
		e.health.rest = 0
	}
	rest := min(max(2*e.health.rest, minRest), maxRest)
	e.health.rest, e.health.restUntil = rest, now.Add(rest)
	c.mu.Unlock()
	c.config.Logger.Warn("setting an endpoint aside", "endpoint", e.index+1, "for", rest, "error", why)
}

// restore ends the rest of an endpoint that has just served. Its next rest is still a longer one.
func (c *Client) restore(e *Endpoint) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := time.Now(); now.Before(e.health.restUntil) {
		e.health.restUntil = now
	}
}

// mostHopeful picks the error to report when every endpoint failed. It prefers one that may pass,
// so that a pruned node does not end a run while the archive node is merely down.
func mostHopeful(errs []error) error {
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, chainsink.ErrNotReached) }); i >= 0 {
		return errs[i]
	}
	return errs[max(0, slices.IndexFunc(errs, func(err error) bool { return !chainsink.IsPermanent(err) }))]
}
