package riversink_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
)

// This file is the recipe of docs/side-effects.md, and its test.

const depositTables = `
	CREATE TABLE seen_deposits      (id text PRIMARY KEY, height bigint NOT NULL, amount bigint NOT NULL);
	CREATE TABLE confirmed_deposits (id text PRIMARY KEY, height bigint NOT NULL, amount bigint NOT NULL);
	CREATE INDEX ON seen_deposits (height);
	CREATE VIEW deposits AS
		SELECT id, amount, 'confirmed' AS status FROM confirmed_deposits UNION ALL
		SELECT id, amount, 'pending' FROM seen_deposits WHERE id NOT IN (SELECT id FROM confirmed_deposits)`

// A deposit is both a row and the arguments of its webhook's job.
type deposit struct {
	ID     string `json:"id"`
	Height uint64 `json:"height"`
	Amount int64  `json:"amount"`
}

func (deposit) Kind() string { return "deposit_webhook" }

func seenDeposits(feed chainsink.Feed[deposit]) chainsink.Index[deposit] {
	return chainsink.Index[deposit]{
		Name: "seen_deposits", Feed: feed,
		Undo: chainsink.Rows{Table: "seen_deposits", Height: "height"},
		Destination: chainsink.InsertFunc[deposit](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[deposit]) error {
			for _, d := range batch.Rows {
				if _, err := tx.Exec(ctx, `INSERT INTO seen_deposits VALUES ($1, $2, $3)`, d.ID, d.Height, d.Amount); err != nil {
					return err
				}
			}
			return nil
		}),
	}
}

func confirmedDeposits(feed chainsink.Feed[deposit], jobs *river.Client[pgx.Tx]) chainsink.Index[deposit] {
	return chainsink.Index[deposit]{
		Name: "confirmed_deposits", Feed: feed, Confirmations: 3,
		Destination: chainsink.InsertFunc[deposit](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[deposit]) error {
			for _, d := range batch.Rows {
				if _, err := tx.Exec(ctx, `INSERT INTO confirmed_deposits VALUES ($1, $2, $3)`, d.ID, d.Height, d.Amount); err != nil {
					return err
				}
				if !batch.Live {
					continue // history is recorded, and nobody is told of it
				}
				if _, err := jobs.InsertTx(ctx, tx, d, nil); err != nil {
					return err
				}
			}
			return nil
		}),
	}
}

func webhook(url string) river.Worker[deposit] {
	return river.WorkFunc(func(ctx context.Context, job *river.Job[deposit]) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(job.EncodedArgs))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("Idempotency-Key", job.Args.ID)
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.StatusCode >= 300 {
			return fmt.Errorf("the webhook answered %s", reply.Status)
		}
		return nil
	})
}

func TestDepositWebhooks(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, nil), t.Context()
	r.exec(depositTables)
	source := &chainsinktest.Chain[string]{}
	feed := chainsinktest.Feed(source, nil, func(block chainsink.Header, id string) deposit { return deposit{id, block.Height, 5} })

	// The first transaction that enqueues a job is rolled back afterwards.
	confirmed, crashed := confirmedDeposits(feed, r.client), atomic.Bool{}
	insert := confirmed.Destination.Insert
	confirmed.Destination = chainsink.InsertFunc[deposit](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[deposit]) error {
		if err := insert(ctx, tx, batch); err != nil || !batch.Live || crashed.Swap(true) {
			return err
		}
		return chainsink.Transient(errors.New("a crash"))
	})
	mine := func(empty int, want string, jobs int) {
		t.Helper()
		for range empty {
			source.Mine()
		}
		// Each step is a restart.
		require.NoError(t, chainsink.Converge(ctx, chainsink.NewChain(r.config(), source, seenDeposits(feed), confirmed)))
		var got string
		require.NoError(t, r.Pool.QueryRow(ctx, `SELECT string_agg(id || ' ' || status, ', ' ORDER BY id) FROM deposits`).Scan(&got))
		require.Equal(t, want, got)
		require.Equal(t, jobs, r.count("river_job"))
	}

	source.Mine("a")
	mine(20, "a confirmed", 0)
	orphaned := source.Mine("b")
	mine(2, "a confirmed, b pending", 0)
	source.ForkAt(orphaned.Height)
	source.Mine("c")
	mine(2, "a confirmed, c pending", 0)
	mine(1, "a confirmed, c confirmed", 1)
	require.True(t, crashed.Load())
	// What arrives while the process is down is live, however far behind that leaves it.
	source.Mine("d")
	mine(300, "a confirmed, c confirmed, d confirmed", 2)

	received := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		received <- request.Header.Get("Idempotency-Key") + " " + strings.ReplaceAll(string(body), " ", "")
	}))
	defer server.Close()
	workers := river.NewWorkers()
	river.AddWorker(workers, webhook(server.URL))
	r.start(workers)
	r.await("river_job WHERE state = 'completed'", 2)
	require.Len(t, received, 2)
	assert.ElementsMatch(t, []string{`c {"id":"c","amount":5,"height":22}`, `d {"id":"d","amount":5,"height":26}`}, []string{<-received, <-received})
}

func TestListenAndWait(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, newSource(5, 1)), t.Context()
	conn, err := pgx.Connect(ctx, r.URL)
	require.NoError(t, err)
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, "LISTEN "+r.Schema)
	require.NoError(t, err)

	pool, schema, waited := r.Pool, r.Schema, make(chan error)
	go func() {
		err := chainsink.WaitFor(ctx, chainsink.Config{Name: "test", DB: pool, Schema: schema}, "events", 5)
		assert.Equal(t, 5, r.count("events"))
		waited <- err
	}()
	require.NoError(t, chainsink.Converge(ctx, r.chain("main", nil)))
	require.NoError(t, <-waited)

	change, err := nextChange(ctx, conn)
	require.NoError(t, err)
	assert.Equal(t, chainsink.Notification{Chain: "test", Destination: "events", Action: "insert", Last: 5}, change)
}

func nextChange(ctx context.Context, conn *pgx.Conn) (change chainsink.Notification, err error) {
	notice, err := conn.WaitForNotification(ctx)
	if err != nil {
		return change, err
	}
	err = json.Unmarshal([]byte(notice.Payload), &change)
	return change, err
}
