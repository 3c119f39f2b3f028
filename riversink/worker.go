// Package riversink spreads the backfill of an order-independent destination over several
// machines, as jobs of [River].
//
// One process passes a [Backfill] to [chainsink.Follow] or [chainsink.Converge], beside its chain.
// Any number of processes add a [Worker] to their River clients. A job that runs twice, late or
// after a reset writes nothing extra, because each range commits with a record of itself.
//
// [River]: https://riverqueue.com
package riversink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/riverqueue/river"

	"github.com/chainsink/chainsink"
)

// Args are the arguments of a job.
type Args struct {
	Chain string `json:"chain"`
	chainsink.Share
}

// Kind implements [river.JobArgs].
func (Args) Kind() string { return "chainsink_share" }

// Worker indexes the shares that a [Backfill] has enqueued. Add it with [river.AddWorker].
type Worker struct {
	river.WorkerDefaults[Args]

	// Chains have the same settings and indexes as in the process that enqueues. They need not run.
	Chains []*chainsink.Chain

	// JobTimeout replaces the client's, whose default of one minute is short for a share. A job
	// that runs out of time keeps what it has committed, and goes back to the queue without using
	// up an attempt. River rescues no job that is younger than this. Default: 10 minutes.
	JobTimeout time.Duration
}

// Timeout implements [river.Worker].
func (w *Worker) Timeout(*river.Job[Args]) time.Duration { return cmp.Or(w.JobTimeout, 10*time.Minute) }

// Work implements [river.Worker]. It cancels a job whose error no retry will mend.
func (w *Worker) Work(ctx context.Context, job *river.Job[Args]) error {
	for _, chain := range w.Chains {
		if chain == nil || chain.ID().Chain != job.Args.Chain {
			continue
		}
		switch err := chain.IndexShare(ctx, job.Args.Share); {
		case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
			return river.JobSnooze(0)
		case ctx.Err() == nil && chainsink.IsPermanent(err):
			return river.JobCancel(err)
		default:
			return err
		}
	}
	// Another process may have it.
	return fmt.Errorf("chain %q is not among this worker's Chains", job.Args.Chain)
}
