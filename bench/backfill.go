package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/jackc/pgx/v5"
)

// backfill is a workload that indexes a finished chain from block 1 to its end.
type backfill struct {
	chain    shape
	node     evmtest.Config
	balances bool
	// renderOnDemand is for a chain whose replies would not fit in memory. Its time means little.
	renderOnDemand bool
	// stall blocks writes to the transfers for this long, as soon as there are some.
	stall time.Duration
}

func (b backfill) prepare(opts options) (trial, func(), error) {
	g := newGenerator(opts.Seed)
	b.chain(g, opts)
	node, err := evmtest.Serve(g.chain, b.node)
	if err != nil {
		return nil, nil, err
	}
	if !b.renderOnDemand {
		node.Prerender()
	}
	return func(ctx context.Context, r *run) (measurement, error) { return b.measure(ctx, r, g, node) }, node.Close, nil
}

func (b backfill) measure(ctx context.Context, r *run, g *generator, node *evmtest.Node) (m measurement, err error) {
	var firstRequest atomic.Pointer[time.Time]
	node.Configure(func(c *evmtest.Config) {
		// Unlike the hook, this is called before the node's latency.
		c.Fault = func([]evmtest.Call) evmtest.Fault {
			firstRequest.CompareAndSwap(nil, new(time.Now()))
			return evmtest.FaultNone
		}
	})
	callsBefore, requestsBefore := node.Calls(), node.Requests()

	p, err := r.start(job{rpcURL: node.URL, last: g.chain.Head().Number, balances: b.balances})
	if err != nil {
		return m, err
	}
	defer p.stop()
	if b.stall > 0 {
		if err := stallWrites(ctx, r, p, b.stall); err != nil {
			return m, err
		}
	}
	if r.isSubject() {
		err = p.await(ctx, idlePoll, func() (bool, error) { return p.exited() && p.err == nil, nil })
	} else {
		err = r.awaitChain(ctx, p, g) // some peers stay up after their last block
	}
	if err != nil {
		return m, err
	}
	m = measurement{Events: g.events, Calls: node.Calls() - callsBefore, Requests: node.Requests() - requestsBefore}
	p.stop()
	p.addUsage(&m)

	if err := r.check(ctx, g.chain, b.balances); err != nil {
		return m, err
	}
	end, err := r.lastCommit(ctx, r.layout.transfersTable)
	if err != nil {
		return m, err
	}
	if b.balances {
		balancesEnd, err := r.lastCommit(ctx, r.layout.balancesTable)
		if err != nil {
			return m, err
		}
		end = later(end, balancesEnd)
	}
	start := firstRequest.Load()
	if start == nil {
		return m, errors.New("the node got no HTTP request")
	}
	m.Seconds = end.Sub(*start).Seconds()
	return m, nil
}

// stallWrites stands in for a slow destination, by holding a lock that its writes wait for.
func stallWrites(ctx context.Context, r *run, p *process, stall time.Duration) error {
	table := r.layout.transfersTable
	if err := p.await(ctx, 10*time.Millisecond, func() (bool, error) { return r.db.exists(ctx, table) }); err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, r.db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "LOCK TABLE "+table+" IN SHARE MODE"); err != nil {
			return err
		}
		return sleep(ctx, stall)
	})
}
