package app

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/chainsink/chainsink"
)

// TakeReset returns -reset, for an example that acts on it in its own way.
func (a *App) TakeReset() bool {
	a.resetTaken = true
	return a.reset
}

// StartOver resets the registered indexes of the chains among tasks if -reset was given, each one
// once. Run and Play call it.
func (a *App) StartOver(ctx context.Context, tasks ...chainsink.Task) error {
	for _, task := range tasks {
		chain, ok := task.(*chainsink.Chain)
		if !ok || !a.reset || a.resetTaken {
			continue
		}
		states, err := chain.List(ctx)
		if err != nil {
			return err
		}
		for _, state := range states {
			index := [2]string{state.Task.Chain, state.Name}
			if !state.Registered || a.wasReset[index] {
				continue
			}
			if err := chain.Reset(ctx, state.Name); err != nil {
				return err
			}
			a.wasReset[index] = true
			a.Log.Info("starting over", "index", state.Name)
		}
	}
	return nil
}

// suggestReset names the flag in an error that the library says a reset would mend.
func (a *App) suggestReset(err error) error {
	var cause error
	if mismatch, ok := errors.AsType[*chainsink.MismatchError](err); ok {
		cause = mismatch
	} else if reorg, ok := errors.AsType[*chainsink.DeepReorgError](err); ok {
		cause = reorg
	} else if table, ok := errors.AsType[*chainsink.TableError](err); ok {
		cause = table
	}
	if cause == nil || a.reset || a.resetTaken || !strings.Contains(strings.ToLower(cause.Error()), "reset") {
		return err
	}
	return fmt.Errorf("%w (-reset deletes what was indexed, and starts over)", err)
}
