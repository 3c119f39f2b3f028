package eventtable

import (
	"fmt"
	"slices"
	"strings"

	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/internal/codec"
)

// maxColumns is PostgreSQL's limit.
const maxColumns = 1600

type column struct {
	name, sqlType string
	nullable      bool
	// unbounded is set if a value can be too large for a B-tree.
	unbounded bool
	// source says which argument the column holds, if any.
	source string
	write  func(*writer, *evm.Log)
}

// logColumns are those of every table. Some chains repeat a log index within a block, so log_repeat
// completes the key.
func logColumns() []column {
	return []column{
		{name: "block_number", sqlType: "bigint", write: func(w *writer, l *evm.Log) { w.Uint64(l.BlockNumber) }},
		{name: "log_index", sqlType: "bigint", write: func(w *writer, l *evm.Log) { w.Uint64(l.Index) }},
		{name: "block_time", sqlType: "timestamptz", write: func(w *writer, l *evm.Log) { w.Time(l.BlockTime) }},
		{name: "log_repeat", sqlType: "integer", write: func(w *writer, l *evm.Log) { w.Int64(int64(l.Repeat)) }},
		{name: "tx_hash", sqlType: "bytea", write: func(w *writer, l *evm.Log) { w.Bytes(l.TxHash[:]) }},
		{name: "log_address", sqlType: "bytea", write: func(w *writer, l *evm.Log) { w.Bytes(l.Address[:]) }},
	}
}

// rawData keeps the bytes of strings that text cannot hold. It must be written after the arguments.
func rawData() column {
	return column{name: "raw_data", sqlType: "bytea", nullable: true, unbounded: true, write: func(w *writer, l *evm.Log) {
		if w.lossy {
			w.Bytes(l.Data)
		} else {
			w.Null()
		}
	}}
}

func (t *Table) chooseColumns(config Config) error {
	t.columns = logColumns()
	t.key = []string{"block_number", "log_index", "log_repeat"}
	for _, extra := range config.Extra {
		if err := t.addExtra(extra); err != nil {
			return err
		}
	}

	chosen := map[int]bool{}
	for _, name := range config.Arguments {
		position, err := t.event.Find(name)
		if err != nil {
			return err
		}
		chosen[position] = true
	}
	hasStrings := false
	for i, name := range t.argumentNames() {
		if len(chosen) == 0 || chosen[i] {
			t.columns = append(t.columns, t.argumentColumn(i, name))
			walk(t.event.Args[i].Type, func(t *codec.Type) { hasStrings = hasStrings || t.Kind == codec.String })
		}
	}
	if hasStrings {
		t.columns = append(t.columns, rawData())
	}
	if len(t.columns) > maxColumns {
		return fmt.Errorf("it would have %d columns, and PostgreSQL allows %d", len(t.columns), maxColumns)
	}
	return nil
}

// argumentNames avoids the columns so far, and PostgreSQL's own.
func (t *Table) argumentNames() []string {
	names := make([]string, len(t.event.Args))
	for i, arg := range t.event.Args {
		names[i] = snakeCase(arg.Name, fmt.Sprint("arg", i))
	}
	reserved := []string{rawData().name, "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
	return distinct(names, slices.Concat(reserved, t.Columns()), shorten)
}

func (t *Table) argumentColumn(position int, name string) column {
	argType := t.event.Args[position].Type
	var source strings.Builder
	fmt.Fprint(&source, "arg", position)
	walk(argType, func(t *codec.Type) {
		if t.Kind == codec.Tuple {
			fmt.Fprintf(&source, "%q", jsonKeys(t))
		}
	})
	sqlType, write := storage(argType)
	return column{name: name, sqlType: sqlType, unbounded: !argType.IsWord(), source: source.String(), write: func(w *writer, l *evm.Log) {
		write(w, t.event.Value(position, l.Topics, l.Data))
	}}
}
