package main

import (
	"context"
	"errors"
	"math/big"
	"slices"
	"sync/atomic"
	"time"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/sync/errgroup"
)

const (
	headHistory   = 100 // blocks that are there at the start
	headTransfers = 10  // in each block
	// visibilityPoll is the resolution of a latency.
	visibilityPoll = time.Millisecond
)

// cadence says how blocks arrive.
type cadence struct {
	shortest, longest time.Duration
	warmUp, measured  int // blocks
}

// follower is a contender that follows a growing chain.
type follower struct {
	*run
	cadence
	generator *generator
	node      *evmtest.Node
	process   *process
	polls     atomic.Int64
}

// follow starts a node and the contender, and returns when that has caught up.
func follow(ctx context.Context, r *run, g *generator, c cadence, websocket bool) (_ *follower, err error) {
	f := &follower{run: r, cadence: c, generator: g}
	f.node, err = evmtest.Serve(g.chain, evmtest.Config{Hook: func(call evmtest.Call) *evmtest.Reply {
		latest := call.Method == "eth_getBlockByNumber" && len(call.Params) > 0 && string(call.Params[0]) == `"latest"`
		if latest || call.Method == "eth_blockNumber" {
			f.polls.Add(1)
		}
		return nil
	}})
	if err != nil {
		return nil, err
	}
	f.node.Prerender()
	j := job{rpcURL: f.node.URL}
	if websocket {
		j.headsURL = f.node.WebsocketURL
	}
	if f.process, err = r.start(j); err != nil {
		f.node.Close()
		return nil, err
	}
	if err := r.awaitChain(ctx, f.process, g); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *follower) close() {
	f.process.stop()
	f.node.Close()
}

// latencies mines blocks while more holds, and returns how long each took to become visible. Blocks
// keep their schedule whether or not the contender keeps up.
func (f *follower) latencies(ctx context.Context, more func(mined int) (bool, error)) ([]time.Duration, error) {
	type arrival struct {
		block *evmtest.Block
		time  time.Time
	}
	arrivals := make(chan arrival, 1024)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(arrivals)
		for mined := 0; ; mined++ {
			logs := f.generator.transfers(headTransfers)
			pause := f.shortest + time.Duration(f.generator.Int64N(int64(f.longest-f.shortest)+1))
			if ok, err := more(mined); !ok {
				return err
			}
			now := time.Now()
			arrivals <- arrival{f.generator.mine(logs), now}
			if err := sleep(ctx, pause); err != nil {
				return err
			}
		}
	})
	var latencies []time.Duration
	group.Go(func() error {
		for a := range arrivals {
			if err := f.process.await(ctx, visibilityPoll, func() (bool, error) { return f.hasBlock(ctx, a.block) }); err != nil {
				return err
			}
			latencies = append(latencies, time.Since(a.time))
		}
		return nil
	})
	err := group.Wait()
	return latencies, err
}

// sample measures the blocks that are mined while more holds.
func (f *follower) sample(ctx context.Context, more func(mined int) (bool, error)) (measurement, error) {
	calls, requests, polls := f.node.Calls(), f.node.Requests(), f.polls.Load()
	latencies, err := f.latencies(ctx, more)
	if err != nil {
		return measurement{}, err
	}
	if len(latencies) == 0 {
		return measurement{}, errors.New("no block was measured; raise -scale")
	}
	var total time.Duration
	for _, latency := range latencies {
		total += latency
	}
	blocks := len(latencies)
	return measurement{
		Blocks:        blocks,
		MeanMillis:    total.Seconds() * 1000 / float64(blocks),
		WorstMillis:   slices.Max(latencies).Seconds() * 1000,
		PollsPerBlock: float64(f.polls.Load()-polls) / float64(blocks),
		Calls:         f.node.Calls() - calls,
		Requests:      f.node.Requests() - requests,
	}, nil
}

// steadyState lets the contender learn the cadence, and then measures it.
func (f *follower) steadyState(ctx context.Context, opts options) (measurement, error) {
	if _, err := f.latencies(ctx, func(mined int) (bool, error) { return mined < f.warmUp, nil }); err != nil {
		return measurement{}, err
	}
	return f.sample(ctx, func(mined int) (bool, error) { return mined < opts.scaled(f.measured), nil })
}

// following is a workload that measures how soon a new block's rows can be read.
type following struct {
	cadence   cadence
	websocket bool
}

func (w following) prepare(opts options) (trial, func(), error) {
	return func(ctx context.Context, r *run) (measurement, error) {
		g := newGenerator(opts.Seed)
		for range headHistory {
			g.mine(g.transfers(headTransfers))
		}
		f, err := follow(ctx, r, g, w.cadence, w.websocket)
		if err != nil {
			return measurement{}, err
		}
		defer f.close()
		m, err := f.steadyState(ctx, opts)
		if err != nil {
			return m, err
		}
		f.process.stop()
		f.process.addUsage(&m)
		return m, r.check(ctx, g.chain, false)
	}, func() {}, nil
}

// prepareHeadBesideBackfill measures the transfers' usual latency, restarts the subject with balances
// added, and measures it again for as long as those are being backfilled.
func prepareHeadBesideBackfill(opts options) (trial, func(), error) {
	return func(ctx context.Context, r *run) (measurement, error) {
		g := newGenerator(opts.Seed)
		dense(3)(g, opts) // one dense chain would be backfilled within a few blocks
		f, err := follow(ctx, r, g, quickBlocks, false)
		if err != nil {
			return measurement{}, err
		}
		defer f.close()
		historyEnd := f.mineMarker(ctx, 1)
		usual, err := f.steadyState(ctx, opts)
		if err != nil {
			return usual, err
		}

		f.process.stop()
		restarted, err := r.start(job{rpcURL: f.node.URL, balances: true})
		if err != nil {
			return usual, err
		}
		f.process = restarted
		begun := func() (bool, error) { return r.db.exists(ctx, r.layout.balancesTable) }
		if err := restarted.await(ctx, 10*time.Millisecond, begun); err != nil {
			return usual, err
		}
		m, err := f.sample(ctx, func(int) (bool, error) {
			ended, err := historyEnd()
			return !ended && err == nil, err
		})
		if err != nil {
			return m, err
		}
		m.UsualMillis = usual.MeanMillis

		if err := restarted.await(ctx, idlePoll, f.mineMarker(ctx, 2)); err != nil {
			return m, err
		}
		if err := r.awaitChain(ctx, restarted, g); err != nil {
			return m, err
		}
		restarted.stop()
		restarted.addUsage(&m)
		return m, r.check(ctx, g.chain, true)
	}, func() {}, nil
}

// mineMarker mines a transfer to a new address, and returns a test of whether the subject's balances
// have reached it.
func (f *follower) mineMarker(ctx context.Context, id byte) func() (bool, error) {
	marker := common.Address{id}
	f.generator.mine([]evmtest.Log{evmtest.Transfer(token, f.generator.holder(), marker, big.NewInt(1))})
	return func() (bool, error) {
		return f.db.exists(ctx, f.layout.balancesTable+" WHERE token = $1 AND holder = $2", token[:], marker[:])
	}
}
