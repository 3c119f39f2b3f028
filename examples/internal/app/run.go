package app

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/chainsink/chainsink"
)

// Run runs the tasks until -to is committed or, without -to, until the program is interrupted.
func (a *App) Run(ctx context.Context, tasks ...chainsink.Task) error {
	a.watch(tasks...)
	if err := a.StartOver(ctx, tasks...); err != nil {
		return err
	}
	if a.To != nil {
		return chainsink.Converge(ctx, tasks...)
	}
	return chainsink.Follow(ctx, tasks...)
}

// A Scene is one step of a demo.
type Scene struct {
	Title string
	// Act grows or forks the demo's chain, and returns the height of its head.
	Act func(ctx context.Context) (head uint64, err error)
}

// Play plays a demo. After each scene it indexes to the head, and prints which rows of the queries
// in sql have gone and which have come.
func (a *App) Play(ctx context.Context, task chainsink.Task, sql string, scenes ...Scene) error {
	a.watch(task)
	if err := a.StartOver(ctx, task); err != nil {
		return err
	}
	var before []*pgconn.Result
	var head uint64
	for _, scene := range scenes {
		fmt.Printf("\n== %s\n", scene.Title)
		var err error
		if head, err = scene.Act(ctx); err != nil {
			return err
		}
		if a.To != nil && head < *a.To {
			continue // Converge would wait for that block
		}
		if err := chainsink.Converge(ctx, task); err != nil {
			return err
		}
		conn, err := a.DB.Acquire(ctx)
		if err != nil {
			return err
		}
		after, err := conn.Conn().PgConn().Exec(ctx, sql).ReadAll()
		conn.Release()
		if err != nil {
			return err
		}
		for i, result := range after {
			var old [][][]byte
			if before != nil {
				old = before[i].Rows
			}
			printChanges(os.Stdout, old, result)
		}
		if before = after; a.To != nil {
			return nil
		}
	}
	if a.To != nil {
		return fmt.Errorf("the demo's chain ends at block %d, before -to", head)
	}
	return nil
}

// printChanges prints a table, with "-" before the old rows that it lacks and "+" before new ones.
func printChanges(out io.Writer, old [][][]byte, result *pgconn.Result) {
	before, after := lines(old), lines(result.Rows)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table)
	for _, field := range result.FieldDescriptions {
		fmt.Fprint(table, "\t", field.Name)
	}
	fmt.Fprintln(table)
	for _, line := range after {
		if slices.Contains(before, line) {
			fmt.Fprintln(table, line)
		}
	}
	only := func(sign string, these, others []string) {
		for _, line := range these {
			if !slices.Contains(others, line) {
				fmt.Fprintln(table, sign+line)
			}
		}
	}
	only("-", before, after)
	only("+", after, before)
	table.Flush()
}

// lines gives each row as cells that follow a tab. Control characters are escaped.
func lines(rows [][][]byte) []string {
	lines := make([]string, len(rows))
	for i, row := range rows {
		for _, cell := range row {
			text := string(cell)
			if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
				text = strconv.Quote(text)
			}
			lines[i] += "\t" + text
		}
	}
	return lines
}
