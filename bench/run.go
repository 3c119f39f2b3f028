package main

import (
	"context"
	"fmt"
	"time"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/internal/erc20check"
)

// idlePoll is how often the database is asked about something whose time is not being taken.
const idlePoll = 100 * time.Millisecond

// A run is one contender on one workload, with a database of its own.
type run struct {
	*contender
	workload string
	db       *database
}

func (r *run) start(j job) (*process, error) {
	return startProcess(r.commandFor(r.workload, r.db.url, j))
}

// hasBlock reports whether the block's rows are visible, by one index lookup.
func (r *run) hasBlock(ctx context.Context, block *evmtest.Block) (bool, error) {
	return r.db.exists(ctx, r.layout.transfersTable+" WHERE "+r.layout.firstOfBlock, block.Number)
}

// awaitChain waits for all of the chain's transfers. Rows are counted only once the last block is
// there, and are counted at all because ranges may commit out of order.
func (r *run) awaitChain(ctx context.Context, p *process, g *generator) error {
	return p.await(ctx, idlePoll, func() (bool, error) {
		if found, err := r.hasBlock(ctx, g.chain.Head()); !found {
			return false, err
		}
		return r.db.exists(ctx, r.layout.transfersTable+" HAVING count(*) >= $1", g.events)
	})
}

// check compares every row with the chain.
func (r *run) check(ctx context.Context, chain *evmtest.Chain, balances bool) error {
	err := erc20check.Transfers(ctx, r.db, r.layout.transfers, chain.Blocks())
	if err == nil && balances {
		err = erc20check.Balances(ctx, r.db, r.layout.balances, chain.Blocks())
	}
	return err
}

// lastCommit returns when the table's newest row was committed, or its key if that was built later.
// A table without a unique key, or one that a crash would empty, is an error.
func (r *run) lastCommit(ctx context.Context, table string) (time.Time, error) {
	var rows, key *time.Time
	err := r.db.QueryRow(ctx, `SELECT
		(SELECT max(pg_xact_commit_timestamp(xmin)) FROM `+table+`),
		(SELECT min(pg_xact_commit_timestamp(i.xmin)) FROM pg_index i JOIN pg_class c ON c.oid = indrelid
			WHERE c.oid = $1::text::regclass AND indisunique AND relpersistence = 'p')`, table).Scan(&rows, &key)
	switch {
	case err != nil:
		return time.Time{}, err
	case rows == nil || key == nil:
		return time.Time{}, fmt.Errorf("%s is empty, unlogged or without a unique key", table)
	}
	return later(*rows, *key), nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
