package main

import (
	"context"
	"slices"

	"github.com/chainsink/chainsink"
)

// everything is all the steps in one process, which starts its own backfills. On a new database
// it knows the protocols from the first ledger.
func (x indexer) everything(ctx context.Context) error {
	if err := x.migrate(ctx, 0); err != nil {
		return err
	}
	if err := x.setUp(ctx); err != nil {
		return err
	}
	start, found, err := x.liveStart(ctx)
	if err == nil && !found {
		x.from, err = x.firstLedger(ctx)
		start = x.from
	}
	if err != nil {
		return err
	}
	begun, err := x.migrations(ctx)
	if err != nil {
		return err
	}
	for _, kind := range []string{history, currentState} {
		rest := x
		rest.chosen = slices.DeleteFunc(slices.Clone(x.chosen), func(p protocol) bool {
			return slices.ContainsFunc(begun, func(m migration) bool { return m.protocol == p.id && m.kind == kind })
		})
		if _, err := rest.begin(ctx, kind, start, start); err != nil {
			return err
		}
	}
	return x.follow(ctx)
}

func (x indexer) firstLedger(ctx context.Context) (uint64, error) {
	tag, named := map[uint64]chainsink.Tag{chainsink.Oldest: chainsink.TagOldest, chainsink.Latest: chainsink.TagLatest}[x.from]
	if !named {
		return x.from, nil
	}
	header, err := x.source.Head(ctx, tag)
	return header.Height, err
}
