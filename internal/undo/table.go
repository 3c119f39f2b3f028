// Package undo restores a destination's tables in a prune: append-only tables by their height
// column, and mutable ones from a journal.
package undo

// Table is a table that a destination writes.
type Table struct {
	// Name is written as in SQL, and resolved by the search path.
	Name string
	// Journaled is false for an append-only table, which has a Height column.
	Journaled bool
	Height    string
	// Chain and Index are optional columns that hold the names of a row's chain and destination.
	Chain, Index string
}
