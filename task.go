package chainsink

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// A Task is work that [Converge] and [Follow] repeat. It hides a chain's types, so that different
// chains run in one call. A [Chain] is its own main task.
type Task interface {
	ID() TaskID

	// Step does the work that is due, which may be many batches, and returns within about half a
	// minute with no goroutine left running. An error is retried unless it is marked [Permanent].
	// The task logs its own errors.
	Step(ctx context.Context) (Progress, error)
}

// Progress is where a step left its task.
type Progress struct {
	// Advanced is true if the step committed something. It restarts the backoff after an error.
	Advanced bool
	// Converged is true if each destination is at its stop or, having none, at the head.
	Converged bool
	// Finished is true if the task will never have work again.
	Finished bool
	// Wait is how long to wait before the next step.
	Wait time.Duration
	// Wake, if not nil, cuts the wait short.
	Wake <-chan struct{}
}

// TaskKind is what a task does.
type TaskKind string

// The kinds of task that the library derives from a [Chain].
const (
	KindMain     TaskKind = "main"     // follows the head for all destinations
	KindBackfill TaskKind = "backfill" // brings one destination up to the main task
	KindDeferred TaskKind = "deferred" // builds one destination's deferred indexes
)

// TaskID names a task. It depends only on the names that the host chose.
type TaskID struct {
	Chain string
	Kind  TaskKind
	// Destination is empty for the main task.
	Destination string
}

// String returns an id such as "1-main" or "1-backfill-usdc".
func (id TaskID) String() string {
	if id.Destination == "" {
		return id.Chain + "-" + string(id.Kind)
	}
	return id.Chain + "-" + string(id.Kind) + "-" + id.Destination
}

// ParseTaskID is the inverse of [TaskID.String].
func ParseTaskID(s string) (TaskID, error) {
	var id TaskID
	// A destination's name may itself hold a kind, so the leftmost one counts.
	for _, kind := range []TaskKind{KindBackfill, KindDeferred} {
		chain, name, found := strings.Cut(s, "-"+string(kind)+"-")
		if found && (id.Kind == "" || len(chain) < len(id.Chain)) {
			id = TaskID{chain, kind, name}
		}
	}
	if chain, found := strings.CutSuffix(s, "-"+string(KindMain)); found && id.Kind == "" {
		id = TaskID{Chain: chain, Kind: KindMain}
	}
	if !validName.MatchString(id.Chain) || (id.Kind != KindMain && !validName.MatchString(id.Destination)) {
		return TaskID{}, fmt.Errorf("%q is not a task id such as 1-main or 1-backfill-usdc", s)
	}
	return id, nil
}
