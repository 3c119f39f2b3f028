// Stellar adds a protocol, such as SEP-41 tokens, to an indexer that is already running.
//
// Each step is a subcommand, meant to be a process of its own: migrate, live, protocol-setup,
// history and current-state. With no arguments it plays them all on a built-in chain.
package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/examples/internal/app"
	"github.com/chainsink/chainsink/stellar"
)

// protocols are those that this release knows.
var protocols = []protocol{sep41, counter}

var errNoRPC = errors.New("this command needs -rpc or $RPC_URL")

// indexer is what the steps share.
type indexer struct {
	config chainsink.Config
	db     *pgxpool.Pool
	source *stellar.Source
	log    *slog.Logger
	// run follows tasks, or converges them if there is a last ledger.
	run func(context.Context, ...chainsink.Task) error

	// known are the release's protocols, and chosen those that a step works on.
	known, chosen []protocol
	// cursor names the index of live ingestion.
	cursor string
	from   uint64
	to     *uint64
	reset  bool
}

func main() {
	a := app.New("stellar")
	x := indexer{known: protocols}
	a.Flags.Func("protocol-id", "the `protocol` to set up or backfill; may repeat (default: all)", x.choose)
	a.Flags.StringVar(&x.cursor, "cursor", "live", "the `name` of live ingestion's cursor")
	a.Flags.Lookup("reset").Usage = "delete what a backfill has written, and start it over"
	steps := a.Flags.Uint("steps", 0, "apply only this many schema migrations, and register no protocol (default: all)")
	passphrase := a.Flags.String("passphrase", "", "refuse a node whose network has another `passphrase`")
	a.Env("db", "DATABASE_URL")
	a.Env("rpc", "RPC_URL")
	a.Env("passphrase", "NETWORK_PASSPHRASE")

	offline := func(step func(indexer, context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			x.config, x.db, x.log, x.run, x.from, x.to = a.Config("stellar"), a.DB, a.Log, a.Run, a.From, a.To
			nodes := a.Nodes(a.RPC...)
			nodes.Network, nodes.Logger = *passphrase, x.config.Logger
			x.source = stellar.NewSource(nodes)
			defer x.source.Close()
			if x.reset = a.TakeReset(); x.reset && a.Chosen() != history && a.Chosen() != currentState {
				return errors.New("-reset is for the commands history and current-state")
			}
			if x.chosen == nil {
				x.chosen = x.known
			}
			return step(x, ctx)
		}
	}
	online := func(step func(indexer, context.Context) error) func(context.Context) error {
		return offline(func(x indexer, ctx context.Context) error {
			if len(a.RPC) == 0 {
				return errNoRPC
			}
			if err := a.Reach(ctx, "the node", func(ctx context.Context) error {
				_, err := x.source.Network(ctx)
				return err
			}); err != nil {
				return err
			}
			return step(x, ctx)
		})
	}

	a.Command("migrate", "migrate the schema and register the protocols",
		offline(func(x indexer, ctx context.Context) error { return x.migrate(ctx, *steps) }))
	a.Command("live", "follow the head, record and classify code, and take backfills over", online(indexer.live))
	a.Command("protocol-setup", "classify the code that was recorded before the protocol was known", online(indexer.setUp))
	a.Command("history", "backfill history from live ingestion's first ledger, until live takes over", online(indexer.backfillHistory))
	a.Command("current-state", "backfill current state from the ledger -from, until live takes over", online(indexer.backfillState))
	a.Command("status", "show how far each protocol has come", offline(indexer.status))
	a.Main(func(ctx context.Context) error {
		if len(a.RPC) == 0 {
			return offline(func(x indexer, ctx context.Context) error { return x.demo(ctx, a) })(ctx)
		}
		return online(indexer.everything)(ctx)
	})
}
