package main

import (
	"context"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/jackc/pgx/v5"
)

// status prints the view protocol_statuses.
func (x indexer) status(ctx context.Context) error {
	rows, _ := x.db.Query(ctx, `
		SELECT concat_ws(E'\t', protocol_id, classification_status, kind, status, start, next_ledger, error)
		FROM protocol_statuses WHERE protocol_id = ANY($1) ORDER BY protocol_id, kind`, ids(x.chosen))
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return needsMigrate(err)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "protocol\tclassification\tmigration\tstatus\tstart\tnext\terror")
	for _, line := range lines {
		fmt.Fprintln(table, line)
	}
	return table.Flush()
}
