package chainsink

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/chainsink/chainsink/internal/undo"
)

var (
	// ErrNotReached is returned by a [Source] for a block that its node does not have yet.
	ErrNotReached = errors.New("the node has not reached the block")

	// ErrPruned is returned by a [Source] for a block that its node no longer keeps. It is fatal.
	ErrPruned = errors.New("the node no longer keeps the block: use an archive node or a later start")
)

// ConfigError reports a setting that cannot be used.
type ConfigError struct {
	// Field names the setting, such as "Config.DB" or `Index["usdc"].Stop`.
	Field string
	Err   error
}

func (e *ConfigError) Error() string { return fmt.Sprintf("invalid %s: %v", e.Field, e.Err) }
func (e *ConfigError) Unwrap() error { return e.Err }

// MismatchError reports that what is stored was made with other settings than those given now.
type MismatchError struct {
	// What differs: "network", "filter", "start", "version", "status" or "schema".
	What          string
	Stored, Given string
	// Remedy says what the operator can do.
	Remedy string
}

func (e *MismatchError) Error() string {
	return fmt.Sprintf("%s mismatch: stored %s, given %s: %s", e.What, e.Stored, e.Given, e.Remedy)
}

// ContractError reports a span that breaks the contract of [Source]. None of it was written.
type ContractError struct {
	// Range is what was requested.
	Range  Range
	Reason string
}

func (e *ContractError) Error() string {
	return fmt.Sprintf("the source broke its contract on blocks %s: %s", e.Range, e.Reason)
}

// DeepReorgError reports a fork below a destination's floor. Nothing was deleted.
type DeepReorgError struct {
	// Floor is the lowest height that could have been undone.
	Floor uint64
}

func (e *DeepReorgError) Error() string {
	return fmt.Sprintf("the chain forked below block %d, the lowest that can be undone, and nothing was deleted: "+
		"check that the node is on the right chain, then rewind the destination to before the fork or reset it", e.Floor)
}

// TableError reports a table that cannot be undone. Its fields are the Table, the Problem and the Remedy.
type TableError = undo.TableError

// DestinationError reports a failure that concerns one destination only.
type DestinationError struct {
	Chain, Name string
	Err         error
}

func (e *DestinationError) Error() string { return fmt.Sprintf("destination %q: %v", e.Name, e.Err) }
func (e *DestinationError) Unwrap() error { return e.Err }

// PanicError is a panic in the host's code.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// Permanent marks an error of a [Source] or a [Task] as one that no retry will mend.
func Permanent(err error) error { return mark(err, false) }

// Transient marks an error of a decoder or a [Destination] as one to retry.
func Transient(err error) error { return mark(err, true) }

// IsPermanent reports whether an error from the library is one that no retry will mend.
func IsPermanent(err error) bool { return err != nil && !isTransient(err, true) }

func mark(err error, transient bool) error {
	if err == nil {
		return nil
	}
	return &markedError{err, transient}
}

// markedError overrides how an error is classified. The outermost mark counts.
type markedError struct {
	error
	transient bool
}

func (e *markedError) Unwrap() error { return e.error }

// isTransient reports whether err is worth a retry. unmarked is the answer for an error that does
// not say.
func isTransient(err error, unmarked bool) bool {
	if marked, ok := errors.AsType[*markedError](err); ok {
		return marked.transient
	}
	return unmarked && !errors.Is(err, ErrPruned)
}

// guard calls the host's code, and turns a panic into an error.
func guard(call func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = Permanent(&PanicError{value, debug.Stack()})
		}
	}()
	return call()
}
