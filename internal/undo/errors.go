package undo

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

// TableError reports a table that cannot be undone as it was declared, or as it is now. The
// transaction must be rolled back, and then nothing has changed.
type TableError struct {
	// Table names the table as in SQL.
	Table string
	// Problem says what is wrong, and Remedy what the operator can do.
	Problem, Remedy string
	// Err is the database's own error, if there was one.
	Err error
}

func (e *TableError) Error() string {
	return fmt.Sprintf("table %s: %s: %s", e.Table, e.Problem, e.Remedy)
}

func (e *TableError) Unwrap() error { return e.Err }

// SQLSTATE codes and classes.
const (
	codeRefused    = "CS001" // raised by the library's own SQL
	codeRestrict   = "23001"
	codeForeignKey = "23503"
	codeUnique     = "23505"
	codeExclusion  = "23P01"

	classFeature   = "0A" // such as a rule on the table
	classData      = "22"
	classIntegrity = "23"
	classAccess    = "42" // also syntax errors and missing objects
)

// Explain returns a [TableError] if err is a trigger's refusal of a write, and otherwise err.
func Explain(err error) error {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == codeRefused {
		return &TableError{pgErr.TableName, pgErr.Detail, pgErr.Hint, err}
	}
	return err
}

// blame returns a [TableError] if the database rejected a statement for good, and otherwise err.
func blame(err error, table, problem, remedy string) error {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err
	}
	switch pgErr.Code[:2] {
	case classFeature, classData, classIntegrity, classAccess:
		if pgErr.TableName != "" {
			table = pgErr.SchemaName + "." + pgErr.TableName
		}
		return &TableError{table, fmt.Sprintf("%s (%s)", problem, pgErr.Message), remedy, err}
	}
	return err
}
