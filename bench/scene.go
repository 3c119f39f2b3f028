package main

import (
	"context"
	"fmt"
	"hash/fnv"
	"os"
	"runtime"
	"time"

	"github.com/jackc/pgx/v5"
)

// A scene is one run of a feature at one size, with a database of its own.
type scene struct {
	*generator
	featureRun
	size int
	seed uint64
	db   *database

	// job is given to the host when it starts, in the first converge.
	job  hostJob
	host *hostProcess
	// want has what each query must return.
	want     map[string]digest
	releases []func()
}

// runFeature takes turns between the sizes, so that a drift in the machine's speed meets both.
func runFeature(ctx context.Context, f feature, server *postgres, report *report) error {
	for range report.Repetitions {
		for _, times := range []int{1, growth} {
			run, err := f.measure(ctx, server, report.options, times)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if err != nil {
				run = featureRun{Feature: f.name, Times: times, Error: err.Error()}
			}
			fmt.Fprintln(os.Stderr, run)
			report.Features = append(report.Features, run)
		}
	}
	return nil
}

func (f feature) measure(ctx context.Context, server *postgres, opts options, times int) (featureRun, error) {
	s := &scene{
		generator: newGenerator(opts.Seed), featureRun: featureRun{Feature: f.name, Times: times},
		size: times * opts.scaled(f.size), seed: opts.Seed, want: map[string]digest{},
	}
	err := server.withDatabase(ctx, func(db *database) error {
		ctx, cancel := context.WithTimeout(ctx, opts.timeout)
		defer cancel()
		defer s.release()
		s.db, s.job = db, hostJob{Feature: f.name, DatabaseURL: db.url}
		return f.play(ctx, s)
	})
	return s.featureRun, err
}

func (s *scene) release() {
	if s.host != nil {
		s.host.stop()
	}
	for _, release := range s.releases {
		release()
	}
}

// prepare has the host converge without counting it.
func (s *scene) prepare(ctx context.Context) error {
	_, err := s.round(ctx)
	return err
}

// converge has the host converge, and adds that to the measurement.
func (s *scene) converge(ctx context.Context) error {
	used, err := s.round(ctx)
	s.Seconds += used.Seconds
	s.AllocatedBytes += used.AllocatedBytes
	s.PeakMiB = used.PeakMiB
	return err
}

func (s *scene) round(ctx context.Context) (_ usage, err error) {
	if s.host == nil {
		runtime.GC() // so that no collection of the chain falls into the run
		if s.host, err = startHost(ctx, s.job); err != nil {
			return usage{}, err
		}
	}
	return s.host.converge()
}

// A digest stands for lines in any order.
type digest struct{ lines, sum uint64 }

func (d digest) add(line []byte) digest {
	hash := fnv.New64a()
	hash.Write(line)
	return digest{d.lines + 1, d.sum + hash.Sum64()}
}

// expect adds a line to those that the query must return, as its one column.
func (s *scene) expect(query, format string, args ...any) {
	s.want[query] = s.want[query].add(fmt.Appendf(nil, format, args...))
}

// check compares every row with what is expected.
func (s *scene) check(ctx context.Context) error {
	for query, want := range s.want {
		var have digest
		var line []byte
		rows, _ := s.db.Query(ctx, query)
		if _, err := pgx.ForEachRow(rows, []any{&line}, func() error {
			have = have.add(line)
			return nil
		}); err != nil {
			return err
		}
		if have != want {
			return fmt.Errorf("the %d rows of %q are not the %d of the chain", have.lines, query, want.lines)
		}
	}
	return nil
}

// A stage is a part of a scene.
type stage func(context.Context) error

// inTurn runs the stages until one fails.
func inTurn(ctx context.Context, stages ...stage) error {
	for _, stage := range stages {
		if err := stage(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *scene) exec(sql string) stage {
	return func(ctx context.Context) error {
		_, err := s.db.Exec(ctx, sql)
		return err
	}
}

// timed adds the time of the stages to seconds.
func timed(seconds *float64, stages ...stage) stage {
	return func(ctx context.Context) error {
		start := time.Now()
		err := inTurn(ctx, stages...)
		*seconds += time.Since(start).Seconds()
		return err
	}
}
