// Package bulk writes rows to PostgreSQL with binary COPY, and with no heap allocation per value.
//
// Rows are sent while later ones are being encoded. Each value is checked against its column's
// type, because PostgreSQL would take any eight bytes for a bigint.
package bulk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// The signature, no flags and no header extension; then a field count of -1.
	copyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	copyTrailer = "\xff\xff"

	// flushSize leaves room for one more row in the 64 KiB that pgx sends at a time.
	flushSize  = 60 << 10
	bufferSize = 64 << 10
)

// errStopped is what the encoder sees after the server or the connection has ended the copy.
var errStopped = errors.New("the copy has stopped")

// Copy inserts one row for each element of rows. write gives that row's values, in the order of
// columns. It runs on the caller's goroutine and must not use tx.
//
// table is written as in SQL: it may have a schema, and needs quotes to keep upper case. A
// column's name is taken as it is. After an error or a panic no row is stored, and tx can only be
// rolled back.
func Copy[T any](ctx context.Context, tx pgx.Tx, table string, columns []string, rows []T, write func(w *Row, row *T)) error {
	if len(rows) == 0 {
		return nil
	}
	return Stream(ctx, tx, table, columns, func(w *Row) error {
		for i := range rows {
			if write(w, &rows[i]); w.row != i {
				return errors.New("the function called End, which Copy does by itself")
			}
			if err := w.End(); err != nil {
				return err
			}
		}
		return nil
	})
}

// Stream is [Copy] for rows that are not one slice. write gives the values of any number of rows,
// and calls [Row.End] after each.
func Stream(ctx context.Context, tx pgx.Tx, table string, columns []string, write func(w *Row) error) error {
	err := stream(ctx, tx, table, columns, write)
	if err == nil {
		return nil
	}
	// Only the context of the server's error names the row and the column.
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Where != "" {
		return fmt.Errorf("copy into %s: %w (%s)", table, err, refusal.Where)
	}
	return fmt.Errorf("copy into %s: %w", table, err)
}

func stream(ctx context.Context, tx pgx.Tx, table string, names []string, write func(w *Row) error) (err error) {
	sql, columns, err := describe(ctx, tx, table, names)
	if err != nil {
		return err
	}
	reader, writer := io.Pipe()
	done := make(chan error, 1)
	go func() {
		_, err := tx.Conn().PgConn().CopyFrom(ctx, reader, sql)
		reader.CloseWithError(errStopped)
		done <- err
	}()
	// This also runs in a panic, so that the connection is free for the rollback.
	defer func() {
		writer.CloseWithError(errors.New("the client gave up")) // has no effect after Close
		if copyErr := <-done; copyErr != nil && (err == nil || errors.Is(err, errStopped)) {
			err = cmp.Or(ctx.Err(), copyErr) // pgx may report a cancellation as a closed connection
		}
	}()

	// Once pgx reads, it holds the connection, so that a function which uses tx is refused and cannot race.
	if _, err := writer.Write(nil); err != nil {
		return err
	}
	w := newRow(writer, columns, tx.Conn().TypeMap())
	defer func() { w.err = errStopped }() // for a Row that is kept
	if err := write(w); err != nil {
		return err
	}
	if err := w.finish(); err != nil {
		return err
	}
	return writer.Close()
}
