package chainsink

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Status is how a destination fares. It is the status column of the destinations table.
type Status string

// The statuses of a destination.
const (
	StatusNotStarted Status = "not_started" // registered, with nothing committed
	StatusInProgress Status = "in_progress" // catching up
	StatusSuccess    Status = "success"     // handed over to the main task, or at its stop
	StatusFailed     Status = "failed"      // stopped by [State.Error], until its next commit
	StatusRemoved    Status = "removed"     // see [Chain.Remove]
)

// State is what is stored about a destination.
type State struct {
	Name    string
	Version int
	// Task is the task that moves its cursor.
	Task   TaskID
	Status Status
	// Error is why it failed.
	Error string
	// Start is its first height, Next the first that it has not indexed, and Floor the lowest that
	// a reorg may undo.
	Start, Next, Floor uint64
	// Head is the chain's head when the main task last had work.
	Head uint64
	// Generation rises with each prune, rewind and reset.
	Generation int64
	UpdatedAt  time.Time

	// Registered is true if this Chain has an [Index] of that name, which the rest is taken from.
	Registered    bool
	Stop          *uint64
	Confirmations uint64
	Finalized     bool
}

// List returns the chain's stored destinations by name, whether or not they are registered here.
// It makes no call to the node.
func (c *Chain) List(ctx context.Context) ([]State, error) {
	if err := c.openSchema(ctx); err != nil {
		return nil, err
	}
	chain := c.config.Name
	return fetch(ctx, c.db, func(row pgx.CollectableRow) (s State, err error) {
		s.Task.Chain = chain
		err = row.Scan(&s.Name, &s.Version, &s.Task.Kind, &s.Status, &s.Error, &s.Start, &s.Next, &s.Floor, &s.Head, &s.Generation, &s.UpdatedAt)
		if s.Task.Kind != KindMain {
			s.Task.Destination = s.Name
		}
		if d := c.byName[s.Name]; d != nil {
			s.Registered, s.Confirmations, s.Finalized = true, d.confirmations, d.finalized
			if d.stop != nil {
				s.Stop = new(*d.stop)
			}
		}
		return s, err
	}, `
		SELECT d.name, d.version, d.task, d.status, d.error, d.start, d.next, d.floor, c.head, d.generation, d.updated_at
		FROM {schema}.destinations d JOIN {schema}.chains c ON c.name = d.chain WHERE d.chain = $1::text ORDER BY d.name`, chain)
}
