package chainsink_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
)

// The model's destinations use no upsert where a row written twice could hide behind one.

var modelLedgers = []string{"ledger", "running", "confirmed", "counts", "unordered", "bounded", "flaky", "factory", "watched"}

const modelState = `
	CREATE TABLE accounts (id bigint PRIMARY KEY, total bigint NOT NULL, history text NOT NULL);
	CREATE TABLE notes (account bigint REFERENCES accounts ON DELETE CASCADE ON UPDATE CASCADE, n bigint, PRIMARY KEY (account, n));
	CREATE TABLE trace (name text PRIMARY KEY, steps text NOT NULL);
	CREATE TABLE clock (name text PRIMARY KEY, steps text NOT NULL);`

// modelIndexes returns every index of the model by name.
func (w *world) modelIndexes() map[string]chainsink.Index[row] {
	chain := w.chain
	all := map[string]chainsink.Index[row]{}
	add := func(index chainsink.Index[row], change func(*chainsink.Index[row])) {
		index.Start = w.starts[index.Name]
		change(&index)
		all[index.Name] = index
	}
	add(ledger(chain, "ledger", "a", "b"), func(*chainsink.Index[row]) {})
	add(ledger(chain, "running", "b"), func(x *chainsink.Index[row]) { x.Destination, x.Undo = runningTotal{}, nil })
	add(ledger(chain, "confirmed", "a"), func(x *chainsink.Index[row]) { x.Confirmations = w.depth })
	add(ledger(chain, "counts", "c"), func(x *chainsink.Index[row]) {
		x.DependsOn, x.Destination = []string{"ledger"}, chainsink.InsertFunc[row](countLedger)
	})
	add(ledger(chain, "unordered"), func(x *chainsink.Index[row]) { x.OrderIndependent = true })
	add(ledger(chain, "bounded"), func(x *chainsink.Index[row]) { x.Stop = &w.stop })
	add(ledger(chain, "flaky", "c"), func(x *chainsink.Index[row]) {
		x.Destination = chainsink.InsertFunc[row](func(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
			if err := insertInto("flaky")(ctx, tx, b); err != nil || !w.broken.Load() {
				return err
			}
			return errBroken
		})
	})
	add(ledger(chain, "factory"), func(x *chainsink.Index[row]) { x.Feed = watcher([]string{"a"}, true) })
	add(ledger(chain, "watched"), func(x *chainsink.Index[row]) { x.Feed, x.OrderIndependent = watcher([]string{"c"}, false), true })
	add(chainsink.Index[row]{Name: "state", Feed: feed(chain, "a", "c")}, func(x *chainsink.Index[row]) {
		x.Undo = chainsink.Tables{chainsink.Journal{Table: "notes"}, chainsink.Journal{Table: "accounts"}, chainsink.Journal{Table: "trace"}}
		x.Destination = chainsink.InsertFunc[row](randomSQL)
		x.Every = 4
		x.OnBlock = func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, block chainsink.Header) error {
			return trace(ctx, tx, "trace", fmt.Sprint("block ", block.Height))
		}
		x.OnHeight = func(ctx context.Context, tx pgx.Tx, scope chainsink.Scope, key string, due uint64) error {
			if due%3 == 0 {
				scope.Timers.AtHeight(key, due+2)
			}
			return trace(ctx, tx, "trace", fmt.Sprint("timer ", key, " ", due))
		}
		if w.bothClocks {
			x.OnTime = func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, key string, due time.Time) error {
				return trace(ctx, tx, "trace", fmt.Sprint("alarm ", key, " ", due.Unix()))
			}
			x.Destination = chainsink.InsertFunc[row](func(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
				setAlarms(b)
				return randomSQL(ctx, tx, b)
			})
		}
	})
	add(chainsink.Index[row]{Name: "clock", Feed: feed(chain, "b"), Undo: chainsink.Journal{Table: "clock"}}, func(x *chainsink.Index[row]) {
		x.Destination = chainsink.InsertFunc[row](func(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
			setAlarms(b)
			return trace(ctx, tx, "clock", fmt.Sprint(b.Rows))
		})
		x.OnTime = func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, key string, due time.Time) error {
			return trace(ctx, tx, "clock", fmt.Sprint("alarm ", key, " ", due.Unix()))
		}
	})
	return all
}

var errBroken = errors.New("broken on purpose")

// runningTotal keeps state in its own table, and prunes by itself.
type runningTotal struct{}

func (runningTotal) Insert(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
	var total int64
	if err := tx.QueryRow(ctx, `SELECT coalesce(max(value), 0) FROM running`).Scan(&total); err != nil {
		return err
	}
	b.Rows = slices.Clone(b.Rows)
	for i := range b.Rows {
		total += b.Rows[i].Value
		b.Rows[i].Value = total
	}
	return insertInto("running")(ctx, tx, b)
}

func (runningTotal) Prune(ctx context.Context, tx pgx.Tx, fork chainsink.Fork) error {
	_, err := tx.Exec(ctx, `DELETE FROM running WHERE height >= $1`, fork.Height)
	return err
}

// countLedger reads its dependency as of each row's height.
func countLedger(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
	var statements pgx.Batch
	for _, r := range b.Rows {
		statements.Queue(`INSERT INTO counts SELECT $1::bigint, 'c', coalesce(sum(value), 0) FROM ledger WHERE height <= $1`, r.Height)
	}
	return tx.SendBatch(ctx, &statements).Close()
}

// watcher follows topics. With spawn, an event of a watched topic can create the topic of its child.
func watcher(seeds []string, spawn bool) chainsink.Feed[row] {
	w := chainsink.Watcher[chainsinktest.Filter, []event, row]{
		Seeds: seeds,
		Filter: func(keys []string) (chainsinktest.Filter, bool) {
			if len(keys) > 4 {
				return nil, true
			}
			return keys, false
		},
		Decode: func(_ context.Context, block chainsink.Block[[]event], keys *chainsink.Keys, rows []row) ([]row, error) {
			for _, e := range block.Data {
				if keys.Has([]byte(e.Topic), block.Height) {
					rows = append(rows, row{block.Height, e})
				}
			}
			return rows, nil
		},
	}
	if spawn {
		w.Discover = func(block chainsink.Block[[]event], keys *chainsink.Keys) {
			for _, e := range block.Data {
				if child, ok := e.child(); ok && keys.Has([]byte(e.Topic), block.Height) {
					keys.Add([]byte(child), block.Height)
				}
			}
		}
	}
	return w.Feed()
}

func (e event) child() (string, bool) { return fmt.Sprint("k", e.Value/4%6), e.Value%4 == 0 }

// trace appends to a text that depends on the order of everything before.
func trace(ctx context.Context, tx pgx.Tx, table, step string) error {
	_, err := tx.Exec(ctx, `INSERT INTO `+table+` AS t VALUES ('steps', $1) ON CONFLICT (name) DO UPDATE SET steps = t.steps || '; ' || $1`, step)
	return err
}

// randomSQL lets each event's value choose a statement and a timer.
func randomSQL(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
	var statements pgx.Batch
	for _, r := range b.Rows {
		id, other := r.Value/7%4, r.Value/28%4
		statements.Queue([]string{
			`INSERT INTO accounts SELECT $1, $2, 'new' WHERE NOT EXISTS (SELECT FROM accounts WHERE id = $1)`,
			`INSERT INTO accounts AS a VALUES ($1, $2, '') ON CONFLICT (id) DO UPDATE SET total = a.total + 1, history = a.history || 'u'`,
			`UPDATE accounts SET total = total + $2 + 1 WHERE id >= $1`,
			`DELETE FROM accounts WHERE id = $1 AND $2 >= 0`,
			`UPDATE accounts SET id = $2, history = history || 'm' WHERE id = $1 AND NOT EXISTS (SELECT FROM accounts WHERE id = $2)`,
			`INSERT INTO notes SELECT id, $2 + 1 + (SELECT coalesce(max(n), 0) FROM notes) FROM accounts WHERE id <= $1`,
			`DELETE FROM notes WHERE account = $1 AND n > $2`,
		}[r.Value%7], id, other)

		switch key := strconv.FormatInt(other, 10); r.Value % 3 {
		case 0:
			b.Timers.AtHeight(key, max(2, r.Height+uint64(r.Value%11))-2)
		case 1:
			b.Timers.Cancel(strconv.FormatInt(id, 10))
		}
	}
	if err := tx.SendBatch(ctx, &statements).Close(); err != nil {
		return err
	}
	return trace(ctx, tx, "trace", fmt.Sprint(b.Rows))
}

func setAlarms(b chainsink.Batch[row]) {
	for _, r := range b.Rows {
		b.Timers.AtTime(fmt.Sprint("t", r.Value%3), chainsinktest.Genesis.Add(time.Duration(int64(r.Height/2)+r.Value%5-1)*time.Second))
	}
}

// expected works out a ledger's rows from the chain alone, up to the height end.
func (w *world) expected(name string, end uint64) []string {
	blocks := w.chain.Blocks()
	sumUpTo := func(topics []string, first uint64, block, index int) (sum int64) {
		for i, b := range blocks[:block+1] {
			for j, e := range b.Data {
				if b.Height >= first && slices.Contains(topics, e.Topic) && (i < block || j <= index) {
					sum += e.Value
				}
			}
		}
		return sum
	}
	since := map[string]uint64{"a": 0}
	rewritten := make([]chainsink.Block[[]event], len(blocks))
	for i, block := range blocks {
		rewritten[i].Header = block.Header
		for range block.Data {
			for _, e := range block.Data {
				_, watched := since[e.Topic]
				if child, ok := e.child(); ok && watched && block.Height >= w.starts["factory"] {
					if _, known := since[child]; !known {
						since[child] = block.Height
					}
				}
			}
		}
		for j, e := range block.Data {
			switch name {
			case "running":
				e.Value = sumUpTo([]string{"b"}, w.starts[name], i, j)
			case "counts":
				e.Value = sumUpTo([]string{"a", "b"}, w.starts["ledger"], i, len(block.Data))
			}
			rewritten[i].Data = append(rewritten[i].Data, e)
		}
	}

	return expectRows(rewritten, func(r row) bool {
		if r.Height < w.starts[name] || r.Height >= end {
			return false
		}
		switch name {
		case "ledger":
			return r.Topic == "a" || r.Topic == "b"
		case "running":
			return r.Topic == "b"
		case "confirmed":
			return r.Topic == "a"
		case "counts", "flaky":
			return r.Topic == "c"
		case "bounded":
			return r.Height <= w.stop
		case "factory":
			from, ok := since[r.Topic]
			return ok && r.Height >= from
		case "watched":
			from, ok := w.watched[r.Topic]
			return r.Topic == "c" || ok && r.Height >= from
		}
		return true
	})
}
