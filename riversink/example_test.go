package riversink_test

import (
	"context"
	"log"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/riversink"
)

// The process that follows the chain shares the backfill out.
func ExampleBackfill() {
	var (
		ctx   = context.Background()
		pool  *pgxpool.Pool    // with River's tables
		chain *chainsink.Chain // with an order-independent index "transfers"
	)
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{})
	if err != nil {
		log.Fatal(err)
	}
	backfill := riversink.Backfill(chain, "transfers", riversink.Config{Client: client, Queue: "backfill"})
	log.Fatal(chainsink.Follow(ctx, chain, backfill))
}

// Any number of processes take the jobs.
func ExampleWorker() {
	var (
		ctx   = context.Background()
		pool  *pgxpool.Pool
		chain *chainsink.Chain // made as in the process that follows it
	)
	workers := river.NewWorkers()
	river.AddWorker(workers, &riversink.Worker{Chains: []*chainsink.Chain{chain}})
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		Workers:              workers,
		Queues:               map[string]river.QueueConfig{"backfill": {MaxWorkers: 2}},
		RescueStuckJobsAfter: 11 * time.Minute,
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := client.Start(ctx); err != nil {
		log.Fatal(err)
	}
	<-client.Stopped()
}
