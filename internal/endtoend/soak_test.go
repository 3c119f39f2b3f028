package endtoend

import (
	"context"
	"flag"
	"log/slog"
	"math/big"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/internal/erc20check"
	"github.com/chainsink/chainsink/internal/pgtest"
)

var soak = flag.Duration("soak", 0, "run TestSoak for this long, such as 10m")

type transfer struct {
	*evm.Log
	From, To common.Address
	Value    *big.Int
}

const soakTables = `
	CREATE TABLE transfers (block bigint, log bigint, time bigint, tx bytea, token bytea, sender bytea, recipient bytea, amount numeric);
	CREATE INDEX ON transfers (block);
	CREATE TABLE balances (token bytea, holder bytea, balance numeric, PRIMARY KEY (token, holder))`

func soakIndexes() []chainsink.Registration {
	feed := evm.Events[transfer]("Transfer(address indexed from, address indexed to, uint256 value)")
	each := func(queue func(*pgx.Batch, chainsink.Scope, transfer)) chainsink.InsertFunc[transfer] {
		return func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[transfer]) error {
			var statements pgx.Batch
			for _, t := range batch.Rows {
				queue(&statements, batch.Scope, t)
			}
			return tx.SendBatch(ctx, &statements).Close()
		}
	}
	const credit = `INSERT INTO balances AS b VALUES ($1, $2, $3) ON CONFLICT (token, holder) DO UPDATE SET balance = b.balance + excluded.balance`
	return []chainsink.Registration{
		chainsink.Index[transfer]{
			Name: "transfers", Feed: feed, Undo: chainsink.Rows{Table: "transfers", Height: "block"},
			Destination: each(func(b *pgx.Batch, _ chainsink.Scope, t transfer) {
				b.Queue(`INSERT INTO transfers VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
					t.BlockNumber, t.Index, t.BlockTime.Unix(), t.TxHash[:], t.Address[:], t.From[:], t.To[:], t.Value.String())
			}),
		},
		chainsink.Index[transfer]{
			Name: "balances", Feed: feed, Undo: chainsink.Journal{Table: "balances"},
			Destination: each(func(b *pgx.Batch, scope chainsink.Scope, t transfer) {
				b.Queue(credit, t.Address[:], t.From[:], "-"+t.Value.String())
				b.Queue(credit, t.Address[:], t.To[:], t.Value.String())
				scope.Timers.AtHeight(string(t.TxHash[:]), t.BlockNumber+20)
			}),
			OnHeight: func(context.Context, pgx.Tx, chainsink.Scope, string, uint64) error { return nil },
		},
	}
}

// sample is what must not grow with time.
type sample struct{ heapKiB, goroutines, bookkeepingRows int }

// TestSoak follows a chain of ten blocks a second through reorgs, a lagging backend, transport
// faults, dropped websockets and killed database connections.
//
//	go test ./internal/endtoend -run Soak -soak 10m -timeout 20m -v
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("it needs -soak")
	}
	db := pgtest.New(t)
	_, err := db.Pool.Exec(t.Context(), soakTables)
	require.NoError(t, err)
	pool, err := pgxpool.New(t.Context(), db.URL+"&application_name="+db.Schema)
	require.NoError(t, err)
	defer pool.Close()

	// The node's chain shares this heap, so every block is made before the first sample.
	chain, script := scriptChain(int(*soak / soakTick))
	faults := []evmtest.Fault{
		evmtest.FaultTooManyRequests, evmtest.FaultBadGateway, evmtest.FaultHTML, evmtest.FaultCutOff,
		evmtest.FaultHalfJSON, evmtest.FaultReset, evmtest.FaultHang, evmtest.FaultHangInBody,
	}
	node := evmtest.Start(t, chain, evmtest.Config{Lags: []uint64{0, 0, 0, 3}, ShortLogs: true, Fault: func([]evmtest.Call) evmtest.Fault {
		if roll := rand.N(50 * len(faults)); roll < len(faults) {
			return faults[roll]
		}
		return evmtest.FaultNone
	}})
	quiet := slog.New(slog.DiscardHandler)
	source := evm.NewSource(chainsink.RPC{URLs: []string{node.URL, node.WebsocketURL}, Timeout: time.Second, Logger: quiet})
	defer source.Close()
	var reorgs atomic.Int64
	config := chainsink.Config{Name: "1337", DB: pool, Schema: db.Schema, Logger: quiet, OnEvent: func(e chainsink.Event) {
		if _, ok := e.(chainsink.Pruned); ok {
			reorgs.Add(1)
		}
	}}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	followed := make(chan error, 1)
	go func() { followed <- chainsink.Follow(ctx, chainsink.NewChain(config, source, soakIndexes()...)) }()

	var samples []sample
	for i, head := range script {
		chain.SetHead(head)
		select {
		case err := <-followed:
			t.Fatal(err)
		case <-time.After(soakTick):
		}
		if i%100 == 50 {
			node.DropWebsockets()
			_, err := db.Pool.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1`, db.Schema)
			require.NoError(t, err)
		}
		if (i+1)%(len(script)/20) == 0 {
			samples = append(samples, measure(t, db))
			t.Logf("block %d: %+v", head.Number, samples[len(samples)-1])
		}
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.NoError(c, erc20check.Transfers(ctx, db.Pool, "TABLE transfers", chain.Blocks()))
		assert.NoError(c, erc20check.Balances(ctx, db.Pool, "TABLE balances", chain.Blocks()))
	}, time.Minute, time.Second)
	stop()
	require.ErrorIs(t, <-followed, context.Canceled)
	t.Logf("%d reorgs undone", reorgs.Load())
	assert.Positive(t, reorgs.Load())

	median := func(samples []sample, field func(sample) int) float64 {
		sorted := slices.SortedFunc(slices.Values(samples), func(a, b sample) int { return field(a) - field(b) })
		return float64(field(sorted[len(sorted)/2]))
	}
	for name, field := range map[string]func(sample) int{
		"heap":        func(s sample) int { return s.heapKiB },
		"goroutines":  func(s sample) int { return s.goroutines },
		"bookkeeping": func(s sample) int { return s.bookkeepingRows },
	} {
		assert.LessOrEqual(t, median(samples[15:], field), 1.25*median(samples[2:7], field)+5, name)
	}
}

const soakTick = 100 * time.Millisecond

// scriptChain returns a chain at its first head, and the heads that it is to go through.
func scriptChain(steps int) (*evmtest.Chain, []*evmtest.Block) {
	random := rand.New(rand.NewPCG(1, 1))
	block := func() []evmtest.Log {
		logs := make([]evmtest.Log, random.IntN(5))
		for i := range logs {
			from, to := common.Address{byte(random.IntN(200))}, common.Address{byte(random.IntN(200))}
			logs[i] = evmtest.Transfer(common.Address{1}, from, to, big.NewInt(random.Int64()))
		}
		return logs
	}
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	for range 500 {
		chain.Mine(block()...)
	}
	first, script := chain.Head(), make([]*evmtest.Block, steps)
	for i := range script {
		if random.IntN(15) > 0 {
			script[i] = chain.Mine(block()...)
			continue
		}
		replacement := make([][]evmtest.Log, 1+random.IntN(8))
		for j := range replacement {
			replacement[j] = block()
		}
		script[i] = chain.Fork(1+random.IntN(8), replacement...)
	}
	chain.SetHead(first)
	return chain, script
}

func measure(t *testing.T, db *pgtest.DB) (s sample) {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	s.heapKiB, s.goroutines = int(memory.HeapAlloc>>10), runtime.NumGoroutine()
	require.NoError(t, db.Pool.QueryRow(t.Context(), `
		SELECT coalesce(sum((xpath('//n/text()', query_to_xml(format('SELECT count(*) AS n FROM %I.%I', schemaname, tablename), false, true, '')))[1]::text::int), 0)
		FROM pg_tables WHERE schemaname = $1`, db.Schema).Scan(&s.bookkeepingRows))
	return s
}
