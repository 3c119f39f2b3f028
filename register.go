package chainsink

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink/internal/undo"
)

// A Registration is an [Index] of any row type.
type Registration interface {
	erase() *destination
}

// destination is an Index with its row type erased. Its settings do not change once its chain is made.
type destination struct {
	chain, name    string
	version        int64
	askedStart     uint64
	stop           *uint64
	confirmations  uint64
	finalized      bool
	pruneConfirmed bool
	dependsOn      []string
	unordered      bool
	tables         []undo.Table
	deferred       []DeferredIndex

	selector
	// fingerprint stands for the filter.
	fingerprint string
	decode      func(ctx context.Context, blocks any, keys *Keys) (part, error)

	every      uint64
	onBlock    func(context.Context, pgx.Tx, Scope, Header) error
	onHeight   func(context.Context, pgx.Tx, Scope, string, uint64) error
	onTime     func(context.Context, pgx.Tx, Scope, string, time.Time) error
	onHandover func(context.Context, pgx.Tx) error
	prune      func(context.Context, pgx.Tx, Fork) error

	// wake cuts short the wait of the destination's backfill.
	wake chan struct{}
	// err is the first thing that is wrong with the Index.
	err error

	// skipped counts each [Skip] of the batches that this process has committed.
	skipped atomic.Uint64
}

func (x Index[R]) erase() *destination {
	d := &destination{
		name: x.Name, version: int64(x.Version), askedStart: x.Start,
		confirmations: x.Confirmations, finalized: x.Finalized, pruneConfirmed: x.PruneConfirmed,
		dependsOn: slices.Clone(x.DependsOn), unordered: x.OrderIndependent, deferred: slices.Clone(x.Deferred),
		selector: x.Feed.selector, decode: x.decode, every: max(1, x.Every),
		onBlock: x.OnBlock, onHeight: x.OnHeight, onTime: x.OnTime, onHandover: x.OnHandover,
	}
	if x.Stop != nil {
		d.stop = new(*x.Stop)
	}
	if x.Undo != nil {
		d.tables = x.Undo.tables()
	}
	insert, insertsOnly := x.Destination.(InsertFunc[R])
	if x.Destination != nil && !insertsOnly {
		d.prune = x.Destination.Prune
	}

	// Only the row type can tell an index that wants no rows from one whose Feed was forgotten.
	_, noRows := any(x).(Index[struct{}])
	handlerOnly := noRows && x.OnBlock != nil && x.Feed.decode == nil

	switch {
	case !validName.MatchString(x.Name):
		d.err = d.invalid("Name", badName(x.Name))
	case x.Feed.Err != nil:
		d.err = d.invalid("Feed", x.Feed.Err)
	case x.Feed.decode == nil && !handlerOnly:
		d.err = d.invalid("Feed", errRequired)
	case x.Destination == nil && !handlerOnly, insertsOnly && insert == nil:
		d.err = d.invalid("Destination", errRequired)
	case x.Every > 0 && x.OnBlock == nil:
		d.err = d.invalid("Every", errors.New("it needs OnBlock"))
	default:
		d.err = d.check()
	}
	return d
}

func (d *destination) invalid(field string, err error) error {
	return &ConfigError{fmt.Sprintf("Index[%q].%s", d.name, field), err}
}

func (d *destination) blame(err error) error { return &DestinationError{d.chain, d.name, err} }

// check validates the settings that do not depend on the row type, and sets the fingerprint.
func (d *destination) check() error {
	switch {
	case d.askedStart > maxHeight && d.askedStart < Oldest:
		return d.invalid("Start", errTooLarge)
	case d.stop != nil && *d.stop > maxHeight:
		return d.invalid("Stop", errTooLarge)
	case d.askedStart <= maxHeight && d.checkStop(d.askedStart) != nil:
		return d.checkStop(d.askedStart)
	case d.confirmations > maxHeight:
		return d.invalid("Confirmations", errTooLarge)
	case d.pruneConfirmed && d.confirmations == 0 && !d.finalized:
		return d.invalid("PruneConfirmed", errors.New("it needs Confirmations or Finalized"))
	case d.unordered && (d.journaled() || d.discover != nil || d.onBlock != nil):
		return d.invalid("OrderIndependent", errors.New("journaled tables, timers, block handlers and factories all depend on order"))
	}
	for _, table := range d.tables {
		if table.Name == "" {
			return d.invalid("Undo.Table", errRequired)
		}
		if !table.Journaled && table.Height == "" {
			return d.invalid("Undo.Height", errRequired)
		}
	}
	for _, index := range d.deferred {
		if index.Name == "" || index.Table == "" || index.Definition == "" {
			return d.invalid("Deferred", errors.New("each index needs a Name, a Table and a Definition"))
		}
		if len(index.Name) > 63 {
			return d.invalid("Deferred", fmt.Errorf("the name %q is longer than the 63 bytes that Postgres keeps", index.Name))
		}
	}

	identity, err := json.Marshal(d.filter)
	if err != nil {
		return d.invalid("Feed", fmt.Errorf("its filter has no JSON form: %w", err))
	}
	for _, seed := range slices.Compact(slices.Sorted(slices.Values(d.seeds))) {
		identity = fmt.Appendf(identity, " %x", seed)
	}
	sum := sha256.Sum256(identity)
	d.fingerprint = fmt.Sprintf("%x", sum[:16])
	return nil
}

// checkStop refuses a stop that would count as reached with nothing indexed.
func (d *destination) checkStop(start uint64) error {
	if d.stop != nil && *d.stop < start {
		return d.invalid("Stop", fmt.Errorf("%d is below the start, %d", *d.stop, start))
	}
	return nil
}

func (d *destination) hasFeed() bool { return d.accepts != nil }

func (d *destination) hasTimers() bool { return d.onHeight != nil || d.onTime != nil }

// journaled reports whether the destination has state that only the journal can restore.
func (d *destination) journaled() bool {
	return d.hasTimers() || slices.ContainsFunc(d.tables, func(t undo.Table) bool { return t.Journaled })
}

// confirmed reports whether the destination takes every block that it gets as final.
func (d *destination) confirmed() bool {
	return (d.confirmations > 0 || d.finalized) && !d.pruneConfirmed
}

// waitAsLongAs holds d as far back from the head as a dependency, or it would never be level. Whether
// it is pruned stays its own choice.
func (d *destination) waitAsLongAs(dependency *destination) {
	d.pruneConfirmed = !d.confirmed()
	d.confirmations, d.finalized = max(d.confirmations, dependency.confirmations), d.finalized || dependency.finalized
}

// canPrune reports whether the host has said how the destination is undone.
func (d *destination) canPrune() bool { return d.prune != nil || len(d.tables) > 0 }

var errNoUndo = errors.New("nothing would undo its rows: name its tables, or give a Destination with its own Prune")

// headerStride is how often the destination needs a block that has no match, or 0 for never.
func (d *destination) headerStride() uint64 {
	switch {
	case d.onHeight != nil && d.onTime != nil:
		return 1 // only the times of quiet blocks can order the two kinds of timer
	case d.onBlock != nil:
		return d.every
	}
	return 0
}

// startText is how the start that the host asked for is stored.
func (d *destination) startText() string {
	switch d.askedStart {
	case Latest:
		return "latest"
	case Oldest:
		return "oldest"
	}
	return strconv.FormatUint(d.askedStart, 10)
}

// inDependencyOrder checks the dependencies, and sorts by name with each one before its dependents.
func inDependencyOrder(byName map[string]*destination) ([]*destination, error) {
	var order []*destination
	done := map[*destination]bool{}
	var visit func(d *destination) error
	visit = func(d *destination) error {
		if finished, begun := done[d]; begun {
			if !finished {
				return d.invalid("DependsOn", errors.New("it leads back to this index"))
			}
			return nil
		}
		done[d] = false
		for _, name := range d.dependsOn {
			dependency := byName[name]
			switch {
			case dependency == nil:
				return d.invalid("DependsOn", fmt.Errorf("%q is not registered on this chain", name))
			case dependency.journaled():
				return d.invalid("DependsOn", fmt.Errorf("%q has journaled tables or timers, which cannot be read as of a height", name))
			case dependency.stop != nil && (d.stop == nil || *d.stop > *dependency.stop):
				return d.invalid("Stop", fmt.Errorf("it must be at most %d, where %q stops", *dependency.stop, name))
			}
			if err := visit(dependency); err != nil {
				return err
			}
			d.waitAsLongAs(dependency)
		}
		done[d] = true
		order = append(order, d)
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if err := visit(byName[name]); err != nil {
			return nil, err
		}
	}
	return order, nil
}
