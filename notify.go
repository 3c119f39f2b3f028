package chainsink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Notification is the JSON payload of the NOTIFY that each commit sends for each destination that
// it changed. The channel is named after [Config.Schema].
type Notification struct {
	Chain       string `json:"chain"`
	Destination string `json:"destination"`
	// Action is "insert" or "prune".
	Action string `json:"action"`
	// First and Last are the heights inserted or undone, both included.
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

func (c *Chain) queueNotify(statements *pgx.Batch, name, action string, heights Range) {
	payload, _ := json.Marshal(Notification{c.config.Name, name, action, heights.First, heights.Last})
	statements.Queue(`SELECT pg_notify($1::text, $2::text)`, c.db.schema, string(payload))
}

// WaitFor returns once a destination has committed height. It needs only the Name, DB and Schema of
// config, so that a reader in another program can call it. It polls, which works through any
// pooler, and it waits for a destination that is not registered yet, has failed or has stopped.
func WaitFor(ctx context.Context, config Config, destination string, height uint64) error {
	config = config.withDefaults()
	if err := config.validate(); err != nil {
		return err
	}
	db := database{pool: config.DB, schema: config.Schema}
	for tries := 0; ; tries++ {
		reached, err := fetch(ctx, db, pgx.RowTo[bool], `
			SELECT true FROM {schema}.destinations
			WHERE chain = $1::text AND name = $2::text AND next > $3::bigint AND status <> 'removed' AND tip_hash IS NOT NULL`,
			config.Name, destination, min(height, maxHeight))
		pgErr, _ := errors.AsType[*pgconn.PgError](err)
		notMigrated := pgErr != nil && pgErr.Code == "42P01"
		if len(reached) > 0 || err != nil && !isTransient(err, true) && !notMigrated {
			return err
		}
		if err := sleep(ctx, backoff(tries, 2*time.Millisecond, 50*time.Millisecond), nil); err != nil {
			return fmt.Errorf("wait for %q to reach block %d: %w", destination, height, err)
		}
	}
}
