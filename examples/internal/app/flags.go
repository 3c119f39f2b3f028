package app

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/chainsink/chainsink"
)

type command struct {
	name, summary string
	run           func(context.Context) error
}

// Command adds a subcommand. All commands share the flags, which may stand on either side of the name.
func (a *App) Command(name, summary string, run func(ctx context.Context) error) {
	a.commands = append(a.commands, command{name, summary, run})
}

// Chosen returns the name of the subcommand that runs, or "".
func (a *App) Chosen() string { return a.chosen }

// Env makes an environment variable the default of a flag.
func (a *App) Env(flag, variable string) {
	a.env[flag] = variable
	a.Flags.Lookup(flag).Usage += " (or $" + variable + ")"
}

func (a *App) defineFlags() {
	// These two take any value, because the flag package would repeat a refused one, secrets and all.
	a.Flags.Func("rpc", "the node's `URL`; may repeat (default: play a demo on a built-in chain)", func(url string) error {
		a.RPC = append(a.RPC, url)
		return nil
	})
	a.Flags.StringVar(&a.dbURL, "db", "", "the database's `URL` (default: an embedded PostgreSQL)")

	a.Flags.Func("from", "the first `block`, or latest (default: the oldest that the node keeps)", func(s string) (err error) {
		if s == "latest" {
			a.From = chainsink.Latest
			return nil
		}
		a.From, err = parseHeight(s)
		return err
	})
	a.Flags.Func("to", "the last `block` (default: follow the head until interrupted)", func(s string) error {
		height, err := parseHeight(s)
		a.To = &height
		return err
	})
	a.Flags.BoolVar(&a.reset, "reset", false, "delete what was indexed, and start over with these flags")
	a.Flags.StringVar(&a.address, "listen", "", "serve /, /status, /healthz, /readyz and /metrics at this `address`, such as 127.0.0.1:8080")
	a.Flags.TextVar(&a.level, "log-level", new(slog.LevelVar), "the least `level` to log: debug, info, warn or error")
}

func parseHeight(s string) (uint64, error) {
	height, err := strconv.ParseUint(s, 10, 62)
	if err != nil {
		return 0, errors.New("it is not a block number")
	}
	return height, nil
}

// parse returns the subcommand that args name, or else run.
func (a *App) parse(args []string, run func(context.Context) error) (func(context.Context) error, error) {
	a.Flags.SetOutput(io.Discard)
	if err := a.Flags.Parse(args); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(a.commands, func(c command) bool { return c.name == a.Flags.Arg(0) }); i >= 0 {
		run, a.chosen = a.commands[i].run, a.commands[i].name
		if err := a.Flags.Parse(a.Flags.Args()[1:]); err != nil {
			return nil, err
		}
	}
	if err := a.applyEnv(); err != nil {
		return nil, err
	}
	switch {
	case run == nil:
		var names []string
		for _, c := range a.commands {
			names = append(names, c.name)
		}
		return nil, fmt.Errorf("name one of the commands %s", strings.Join(names, ", "))
	case a.Flags.NArg() > 0: // it may be a URL, so it is not shown
		return nil, fmt.Errorf("argument %d is neither a flag nor a command: see -help", len(args)-a.Flags.NArg()+1)
	case slices.Contains(a.RPC, ""):
		return nil, errors.New("-rpc is empty")
	case a.given("db") && a.dbURL == "":
		return nil, errors.New("-db is empty")
	case a.To != nil && a.From < chainsink.Oldest && *a.To < a.From:
		return nil, fmt.Errorf("-to %d is below -from %d", *a.To, a.From)
	}
	return run, nil
}

func (a *App) applyEnv() error {
	for name, variable := range a.env {
		if value := os.Getenv(variable); value != "" && !a.given(name) {
			if err := a.Flags.Set(name, value); err != nil {
				return fmt.Errorf("invalid $%s: %w", variable, err)
			}
		}
	}
	return nil
}

func (a *App) given(name string) (given bool) {
	a.Flags.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	return given
}

func (a *App) usage(out io.Writer) {
	if len(a.commands) == 0 {
		fmt.Fprintf(out, "Usage: %s [flags]\n", a.Flags.Name())
	} else {
		fmt.Fprintf(out, "Usage: %s [command] [flags]\n\nCommands:\n", a.Flags.Name())
	}
	for _, c := range a.commands {
		fmt.Fprintf(out, "  %s\n    \t%s\n", c.name, c.summary)
	}
	fmt.Fprint(out, "\nFlags:\n")
	a.Flags.SetOutput(out)
	a.Flags.PrintDefaults()
}
