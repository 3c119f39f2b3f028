package chainsinktest_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
)

func TestMain(m *testing.M) { chainsinktest.Main(m) }

// spy keeps the failure that a check reports.
type spy struct {
	testing.TB
	failure string
}

func (s *spy) Errorf(format string, args ...any) { s.failure = fmt.Sprintf(format, args...) }

type payment struct{ height, amount int64 }

// ledger writes each payment with the total so far. Its fields make it wrong.
type ledger struct {
	pruneFrom      int64
	totalInMemory  bool
	totalsPerBatch bool

	total *int64
}

func (l *ledger) Insert(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[payment]) error {
	if l.total == nil || !l.totalInMemory {
		l.total = new(int64)
		if err := tx.QueryRow(ctx, `SELECT coalesce(sum(amount), 0) FROM payments`).Scan(l.total); err != nil {
			return err
		}
	}
	if l.totalsPerBatch {
		*l.total = 0
	}
	for _, p := range batch.Rows {
		*l.total += p.amount
		if _, err := tx.Exec(ctx, `INSERT INTO payments (height, amount, total) VALUES ($1, $2, $3)`, p.height, p.amount, *l.total); err != nil {
			return err
		}
	}
	return nil
}

func (l *ledger) Prune(ctx context.Context, tx pgx.Tx, fork chainsink.Fork) error {
	_, err := tx.Exec(ctx, `DELETE FROM payments WHERE height >= $1`, int64(fork.Height)+l.pruneFrom)
	return err
}

func ledgerTest(destination ledger) chainsinktest.DestinationTest {
	source := &chainsinktest.Chain[int64]{}
	feed := chainsinktest.Feed(source, nil, func(block chainsink.Header, amount int64) payment {
		return payment{int64(block.Height), amount}
	})
	return chainsinktest.DestinationTest{
		Tables: `CREATE TABLE payments (id serial, height bigint, amount bigint, total bigint, seen timestamptz DEFAULT now())`,
		Ignore: []string{"payments.seen"},
		NewChain: func(config chainsink.Config) *chainsink.Chain {
			return chainsink.NewChain(config, source, chainsink.Index[payment]{Name: "ledger", Feed: feed, Destination: new(destination)})
		},
		Mine: func(random *rand.Rand) { source.Mine(1+random.Int64N(100), 1+random.Int64N(100)) },
		Fork: source.Fork,
	}
}

func TestLedger(t *testing.T) {
	t.Parallel()
	chainsinktest.CheckDestination(t, ledgerTest(ledger{}))
}

func TestWrongDestinationsAreCaught(t *testing.T) {
	t.Parallel()
	const differs = `: table payments differs from a fresh index: it (has|lacks) \{"height":\d+,"amount":\d+,"total":\d+\}`
	for name, test := range map[string]struct {
		ledger
		want string
	}{
		"a prune that leaves a block":     {ledger{pruneFrom: 1}, "after forks" + differs},
		"a prune that takes one too many": {ledger{pruneFrom: -1}, "after forks" + differs},
		"state in memory":                 {ledger{totalInMemory: true}, "after crashes and restarts" + differs},
		"a result by batch":               {ledger{totalsPerBatch: true}, "with a batch size of 1" + differs},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, check := &spy{TB: t}, ledgerTest(test.ledger)
			check.Blocks = 8
			chainsinktest.CheckDestination(s, check)
			assert.Regexp(t, test.want, s.failure)
			t.Log(s.failure)
		})
	}
}

func TestACheckThatCannotFailIsRefused(t *testing.T) {
	t.Parallel()
	s, check := &spy{TB: t}, ledgerTest(ledger{})
	check.Ignore = []string{"payments"}
	chainsinktest.CheckDestination(s, check)
	assert.Contains(t, s.failure, "a fresh index has no rows")
}
