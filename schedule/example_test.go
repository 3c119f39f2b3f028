package schedule_test

import (
	"context"
	"fmt"

	"github.com/chainsink/chainsink/schedule"
)

// Transfers between different accounts run at once. Those that share one run in order.
func ExampleRun() {
	type account struct{ balance int }
	a, b, c, d := &account{10}, &account{}, &account{5}, &account{}
	transfers := []struct {
		from, to *account
		amount   int
	}{{a, b, 10}, {c, d, 5}, {b, d, 7}}

	pool := &schedule.Pool{Workers: 4}
	err := schedule.Run(context.Background(), pool, func(yield func(schedule.Item[*account]) bool) {
		for _, t := range transfers {
			apply := func(context.Context) error {
				if t.from.balance < t.amount {
					return fmt.Errorf("%d is not covered", t.amount)
				}
				t.from.balance -= t.amount
				t.to.balance += t.amount
				return nil
			}
			if !yield(schedule.Item[*account]{Writes: []*account{t.from, t.to}, Do: apply}) {
				return
			}
		}
	})
	fmt.Println(a.balance, b.balance, c.balance, d.balance, err)
	// Output: 0 3 0 12 <nil>
}

// Nested work shares the pool, even a pool of one.
func ExampleEach() {
	ctx, pool := context.Background(), &schedule.Pool{Workers: 1}
	blocks := [][]int{{1, 2}, {3, 4, 5}}

	err := schedule.Each(ctx, pool, len(blocks), func(ctx context.Context, b int) error {
		return schedule.Each(ctx, pool, len(blocks[b]), func(_ context.Context, i int) error {
			blocks[b][i] *= 10
			return nil
		})
	})
	fmt.Println(blocks, err)
	// Output: [[10 20] [30 40 50]] <nil>
}
