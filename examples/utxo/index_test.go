package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/btcsuite/btcd/txscript/v2"
	"github.com/btcsuite/btcd/wire/v2"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/bitcoin/bitcointest"
	"github.com/chainsink/chainsink/examples/internal/apptest"
	"github.com/chainsink/chainsink/internal/pgtest"
)

var btc = bitcoin.Bitcoin{}

// atEachBatchSize runs test with batches of many blocks below the floor, and with single journaled ones.
func atEachBatchSize(t *testing.T, url string, test func(*testing.T, *rig)) {
	for _, c := range []struct{ blocks, depth uint64 }{{1, 0}, {2, 1}, {7, 1}, {1000, 1}} {
		t.Run(fmt.Sprint(c.blocks), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, btc, url)
			r.config.MaxBatchBlocks, r.config.MaxReorgDepth, r.index.Deferred = c.blocks, c.depth, nil
			test(t, r)
		})
	}
}

func TestEqualsRowByRowAtAnyBatchSize(t *testing.T) {
	t.Parallel()
	for _, from := range []uint64{0, 6} {
		t.Run(fmt.Sprint("from ", from), func(t *testing.T) {
			t.Parallel()
			_, url := serve(t, btc, 0, mine(bitcointest.NewMiner(btc, 1), 16, 12)...)
			reference := newRig(t, btc, url).baseline(from, 15)
			assert.Equal(t, from > 0, len(reference.rows("SELECT FROM utxo_inputs WHERE status = 'unresolved'")) > 0)
			want := reference.contents()
			atEachBatchSize(t, url, func(t *testing.T, r *rig) {
				r.index.Start = from
				assert.Equal(t, want, r.sync().contents())
			})
		})
	}
}

func TestReorgsAndRetriesEqualAFreshIndex(t *testing.T) {
	t.Parallel()
	miner := bitcointest.NewMiner(btc, 1)
	node, url := serve(t, btc, 0, mine(miner, 5, 15)...)
	r := newRig(t, btc, url)
	// The first attempt at each block 6 fails when all is written, and must leave no trace.
	insert, failed := r.index.Destination.Insert, map[chainsink.Hash]bool{}
	r.index.Destination = chainsink.InsertFunc[*block](func(ctx context.Context, tx pgx.Tx, b chainsink.Batch[*block]) error {
		err := insert(ctx, tx, b)
		if last := b.Rows[len(b.Rows)-1]; err == nil && last.Height == 6 && !failed[last.Hash] {
			failed[last.Hash] = true
			return chainsink.Transient(errors.New("try again"))
		}
		return err
	})
	// Each branch replaces the one before: a longer, a shorter and an equal one.
	for seed, length := range []int{3, 4, 1, 1} {
		require.NoError(t, node.Add(mine(miner.Fork(uint64(seed)), length, 15)...))
		assert.Equal(t, newRig(t, btc, url).baseline(0, uint64(4+length)).contents(), r.sync().contents())
		assert.Equal(t, r.rows("SELECT txid, vout FROM utxo_unspent ORDER BY 1, 2"),
			r.rows("SELECT txid, vout FROM utxo_output_spends WHERE spent_txid IS NULL ORDER BY 1, 2"))
	}
	assert.Len(t, failed, 2)
	assert.Len(t, r.rows("SELECT FROM pg_indexes WHERE schemaname = current_schema() AND indexname = 'utxo_inputs_prev'"), 1)
}

// payTo returns a script whose address is told apart by owner.
func payTo(owner byte) []byte {
	return append([]byte{txscript.OP_0, 20, owner}, make([]byte, 19)...)
}

func coinbase(tag byte, outputs ...*wire.TxOut) *wire.MsgTx {
	in := wire.NewTxIn(&wire.OutPoint{Index: wire.MaxPrevOutIndex}, []byte{tag, tag}, nil)
	return &wire.MsgTx{Version: 1, TxIn: []*wire.TxIn{in}, TxOut: outputs}
}

func spend(from *wire.MsgTx, vout uint32, outputs ...*wire.TxOut) *wire.MsgTx {
	in := wire.NewTxIn(&wire.OutPoint{Hash: from.TxHash(), Index: vout}, nil, nil)
	return &wire.MsgTx{Version: 1, TxIn: []*wire.TxIn{in}, TxOut: outputs}
}

func TestRepeatedCoinbase(t *testing.T) {
	t.Parallel()
	miner, twice := bitcointest.NewMiner(btc, 1), coinbase(0, wire.NewTxOut(50, payTo(1)))
	first := miner.Seal(twice)
	rival := miner.Fork(2)
	blocks := [][]byte{
		first, miner.Seal(coinbase(1)), miner.Seal(twice),
		miner.Seal(coinbase(3), spend(twice, 0, wire.NewTxOut(45, payTo(2)))),
		miner.Seal(twice), miner.Seal(coinbase(5)), miner.Seal(coinbase(6)),
	}
	_, url := serve(t, btc, 0, blocks...)
	atEachBatchSize(t, url, func(t *testing.T, r *rig) {
		r.sync()
		assert.Equal(t, []string{"(3,45)", "(4,50)"}, r.rows("SELECT height, value FROM utxo_unspent ORDER BY 1"))
		assert.Equal(t, []string{"(0,)", "(2,3)", "(3,)", "(4,)"}, r.rows("SELECT height, spent_height FROM utxo_output_spends ORDER BY 1"))
		assert.Equal(t, []string{"(0,0,50)", "(2,50,50)", "(3,0,45)", "(3,50,0)", "(4,0,50)"},
			r.rows("SELECT height, debit, credit FROM utxo_entries ORDER BY 1, 2"))
	})

	node, url := serve(t, btc, 0, blocks[:3]...)
	r := newRig(t, btc, url).sync()
	assert.Equal(t, []string{"(2,50)"}, r.rows("SELECT height, value FROM utxo_unspent"))
	require.NoError(t, node.Add(rival.Seal(coinbase(9))))
	assert.Equal(t, []string{"(0,50)"}, r.sync().rows("SELECT height, value FROM utxo_unspent"))
}

func TestChildBeforeParentAndOutputsWithNoAddress(t *testing.T) {
	t.Parallel()
	miner, funds := bitcointest.NewMiner(btc, 1), coinbase(0, wire.NewTxOut(50, nil))
	parent := spend(funds, 0, wire.NewTxOut(40, payTo(1)), wire.NewTxOut(3, []byte{txscript.OP_RETURN}))
	child := spend(parent, 0, wire.NewTxOut(30, payTo(1)), wire.NewTxOut(9, payTo(1)))
	_, url := serve(t, btc, 0, miner.Seal(funds), miner.Seal(coinbase(1), child, parent))
	r := newRig(t, btc, url).sync()
	assert.Equal(t, []string{"(0,)", "(39,1)", "(43,7)"}, r.rows("SELECT value, fee FROM utxo_transactions WHERE height = 1 ORDER BY position"))
	assert.Equal(t, []string{"(3,t)", "(9,f)", "(30,f)"}, r.rows("SELECT value, address IS NULL FROM utxo_unspent ORDER BY 1"))
	assert.Equal(t, []string{"(0,40)", "(40,39)"}, r.rows("SELECT debit, credit FROM utxo_entries ORDER BY 1"))
}

func TestImpossibleAmountsAreRefused(t *testing.T) {
	t.Parallel()
	huge := wire.NewTxOut(math.MaxInt64, payTo(1))
	for _, tx := range []*wire.MsgTx{coinbase(0, wire.NewTxOut(-1, nil)), coinbase(0, huge, huge)} {
		_, url := serve(t, btc, 0, bitcointest.NewMiner(btc, 1).Seal(tx))
		r := newRig(t, btc, url)
		require.ErrorContains(t, r.converge(), "transaction "+tx.TxID()+" has an amount")
		assert.Empty(t, r.rows("TABLE utxo_blocks"))
	}
}

func TestCommandLine(t *testing.T) {
	t.Parallel()
	_, url := serve(t, bitcoin.LBRY{}, 0, mine(bitcointest.NewMiner(bitcoin.LBRY{}, 1), 9, 5)...)
	r := &rig{DB: pgtest.New(t), t: t}
	run := func(args string) (string, error) {
		out, err := apptest.Command(t, append(strings.Fields(args), "-rpc", url, "-db", r.URL)...).CombinedOutput()
		return string(out), err
	}
	out, err := run("-to 5")
	require.Error(t, err)
	assert.Contains(t, out, "header of 112 bytes")
	for _, to := range []string{"5", "8"} {
		out, err = run("-chain lbry -from 2 -to " + to)
		require.NoError(t, err, out)
		assert.Equal(t, []string{"(2," + to + ")"}, r.rows("SELECT min(height), max(height) FROM utxo_blocks"))
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	r := &rig{DB: pgtest.New(t), t: t}
	out, err := apptest.Command(t, "-db", r.URL).CombinedOutput()
	require.NoError(t, err, string(out))
	assert.Contains(t, string(out), "reorg")
	assert.Equal(t, []string{fmt.Sprintf("(%d)", 25*bitcointest.Subsidy)}, r.rows("SELECT sum(balance) FROM utxo_balances"))
}
