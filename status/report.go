package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/chainsink/chainsink"
)

// Report is all that a [Monitor] knows at one time. Its JSON form is what /status serves.
type Report struct {
	At time.Time `json:"at"`
	// Healthy is true if there are no Problems: no stall, and no fatal error.
	Healthy  bool     `json:"healthy"`
	Problems []string `json:"problems"`
	// Ready is true if it is healthy and there is nothing to wait for: all have caught up.
	Ready   bool     `json:"ready"`
	Waiting []string `json:"waiting"`
	Chains  []Chain  `json:"chains"`
}

// Chain is one chain's part of a [Report].
type Chain struct {
	Name  string `json:"name"`
	Head  uint64 `json:"head"`
	Tasks []Task `json:"tasks"`
	// Reorgs are the last ten that this process undid, newest first.
	Reorgs []Reorg `json:"reorgs"`
	// DatabaseError is set while the stored state cannot be read.
	DatabaseError *Error `json:"database_error,omitempty"`
}

// Task is a task, in this process or another, with the destinations that it moves.
type Task struct {
	ID    string `json:"id"`
	State State  `json:"state"`
	// LastError stays after the task has recovered.
	LastError    *Error        `json:"last_error,omitempty"`
	Destinations []Destination `json:"destinations"`
}

// Destination is how far a destination has come.
type Destination struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	Start uint64 `json:"start"`
	// Height is the last height indexed, and nil before the first.
	Height *uint64 `json:"height"`
	// Lag counts the heights that it could index now and has not. Progress goes from 0 to 1.
	Lag      uint64  `json:"lag"`
	Progress float64 `json:"progress"`
	// Rate is in heights a second over the last 30 seconds. Rates has one for each two seconds of
	// the last two minutes, oldest first.
	Rate  float64   `json:"rate"`
	Rates []float64 `json:"rates"`
	// SecondsLeft is Lag over Rate, and nil if either is zero.
	SecondsLeft *float64 `json:"seconds_left"`
	// Rows counts those that this process has inserted.
	Rows      uint64 `json:"rows"`
	LastError *Error `json:"last_error,omitempty"`
}

// Reorg is a range of heights that was undone.
type Reorg struct {
	At           time.Time `json:"at"`
	First        uint64    `json:"first"`
	Last         uint64    `json:"last"`
	Depth        uint64    `json:"depth"`
	Destinations []string  `json:"destinations"`
}

// Error is an error's text, and when it arose.
type Error struct {
	At   time.Time `json:"at"`
	Text string    `json:"text"`
}

// State is what a task or a destination is doing.
type State string

// The states of tasks and destinations.
const (
	Running      State = "running"      // a task of this process
	Retrying     State = "retrying"     // a task whose last step met a passing fault
	Standby      State = "standby"      // a task whose lease another replica holds
	Elsewhere    State = "elsewhere"    // a task that this process has not heard from
	CatchingUp   State = "catching_up"  // a destination that is behind
	Live         State = "live"         // a destination that follows the head
	Unregistered State = "unregistered" // a stored destination that this process lacks, and does not judge
	Finished     State = "finished"     // at its stop
	Stalled      State = "stalled"      // getting nowhere for [Config.StallAfter]
	Failed       State = "failed"       // stopped by a fatal error
)

// Report returns what is known now. It reads the stored state at most once a second, and goes on
// without it if the database takes more than 0.8 seconds.
func (m *Monitor) Report(ctx context.Context) Report {
	m.readStored(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	j := judge{Config: m.config, Report: Report{At: m.now(), Problems: []string{}, Waiting: []string{}, Chains: []Chain{}}}
	for _, name := range sortedKeys(m.chains) {
		j.Chains = append(j.Chains, j.chain(m.chains[name]))
	}
	if len(m.chains) == 0 {
		j.Waiting = append(j.Waiting, "no chain has started")
	}
	j.Healthy = len(j.Problems) == 0
	j.Ready = j.Healthy && len(j.Waiting) == 0
	return j.Report
}

// A judge makes a report.
type judge struct {
	Config
	Report
}

// problem adds one line. An error may quote a chain, whose text must not steer a terminal.
func (j *judge) problem(format string, args ...any) {
	j.Problems = append(j.Problems, strings.Join(strings.FieldsFunc(fmt.Sprintf(format, args...), unicode.IsControl), " "))
}

func (j *judge) since(t time.Time) time.Duration { return j.At.Sub(t).Round(time.Second) }
func (j *judge) overdue(t time.Time) bool        { return j.At.Sub(t) >= j.StallAfter }

func (j *judge) chain(c *chain) Chain {
	report := Chain{Name: c.name, Head: c.head, Reorgs: append([]Reorg{}, c.reorgs...), DatabaseError: c.readErr}
	main := chainsink.TaskID{Chain: c.name, Kind: chainsink.KindMain}

	moves := map[chainsink.TaskID][]Destination{main: {}}
	own, stopped := 0, 0
	for _, name := range sortedKeys(c.destinations) {
		d := c.destinations[name]
		id := cmp.Or(d.task, main)
		moves[id] = append(moves[id], j.destination(c, name, d))
		if !d.unregistered() {
			own++
			if d.atStop() {
				stopped++
			}
		}
	}
	for id, t := range c.tasks {
		// A task with no destination has ended, unless it is still in trouble.
		if moves[id] == nil && (t.fatal || j.At.Sub(t.faults.last) <= streakGap) {
			moves[id] = []Destination{}
		}
	}
	finished := own > 0 && stopped == own
	// Backwards by kind, the main task comes first.
	for _, id := range slices.SortedFunc(maps.Keys(moves), func(a, b chainsink.TaskID) int {
		return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Destination, b.Destination))
	}) {
		state, lastErr := j.task(id, c.tasks[id], finished)
		report.Tasks = append(report.Tasks, Task{id.String(), state, lastErr, moves[id]})
	}

	if c.tasks[main] == nil && !finished && j.overdue(c.aliveAt) {
		j.problem("chain %s has stalled: nothing has happened for %s", c.name, j.since(c.aliveAt))
	}
	if c.readErr != nil && j.overdue(c.readErr.At) {
		j.problem("the state of chain %s has not been readable for %s: %s", c.name, j.since(c.readErr.At), c.readErr.Text)
	}
	// What is stored may be from long ago.
	if own == 0 || !c.alive && !finished {
		j.Waiting = append(j.Waiting, fmt.Sprintf("chain %s has not started", c.name))
	}
	return report
}

// task judges t, which is nil for a task of another process.
func (j *judge) task(id chainsink.TaskID, t *task, finished bool) (State, *Error) {
	if t == nil {
		return Elsewhere, nil
	}
	faulting := j.At.Sub(t.faults.last) <= streakGap
	state := Running
	switch {
	case t.fatal:
		state = Failed
		j.problem("%s has failed: %s", id, t.lastErr.Text)
	case faulting && t.faults.last.Sub(t.faults.first) >= j.StallAfter:
		state = Stalled
		j.problem("%s has stalled for %s: %s", id, j.since(t.faults.first), t.lastErr.Text)
	case finished && id.Kind == chainsink.KindMain:
		state = Finished
	case id.Kind == chainsink.KindMain && j.overdue(t.heardAt):
		state = Stalled
		j.problem("%s has stalled: it has not seen the head for %s", id, j.since(t.heardAt))
	case faulting && t.faults.unanswered > 0:
		state = Retrying
	case t.standby:
		state = Standby
	}
	return state, t.lastErr
}

func (j *judge) destination(c *chain, name string, d *destination) Destination {
	report := Destination{
		Name: name, Start: d.start, Rows: d.rows, LastError: d.lastErr, Progress: 1,
		Lag:  minus(d.target(c.head, j.At.Add(-j.StallAfter)), d.next),
		Rate: d.meter.rate(j.At, rateWindow), Rates: d.meter.plot(j.At),
	}
	done := minus(d.next, d.start)
	if done > 0 {
		report.Height = new(d.next - 1)
	}
	if report.Lag > 0 || !d.placed {
		report.Progress = float64(done) / float64(max(1, done+report.Lag))
	}
	if report.Lag > 0 && report.Rate > 0 {
		report.SecondsLeft = new(float64(report.Lag) / report.Rate)
	}

	switch {
	case d.unregistered():
		report.State = Unregistered
	case d.failed || d.stored != nil && d.stored.Status == chainsink.StatusFailed && d.lastErr != nil:
		report.State = Failed
		j.problem("destination %s of chain %s has failed: %s", name, c.name, d.lastErr.Text)
	case d.atStop():
		report.State = Finished
	case report.Lag > 0 && j.overdue(d.waitingSince) && !j.waitsForLower(c, d):
		report.State = Stalled
		j.problem("destination %s of chain %s has stalled: its lag is %d, and it has not moved for %s", name, c.name, report.Lag, j.since(d.waitingSince))
	case d.caughtUp && report.Lag <= j.ReadyLag:
		report.State = Live
	default:
		report.State = CatchingUp
		j.Waiting = append(j.Waiting, fmt.Sprintf("destination %s of chain %s is catching up, %d blocks behind", name, c.name, report.Lag))
	}
	d.idle = report.Lag == 0
	return report
}

// waitsForLower reports whether d may be waiting for a destination below it that is on its way, as
// a dependent does.
func (j *judge) waitsForLower(c *chain, d *destination) bool {
	for _, other := range c.destinations {
		if other != d && other.next <= d.next && !other.caughtUp && !j.overdue(other.movedAt) {
			return true
		}
	}
	return false
}
