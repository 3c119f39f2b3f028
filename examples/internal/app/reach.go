package app

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/chainsink/chainsink"
)

// What is still unreachable after both of these at start-up is taken for a mistake in the flags.
const (
	patience    = 10 * time.Second
	minAttempts = 4
)

const attemptTimeout = 5 * time.Second

// Reach makes the first call to a server, such as "the node". It retries for some seconds, and
// then fails. Later faults are the library's to retry, which it does without end.
func (a *App) Reach(ctx context.Context, server string, call func(ctx context.Context) error) error {
	if level := a.level.Level(); level > slog.LevelDebug { // a source's retries would bury the one line that counts
		a.level.Set(slog.LevelError)
		defer a.level.Set(level)
	}
	start := time.Now()
	for attempt := 1; ; attempt++ {
		limited, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := call(limited)
		cancel()
		if err == nil {
			return nil
		}
		if refused(err) || (attempt >= minAttempts && time.Since(start) > patience) {
			return fmt.Errorf("cannot reach %s: %w", server, err)
		}
		a.Log.Debug("waiting for "+server, "error", err)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Duration(attempt) * 50 * time.Millisecond):
		}
	}
}

// refused reports a bad setting, a failed login or a missing database, which no wait will mend.
func refused(err error) bool {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return strings.HasPrefix(refusal.Code, "28") || refusal.Code == "3D000"
	}
	return chainsink.IsPermanent(err)
}
