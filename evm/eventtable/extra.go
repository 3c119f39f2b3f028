package eventtable

import (
	"fmt"
	"slices"
)

// Extra is a column that a table has only on request. Its value is the column's name.
type Extra string

// These cost no further call.
const (
	// Chain is the chain's name. It joins the primary key, so that several chains can share the table.
	Chain     Extra = "chain"
	BlockHash Extra = "block_hash"
	TxIndex   Extra = "tx_index"
)

func (t *Table) addExtra(extra Extra) error {
	c := column{name: string(extra)}
	if slices.Contains(t.Columns(), c.name) {
		return nil
	}
	switch extra {
	case Chain:
		c.sqlType, c.write = "text", func(w *writer, _ *Row) { w.Text(w.chain) }
		t.key = slices.Insert(t.key, 0, c.name)
	case BlockHash:
		c.sqlType, c.write = "bytea", func(w *writer, r *Row) { w.Bytes(r.Log.BlockHash[:]) }
	case TxIndex:
		c.sqlType, c.write = "bigint", func(w *writer, r *Row) { w.Uint64(r.Log.TxIndex) }
	default:
		return fmt.Errorf("%q is not an extra column", extra)
	}
	t.columns = append(t.columns, c)
	return nil
}
