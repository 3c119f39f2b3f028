// Package app is the set-up that the examples share: flags, logging, the database, progress and
// the exit status. It knows no chain.
package app

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/promsink"
	"github.com/chainsink/chainsink/status"
)

// App is one run of an example. All but Flags and Before are set by the time that the example's function runs.
type App struct {
	// Flags has the shared flags, and takes the example's own.
	Flags *flag.FlagSet

	// Before, if set, runs when the flags are read and no database is open yet. If it is done, the
	// program ends there.
	Before func() (done bool, err error)

	// RPC is the nodes' URLs. If there is none, the example plays its demo.
	RPC []string
	// From and To are the start and stop for each index.
	From uint64
	To   *uint64

	DB  *pgxpool.Pool
	Log *slog.Logger

	dbURL    string
	level    slog.LevelVar     // of Log
	env      map[string]string // by flag
	commands []command
	chosen   string
	schema   string // the library's
	console  *console
	cleanup  []func()
	warnings []func() // that wait for Log

	reset, resetTaken bool
	wasReset          map[[2]string]bool // by chain and index

	// monitor and metrics are nil without an address to listen on.
	address string
	monitor *status.Monitor
	metrics *promsink.Metrics
}

// New returns an app with the shared flags. name is the example's directory.
func New(name string) *App {
	a := &App{Flags: flag.NewFlagSet(name, flag.ContinueOnError), From: chainsink.Oldest, env: map[string]string{}}
	a.wasReset = map[[2]string]bool{}
	a.defineFlags()
	return a
}

// Main reads the command line, opens the database, calls run or the subcommand that was named,
// and exits. With subcommands run may be nil, and then one must be named.
func (a *App) Main(run func(ctx context.Context) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(a.main(ctx, os.Args[1:], os.Stderr, run))
}

// main returns the exit status: 2 for a bad command line, and 1 for any other failure.
func (a *App) main(ctx context.Context, args []string, out *os.File, run func(context.Context) error) int {
	fail := func(status int, err error) int {
		fmt.Fprintf(out, "%s: %s\n", a.Flags.Name(), strings.Join(strings.Fields(err.Error()), " "))
		return status
	}
	run, err := a.parse(args, run)
	if errors.Is(err, flag.ErrHelp) {
		a.usage(out)
		return 0
	} else if err != nil {
		return fail(2, err)
	}

	a.console = newConsole(out, a.level.Level())
	a.Log = slog.New(slog.NewTextHandler(a.console, &slog.HandlerOptions{Level: &a.level}))
	for _, warn := range a.warnings {
		warn()
	}
	if a.Before != nil {
		if done, err := a.Before(); err != nil {
			return fail(1, err)
		} else if done {
			return 0
		}
	}
	if err = a.listen(ctx); err == nil {
		err = a.openDatabase(ctx)
	}
	if err == nil {
		err = run(ctx)
	}
	interrupted := ctx.Err() != nil
	a.console.close()
	for _, clean := range slices.Backward(a.cleanup) {
		clean()
	}
	switch {
	case err == nil:
		return 0
	case !interrupted:
		return fail(1, a.suggestReset(err))
	case a.To != nil: // a script must not take this for a finished job
		return fail(1, fmt.Errorf("interrupted before block %d was committed", *a.To))
	}
	return 0
}

// Warn logs a warning. Unlike Log, it can be used while the flags are read.
func (a *App) Warn(message string, args ...any) {
	if a.Log == nil {
		a.warnings = append(a.warnings, func() { a.Warn(message, args...) })
		return
	}
	a.Log.Warn(message, args...)
}

// Defer has clean called before the program exits, and before what was deferred earlier.
func (a *App) Defer(clean func()) { a.cleanup = append(a.cleanup, clean) }

// Config returns the settings for the chain of that name.
func (a *App) Config(chain string) chainsink.Config {
	return chainsink.Config{Name: chain, DB: a.DB, Schema: a.schema, Logger: a.console.libraryLog, OnEvent: a.onEvent}
}

// Nodes returns the settings for a source that reads these URLs.
func (a *App) Nodes(urls ...string) chainsink.RPC {
	nodes := chainsink.RPC{URLs: urls, Logger: a.Log}
	if a.metrics != nil {
		nodes.OnRequest = a.metrics.OnRequest("rpc")
	}
	return nodes
}

// onEvent passes each event to all that watch the tasks.
func (a *App) onEvent(event chainsink.Event) {
	a.console.onEvent(event)
	if a.monitor != nil {
		a.monitor.OnEvent(event)
		a.metrics.OnEvent(event)
	}
}
