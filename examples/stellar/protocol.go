package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/stellar"
)

// A protocol is a standard that contracts follow, and the tables to make of their events.
type protocol struct {
	id string
	// matches reports whether code follows the protocol.
	matches               func(stellar.Spec) bool
	history, currentState indexMaker
}

type indexMaker interface {
	index(indexer, migration) chainsink.Registration
}

// A projection turns the events of a protocol's contracts into tables, by way of rows of type R.
type projection[R any] struct {
	events []string
	// decode returns false for an event that has the name but not the protocol's shape.
	decode   func(stellar.Event) (R, bool)
	insert   chainsink.InsertFunc[R]
	undo     chainsink.Undo
	onHeight func(ctx context.Context, tx pgx.Tx, scope chainsink.Scope, key string, due uint64) error
}

// candidates are a ledger's events that have the protocol's shape, whichever contract they are from.
type candidates[R any] struct {
	findings
	emitters []emitter
	rows     []R // one for each emitter
}

func (p projection[R]) index(x indexer, m migration) chainsink.Registration {
	decode := func(_ context.Context, ledger *stellar.Ledger, events []stellar.Event, all []candidates[R]) (_ []candidates[R], err error) {
		var c candidates[R]
		for _, event := range events {
			if row, ok := p.decode(event); ok {
				c.emitters, c.rows = append(c.emitters, emitter{event.Contract, event.Position}), append(c.rows, row)
			}
		}
		if c.findings, err = x.find(ledger); len(c.rows) > 0 || !c.empty() {
			all = append(all, c)
		}
		return all, err
	}

	// Live ingestion may not have seen these ledgers, or not with this protocol, so prepare
	// completes the catalog. Then insert needs nothing but the database.
	prepare := func(ctx context.Context, ledgers []candidates[R]) error {
		c := join(ledgers)
		if err := c.record(ctx, x.db); err != nil {
			return chainsink.Transient(err)
		}
		return chainsink.Transient(x.identify(ctx, m, c.emitters, c.deployedCode()))
	}

	insert := func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[candidates[R]]) error {
		c := join(batch.Rows)
		rows, err := ofMembers(ctx, tx, m, c.emitters, c.rows)
		if err != nil || len(rows) == 0 {
			return err
		}
		return p.insert(ctx, tx, chainsink.Batch[R]{Scope: batch.Scope, Range: batch.Range, Rows: rows})
	}

	return chainsink.Index[candidates[R]]{
		Name:        m.name(),
		Start:       m.start,
		Stop:        x.to,
		DependsOn:   []string{x.cursor},
		Feed:        stellar.LedgerEvents(stellar.Filter{Names: p.events, NoAssets: true}, decode),
		Prepare:     prepare,
		Destination: chainsink.InsertFunc[candidates[R]](insert),
		Undo:        p.undo,
		OnHeight:    p.onHeight,
	}
}

func join[R any](ledgers []candidates[R]) (all candidates[R]) {
	for _, c := range ledgers {
		all.add(c.findings)
		all.emitters, all.rows = append(all.emitters, c.emitters...), append(all.rows, c.rows...)
	}
	return all
}

func (x indexer) protocol(id string) (protocol, error) {
	if i := slices.IndexFunc(x.known, func(p protocol) bool { return p.id == id }); i >= 0 {
		return x.known[i], nil
	}
	return protocol{}, fmt.Errorf("this release has no protocol %q, only %q", id, ids(x.known))
}

// choose adds a protocol to those that a step works on.
func (x *indexer) choose(id string) error {
	p, err := x.protocol(id)
	if err == nil && !slices.Contains(ids(x.chosen), id) {
		x.chosen = append(x.chosen, p)
	}
	return err
}

func ids(protocols []protocol) (ids []string) {
	for _, p := range protocols {
		ids = append(ids, p.id)
	}
	return ids
}
