// Package eventtable is a ready destination that stores an event in a table, with a column for each
// argument.
//
// [New] describes the table of one event, and [ForABI] those of a contract. [Table.Create] makes it,
// or the host applies [Table.SQL]. [Table.Index] is then registered on a chain.
package eventtable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/internal/codec"
)

// Config describes a table. Only the filter's Event is required.
type Config struct {
	evm.EventFilter

	// Name is the table's name, taken as it is. Default: the event's, in snake case.
	Name string
	// Schema holds the table. Default: the connection's current one.
	Schema string

	// Arguments are those that get a column. Default: all.
	Arguments []string
	// Extra are further columns, of the log's block, transaction or receipt.
	Extra []Extra

	// Indexes are columns that get a database index, once the backfill is over.
	Indexes []string
}

// A Table is an event's table. It does not change, and is safe for concurrent use.
type Table struct {
	name, schema string
	event        *codec.Event
	decoder      *evm.EventDecoder[struct{}]
	filter       evm.Filter
	columns      []column
	key          []string
	indexes      []chainsink.DeferredIndex
}

// New checks the config and describes the table. It does not use the database.
func New(config Config) (*Table, error) {
	t := &Table{schema: config.Schema}
	var err error
	if t.decoder, err = evm.NewEventDecoder[struct{}](config.EventFilter); err != nil {
		return nil, err
	}
	if t.filter, err = t.decoder.Filter(); err != nil {
		return nil, err
	}
	if t.event, err = codec.ParseEvent(t.decoder.Signature()); err != nil {
		return nil, err
	}
	t.name = cmp.Or(config.Name, shorten(tableName(t.event.Name)))
	for _, name := range []string{t.name, t.schema} {
		if len(name) > maxName || name != lossyText(name) {
			return nil, fmt.Errorf("%q is not a name that PostgreSQL keeps: those have up to %d bytes of UTF-8", name, maxName)
		}
	}
	if err := t.chooseColumns(config); err != nil {
		return nil, fmt.Errorf("table %s: %w", t.Identifier(), err)
	}
	for _, name := range config.Indexes {
		if err := t.addIndex(name); err != nil {
			return nil, fmt.Errorf("table %s: %w", t.Identifier(), err)
		}
	}
	t.filter.Layout += "\n" + t.identity()
	return t, nil
}

// ForABI returns a config for each of the ABI's events or, given names, for those that [evm.ABI.Events]
// chooses. Each is common with its Event and Name set. Tables whose names would collide, as those of
// overloads do, are numbered in the ABI's order, whichever are chosen.
func ForABI(common Config, names ...string) ([]Config, error) {
	if common.ABI == nil {
		return nil, errors.New("the config has no ABI")
	}
	chosen, err := common.ABI.Events(names...)
	if err != nil {
		return nil, err
	}
	all, _ := common.ABI.Events()
	if len(all) == 0 {
		return nil, errors.New("the ABI has no events: for a proxy, give the ABI of its implementation")
	}
	tables := make([]string, len(all))
	for i, signature := range all {
		event, err := codec.ParseEvent(signature)
		if err != nil {
			return nil, err
		}
		tables[i] = tableName(event.Name)
	}
	var configs []Config
	for i, name := range distinct(tables, nil, shorten) {
		if len(names) == 0 || slices.Contains(chosen, all[i]) {
			common.Event, common.Name = all[i], name
			configs = append(configs, common)
		}
	}
	return configs, nil
}

// Name returns the table's name, with no schema and no quotes.
func (t *Table) Name() string { return t.name }

// Identifier returns the table's name as it is written in SQL.
func (t *Table) Identifier() string {
	if t.schema == "" {
		return quote(t.name)
	}
	return quote(t.schema) + "." + quote(t.name)
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

// identity stands for what goes where, so that rows of two meanings never share a cursor.
func (t *Table) identity() string {
	parts := []string{t.Identifier()}
	for _, c := range t.columns {
		parts = append(parts, c.name+" "+c.sqlType+" "+c.source)
	}
	slices.Sort(parts[1:])
	return strings.Join(parts, ", ")
}

// addIndex gives a column of unbounded size a hash index, since one large value would fail a B-tree.
func (t *Table) addIndex(name string) error {
	i := slices.IndexFunc(t.columns, func(c column) bool { return c.name == name })
	if i < 0 {
		return fmt.Errorf("the index on %q: the columns are %q", name, t.Columns())
	}
	definition := "(" + quote(name) + ", block_number)"
	if t.columns[i].unbounded {
		definition = "USING hash (" + quote(name) + ")"
	}
	// No table from an ABI has two underscores in a row.
	t.indexes = append(t.indexes, chainsink.DeferredIndex{Name: shorten(t.name + "__" + name), Table: t.Identifier(), Definition: definition})
	return nil
}

// Columns returns the names of the columns, in order.
func (t *Table) Columns() []string {
	names := make([]string, len(t.columns))
	for i, c := range t.columns {
		names[i] = c.name
	}
	return names
}

// Index returns the table's index, which has the table's name. The host may set its start, stop and
// confirmations, and another name. A change of event, filter or columns refuses the old cursor.
func (t *Table) Index() chainsink.Index[*evm.Log] {
	undo := chainsink.Rows{Table: t.Identifier(), Height: "block_number"}
	if slices.Contains(t.key, string(Chain)) {
		undo.Chain = string(Chain)
	}
	return chainsink.Index[*evm.Log]{
		Name:             t.indexName(),
		Feed:             evm.LogsOf(t.filter, func(log *evm.Log) (*evm.Log, bool, error) { return log, t.decoder.Matches(log), nil }),
		Destination:      chainsink.InsertFunc[*evm.Log](t.insert),
		Undo:             undo,
		OrderIndependent: true,
		Deferred:         slices.Clone(t.indexes),
	}
}

func (t *Table) indexName() string {
	name := t.name
	if t.schema != "" {
		name = shorten(t.schema + "." + name)
	}
	return notInIndexName.ReplaceAllStringFunc(name, func(s string) string { return fmt.Sprintf(":%x", s) })
}

func (t *Table) insert(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[*evm.Log]) error {
	w := &writer{chain: batch.Chain}
	return bulk.Copy(ctx, tx, t.Identifier(), t.Columns(), batch.Rows, func(out *bulk.Row, log **evm.Log) {
		w.Row, w.lossy = out, false
		for i := range t.columns {
			t.columns[i].write(w, *log)
		}
	})
}
