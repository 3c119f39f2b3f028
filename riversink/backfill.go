package riversink

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/chainsink/chainsink"
)

// Config holds the settings of a [Backfill]. Only Client is required.
type Config struct {
	// Client inserts the jobs. It need not be started.
	Client *river.Client[pgx.Tx]

	// Queue is the queue that the workers take from. Default: River's default queue.
	Queue string

	// ShareBlocks is how many heights one job covers. Default: 10,000.
	ShareBlocks uint64

	// MaxAttempts is how often River tries a job before it is enqueued afresh. Default: 4, which
	// keeps the wait between River's attempts under two minutes.
	MaxAttempts int

	// StallAfter is how long the cursor may stand still before that is reported, with the job that
	// it waits for. Default: 30 seconds.
	StallAfter time.Duration
}

const (
	// window is how many shares above the cursor are enqueued. It bounds the records of ranges, and
	// how far back in the queue a retried job lands.
	window = 1000
	poll   = 250 * time.Millisecond
)

// Backfill returns a task that has River's workers index a destination, which must be
// [chainsink.Index.OrderIndependent]. It takes the place of the backfill that the chain would start.
//
// The chain's own backfill indexes what is left above the last whole share, and hands over. It
// also repeats a share that failed for good in a worker, so that the error reaches the host as any
// other does: with its type, through [chainsink.Config.OnError] and in the stored status.
func Backfill(chain *chainsink.Chain, destination string, config Config) chainsink.Task {
	config.ShareBlocks = cmp.Or(config.ShareBlocks, 10_000)
	config.MaxAttempts = cmp.Or(config.MaxAttempts, 4)
	config.StallAfter = cmp.Or(config.StallAfter, 30*time.Second)
	return &backfill{chain: chain, local: chain.Backfill(destination), config: config}
}

type backfill struct {
	chain  *chainsink.Chain
	local  chainsink.Task
	config Config

	// stepping guards the rest.
	stepping sync.Mutex
	// shares are those that the cursor has not passed, and jobs the ids of the first of them.
	shares []chainsink.Share
	jobs   []int64
	// repeating is set while the first share is left to the local backfill.
	repeating bool

	// next is the cursor, and quietSince when it last moved or a stall was reported.
	next       uint64
	quietSince time.Time
	// reported is how many errors of the first job have been reported.
	reported int
}

func (b *backfill) ID() chainsink.TaskID { return b.local.ID() }

func (b *backfill) Step(ctx context.Context) (chainsink.Progress, error) {
	b.stepping.Lock()
	defer b.stepping.Unlock()

	err := b.config.validate()
	if err == nil {
		err = b.supervise(ctx)
	}
	_, invalid := errors.AsType[*chainsink.ConfigError](err)
	switch {
	case ctx.Err() != nil:
		return chainsink.Progress{}, ctx.Err()
	case invalid || err != nil && !chainsink.IsPermanent(err):
		b.report(err, chainsink.IsPermanent(err))
		return chainsink.Progress{}, err
	case err != nil || len(b.shares) == 0 || b.repeating:
		// What the chain refuses us for good it refuses its backfill too, which knows what that ends.
		return b.local.Step(ctx)
	}
	return chainsink.Progress{Wait: poll}, nil
}

func (c Config) validate() error {
	switch {
	case c.Client == nil:
		return invalid("Client", errors.New("it is required"))
	case c.ShareBlocks > math.MaxInt32:
		return invalid("ShareBlocks", fmt.Errorf("it must be at most %d", math.MaxInt32))
	case c.MaxAttempts < 0:
		return invalid("MaxAttempts", errors.New("it must not be negative"))
	case c.StallAfter < 0:
		return invalid("StallAfter", errors.New("it must not be negative"))
	}
	return nil
}

func invalid(field string, err error) error {
	return chainsink.Permanent(&chainsink.ConfigError{Field: "riversink.Config." + field, Err: err})
}

// supervise keeps the shares above the cursor enqueued. Only the first one's job is looked at:
// trouble with any other shows once the cursor gets there.
func (b *backfill) supervise(ctx context.Context) (err error) {
	// The job is read before the cursor, which a completed job has therefore moved.
	var job *rivertype.JobRow
	if len(b.jobs) > 0 && !b.repeating {
		if job, err = b.config.Client.JobGet(ctx, b.jobs[0]); errors.Is(err, rivertype.ErrNotFound) {
			job = &rivertype.JobRow{ID: b.jobs[0], State: stateDeleted}
		} else if err != nil {
			return fmt.Errorf("read River job %d: %w", b.jobs[0], err)
		}
	}
	if err := b.followCursor(ctx); err != nil {
		return err
	}
	if job != nil && len(b.jobs) > 0 && job.ID == b.jobs[0] {
		b.inspect(job)
	}
	if len(b.shares) == 0 {
		if err := b.divide(ctx); err != nil {
			return err
		}
	}
	return b.enqueue(ctx)
}

// stateDeleted stands for a job that River no longer has.
const stateDeleted rivertype.JobState = "deleted"

// followCursor drops the shares that are done or void. It makes no call to the node.
func (b *backfill) followCursor(ctx context.Context) error {
	if len(b.shares) == 0 {
		return nil
	}
	states, err := b.chain.List(ctx)
	if err != nil {
		return err
	}
	passed := len(b.shares)
	for _, state := range states {
		if state.Name != b.ID().Destination || state.Generation != b.shares[0].Generation {
			continue
		}
		passed, _ = slices.BinarySearchFunc(b.shares, state.Next, func(s chainsink.Share, next uint64) int { return cmp.Compare(s.Last, next) })
		if state.Next != b.next {
			b.next, b.quietSince = state.Next, time.Now()
		}
	}
	if passed > 0 {
		b.shares, b.jobs = b.shares[passed:], b.jobs[min(passed, len(b.jobs)):]
		b.repeating, b.reported = false, 0
	}
	return nil
}

// divide leaves out a last share that is cut short. Its end moves with the head, so jobs for it
// would never run out.
func (b *backfill) divide(ctx context.Context) (err error) {
	if b.shares, err = b.chain.Shares(ctx, b.ID().Destination, b.config.ShareBlocks); err != nil {
		return err
	}
	if n := len(b.shares); n > 0 && (b.shares[n-1].Last+1)%b.config.ShareBlocks != 0 {
		b.shares = b.shares[:n-1]
	}
	if len(b.shares) > 0 {
		b.next, b.quietSince = b.shares[0].First, time.Now()
		b.chain.Config().Logger.Info("sharing a backfill out to River", "task", b.ID().String(), "shares", len(b.shares),
			"blocks", chainsink.Range{First: b.next, Last: b.shares[len(b.shares)-1].Last}.String())
	}
	return nil
}

// enqueue fills the window. A share that is in the queue already, from before a restart or from
// another replica, gets no second job. One whose job has ended does.
func (b *backfill) enqueue(ctx context.Context) error {
	opts := &river.InsertOpts{Queue: b.config.Queue, MaxAttempts: b.config.MaxAttempts, UniqueOpts: river.UniqueOpts{
		ByArgs: true, ByQueue: true, ByState: []rivertype.JobState{
			rivertype.JobStateAvailable, rivertype.JobStatePending, rivertype.JobStateRetryable,
			rivertype.JobStateRunning, rivertype.JobStateScheduled,
		},
	}}
	var params []river.InsertManyParams
	for _, share := range b.shares[len(b.jobs):min(window, len(b.shares))] {
		params = append(params, river.InsertManyParams{Args: Args{b.ID().Chain, share}, InsertOpts: opts})
	}
	if len(params) == 0 {
		return nil
	}
	results, err := b.config.Client.InsertMany(ctx, params)
	const undefinedTable = "42P01"
	switch refusal, refused := errors.AsType[*pgconn.PgError](err); {
	case refused && refusal.Code == undefinedTable:
		return invalid("Client", fmt.Errorf("apply River's migrations to its database: %w", err))
	case err != nil && strings.HasPrefix(err.Error(), "queue name"): // River gives this error no type.
		return invalid("Queue", err)
	case err != nil:
		return fmt.Errorf("enqueue River jobs: %w", err)
	}
	for _, result := range results {
		b.jobs = append(b.jobs, result.Job.ID)
	}
	return nil
}

// inspect acts on the job that the cursor waits for.
func (b *backfill) inspect(job *rivertype.JobRow) {
	report := func(what string) {
		if n := len(job.Errors); n > 0 {
			what += "; its last error: " + job.Errors[n-1].Error
		}
		b.report(fmt.Errorf("job %d, for blocks %d-%d, %s", job.ID, b.shares[0].First, b.shares[0].Last, what), false)
		b.reported = len(job.Errors)
	}
	switch quiet := time.Since(b.quietSince); {
	case cancelledItself(job):
		report("failed for good in its worker, and is repeated here")
		b.repeating = true
	case job.FinalizedAt != nil || job.State == stateDeleted:
		report(fmt.Sprintf("was %s with blocks left to index, and is enqueued again", job.State))
		// Whatever ended this job may have ended others.
		b.jobs, b.reported = nil, 0
	case len(job.Errors) > b.reported:
		report("will be retried by River")
	case quiet >= b.config.StallAfter && metadataOf(job).Snoozes > 0:
		report(fmt.Sprintf("has stalled the backfill: it is %s, and has run out of Worker.JobTimeout %d times", job.State, metadataOf(job).Snoozes))
		b.quietSince = time.Now()
	case quiet >= b.config.StallAfter && job.State == rivertype.JobStateAvailable:
		report(fmt.Sprintf("has stalled the backfill: no worker has taken it from the queue %q", job.Queue))
		b.quietSince = time.Now()
	case quiet >= b.config.StallAfter:
		report(fmt.Sprintf("has stalled the backfill: it is %s, and if its worker has died River rescues it after RescueStuckJobsAfter", job.State))
		b.quietSince = time.Now()
	}
}

// cancelledItself tells a job that [Worker.Work] cancelled from one that an operator did.
func cancelledItself(job *rivertype.JobRow) bool {
	return job.State == rivertype.JobStateCancelled && len(job.Errors) > 0 && metadataOf(job).CancelAskedAt == ""
}

// metadata is what River notes of a job.
type metadata struct {
	CancelAskedAt string `json:"cancel_attempted_at"`
	Snoozes       int    `json:"snoozes"`
}

func metadataOf(job *rivertype.JobRow) (m metadata) {
	_ = json.Unmarshal(job.Metadata, &m) // What cannot be read counts as absent.
	return m
}

// report does as the chain's own tasks do: a fatal error is returned, and so is not logged.
func (b *backfill) report(err error, fatal bool) {
	config := b.chain.Config()
	if !fatal {
		config.Logger.Warn("retrying", "task", b.ID().String(), "error", err)
	}
	if config.OnEvent != nil {
		config.OnEvent(chainsink.Fault{Task: b.ID(), Err: err, Fatal: fatal})
	}
}
