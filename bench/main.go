// Command bench times the erc20 example, and any other indexers that it is given, on generated
// chains, and then the library's other features. It checks the rows that they write. See
// docs/benchmarks.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// options are the command's flags.
type options struct {
	Seed        uint64  `json:"seed"`
	Scale       float64 `json:"scale"`
	Repetitions int     `json:"repetitions"`

	workloads []workload
	features  []feature
	peers     []*contender
	timeout   time.Duration
	jsonPath  string
}

// scaled returns n at the chosen scale, and at least 1.
func (o options) scaled(n int) int { return max(1, int(float64(n)*o.Scale)) }

func main() {
	actAsHost()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	opts, err := parseFlags(flag.CommandLine, os.Args[1:])
	if err == nil {
		err = benchmark(ctx, opts)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags(flags *flag.FlagSet, args []string) (options, error) {
	var opts options
	flags.Func("workloads", "comma-separated `names`, or all: "+strings.Join(workloadNames(), ", "), func(list string) (err error) {
		opts.workloads, err = findWorkloads(list)
		return err
	})
	flags.Func("features", "comma-separated `names`, or all: "+strings.Join(featureNames(), ", "), func(list string) (err error) {
		opts.features, err = findFeatures(list)
		return err
	})
	flags.Uint64Var(&opts.Seed, "seed", 1, "seed of the generated chains")
	flags.Float64Var(&opts.Scale, "scale", 1, "multiplies the number of blocks")
	flags.IntVar(&opts.Repetitions, "repeat", 1, "runs of each indexer on each workload; the table shows the median run")
	flags.DurationVar(&opts.timeout, "timeout", 15*time.Minute, "limit on one run")
	flags.StringVar(&opts.jsonPath, "json", "", "also write every run to this `file`")
	flags.Func("peer", "another indexer, as `NAME[:LAYOUT][@WORKLOADS]=COMMAND`; may repeat", opts.addPeer)
	flags.Func("env", "settings of an earlier -peer, as `NAME[@WORKLOADS]=KEY=VALUE ...`; may repeat", opts.addEnv)
	switch err := flags.Parse(args); {
	case err != nil:
		return opts, err
	case flags.NArg() > 0:
		return opts, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case !(opts.Scale > 0) || opts.Repetitions < 1 || opts.timeout <= 0:
		return opts, errors.New("-scale, -repeat and -timeout must be above zero")
	case opts.workloads == nil && opts.features == nil:
		opts.workloads, opts.features = workloads, features
	}
	return opts, nil
}

func benchmark(ctx context.Context, opts options) error {
	if opts.jsonPath != "" { // Find a bad path now, and leave an earlier report until this one is done.
		file, err := os.OpenFile(opts.jsonPath, os.O_WRONLY|os.O_CREATE, 0o644)
		if err != nil {
			return fmt.Errorf("-json: %w", err)
		}
		_ = file.Close()
	}
	dir, err := os.MkdirTemp("", "chainsink-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	subject, err := build(ctx, dir, subjectName, "examples/erc20")
	if err != nil {
		return err
	}
	ceiling, err := build(ctx, dir, ceilingName, "bench/bareloop")
	if err != nil {
		return err
	}
	ceiling.only = []workload{{name: "dense"}}
	opts.peers = append(opts.peers, ceiling)
	decoded, err := build(ctx, dir, decodedLayout, "bench/decoded")
	if err != nil {
		return err
	}
	for _, name := range []string{typedName, tableName} {
		command := []string{decoded.command[0], name}
		opts.peers = append(opts.peers, &contender{name: name, layout: layouts[decodedLayout], command: command, only: ceiling.only})
	}
	server, err := startPostgres(ctx)
	if err != nil {
		return err
	}
	defer server.Close()

	report := &report{options: opts, Go: runtime.Version(), CPUs: runtime.NumCPU(), Postgres: server.version}
	for _, w := range opts.workloads {
		contenders := []*contender{subject}
		for _, peer := range opts.peers {
			if peer.enters(w) {
				contenders = append(contenders, peer)
			}
		}
		if err = runWorkload(ctx, w, contenders, server, report); err != nil {
			break
		}
	}
	for _, f := range opts.features {
		if err == nil {
			err = runFeature(ctx, f, server, report)
		}
	}
	return errors.Join(err, report.publish(os.Stdout))
}

// runWorkload lets the contenders take turns, so that a drift in the machine's speed meets them all.
func runWorkload(ctx context.Context, w workload, contenders []*contender, server *postgres, report *report) error {
	trial, release, err := w.prepare(report.options)
	if err != nil {
		return fmt.Errorf("prepare %s: %w", w.name, err)
	}
	defer release()
	for range report.Repetitions {
		for _, c := range contenders {
			result := result{Workload: w.name, Indexer: c.name}
			err := server.withDatabase(ctx, func(db *database) (err error) {
				ctx, cancel := context.WithTimeout(ctx, report.timeout)
				defer cancel()
				runtime.GC() // so that no collection of the chain falls into the run
				result.measurement, err = trial(ctx, &run{contender: c, workload: w.name, db: db})
				return err
			})
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if err != nil {
				result.measurement, result.Error = measurement{}, err.Error()
			}
			fmt.Fprintln(os.Stderr, result)
			report.Results = append(report.Results, result)
		}
	}
	return nil
}
