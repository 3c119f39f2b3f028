package main

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/examples/internal/apptest"
	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/chainsink/chainsink/internal/shareddata"
)

func TestMain(m *testing.M) { apptest.Main(m, main) }

func TestDemo(t *testing.T) {
	t.Parallel()
	_, fork, _ := strings.Cut(apptest.Succeed(t, "-db", pgtest.New(t).URL), "The chain forks")
	require.Regexp(t, `(?m)^- +1 +t +f +5\n\+ +1 +t +t +9\n`, fork)
}

// indexer is the example's index, on a database of its own.
type indexer struct {
	t     *testing.T
	db    *pgtest.DB
	chain *chainsink.Chain
}

func newIndexer(t *testing.T, node *evmtest.Node, config chainsink.Config) indexer {
	db := pgtest.New(t)
	_, err := db.Pool.Exec(t.Context(), schema)
	require.NoError(t, err)
	config.Name, config.DB, config.Schema, config.Logger = "dev", db.Pool, db.Schema, slog.New(slog.DiscardHandler)
	source := evm.NewSource(chainsink.RPC{URLs: []string{node.URL}, Logger: config.Logger})
	t.Cleanup(source.Close)
	return indexer{t, db, chainsink.NewChain(config, source, newIndex(devContracts, nil))}
}

// expect converges, and compares the rows of data_sets followed by the timers, each as id@epoch.
func (ix indexer) expect(want string) {
	ix.t.Helper()
	require.NoError(ix.t, chainsink.Converge(ix.t.Context(), ix.chain))
	var got string
	require.NoError(ix.t, ix.db.Pool.QueryRow(ix.t.Context(), `SELECT concat_ws(' ',
		(SELECT string_agg(d::text, ' ' ORDER BY id) FROM data_sets d),
		(SELECT string_agg(encode(key, 'escape') || '@' || due, ' ' ORDER BY key) FROM `+ix.db.Schema+`.timers))`).Scan(&got))
	require.Equal(ix.t, want, got)
}

// step mines empty blocks up to an epoch, and then its block.
type step struct {
	epoch uint64
	logs  []evmtest.Log
	want  string
}

func at(epoch uint64, want string, logs ...evmtest.Log) step { return step{epoch, logs, want} }

// Each case starts with data set 1, made in epoch 1. It is followed step by step with the journal,
// and then indexed afresh with all but the last block settled.
func TestRules(t *testing.T) {
	t.Parallel()
	never := paymentEnds(1, 0)
	never.Data[0] = 0x80
	stranger := terminated(1)
	stranger.Address = devContracts.verifier

	for name, steps := range map[string][]step{
		"payment is active by default":    {at(2, "(1,t,t,)")},
		"a future end epoch is scheduled": {at(5, "(1,t,t,9) 1@9", paymentEnds(1, 9))},
		"a past end epoch flips now":      {at(5, "(1,t,f,4)", paymentEnds(1, 4))},
		"an equal end epoch flips now":    {at(5, "(1,t,f,5)", paymentEnds(1, 5))},
		"a later termination moves the flip": {
			at(2, "(1,t,t,9) 1@9", paymentEnds(1, 9)), at(3, "(1,t,t,6) 1@6", paymentEnds(1, 6)), at(6, "(1,t,f,6)")},
		"an extension restores the flag": {
			at(3, "(1,t,f,2)", paymentEnds(1, 2)), at(4, "(1,t,t,7) 1@7", paymentEnds(1, 7)), at(7, "(1,t,f,7)")},
		"the flag flips at the end epoch, and the timer goes": {
			at(2, "(1,t,t,6) (2,t,t,6) 1@6 2@6", created(2), paymentEnds(1, 6), paymentEnds(2, 6)),
			at(5, "(1,t,t,6) (2,t,t,6) 1@6 2@6"), at(6, "(1,t,f,6) (2,t,f,6)")},
		"an epoch with nothing due changes nothing": {at(2, "(1,t,t,50) 1@50", paymentEnds(1, 50)), at(20, "(1,t,t,50) 1@50")},
		"a stale epoch is skipped": {
			at(2, "(1,t,t,5) 1@5", paymentEnds(1, 5)), at(3, "(1,t,t,9) 1@9", paymentEnds(1, 9)), at(6, "(1,t,t,9) 1@9")},
		"ServiceTerminated flips and cancels": {at(2, "(1,t,t,9) 1@9", paymentEnds(1, 9)), at(3, "(1,f,f,9)", terminated(1))},

		"both terminations in one block":         {at(2, "(1,f,f,9)", paymentEnds(1, 9), terminated(1))},
		"an extension in the end epoch itself":   {at(2, "(1,t,t,5) 1@5", paymentEnds(1, 5)), at(5, "(1,t,t,8) 1@8", paymentEnds(1, 8))},
		"an extension leaves is_active alone":    {at(2, "(1,f,t,9) 1@9", terminated(1), paymentEnds(1, 9))},
		"a past end epoch cancels a future one":  {at(2, "(1,t,t,9) 1@9", paymentEnds(1, 9)), at(3, "(1,t,f,1)", paymentEnds(1, 1))},
		"a deletion clears only is_active":       {at(2, "(1,f,t,4) 1@4", paymentEnds(1, 4), deleted(1)), at(4, "(1,f,f,4)")},
		"unknown sets and contracts are ignored": {at(2, "(1,t,t,)", paymentEnds(7, 9), terminated(8), deleted(9), stranger)},
		"an end epoch beyond any chain": {
			at(2, "(1,t,t,57896044618658097711785492504343953926634992332820282019728792003956564819968) 1@4611686018427387903", never)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dev := evmtest.NewChain(devConfig)
			dev.Mine(created(1))
			node := evmtest.Start(t, dev, evmtest.Config{})
			follower := newIndexer(t, node, chainsink.Config{})
			for _, s := range steps {
				dev.MineEmpty(int(s.epoch - dev.Head().Number - 1))
				dev.Mine(s.logs...)
				follower.expect(s.want)
			}
			newIndexer(t, node, chainsink.Config{MaxReorgDepth: 1}).expect(steps[len(steps)-1].want)
		})
	}
}

func TestExpiryOnANullRound(t *testing.T) {
	t.Parallel()
	for _, form := range []evmtest.NullRoundForm{evmtest.NullRoundError, evmtest.NullRoundOldError, evmtest.NullRoundNull, evmtest.NullRoundPrevious} {
		t.Run(fmt.Sprint("form ", form), func(t *testing.T) {
			t.Parallel()
			dev := evmtest.NewChain(devConfig)
			node := evmtest.Start(t, dev, evmtest.Config{NullRounds: form})
			follower := newIndexer(t, node, chainsink.Config{})
			dev.Mine(created(1), created(2), paymentEnds(1, 3), paymentEnds(2, 4))
			dev.MineEmpty(1)
			follower.expect("(1,t,t,3) (2,t,t,4) 1@3 2@4")

			dev.Skip(2)
			dev.Mine(paymentEnds(2, 20)) // set 2 expires before this revives it
			const want = "(1,t,f,3) (2,t,t,20) 2@20"
			follower.expect(want)
			dev.MineEmpty(3)
			newIndexer(t, node, chainsink.Config{MaxReorgDepth: 1, MaxBatchBlocks: 1}).expect(want)
		})
	}
}

func TestReorgAcrossAnExpiry(t *testing.T) {
	t.Parallel()
	dev := evmtest.NewChain(devConfig)
	ix := newIndexer(t, evmtest.Start(t, dev, evmtest.Config{}), chainsink.Config{})
	dev.Mine(created(1))
	dev.Mine(paymentEnds(1, 5))
	dev.MineEmpty(2)
	dev.Skip(1)
	first := dev.MineEmpty(1)
	ix.expect("(1,t,f,5)")

	dev.Fork(2, nil) // a shorter chain, which ends at epoch 4
	ix.expect("(1,t,t,5) 1@5")
	dev.MineEmpty(1)
	ix.expect("(1,t,f,5)")

	dev.Fork(2, []evmtest.Log{paymentEnds(1, 9)}, nil, nil)
	ix.expect("(1,t,t,9) 1@9")
	dev.SetHead(first)
	ix.expect("(1,t,f,5)")

	dev.Fork(4, nil, nil, nil, nil, nil, nil) // without the termination
	ix.expect("(1,t,t,)")
}

func TestSignaturesAgreeWithTheABIs(t *testing.T) {
	t.Parallel()
	for contract, signatures := range map[string][]string{
		"FilecoinWarmStorageService": {dataSetCreated, paymentTerminated, serviceTerminated},
		"PDPVerifier":                {strings.Replace(dataSetDeleted, "dataSetId", "setId", 1)},
	} {
		abi, err := evm.LoadABI(shareddata.Path(t, "filecoin/"+contract+".abi.json"))
		require.NoError(t, err)
		events, err := abi.Events()
		require.NoError(t, err)
		for _, signature := range signatures {
			require.Contains(t, events, strings.Join(strings.Fields(signature), " "))
		}
	}
}

func TestShortLogIsAnError(t *testing.T) {
	t.Parallel()
	dev, short := evmtest.NewChain(devConfig), paymentEnds(1, 9)
	short.Data = nil
	dev.Mine(created(1), short)
	ix := newIndexer(t, evmtest.Start(t, dev, evmtest.Config{}), chainsink.Config{})
	require.ErrorContains(t, chainsink.Converge(t.Context(), ix.chain), "check -contract")
}

func TestDefaults(t *testing.T) {
	t.Parallel()
	d, err := deployment{}.withDefaults("314", chainsink.Oldest)
	require.NoError(t, err)
	require.Equal(t, deployments["314"], d)

	other := deployment{service: devContracts.service, start: 7}
	d, err = other.withDefaults("314", 7)
	require.NoError(t, err)
	require.Equal(t, other, d)

	_, err = deployment{}.withDefaults("1", 0)
	require.ErrorContains(t, err, "-contract")
}
