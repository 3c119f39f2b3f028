package chainsink_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
)

// traced is an index that writes down each event and timer. An event sets the timer named by its
// topic, and a negative value cancels it.
func (f *fixture) traced(byTime bool) chainsink.Index[row] {
	f.exec(`CREATE TABLE IF NOT EXISTS trace (name text PRIMARY KEY, steps text)`)
	x := chainsink.Index[row]{Name: "traced", Feed: feed(f.testChain), Undo: chainsink.Journal{Table: "trace"}}
	x.Destination = chainsink.InsertFunc[row](func(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
		for _, r := range b.Rows {
			switch {
			case r.Value < 0:
				b.Timers.Cancel(r.Topic)
			case byTime:
				b.Timers.AtTime(r.Topic, chainsinktest.Genesis.Add(time.Duration(r.Value)*time.Second))
			default:
				b.Timers.AtHeight(r.Topic, uint64(r.Value))
			}
		}
		return trace(ctx, tx, "trace", fmt.Sprint(b.Rows[0].Height))
	})
	if byTime {
		x.OnTime = func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, key string, due time.Time) error {
			return trace(ctx, tx, "trace", fmt.Sprintf("%+q@%s", key, due.Sub(chainsinktest.Genesis)))
		}
	} else {
		x.OnHeight = func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, key string, due uint64) error {
			return trace(ctx, tx, "trace", fmt.Sprintf("%+q@%d", key, due))
		}
	}
	return x
}

func (f *fixture) steps() (steps string) {
	require.NoError(f.t, f.db.Pool.QueryRow(f.ctx(), `SELECT steps FROM trace`).Scan(&steps))
	return steps
}

// mineAt mines empty blocks up to height, and the events there.
func (f *fixture) mineAt(height uint64, events ...event) {
	for f.Next() < height {
		f.Mine()
	}
	f.Mine(events...)
}

// inEachMode runs a test at three batch sizes, with most of its chain settled and with none.
func inEachMode(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	for _, size := range []uint64{1, 7, 1000} {
		for _, depth := range []uint64{1, 100} {
			t.Run(fmt.Sprintf("size %d depth %d", size, depth), func(t *testing.T) {
				f := newFixture(t)
				f.config.MaxBatchBlocks, f.config.MaxReorgDepth = size, depth
				test(t, f)
			})
		}
	}
}

func TestTimersByHeight(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		f.mineAt(1, event{"b", 5}, event{"a\x00", 5}, event{"moved", 3}, event{"cancelled", 4}, event{"null", 8}, event{"quiet", 11})
		f.mineAt(2, event{"moved", 14}, event{"cancelled", -1})
		f.mineAt(5, event{"past", 2}, event{"later", 21})
		f.mineAt(6)
		f.Skip(3)
		f.mineAt(12, event{"none", -1})
		f.mineAt(20)
		require.NoError(t, f.converge(f.traced(false)))
		assert.Equal(t, `1; 2; 5; "past"@2; "a\x00"@5; "b"@5; "null"@8; "quiet"@11; 12; "moved"@14`, f.steps())
	})
}

func TestTimersByTime(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		// Blocks 6 and 7 are both at three seconds.
		f.mineAt(1, event{"a", 3}, event{"quiet", 6}, event{"later", 10})
		f.mineAt(6, event{"none", -1})
		f.mineAt(7, event{"none", -1})
		f.mineAt(8, event{"past", 1})
		f.mineAt(21)
		require.NoError(t, f.converge(f.traced(true)))
		assert.Equal(t, `1; 6; 7; "a"@3s; 8; "past"@1s; "quiet"@6s`, f.steps())
	})
}

func TestReorgUndoesSchedulingAndFiring(t *testing.T) {
	f := newFixture(t)
	f.mineAt(1, event{"kept", 5}, event{"revived", 7})
	f.mineAt(3, event{"orphan", 9}, event{"revived", -1})
	f.mineAt(6)
	require.NoError(t, f.converge(f.traced(false)))
	assert.Equal(t, `1; 3; "kept"@5`, f.steps())

	f.ForkAt(3)
	f.Mine()
	require.NoError(t, f.converge(f.traced(false)))
	assert.Equal(t, `1`, f.steps())
	f.mineAt(10)
	require.NoError(t, f.converge(f.traced(false)))
	assert.Equal(t, `1; "kept"@5; "revived"@7`, f.steps())
}

type queryCounter struct{ atomic.Int64 }

func (c *queryCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.Add(1)
	return ctx
}
func (c *queryCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestTimersByHeightCostNothingOnQuietBlocks(t *testing.T) {
	f := newFixture(t)
	f.mineAt(1, event{"a", 15_000})
	f.mineAt(20_000)
	var queries queryCounter
	config := f.db.Pool.Config()
	config.ConnConfig.Tracer = &queries
	f.config.DB = newPool(t, config)
	var blocks atomic.Int64
	source := tampered{f.testChain, func(s *spanOf) { blocks.Add(int64(len(s.Blocks))) }}
	require.NoError(t, chainsink.Converge(f.ctx(), chainsink.NewChain(f.config, source, f.traced(false))))
	assert.Equal(t, `1; "a"@15000`, f.steps())
	assert.Equal(t, int64(1+11), blocks.Load(), "the event's block, and those above the floor")
	assert.Less(t, queries.Load(), int64(200))
}

func TestTimerMisuse(t *testing.T) {
	f := newFixture(t)
	f.mineAt(1, event{"a", 1})
	for message, misuse := range map[string]func(*chainsink.Timers){
		"fire for ever":       func(timers *chainsink.Timers) { timers.AtHeight("a", 1) },
		"needs Index.OnTime":  func(timers *chainsink.Timers) { timers.AtTime("a", time.Time{}) },
		"over the limit of 1": func(timers *chainsink.Timers) { timers.AtHeight(strings.Repeat("k", 1025), 9) },
	} {
		x := f.traced(false)
		x.OnHeight = func(_ context.Context, _ pgx.Tx, scope chainsink.Scope, _ string, _ uint64) error {
			misuse(scope.Timers)
			return nil
		}
		assert.ErrorContains(t, f.converge(x), message)
	}
}

func TestBlockHandlers(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		f.mineAt(5, event{})
		f.mineAt(9)
		f.Skip(7)
		f.mineAt(18, event{})
		f.mineAt(21)
		for every, want := range map[uint64]string{
			0: "#3; #4; 5; #5; #6; #7; #8; #9; #17; 18; #18; #19; #20; #21",
			5: "5; #5; #17; 18; #20",
		} {
			x := f.traced(false)
			x.Start, x.Every, x.OnHeight = 3, every, nil
			x.Destination = chainsink.InsertFunc[row](func(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
				return trace(ctx, tx, "trace", fmt.Sprint(b.Rows[0].Height))
			})
			x.OnBlock = func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, block chainsink.Header) error {
				return trace(ctx, tx, "trace", fmt.Sprint("#", block.Height))
			}
			require.NoError(t, f.chain(x).Reset(f.ctx(), x.Name))
			require.NoError(t, f.converge(x))
			assert.Equal(t, want, f.steps())
		}
	})
}

func TestTimersThatSetEachOtherForEver(t *testing.T) {
	f := newFixture(t)
	f.mineAt(1, event{"a", 1})
	f.mineAt(2)
	x := f.traced(false)
	x.OnHeight = func(_ context.Context, _ pgx.Tx, scope chainsink.Scope, key string, _ uint64) error {
		if key == "a" {
			scope.Timers.AtHeight("b", 2)
		} else {
			scope.Timers.AtHeight("a", 1)
		}
		return nil
	}
	assert.ErrorContains(t, f.converge(x), "without moving forward")
}

func TestTimerThatRecursMayAlwaysSetOneForThePast(t *testing.T) {
	f := newFixture(t)
	f.config.MaxReorgDepth = 1
	f.mineAt(1, event{"tick", 1})
	f.Skip(30_000)
	f.mineAt(f.Next() + 2)
	x, fired := f.traced(false), uint64(0)
	x.OnHeight = func(_ context.Context, _ pgx.Tx, scope chainsink.Scope, key string, due uint64) error {
		if key == "tick" {
			scope.Timers.AtHeight("tick", due+1)
			scope.Timers.AtHeight("past", 0)
		} else {
			fired++
		}
		return nil
	}
	require.NoError(t, f.converge(x))
	assert.Equal(t, f.Next()-1, fired)
}

func TestTimersNeedAHandler(t *testing.T) {
	f := newFixture(t)
	f.mineAt(1, event{"a", 1})
	x := f.traced(false)
	x.OnHeight = nil
	assert.ErrorContains(t, f.converge(x), "Index.OnHeight or Index.OnTime")
}

func TestRemovingTimersReadsOnlyThose(t *testing.T) {
	t.Parallel()
	const count = 500
	for _, statistics := range []string{"none", "of an empty table"} {
		t.Run(statistics, func(t *testing.T) {
			f := newFixture(t)
			config := f.db.Pool.Config()
			config.MaxConns, config.ConnConfig.RuntimeParams["plan_cache_mode"] = 2, "force_generic_plan"
			f.config.DB = newPool(t, config)
			var read []int64
			x := then(f.traced(false), func(ctx context.Context, tx pgx.Tx, _ chainsink.Batch[row]) error {
				read = append(read, 0)
				return tx.QueryRow(ctx, `
					SELECT sum(pg_stat_get_xact_tuples_returned(rel))::bigint
					FROM (SELECT $1::text::regclass::oid UNION SELECT indexrelid FROM pg_index WHERE indrelid = $1::text::regclass) r (rel)`,
					f.db.Schema+".timers").Scan(&read[len(read)-1])
			})
			require.NoError(t, f.converge(x))
			if statistics != "none" {
				f.exec(`VACUUM ANALYZE ` + f.db.Schema + `.timers`)
			}
			var events []event
			for i := range count {
				events = append(events, event{fmt.Sprint(i), 3})
			}
			f.mineAt(1, event{"none", -1})
			f.mineAt(2, events...)
			f.mineAt(4, event{"none", -1})
			require.NoError(t, f.converge(x))
			require.Len(t, read, 3)
			assert.Less(t, read[2]-read[1], int64(5*count))
		})
	}
}
