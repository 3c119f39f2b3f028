package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime/metrics"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
)

// hostVariable holds a hostJob, and makes this program a feature's host. A process of its own keeps
// the chain and the node out of the host's memory.
const hostVariable = "CHAINSINK_BENCH_HOST"

type hostJob struct {
	Feature, DatabaseURL string
	// NodeURLs has one node for each chain, and Stops the last block to index on it.
	NodeURLs []string
	Stops    []uint64
}

// usage is what one Converge took. The peak is that of the process so far.
type usage struct {
	Seconds        float64 `json:"seconds"`
	AllocatedBytes uint64  `json:"allocated_bytes,omitzero"`
	PeakMiB        float64 `json:"peak_mib,omitzero"`
}

// hostProcess is the benchmark's end of a host, which answers each byte with a usage.
type hostProcess struct {
	cmd     *exec.Cmd
	in      io.WriteCloser
	out     *json.Decoder
	lastLog tail
}

func startHost(ctx context.Context, job hostJob) (*hostProcess, error) {
	self, selfErr := os.Executable()
	text, jobErr := json.Marshal(job)
	p := &hostProcess{cmd: exec.CommandContext(ctx, self)}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), hostVariable+"="+string(text)), &p.lastLog
	in, inErr := p.cmd.StdinPipe()
	out, outErr := p.cmd.StdoutPipe()
	if err := errors.Join(selfErr, jobErr, inErr, outErr); err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	p.in, p.out = in, json.NewDecoder(out)
	return p, nil
}

func (p *hostProcess) converge() (used usage, err error) {
	if _, err = p.in.Write([]byte{'\n'}); err == nil {
		err = p.out.Decode(&used)
	}
	if err != nil {
		p.stop()
		return used, fmt.Errorf("the host ended (%s); its last output:\n%s", p.cmd.ProcessState, p.lastLog)
	}
	return used, nil
}

func (p *hostProcess) stop() {
	_ = p.in.Close()
	_ = p.cmd.Wait()
}

// A host is a program that embeds the library, on default settings.
type host struct {
	hostJob
	db *pgxpool.Pool
	// sources has one for each node. It connects only when it is used.
	sources []*evm.Source
	// setUp holds what is done before the first measurement, such as creating the library's tables.
	setUp []stage
}

// actAsHost returns only if this process is not a host.
func actAsHost() {
	job := os.Getenv(hostVariable)
	if job == "" {
		return
	}
	slog.SetLogLoggerLevel(slog.LevelWarn)
	if err := serveRounds(context.Background(), job); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serveRounds(ctx context.Context, job string) error {
	var h host
	if err := json.Unmarshal([]byte(job), &h.hostJob); err != nil {
		return err
	}
	found, err := findFeatures(h.Feature)
	if err != nil {
		return err
	}
	config, err := pgxpool.ParseConfig(h.DatabaseURL)
	if err != nil {
		return err
	}
	config.MaxConns = max(config.MaxConns, 8) // as in the examples
	if h.db, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		return err
	}
	defer h.db.Close()
	for _, url := range h.NodeURLs {
		h.sources = append(h.sources, evm.NewSource(chainsink.RPC{URLs: []string{url}}))
	}
	tasks := found[0].host(&h)
	if err := inTurn(ctx, h.setUp...); err != nil {
		return err
	}

	for {
		if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
			return nil // the benchmark has closed it
		}
		start, allocated := time.Now(), allocatedBytes()
		if err := chainsink.Converge(ctx, tasks...); err != nil {
			return err
		}
		used := usage{time.Since(start).Seconds(), allocatedBytes() - allocated, float64(peakResidentKiB(os.Getpid())) / 1024}
		if err := json.NewEncoder(os.Stdout).Encode(used); err != nil {
			return err
		}
	}
}

func allocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// on returns the first EVM node's chain with the given indexes.
func (h *host) on(indexes ...chainsink.Registration) []chainsink.Task {
	return chainOf(h, "0", h.sources[0], indexes...)
}

func chainOf[Q, T any](h *host, name string, source chainsink.Source[Q, T], indexes ...chainsink.Registration) []chainsink.Task {
	chain := chainsink.NewChain(chainsink.Config{Name: name, DB: h.db}, source, indexes...)
	// Migrations would be a fixed cost that flatters the larger run.
	h.setUp = append(h.setUp, func(ctx context.Context) error {
		_, err := chain.List(ctx)
		return err
	})
	return []chainsink.Task{chain}
}
