package chainsink

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink/internal/undo"
)

// Undo names tables that the library restores in a prune: [Rows], [Journal] or [Tables].
//
// A table's name is written as in SQL: it may have a schema, and needs quotes to keep upper case.
// A column's name is taken as it is.
type Undo interface {
	tables() []undo.Table
}

// Rows is an append-only table. A prune deletes its rows by height, which wants an index that
// starts with that column.
type Rows struct {
	Table string
	// Height is the column that holds the height of a row's block.
	Height string
	// Chain is the column that holds the chain's name. It is needed if chains share the table.
	Chain string
	// Index is the column that holds the index's name. It is needed if indexes of one chain share
	// the table.
	Index string
}

func (r Rows) tables() []undo.Table {
	return []undo.Table{{Name: r.Table, Height: r.Height, Chain: r.Chain, Index: r.Index}}
}

// Journal is a table that is written with any SQL. Triggers record the changes made above the
// floor, and a prune restores the rows exactly. The table needs a primary key.
type Journal struct {
	Table string
	// Chain and Index are as in [Rows]. A journaled table can be shared without them as long as
	// each row has one writer, but then [Chain.Reset] cannot tell whose rows to delete.
	Chain, Index string
}

func (j Journal) tables() []undo.Table {
	return []undo.Table{{Name: j.Table, Journaled: true, Chain: j.Chain, Index: j.Index}}
}

// Tables is several tables, in any order.
type Tables []Undo

func (t Tables) tables() []undo.Table {
	var all []undo.Table
	for _, table := range t {
		if table != nil {
			all = append(all, table.tables()...)
		}
	}
	return all
}

func (c *Chain) undoSet(d *destination, id int64) undo.Set {
	set := undo.Set{Schema: c.db.schema, ID: id, Chain: c.config.Name, Index: d.name, Tables: d.tables}
	if d.hasTimers() {
		timers := undo.Table{Name: pgx.Identifier{c.db.schema, "timers"}.Sanitize(), Journaled: true, Chain: "chain", Index: "destination"}
		set.Tables = append([]undo.Table{timers}, d.tables...)
	}
	return set
}

func (c *Chain) pruneRows(ctx context.Context, tx pgx.Tx, d *destination, id int64, height uint64) error {
	if err := c.callPrune(ctx, tx, d, height); err != nil {
		return err
	}
	return c.undoSet(d, id).Prune(ctx, tx, height)
}

func (c *Chain) callPrune(ctx context.Context, tx pgx.Tx, d *destination, height uint64) error {
	if d.prune == nil {
		return nil
	}
	if err := callHandler(tx, func(tx pgx.Tx) error { return d.prune(ctx, tx, Fork{c.config.Name, height}) }); err != nil {
		return fmt.Errorf("prune from block %d: %w", height, err)
	}
	return nil
}
