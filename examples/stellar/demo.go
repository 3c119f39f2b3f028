package main

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/examples/internal/app"
	"github.com/chainsink/chainsink/stellar"
	st "github.com/chainsink/chainsink/stellar/stellartest"
)

const demoQueries = `
	SELECT protocol_id, classification_status AS classification, kind, status, start FROM protocol_statuses ORDER BY 1, 3;
	SELECT protocol_id, left(contract_id, 8) AS contract, complete FROM protocol_contracts ORDER BY 1, 2;
	SELECT left(holder, 8) AS holder, balance, (SELECT count(*) FROM sep41_history WHERE holder IN (sender, recipient)) AS events
	FROM sep41_balances ORDER BY 1`

// demo plays each step as if it were a process of its own, on a built-in chain.
func (x indexer) demo(ctx context.Context, a *app.App) error {
	network := newDemoNetwork()
	node := st.Serve(&network.chain, st.Config{})
	defer node.Close()
	x.source = stellar.NewSource(chainsink.RPC{URLs: []string{node.URL}, Logger: x.config.Logger})
	defer x.source.Close()
	if x.to != nil || x.from != chainsink.Oldest {
		return errors.New("the demo chooses its own ledgers: -from and -to need -rpc")
	}

	// A failure of live ingestion ends whatever waits for it.
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	stopLive := func() {}
	defer func() { stopLive() }()
	startLive := func(release indexer) {
		stopLive()
		running, cancel := context.WithCancel(ctx)
		var live errgroup.Group
		live.Go(func() error {
			if err := release.live(running); running.Err() == nil {
				fail(err)
			}
			return nil
		})
		stopLive = func() { cancel(); _ = live.Wait() }
	}
	scene := func(title, cursor string, act func() error) app.Scene {
		return app.Scene{Title: title, Act: func(ctx context.Context) (uint64, error) {
			if err := act(); err != nil {
				return 0, err
			}
			return network.head, chainsink.WaitFor(ctx, x.config, cursor, network.head)
		}}
	}

	err := a.Play(ctx, nothing{}, demoQueries,
		scene("live: a release that knows no protocol starts at ledger 100, after the token was deployed", x.cursor, func() error {
			network.grow(400, 0)
			old := x
			old.known, old.from = nil, 100
			if err := old.migrate(ctx, 0); err != nil {
				return err
			}
			startLive(old)
			return nil
		}),
		scene("migrate, live and protocol-setup: a new release registers its protocols and classifies the recorded code", x.cursor, func() error {
			if err := x.migrate(ctx, 0); err != nil {
				return err
			}
			startLive(x)
			return x.setUp(ctx)
		}),
		scene("history and current-state -from 2: both backfill while ledgers close, and end when live takes over", x.cursor, func() error {
			early := x
			early.from = 2
			steps, ctx := errgroup.WithContext(ctx)
			steps.Go(func() error { return x.backfillHistory(ctx) })
			steps.Go(func() error { return early.backfillState(ctx) })
			network.grow(10, 80*time.Millisecond)
			return steps.Wait()
		}),
		scene("live alone now keeps every table at the head", x.chosen[0].id+"-"+currentState, func() error {
			network.grow(3, 0)
			return nil
		}),
	)
	if cause := context.Cause(ctx); err != nil && cause != nil {
		return cause
	}
	return err
}

// nothing is the task that runs between scenes, since live ingestion runs by itself.
type nothing struct{}

func (nothing) ID() chainsink.TaskID { return chainsink.TaskID{} }

func (nothing) Step(context.Context) (chainsink.Progress, error) {
	return chainsink.Progress{Finished: true}, nil
}

// demoNetwork has a token, and a counter that also imitates the events of a token.
type demoNetwork struct {
	chain st.Chain
	head  uint64
}

var (
	tokenCode, counterCode = st.WASM(st.Spec(tokenFunctions...)), st.WASM(st.Spec(increment))
	demoToken, demoCounter = st.Contract("token"), st.Contract("counter")
	demoHolders            = []string{st.Account("one"), st.Account("two"), st.Account("three")}
)

func newDemoNetwork() *demoNetwork {
	n := new(demoNetwork)
	n.chain.CloseLedger(st.Upload(tokenCode), st.Deploy(demoToken, tokenCode))
	for _, holder := range demoHolders {
		n.head = uint64(n.chain.CloseLedger(st.Emit(demoToken, st.Int128(10_000), st.Symbol("mint"), st.Address(holder))))
	}
	return n
}

func (n *demoNetwork) grow(ledgers int, pause time.Duration) {
	for range ledgers {
		time.Sleep(pause)
		next := n.head + 1
		transfer := func(token string) st.Action {
			return st.Emit(token, st.Int128(int64(next%3+1)), st.Symbol("transfer"), st.Address(demoHolders[next%3]), st.Address(demoHolders[(next+1)%3]))
		}
		actions := []st.Action{transfer(demoToken)}
		if next == 200 {
			actions = append(actions, st.Upload(counterCode), st.Deploy(demoCounter, counterCode))
		} else if next > 200 {
			actions = append(actions, transfer(demoCounter), st.Emit(demoCounter, st.Uint32(uint32(next-200)), st.Symbol("COUNTER"), st.Symbol("increment")))
		}
		n.head = uint64(n.chain.CloseLedger(actions...))
	}
}
