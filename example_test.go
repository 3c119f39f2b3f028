package chainsink_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/chainsinktest"
	"github.com/chainsink/chainsink/internal/pgtest"
)

type deposit struct {
	Block   uint64
	Account string
	Amount  int64
}

func insertDeposits(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[deposit]) error {
	columns := []string{"block", "account", "amount"}
	return bulk.Copy(ctx, tx, "deposits", columns, batch.Rows, func(w *bulk.Row, d *deposit) {
		w.Uint64(d.Block)
		w.Text(d.Account)
		w.Int64(d.Amount)
	})
}

// A reorg replaces the rows of the blocks that it orphans.
func Example() {
	ctx, config, source, feed, done := setUp()
	defer done()
	source.Mine(deposit{Account: "alice", Amount: 5})
	source.Mine(deposit{Account: "bob", Amount: 7})

	deposits := chainsink.Index[deposit]{
		Name:        "deposits",
		Feed:        feed,
		Destination: chainsink.InsertFunc[deposit](insertDeposits),
		Undo:        chainsink.Rows{Table: "deposits", Height: "block"},
	}
	err := chainsink.Converge(ctx, chainsink.NewChain(config, source, deposits))
	show(config, err, "TABLE deposits")

	source.ForkAt(2)
	source.Mine(deposit{Account: "carol", Amount: 9})
	err = chainsink.Converge(ctx, chainsink.NewChain(config, source, deposits))
	show(config, err, "TABLE deposits")
	// Output:
	// [(1,alice,5) (2,bob,7)]
	// [(1,alice,5) (2,carol,9)]
}

type deposits struct{}

func (deposits) Insert(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[deposit]) error {
	return insertDeposits(ctx, tx, batch)
}

func (deposits) Prune(ctx context.Context, tx pgx.Tx, fork chainsink.Fork) error {
	_, err := tx.Exec(ctx, `DELETE FROM deposits WHERE block >= $1`, fork.Height)
	return err
}

// A destination can prune by itself.
func ExampleDestination() {
	ctx, config, source, feed, done := setUp()
	defer done()
	source.Mine(deposit{Account: "alice", Amount: 5})
	source.Mine(deposit{Account: "bob", Amount: 7})

	chain := chainsink.NewChain(config, source, chainsink.Index[deposit]{Name: "deposits", Feed: feed, Destination: deposits{}})
	show(config, chainsink.Converge(ctx, chain), "TABLE deposits")
	show(config, chain.Rewind(ctx, "deposits", 2), "TABLE deposits")
	// Output:
	// [(1,alice,5) (2,bob,7)]
	// [(1,alice,5)]
}

// Each deposit buys a subscription for as many blocks as its amount.
func ExampleTimers() {
	ctx, config, source, feed, done := setUp()
	defer done()
	source.Mine(deposit{Account: "alice", Amount: 2}, deposit{Account: "bob", Amount: 100})

	subscriptions := chainsink.Index[deposit]{
		Name: "subscriptions", Feed: feed, Undo: chainsink.Journal{Table: "subscribers"},
		Destination: chainsink.InsertFunc[deposit](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[deposit]) error {
			for _, d := range batch.Rows {
				batch.Timers.AtHeight(d.Account, d.Block+uint64(d.Amount))
				if _, err := tx.Exec(ctx, `INSERT INTO subscribers VALUES ($1) ON CONFLICT DO NOTHING`, d.Account); err != nil {
					return err
				}
			}
			return nil
		}),
		OnHeight: func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, account string, _ uint64) error {
			_, err := tx.Exec(ctx, `DELETE FROM subscribers WHERE account = $1`, account)
			return err
		},
	}
	chain := chainsink.NewChain(config, source, subscriptions)
	for range 2 {
		source.Mine()
		show(config, chainsink.Converge(ctx, chain), "TABLE subscribers")
	}
	// Output:
	// [(alice) (bob)]
	// [(bob)]
}

// A block handler takes a snapshot every ten blocks.
func ExampleIndex_onBlock() {
	ctx, config, source, feed, done := setUp()
	defer done()
	for range 25 {
		source.Mine(deposit{Account: "alice", Amount: 1})
	}

	snapshots := chainsink.Index[deposit]{
		Name: "snapshots", Feed: feed, Destination: deposits{}, Undo: chainsink.Rows{Table: "totals", Height: "block"},
	}
	snapshots.Every = 10
	snapshots.OnBlock = func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, block chainsink.Header) error {
		_, err := tx.Exec(ctx, `INSERT INTO totals SELECT $1, coalesce(sum(amount), 0) FROM deposits`, block.Height)
		return err
	}
	show(config, chainsink.Converge(ctx, chainsink.NewChain(config, source, snapshots)), "TABLE totals")
	// Output: [(0,0) (10,10) (20,20)]
}

// An index that has only a block handler needs no feed and no destination.
func ExampleIndex_noFeed() {
	ctx, config, source, _, done := setUp()
	defer done()
	for range 25 {
		source.Mine(deposit{Account: "alice", Amount: 1})
	}

	clock := chainsink.Index[struct{}]{
		Name: "clock", Every: 10, Undo: chainsink.Rows{Table: "totals", Height: "block"},
		OnBlock: func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, block chainsink.Header) error {
			_, err := tx.Exec(ctx, `INSERT INTO totals VALUES ($1, $2)`, block.Height, block.Time.Unix())
			return err
		},
	}
	chain := chainsink.NewChain(config, source, clock)
	show(config, chainsink.Converge(ctx, chain), "TABLE totals")

	source.ForkAt(20)
	source.Skip(2)
	source.Mine()
	show(config, chainsink.Converge(ctx, chain), "TABLE totals")
	// Output:
	// [(0,1577836800) (10,1577836805) (20,1577836810)]
	// [(0,1577836800) (10,1577836805) (22,1577836811)]
}

// A new version is backfilled apart from the live process, and switches a view when it is level.
func ExampleChain_Backfill() {
	ctx, config, source, feed, done := setUp()
	defer done()
	for range 1000 {
		source.Mine(deposit{Account: "alice", Amount: 1})
	}
	v2 := chainsink.Index[deposit]{Name: "deposits", Feed: feed, Destination: deposits{}}
	v2.OnHandover = func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `CREATE OR REPLACE VIEW current_deposits AS TABLE deposits`)
		return err
	}
	atHead := chainsink.Index[deposit]{
		Name: "head", Start: chainsink.Latest, Feed: feed, Undo: chainsink.Rows{Table: "totals", Height: "block"},
		Destination: chainsink.InsertFunc[deposit](func(context.Context, pgx.Tx, chainsink.Batch[deposit]) error { return nil }),
	}

	config.ManualBackfills = true
	config.OnError = func(*chainsink.DestinationError) error { return nil }
	liveCtx, stop := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- chainsink.Follow(liveCtx, chainsink.NewChain(config, source, atHead, v2)) }()

	chain := chainsink.NewChain(config, source, v2)
	err := chainsink.Converge(ctx, chain.Backfill("deposits"))
	show(config, err, "SELECT count(*) FROM current_deposits")
	stop()
	fmt.Println(<-stopped)
	// Output:
	// [(1000)]
	// context canceled
}

func ExampleChain_MigrationSQL() {
	chain := chainsink.NewChain(chainsink.Config{Name: "1"}, memorySource{})
	steps, triggers := chain.MigrationSQL()
	fmt.Printf("%.29s %q", steps[0], triggers)
	// Output: -- migrations/001_cursors.sql ""
}

// memorySource is a chain with no empty heights, whose blocks hold a string.
type memorySource []chainsink.Block[string]

func (s memorySource) Network(context.Context) (chainsink.Network, error) {
	return chainsink.Network{ID: "memory", Final: true}, nil
}

func (s memorySource) Head(_ context.Context, tag chainsink.Tag) (chainsink.Header, error) {
	if tag == chainsink.TagOldest {
		return s[0].Header, nil
	}
	return s[len(s)-1].Header, nil
}

func (s memorySource) At(_ context.Context, height uint64) (chainsink.Header, error) {
	if height >= uint64(len(s)) {
		return chainsink.Header{}, chainsink.ErrNotReached
	}
	return s[height].Header, nil
}

func (s memorySource) Load(ctx context.Context, r chainsink.Request[struct{}]) (chainsink.Span[string], error) {
	tip, err := s.At(ctx, r.Last)
	if err != nil {
		return chainsink.Span[string]{}, err
	}
	span := chainsink.Span[string]{Range: r.Range, Parent: s[r.First].Parent, Tip: tip, Blocks: s[r.First : r.Last+1]}
	for _, block := range span.Blocks {
		span.Bytes += len(block.Data)
	}
	return span, nil
}

func ExampleSource() {
	ctx, config, _, _, done := setUp()
	defer done()
	source := memorySource{
		{Header: chainsink.Header{Height: 0, Hash: chainsink.Hash{1}}, Data: "alice"},
		{Header: chainsink.Header{Height: 1, Hash: chainsink.Hash{2}, Parent: chainsink.Hash{1}}, Data: "bob"},
	}
	feed := chainsink.NewFeed(struct{}{}, func(_ context.Context, block chainsink.Block[string], rows []deposit) ([]deposit, error) {
		return append(rows, deposit{block.Height, block.Data, 1}), nil
	})
	index := chainsink.Index[deposit]{Name: "deposits", Feed: feed, Destination: deposits{}}
	show(config, chainsink.Converge(ctx, chainsink.NewChain(config, source, index)), "TABLE deposits")
	// Output: [(0,alice,1) (1,bob,1)]
}

// setUp returns an empty database and an empty chain of deposits.
func setUp() (context.Context, chainsink.Config, *chainsinktest.Chain[deposit], chainsink.Feed[deposit], func()) {
	db, done := pgtest.ForExample(`
		CREATE TABLE deposits (block bigint, account text, amount bigint);
		CREATE TABLE totals (block bigint PRIMARY KEY, total numeric);
		CREATE TABLE subscribers (account text PRIMARY KEY)`)
	source := &chainsinktest.Chain[deposit]{}
	feed := chainsinktest.Feed(source, nil, func(block chainsink.Header, d deposit) deposit {
		d.Block = block.Height
		return d
	})
	config := chainsink.Config{Name: "1", DB: db.Pool, Schema: db.Schema, Logger: slog.New(slog.DiscardHandler)}
	return context.Background(), config, source, feed, done
}

func show(config chainsink.Config, err error, query string) {
	if err != nil {
		log.Panic(err)
	}
	rows, _ := config.DB.Query(context.Background(), "SELECT q::text FROM ("+query+") q ORDER BY q")
	all, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(all)
}
