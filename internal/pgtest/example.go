package pgtest

import (
	"context"
	"fmt"
	"slices"
	"testing"
)

// ForExample is New for an Example function, which has no test. It runs sql in the new schema, and
// panics on an error.
func ForExample(sql string) (db *DB, done func()) {
	e := &example{}
	db = New(e)
	if _, err := db.Pool.Exec(e.Context(), sql); err != nil {
		panic(err)
	}
	return db, func() {
		for _, cleanup := range slices.Backward(e.cleanups) {
			cleanup()
		}
	}
}

// example has the methods of a test that New uses.
type example struct {
	testing.TB
	cleanups []func()
}

func (e *example) Helper()                           {}
func (e *example) Name() string                      { return "example" }
func (e *example) Context() context.Context          { return context.Background() }
func (e *example) Cleanup(cleanup func())            { e.cleanups = append(e.cleanups, cleanup) }
func (e *example) Errorf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
