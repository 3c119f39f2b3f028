package chainsink_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
)

func TestInvalidSettingsAreNamed(t *testing.T) {
	f := newFixture(t)
	type index = chainsink.Index[row]
	otherSource := chainsink.NewFeed(1, func(_ context.Context, _ chainsink.Block[string], rows []row) ([]row, error) { return rows, nil })
	for _, tc := range []struct {
		field  string
		change func(*chainsink.Config, *index)
	}{
		{"Config.Name", func(c *chainsink.Config, _ *index) { c.Name = "" }},
		{"Config.Name", func(c *chainsink.Config, _ *index) { c.Name = "a-backfill" }},
		{"Config.DB", func(c *chainsink.Config, _ *index) { c.DB = nil }},
		{"Config.Schema", func(c *chainsink.Config, _ *index) { c.Schema = `a"; DROP` }},
		{"Config.MaxLoads", func(c *chainsink.Config, _ *index) { c.MaxLoads = -1 }},
		{"Config.MaxBufferBytes", func(c *chainsink.Config, _ *index) { c.MaxBufferBytes = -1 }},
		{"Config.MaxReorgDepth", func(c *chainsink.Config, _ *index) { c.MaxReorgDepth = 1 << 63 }},
		{`Index["a b"].Name`, func(_ *chainsink.Config, x *index) { x.Name = "a b" }},
		{`Index["ledger"].Feed`, func(_ *chainsink.Config, x *index) { x.Feed = chainsink.Feed[row]{} }},
		{`Index["ledger"].Feed`, func(_ *chainsink.Config, x *index) { x.Feed.Err = errors.New("bad address") }},
		{`Index["ledger"].Feed`, func(_ *chainsink.Config, x *index) { x.Feed = otherSource }},
		{`Index["ledger"].Feed`, func(_ *chainsink.Config, x *index) {
			x.Feed, x.OnBlock = chainsink.Feed[row]{}, func(context.Context, pgx.Tx, chainsink.Scope, chainsink.Header) error { return nil }
		}},
		{`Index["ledger"].Destination`, func(_ *chainsink.Config, x *index) { x.Destination = nil }},
		{`Index["ledger"].Start`, func(_ *chainsink.Config, x *index) { x.Start = 1 << 63 }},
		{`Index["ledger"].Stop`, func(_ *chainsink.Config, x *index) { x.Start, x.Stop = 5, new(uint64(4)) }},
		{`Index["ledger"].Undo`, func(_ *chainsink.Config, x *index) { x.Undo = nil }},
		{`Index["ledger"].Undo.Height`, func(_ *chainsink.Config, x *index) { x.Undo = chainsink.Rows{Table: "ledger"} }},
		{`Index["ledger"].Every`, func(_ *chainsink.Config, x *index) { x.Every = 2 }},
		{`Index["ledger"].PruneConfirmed`, func(_ *chainsink.Config, x *index) { x.PruneConfirmed = true }},
		{`Index["ledger"].DependsOn`, func(_ *chainsink.Config, x *index) { x.DependsOn = []string{"absent"} }},
		{`Index["ledger"].DependsOn`, func(_ *chainsink.Config, x *index) { x.DependsOn = []string{"ledger"} }},
		{`Index["ledger"].OrderIndependent`, func(_ *chainsink.Config, x *index) {
			x.OrderIndependent, x.Undo = true, chainsink.Journal{Table: "ledger"}
		}},
		{`Index["ledger"].Deferred`, func(_ *chainsink.Config, x *index) {
			x.Deferred = []chainsink.DeferredIndex{{Name: strings.Repeat("n", 64), Table: "ledger", Definition: "(value)"}}
		}},
	} {
		config, x := f.config, f.ledger()
		tc.change(&config, &x)
		err := chainsink.Converge(f.ctx(), chainsink.NewChain(config, f.testChain, x))
		assert.Equal(t, tc.field, requireAs[*chainsink.ConfigError](t, err).Field)
	}

	journaled, dependent := f.ledger(), ledger(f.testChain, "dependent")
	journaled.Undo, dependent.DependsOn = chainsink.Journal{Table: "ledger"}, []string{"ledger"}
	assert.ErrorContains(t, f.converge(journaled, dependent), `"ledger" has journaled tables`)
	assert.ErrorContains(t, f.converge(f.ledger(), f.ledger()), "registered twice")
	assert.ErrorContains(t, chainsink.Converge(f.ctx(), f.chain(f.ledger()), f.chain(f.ledger())), "two have the id 1-main")
	assert.ErrorContains(t, chainsink.Converge(f.ctx(), f.chain(f.ledger()).Backfill("absent")), `no index "absent"`)
}

func TestTaskIDsParseBack(t *testing.T) {
	t.Parallel()
	for text, id := range map[string]chainsink.TaskID{
		"1-main":                       {Chain: "1", Kind: chainsink.KindMain},
		"base-sepolia-main":            {Chain: "base-sepolia", Kind: chainsink.KindMain},
		"1-backfill-foo":               {Chain: "1", Kind: chainsink.KindBackfill, Destination: "foo"},
		"1-backfill-main":              {Chain: "1", Kind: chainsink.KindBackfill, Destination: "main"},
		"a-main-deferred-x-backfill-y": {Chain: "a-main", Kind: chainsink.KindDeferred, Destination: "x-backfill-y"},
	} {
		parsed, err := chainsink.ParseTaskID(text)
		require.NoError(t, err)
		assert.Equal(t, id, parsed)
		assert.Equal(t, text, id.String())
	}
	for _, text := range []string{"", "main", "-main", "1-backfill-", "1"} {
		_, err := chainsink.ParseTaskID(text)
		assert.Error(t, err, text)
	}
}

func TestChangedSettingsAreRefusedUnderAnOldCursor(t *testing.T) {
	f := newFixture(t)
	f.grow(5)
	require.NoError(t, f.converge(f.ledger()))
	before := f.rows("ledger")
	f.grow(5)

	for what, change := range map[string]func(*chainsink.Index[row]){
		"filter":  func(x *chainsink.Index[row]) { x.Feed = feed(f.testChain, "b") },
		"start":   func(x *chainsink.Index[row]) { x.Start = 2 },
		"version": func(x *chainsink.Index[row]) { x.Version = 2 },
	} {
		x := f.ledger()
		change(&x)
		assert.Equal(t, what, requireAs[*chainsink.MismatchError](t, f.converge(x)).What)
	}
	other := &testChain{ID: "other"}
	err := chainsink.Converge(f.ctx(), chainsink.NewChain(f.config, other, f.ledger()))
	assert.Equal(t, "network", requireAs[*chainsink.MismatchError](t, err).What)

	assert.Equal(t, before, f.rows("ledger"))
	assert.Equal(t, chainsink.StatusSuccess, f.state("ledger").Status)
}

func TestTableOfTwoCursorsNeedsAColumnToTellThemApart(t *testing.T) {
	f := newFixture(t)
	f.exec(`CREATE TABLE shared (chain text, height bigint)`)
	chains := map[string]*testChain{"1": f.testChain, "2": {ID: "second"}}
	converge := func(name string, undo chainsink.Rows) error {
		config := f.config
		config.Name = name
		return chainsink.Converge(f.ctx(), chainsink.NewChain(config, chains[name], chainsink.Index[row]{
			Name: "shared", Feed: feed(chains[name]), Undo: undo,
			Destination: chainsink.InsertFunc[row](func(ctx context.Context, tx pgx.Tx, b chainsink.Batch[row]) error {
				_, err := tx.Exec(ctx, `INSERT INTO shared VALUES ($1, $2)`, b.Chain, b.Rows[0].Height)
				return err
			}),
		}))
	}
	chains["1"].Mine(event{})
	chains["2"].Mine(event{})

	undo := chainsink.Rows{Table: "shared", Height: "height"}
	require.NoError(t, converge("1", undo))
	assert.Contains(t, requireAs[*chainsink.TableError](t, converge("2", undo)).Table, "shared")

	undo.Chain = "chain"
	require.NoError(t, converge("1", undo))
	require.NoError(t, converge("2", undo))
	chains["1"].ForkAt(1)
	chains["1"].Mine()
	require.NoError(t, converge("1", undo))
	assert.Equal(t, []string{"(2,1)"}, f.rows("shared"))
}

func TestStartsAndStops(t *testing.T) {
	f := newFixture(t, "latest", "oldest", "future", "genesis")
	f.grow(30)
	latest, oldest := ledger(f.testChain, "latest"), ledger(f.testChain, "oldest")
	future, genesis := ledger(f.testChain, "future"), ledger(f.testChain, "genesis")
	latest.Start, oldest.Start, future.Start, genesis.Stop = chainsink.Latest, chainsink.Oldest, 33, new(uint64(0))
	require.NoError(t, chainsink.Follow(f.ctx(), f.chain(genesis)), "nothing is left to follow")
	assert.Equal(t, uint64(1), f.state("genesis").Next)

	f.Prune(7)
	require.NoError(t, f.converge(latest, oldest, future))
	f.grow(5)
	f.Prune(20)
	require.NoError(t, f.converge(latest, oldest, future))
	assert.Equal(t, f.canonical(30, 35), f.rows("latest"))
	assert.Equal(t, f.canonical(7, 35), f.rows("oldest"))
	assert.Equal(t, f.canonical(33, 35), f.rows("future"))

	err := f.converge(f.ledger())
	assert.ErrorIs(t, err, chainsink.ErrPruned)
	assert.Equal(t, "ledger", requireAs[*chainsink.DestinationError](t, err).Name)
}

func TestARefusedStartStoresNoCursor(t *testing.T) {
	f := newFixture(t, "added")
	f.grow(5)
	require.NoError(t, f.converge(f.ledger()))
	require.ErrorAs(t, f.converge(ledger(f.testChain, "added", "typo"), ledger(f.testChain, "ledger", "typo")), new(*chainsink.MismatchError))
	require.NoError(t, f.converge(ledger(f.testChain, "added"), f.ledger()))
	f.requireExact("added")
}

func TestAStopBelowTheResolvedStartIsRefused(t *testing.T) {
	f := newFixture(t)
	f.grow(30)
	x := f.ledger()
	x.Start, x.Stop = chainsink.Latest, new(uint64(5))
	assert.Equal(t, `Index["ledger"].Stop`, requireAs[*chainsink.ConfigError](t, f.converge(x)).Field)

	x.Start = 0
	require.NoError(t, f.converge(x))
	x.Start = chainsink.Latest
	require.ErrorAs(t, f.chain(x).Reset(f.ctx(), "ledger"), new(*chainsink.ConfigError))
	assert.Equal(t, f.canonical(0, 5), f.rows("ledger"))
}
