package bulk

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// A Round is statements that each work on many keys, given as arrays, and that reach the server
// together. They run in the order in which they were added. The zero value is empty.
//
// They are planned to find their rows through the tables' indexes. Left to itself, PostgreSQL reads
// a whole table once the keys are many, or keeps a plan that it made while the table was empty, and
// then each batch is slower than the last.
type Round struct {
	batch pgx.Batch
}

// The planner's settings for a round, and how the host's own are put aside and brought back.
const (
	roundSettings = ` FROM (VALUES ('enable_seqscan', 'off'), ('plan_cache_mode', 'force_custom_plan'), ('jit', 'off')) s(name, value)`
	beginRound    = `SELECT set_config('chainsink.host_' || name, current_setting(name), true), set_config(name, value, true)` + roundSettings
	endRound      = `SELECT set_config(name, current_setting('chainsink.host_' || name), true)` + roundSettings
)

// Lookup adds a statement that returns rows, such as a SELECT or a DELETE with RETURNING. The map
// is filled by [Round.Send], with what scan makes of each row. Two rows for one key are an error.
func Lookup[K comparable, V any](r *Round, scan func(pgx.CollectableRow) (K, V, error), sql string, args ...any) map[K]V {
	found := map[K]V{}
	r.queue(sql, args).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			key, value, err := scan(rows)
			if err != nil {
				return err
			}
			before := len(found)
			if found[key] = value; len(found) == before {
				return fmt.Errorf("a look-up found two rows for the key %v", key)
			}
		}
		return rows.Err()
	})
	return found
}

// Exec adds a statement whose rows are not needed, such as an UPDATE or a MERGE.
func (r *Round) Exec(sql string, args ...any) { r.queue(sql, args) }

func (r *Round) queue(sql string, args []any) *pgx.QueuedQuery {
	if r.batch.Len() == 0 {
		r.batch.Queue(beginRound)
	}
	return r.batch.Queue(sql, args...)
}

// Send runs the statements and empties the round. After an error, tx must be rolled back.
func (r *Round) Send(ctx context.Context, tx pgx.Tx) error {
	batch := r.batch
	if batch.Len() == 0 {
		return nil
	}
	r.batch = pgx.Batch{}
	batch.Queue(endRound)
	results := tx.SendBatch(ctx, &batch)
	defer results.Close() // After a panic in a scan, this frees the connection for the rollback.
	return results.Close()
}

// Array returns one field of each row, as an argument for unnest or ANY.
func Array[T, F any](rows []T, field func(row *T) F) []F {
	array := make([]F, len(rows))
	for i := range rows {
		array[i] = field(&rows[i])
	}
	return array
}
