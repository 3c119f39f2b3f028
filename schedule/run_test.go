package schedule_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/schedule"
)

type item = schedule.Item[int]

// TestMain fixes the seed, which -rapid.seed still overrides.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// A step mixes the cells that it reads into those that it writes, so any change of order between
// conflicting steps changes the result. Its nested steps work on cells of their own.
type step struct {
	Reads, Writes []int
	Yields        int
	Nested        []step
}

const cellCount = 12

func steps(depth, most int) *rapid.Generator[[]step] {
	keys := rapid.SliceOfN(rapid.IntRange(0, cellCount-1), 0, 3)
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
		s := step{Reads: keys.Draw(t, "reads"), Writes: keys.Draw(t, "writes"), Yields: rapid.IntRange(0, 3).Draw(t, "yields")}
		if depth > 0 && rapid.Bool().Draw(t, "nests") {
			s.Nested = steps(depth-1, 0).Draw(t, "nested")
		}
		return s
	}), most, -1)
}

// A machine runs steps through run, and notes how many ran at once.
type machine struct {
	run           func(context.Context, []item) error
	running, peak atomic.Int64
}

// execute returns what each step saw, followed by the cells.
func (m *machine) execute(ctx context.Context, program []step) ([]uint64, error) {
	out := make([]uint64, len(program)+cellCount)
	cells := out[len(program):]
	items := make([]item, len(program))
	for i, s := range program {
		items[i] = item{Reads: s.Reads, Writes: s.Writes, Do: func(ctx context.Context) (err error) {
			var nested []uint64
			if s.Nested != nil {
				nested, err = m.execute(ctx, s.Nested)
			}
			now := m.running.Add(1)
			defer m.running.Add(-1)
			for peak := m.peak.Load(); now > peak && !m.peak.CompareAndSwap(peak, now); {
				peak = m.peak.Load()
			}
			out[i] = uint64(i + 1)
			for _, value := range nested {
				out[i] = out[i]*31 + value
			}
			for _, key := range s.Reads {
				out[i] = out[i]*31 + cells[key]
			}
			for range s.Yields {
				runtime.Gosched()
			}
			for _, key := range s.Writes {
				cells[key] = cells[key]*33 + out[i]
			}
			return err
		}}
	}
	return out, m.run(ctx, items)
}

func serially(ctx context.Context, items []item) error {
	for _, it := range items {
		if err := it.Do(ctx); err != nil {
			return err
		}
	}
	return nil
}

func on(pool *schedule.Pool) func(context.Context, []item) error {
	return func(ctx context.Context, items []item) error { return schedule.Run(ctx, pool, slices.Values(items)) }
}

func drawPool(t *rapid.T) *schedule.Pool {
	return &schedule.Pool{Workers: rapid.IntRange(1, 6).Draw(t, "workers"), Window: rapid.IntRange(0, 9).Draw(t, "window")}
}

func TestEqualsSerialOrder(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		pool, program := drawPool(t), steps(2, 15).Draw(t, "program")
		want, err := (&machine{run: serially}).execute(t.Context(), program)
		require.NoError(t, err)

		m := machine{run: on(pool)}
		var callers sync.WaitGroup
		for range rapid.IntRange(1, 3).Draw(t, "callers") {
			callers.Go(func() {
				got, err := m.execute(t.Context(), program)
				assert.NoError(t, err)
				assert.Equal(t, want, got)
			})
		}
		callers.Wait()
		assert.LessOrEqual(t, m.peak.Load(), int64(pool.Workers))
	})
}

// On a fake clock with workers to spare, an item must start at the very moment at which the last
// one that it conflicts with ends: no sooner, and no later.
func TestStartsAsSoonAsItMay(t *testing.T) {
	t.Parallel()
	overlap := func(a, b []int) bool {
		return slices.ContainsFunc(a, func(key int) bool { return slices.Contains(b, key) })
	}
	rapid.Check(t, func(rt *rapid.T) {
		program := steps(0, 15).Draw(rt, "program")
		length := func(i int) time.Duration { return time.Duration(program[i].Yields+1) * time.Second }
		want, got := make([]time.Duration, len(program)), make([]time.Duration, len(program))
		for i, s := range program {
			for j, earlier := range program[:i] {
				if overlap(s.Writes, earlier.Writes) || overlap(s.Writes, earlier.Reads) || overlap(s.Reads, earlier.Writes) {
					want[i] = max(want[i], want[j]+length(j))
				}
			}
		}
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			var items []item
			for i, s := range program {
				items = append(items, item{Reads: s.Reads, Writes: s.Writes, Do: func(context.Context) error {
					got[i] = time.Since(start)
					time.Sleep(length(i))
					return nil
				}})
			}
			require.NoError(t, on(&schedule.Pool{Workers: len(items)})(t.Context(), items))
		})
		assert.Equal(rt, want, got)
	})
}

func TestAFailureAtAnyDepthEndsTheRunAndSparesThePool(t *testing.T) {
	t.Parallel()
	failure := errors.New("failure")
	rapid.Check(t, func(t *rapid.T) {
		pool, program := drawPool(t), steps(2, 15).Draw(t, "program")
		var fuse atomic.Int64
		fuse.Store(rapid.Int64Range(1, int64(len(program))).Draw(t, "fuse"))
		m := machine{run: func(ctx context.Context, items []item) error {
			for i, it := range items {
				items[i].Do = func(ctx context.Context) error {
					if fuse.Add(-1) == 0 {
						return failure
					}
					return it.Do(ctx)
				}
			}
			return on(pool)(ctx, items)
		}}
		_, err := m.execute(t.Context(), program)
		require.ErrorIs(t, err, failure)
		require.Zero(t, m.running.Load())

		// Every place is free again, or these could not all meet.
		var met sync.WaitGroup
		met.Add(pool.Workers)
		for range pool.Workers {
			go func() {
				_ = schedule.Each(context.Background(), pool, 1, func(context.Context, int) error { met.Done(); met.Wait(); return nil })
			}()
		}
		met.Wait()
	})
}

// synctest.Test fails if a goroutine outlives the test, or if all of them block.
func TestFailureCancelsTheRest(t *testing.T) {
	t.Parallel()
	for want, fail := range map[string]func() error{
		"failure":        func() error { return errors.New("failure") },
		"panic: failure": func() error { panic("failure") },
		"runtime.Goexit": func() error { runtime.Goexit(); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			var ended bool
			never := func(context.Context) error { t.Error("an item ran after the failure"); return nil }
			err := schedule.Run(t.Context(), &schedule.Pool{Workers: 2}, func(yield func(item) bool) {
				yield(item{Do: func(ctx context.Context) error {
					<-ctx.Done()
					time.Sleep(time.Second)
					ended = true
					return ctx.Err()
				}})
				yield(item{Writes: []int{1}, Do: func(context.Context) error { time.Sleep(time.Second); return fail() }})
				for i := 0; yield(item{Reads: []int{i % 2}, Do: never}); {
					i++
				}
			})
			require.ErrorContains(t, err, want)
			assert.True(t, ended, "Run returned before a running item did")
			if panicked, ok := errors.AsType[*chainsink.PanicError](err); assert.Equal(t, strings.HasPrefix(want, "panic"), ok) && ok {
				assert.Contains(t, string(panicked.Stack), "TestFailureCancelsTheRest")
			}
		})
	}
}

func TestCancelDoesNotWaitForAFullPool(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		pool, release := &schedule.Pool{Workers: 1}, make(chan struct{})
		go func() {
			assert.NoError(t, schedule.Each(context.Background(), pool, 1, func(context.Context, int) error { <-release; return nil }))
		}()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := schedule.Each(ctx, pool, 5, func(context.Context, int) error { t.Error("a cancelled item ran"); return nil })
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		close(release)
	})
}

func TestPanicInTheSequenceLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var ended bool
		assert.PanicsWithValue(t, "sequence", func() {
			_ = schedule.Run(t.Context(), new(schedule.Pool), func(yield func(item) bool) {
				yield(item{Do: func(ctx context.Context) error { <-ctx.Done(); ended = true; return nil }})
				panic("sequence")
			})
		})
		assert.True(t, ended)
	})
}

func TestNestingFromGoroutinesAndThroughAnotherPool(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a, b := &schedule.Pool{Workers: 1}, &schedule.Pool{Workers: 1}
		var calls atomic.Int64
		leaf := func(context.Context, int) error { calls.Add(1); return nil }
		require.NoError(t, schedule.Each(t.Context(), a, 3, func(ctx context.Context, _ int) error {
			var forks sync.WaitGroup
			for range 3 {
				forks.Go(func() {
					assert.NoError(t, schedule.Each(ctx, b, 3, func(ctx context.Context, _ int) error { return schedule.Each(ctx, a, 3, leaf) }))
				})
			}
			forks.Wait()
			return nil
		}))
		assert.EqualValues(t, 81, calls.Load())
	})
}

func TestWindowBoundsTheItemsInFlight(t *testing.T) {
	t.Parallel()
	var done atomic.Int64
	require.NoError(t, schedule.Run(t.Context(), &schedule.Pool{Window: 8}, func(yield func(item) bool) {
		for i := range int64(500) {
			require.LessOrEqual(t, i-done.Load(), int64(8))
			yield(item{Writes: []int{0}, Do: func(context.Context) error { done.Add(1); return nil }})
		}
	}))
	assert.EqualValues(t, 500, done.Load())
}

func TestEachCallsEveryIndexOnce(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		calls := make([]int, rapid.IntRange(0, 200).Draw(t, "n"))
		require.NoError(t, schedule.Each(t.Context(), drawPool(t), len(calls), func(_ context.Context, i int) error { calls[i]++; return nil }))
		assert.Equal(t, slices.Repeat([]int{1}, len(calls)), calls)
	})
}

func TestRefusesNil(t *testing.T) {
	assert.ErrorContains(t, schedule.Each(t.Context(), nil, 1, func(context.Context, int) error { return nil }), "the pool is nil")
	assert.ErrorContains(t, schedule.Each(t.Context(), new(schedule.Pool), 1, nil), "no function")
	assert.ErrorContains(t, schedule.Run[int](t.Context(), new(schedule.Pool), nil), "the sequence is nil")
}

func TestRefusesBadInput(t *testing.T) {
	t.Parallel()
	assert.ErrorContains(t, on(&schedule.Pool{Workers: -1})(t.Context(), nil), "Pool.Workers (-1)")
	assert.ErrorContains(t, on(new(schedule.Pool))(t.Context(), []item{{}}), "no Do function")
}

// BenchmarkCPUHeavy runs blocks of 3,000 transactions, 30% of which read what an earlier one wrote.
// Each takes about as long as checking a signature.
func BenchmarkCPUHeavy(b *testing.B) {
	for _, workers := range []int{1, 2} {
		b.Run(fmt.Sprint("workers=", workers), func(b *testing.B) {
			pool, sums := &schedule.Pool{Workers: workers}, make([][32]byte, 3000)
			items := make([]item, len(sums))
			for i := range items {
				parent := i
				if i%10 >= 7 {
					parent = i - 1 - i%7
				}
				items[i] = item{Reads: []int{parent}, Writes: []int{i}, Do: func(context.Context) error {
					sum := sums[parent]
					for range 500 {
						sum = sha256.Sum256(sum[:])
					}
					sums[i] = sum
					return nil
				}}
			}
			for b.Loop() {
				require.NoError(b, on(pool)(b.Context(), items))
			}
		})
	}
}

// BenchmarkOverhead is the cost of an empty item with one key to read and one to write.
func BenchmarkOverhead(b *testing.B) {
	b.ReportAllocs()
	it := item{Reads: []int{0}, Writes: []int{0}, Do: func(context.Context) error { return nil }}
	require.NoError(b, schedule.Run(b.Context(), new(schedule.Pool), func(yield func(item) bool) {
		for i := 0; b.Loop() && yield(it); i++ {
			it.Reads[0], it.Writes[0] = i-8, i
		}
	}))
}
