package main

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/btcsuite/btcd/wire/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/bitcoin/bitcointest"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/internal/shareddata"
)

func recorded(t *testing.T, name string) [][]byte {
	return bitcointest.Unframe(shareddata.Read(t, name))
}

func TestFirstBitcoinBlocks(t *testing.T) {
	t.Parallel()
	_, url := serve(t, btc, 1, recorded(t, "bitcoin/blocks1-256.bz2")...)
	r := newRig(t, btc, url)
	r.config.MaxReorgDepth = 10
	assert.Equal(t, "(262,260,1275000000000)", r.sync().totals())
	// The first payment of all, to Hal Finney.
	assert.Equal(t, []string{"(170,f4184fc596403b9d638783cf57adfe4c75c605f6356fbc91338530e9831e9e16,0,1000000000)"},
		r.rows("SELECT height, encode(txid, 'hex'), debit, credit FROM utxo_entries WHERE address = '1Q2TWHE3GMdB6BZKafqwxXtWAWgFt5Jvm3'"))
}

func TestRecordedFork(t *testing.T) {
	t.Parallel()
	node, url := serve(t, btc, 0, recorded(t, "bitcoin/blk_0_to_4.dat.bz2")...)
	r := newRig(t, btc, url)
	assert.Equal(t, "(9,6,25000000000)", r.sync().totals())
	for _, name := range []string{"3A", "4A", "5A"} {
		require.NoError(t, node.Add(recorded(t, "bitcoin/blk_"+name+".dat.bz2")...))
	}
	assert.Equal(t, "(10,7,30000000000)", r.sync().totals())
	assert.Equal(t, newRig(t, btc, url).sync().contents(), r.contents())
}

func TestFirstLBRYBlocks(t *testing.T) {
	t.Parallel()
	_, url := serve(t, bitcoin.LBRY{}, 0, recorded(t, "lbry/blocks0-434.bz2")...)
	r := newRig(t, bitcoin.LBRY{}, url)
	r.config.MaxReorgDepth = 10
	assert.Equal(t, "(440,435,40000043400000000)", r.sync().totals())
	assert.Equal(t, []string{"(435,t)"}, r.rows("SELECT count(*), bool_and(address LIKE 'b%') FROM utxo_unspent WHERE address IS NOT NULL"))
}

func TestFeesOfBlock300025(t *testing.T) {
	t.Parallel()
	var spent []*wire.TxOut
	for undo := bytes.NewReader(shareddata.Read(t, "bitcoin/block300025-undo.raw")); undo.Len() > 0; {
		var value int64
		require.NoError(t, binary.Read(undo, binary.LittleEndian, &value))
		script, err := wire.ReadVarBytes(undo, 0, 10_000, "script")
		require.NoError(t, err)
		spent = append(spent, wire.NewTxOut(value, script))
	}
	assert.Equal(t, "(461,102,7773345)", indexAlone(t, 300025, shareddata.Read(t, "bitcoin/block300025.raw"), spent))
}

func TestFeesOfBlock866342(t *testing.T) {
	t.Parallel()
	var undo []struct {
		TxOut struct {
			Value  int64
			Script string `json:"script_pubkey"`
		}
	}
	require.NoError(t, json.Unmarshal(shareddata.Read(t, "bitcoin/block866342-spent_utxos.zst"), &undo))
	var spent []*wire.TxOut
	for _, u := range undo {
		script, err := hex.DecodeString(u.TxOut.Script)
		require.NoError(t, err)
		spent = append(spent, wire.NewTxOut(u.TxOut.Value, script))
	}
	assert.Equal(t, "(4864,4021,5026183)", indexAlone(t, 866342, shareddata.Read(t, "bitcoin/block866342-raw.zst"), spent))
}

// indexAlone indexes one block on top of the outputs that it spends, which are in the order of its
// inputs. It returns its transactions, those with a parent in the block, and its fees.
func indexAlone(t *testing.T, height uint64, raw []byte, spent []*wire.TxOut) string {
	decoded, err := bitcoin.ParseBlock(raw, btc, &chaincfg.MainNetParams)
	require.NoError(t, err)
	inBlock := map[[32]byte]bool{}
	var earlier []input
	for _, tx := range decoded.Txs[1:] {
		inBlock[tx.ID] = true
		for _, in := range tx.TxIn {
			if prev := in.PreviousOutPoint; !inBlock[prev.Hash] {
				source := &coin{height - 1, spent[0].Value, decoded.Address(spent[0].PkScript)}
				earlier = append(earlier, input{outPoint{bitcoin.Display(prev.Hash), prev.Index}, source})
			}
			spent = spent[1:]
		}
	}
	require.Empty(t, spent)

	_, url := serve(t, btc, height, raw)
	r := newRig(t, btc, url)
	r.index.Deferred = nil
	r.exec(`INSERT INTO utxo_unspent SELECT txid, vout, value, nullif(address, ''), $5
		FROM unnest($1::bytea[], $2::int[], $3::bigint[], $4::text[]) u(txid, vout, value, address)`,
		bulk.Array(earlier, func(in *input) []byte { return in.txid[:] }),
		bulk.Array(earlier, func(in *input) uint32 { return in.vout }),
		bulk.Array(earlier, func(in *input) int64 { return in.source.value }),
		bulk.Array(earlier, func(in *input) string { return in.source.address }), height-1)
	r.exec(`INSERT INTO utxo_entries SELECT height, txid, address, 0, value FROM utxo_unspent WHERE address IS NOT NULL;
		INSERT INTO utxo_balances SELECT address, sum(credit) FROM utxo_entries GROUP BY 1 HAVING sum(credit) > 0`)
	r.sync()

	assert.Empty(t, r.rows("SELECT txid FROM utxo_inputs WHERE status = 'unresolved'"))
	assert.Equal(t, []string{fmt.Sprintf("(%d)", bitcointest.Subsidy>>(height/210_000))},
		r.rows("SELECT sum(value) FILTER (WHERE position = 0) - sum(fee) FROM utxo_transactions"), "the coinbase claims the fees")
	return r.rows(`SELECT count(*), (SELECT count(DISTINCT txid) FROM utxo_inputs WHERE prev_height = height), sum(fee) FROM utxo_transactions`)[0]
}
