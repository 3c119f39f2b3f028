package riversink_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/chainsink/chainsink/riversink"
)

const workerVariable = "RIVERSINK_TEST_WORKER"

func TestMain(m *testing.M) {
	if settings := os.Getenv(workerVariable); settings != "" {
		var p process
		if err := json.Unmarshal([]byte(settings), &p); err != nil {
			log.Fatal(err)
		}
		if err := p.run(context.Background()); err != nil {
			log.Fatal(err)
		}
		return
	}
	pgtest.Main(m)
}

// process is what a worker process is told.
type process struct {
	Name, URL, Schema string
	// Blocks is the length of the chain in memory. If Node is set, that EVM node is read instead.
	Blocks int
	Node   string
	// Hang stops it in its second transaction, with the rows written.
	Hang bool
}

// run works jobs until standard input closes.
func (p process) run(ctx context.Context) error {
	pool, err := pgxpool.New(ctx, p.URL)
	if err != nil {
		return err
	}
	config := chainConfig(pool, p.Schema)
	worker := &riversink.Worker{}
	if p.Node != "" {
		worker.Chains = append(worker.Chains, newEVMChain(config, p.Node, callsPerSecond))
	} else {
		source, first := newSource(p.Blocks, 2), make(chan struct{}, 1)
		first <- struct{}{}
		worker.JobTimeout = 3 * time.Second
		worker.Chains = append(worker.Chains, chainsink.NewChain(config, source, newIndex(source, p.Name, func(context.Context, chainsink.Range) error {
			select {
			case <-first:
			default:
				if p.Hang {
					fmt.Println("hanging")
					select {}
				}
				time.Sleep(20 * time.Millisecond) // so that no worker can take all jobs
			}
			return nil
		})))
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, worker)
	settings := workerConfig(workers)
	settings.ID, settings.JobTimeout, settings.RescueStuckJobsAfter = p.Name, worker.JobTimeout, worker.JobTimeout
	client, err := river.NewClient(riverpgxv5.New(pool), settings)
	if err != nil {
		return err
	}
	if err := client.Start(ctx); err != nil {
		return err
	}
	fmt.Println("started")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// spawn returns once the worker takes jobs, with the lines that it prints from then on.
func (r *rig) spawn(p process) (*os.Process, *bufio.Scanner) {
	p.URL, p.Schema = r.URL, r.Schema
	settings, err := json.Marshal(p)
	require.NoError(r.t, err)
	cmd := exec.CommandContext(r.t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), workerVariable+"="+string(settings)), os.Stderr
	_, err = cmd.StdinPipe()
	require.NoError(r.t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(r.t, err)
	require.NoError(r.t, cmd.Start())
	r.t.Cleanup(func() { _ = cmd.Wait() }) // it is killed
	lines := bufio.NewScanner(out)
	require.True(r.t, lines.Scan(), "the worker did not start")
	return cmd.Process, lines
}

func TestThreeProcessesOneKilled(t *testing.T) {
	t.Parallel()
	const blocks = 3000
	r := newRig(t, newSource(blocks, 2)).behind()
	r.spawn(process{Name: "first", Blocks: blocks})
	r.await("river_leader", 1) // so that River has no dead leader to wait out
	r.spawn(process{Name: "second", Blocks: blocks})
	victim, lines := r.spawn(process{Name: "victim", Blocks: blocks, Hang: true})

	wait, _ := r.coordinate(r.chain("main", nil), riversink.Config{ShareBlocks: 50})
	require.True(t, lines.Scan(), "the victim took no job")
	require.NoError(t, victim.Kill())
	r.await(`river_job WHERE attempted_by[1] = 'victim'
		AND (state = 'running' AND attempted_at < now() - interval '3 seconds' OR errors IS NOT NULL)`, 1)
	// A leader looks for stuck jobs every 30 seconds, and when it is new.
	require.NoError(t, r.client.Notify().RequestResign(t.Context()))

	require.NoError(t, wait())
	r.requireExact()
	assert.NotZero(t, r.count("river_job WHERE attempted_by[1] = 'victim' AND attempt > 1"), "rescued jobs")
	assert.NotZero(t, r.count("events WHERE writer = 'first'"))
	assert.NotZero(t, r.count("events WHERE writer = 'second'"))
}
