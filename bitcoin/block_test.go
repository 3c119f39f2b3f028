package bitcoin_test

import (
	"bytes"
	"encoding/hex"
	"runtime"
	"slices"
	"testing"

	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/btcsuite/btcd/chainhash/v2"
	"github.com/btcsuite/btcd/wire/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/bitcoin/bitcointest"
	"github.com/chainsink/chainsink/internal/shareddata"
)

const headerSize = 80

func decode(raw []byte) (*bitcoin.Block, error) {
	return bitcoin.ParseBlock(raw, bitcoin.Bitcoin{}, &chaincfg.MainNetParams)
}

// mined returns a block of count transactions.
func mined(count int) []byte {
	miner := bitcointest.NewMiner(bitcoin.Bitcoin{}, 1)
	miner.Mine(count)
	return miner.Mine(count)
}

func requireAgreesWithWire(t *testing.T, raw []byte, block *bitcoin.Block) {
	var want wire.MsgBlock
	require.NoError(t, want.Deserialize(bytes.NewReader(raw)))
	require.Equal(t, bitcoin.Header{
		Hash: want.BlockHash(), Parent: want.Header.PrevBlock, MerkleRoot: want.Header.MerkleRoot, Version: want.Header.Version,
		Time: want.Header.Timestamp.UTC(), Bits: want.Header.Bits, Nonce: want.Header.Nonce, Raw: raw[:headerSize],
	}, block.Header)
	require.Len(t, block.Txs, len(want.Transactions))
	for i, tx := range want.Transactions {
		require.Equal(t, tx.TxHash(), block.Txs[i].ID)
		require.Equal(t, tx.WitnessHash(), block.Txs[i].WitnessHash())
		require.Equal(t, tx.SerializeSize(), block.Txs[i].Size)
	}
}

func TestDecodeABlockWithWitnesses(t *testing.T) {
	t.Parallel()
	raw := shareddata.Read(t, "bitcoin/block866342-raw.zst")
	block, err := decode(raw)
	require.NoError(t, err)
	requireAgreesWithWire(t, raw, block)

	tx := block.Txs[1+slices.IndexFunc(block.Txs[1:], func(tx bitcoin.Tx) bool { return len(tx.TxIn[0].Witness) == 2 })]
	raw[bytes.Index(raw, tx.TxIn[0].Witness[0])+10] ^= 1
	_, err = decode(raw)
	assert.ErrorContains(t, err, "witness data does not match")
}

func TestDecodeRefusesAnyChangeToTheBody(t *testing.T) {
	t.Parallel()
	raw := mined(3)
	block, err := decode(raw)
	require.NoError(t, err)
	requireAgreesWithWire(t, raw, block)

	for i := range raw {
		_, err := decode(raw[:i])
		require.Error(t, err, "cut at %d", i)
		if i >= headerSize {
			changed := slices.Clone(raw)
			changed[i] ^= 0xff
			_, err = decode(changed)
			require.Error(t, err, "changed at %d", i)
		}
	}
	_, err = decode(append(slices.Clone(raw), 0))
	assert.ErrorContains(t, err, "1 bytes follow")
	_, err = decode(make([]byte, 4_000_001))
	assert.ErrorContains(t, err, "more than the limit of 4000000")

	// Three transactions have the merkle root of four whose last two are the same.
	repeated := slices.Concat(raw, raw[len(raw)-block.Txs[2].Size:])
	repeated[headerSize]++
	_, err = decode(repeated)
	assert.ErrorContains(t, err, "merkle root")
}

// It is not parallel, because it counts the whole process's allocations.
func TestDecodeDoesNotBelieveCounts(t *testing.T) {
	const version, millions, halfMillion = "\x01\x00\x00\x00", "\xfe\xc0\xc6\x2d\x00", "\xfe\x20\xa1\x07\x00"
	input := "\x01" + string(make([]byte, 41))
	for name, body := range map[string]string{
		"transactions": "\xff\xff\xff\xff\xff\xff\xff\xff\xff",
		"inputs":       "\x01" + version + halfMillion,
		"outputs":      "\x01" + version + input + millions,
		"witnesses":    "\x01" + version + "\x00\x01" + input + "\x00" + millions,
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := decode(slices.Concat(make([]byte, headerSize), []byte(body), make([]byte, 100)))
		runtime.ReadMemStats(&after)
		assert.Error(t, err, name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20), name)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(mined(1))
	f.Add(mined(4))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if block, err := decode(raw); err == nil {
			requireAgreesWithWire(t, raw, block)
		}
	})
}

func TestAddress(t *testing.T) {
	t.Parallel()
	const (
		key     = "0279be667ef9dcbbac55a06295ce870b07029bfcdb2dce28d959f2815b16f81798"
		keyHash = "751e76e8199196d454941c45d1b3a323f1433bd6"
		pay     = "76a914" + keyHash + "88ac"
		name    = "03616263"
		claimID = "14" + keyHash
	)
	address := func(format bitcoin.Format, genesis *chainhash.Hash, script string) string {
		block, err := bitcoin.ParseBlock(bitcointest.NewMiner(format, 1).Mine(1), format, format.Params(*genesis))
		require.NoError(t, err)
		raw, err := hex.DecodeString(script)
		require.NoError(t, err)
		return block.Address(raw)
	}
	mainnet := chaincfg.MainNetParams.GenesisHash
	for script, want := range map[string]string{
		pay:                          "1BgGZ9tcN4rm9KBzDn7KprQz87SZ26SAMH",
		"21" + key + "ac":            "1BgGZ9tcN4rm9KBzDn7KprQz87SZ26SAMH",
		"0014" + keyHash:             "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4",
		"5120" + key[2:]:             "bc1p0xlxvlhemja6c4dqv22uapctqupfhlxm9h8z3k2e72q4k9hcz7vqzk5jj0",
		"5121" + key + "51ae":        "",
		"6a0100":                     "",
		"4cff":                       "",
		"":                           "",
		"b5" + name + "006d75" + pay: "",
	} {
		assert.Equal(t, want, address(bitcoin.Bitcoin{}, mainnet, script), script)
	}
	assert.Equal(t, "tb1qw508d6qejxtdg4y5r3zarvary0c5xw7kxpjzsx",
		address(bitcoin.Bitcoin{}, chaincfg.TestNet3Params.GenesisHash, "0014"+keyHash))

	plain := address(bitcoin.LBRY{}, mainnet, pay)
	require.Regexp(t, "^b.{33}$", plain)
	for prefix, want := range map[string]string{
		"b5" + name + name + "6d75":           plain,
		"b5" + name + "00" + "6d75":           plain,
		"b6" + name + claimID + "6d75":        plain,
		"b6" + name + claimID + name + "6d6d": plain,
		"b7" + name + claimID + name + "6d6d": plain,
		"b5" + name + "6d75":                  "",
		"b5" + "4dffff":                       "",
	} {
		assert.Equal(t, want, address(bitcoin.LBRY{}, mainnet, prefix+pay), prefix)
	}
}
