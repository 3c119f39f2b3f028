package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/btcsuite/btcd/address/v2"
	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/btcsuite/btcd/txscript/v2"
	"github.com/btcsuite/btcd/wire/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin"
)

// A purse is an address that anyone can spend from, as btcd has no wallet.
type purse struct {
	address        string
	script, unlock []byte
}

func newPurse(t *testing.T, number byte) purse {
	redeem := []byte{txscript.OP_1 + number}
	to, err := address.NewAddressScriptHash(redeem, &chaincfg.RegressionNetParams)
	require.NoError(t, err)
	script, err := txscript.PayToAddrScript(to)
	require.NoError(t, err)
	return purse{to.EncodeAddress(), script, append([]byte{txscript.OP_DATA_1}, redeem...)}
}

type btcd struct {
	t   *testing.T
	url string
}

// startBtcd runs the btcd of go.mod in regtest, with no peers.
func startBtcd(t *testing.T, miningAddress string) btcd {
	binary, err := exec.CommandContext(t.Context(), "go", "tool", "-n", "btcd").Output()
	require.NoError(t, err, "build btcd")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listen, home := listener.Addr().String(), t.TempDir()
	require.NoError(t, listener.Close())

	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), strings.TrimSpace(string(binary)), "--regtest", "--nolisten", "--nodnsseed", "--notls",
		"--rpclisten="+listen, "--rpcuser=user", "--rpcpass=pass", "--miningaddr="+miningAddress, "--datadir="+home, "--logdir="+home)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "HOME="+home), &log, &log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // the end of the test's context has killed it
		if t.Failed() {
			t.Log(log.String())
		}
	})
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", listen)
		return err == nil && conn.Close() == nil
	}, time.Minute, 20*time.Millisecond)
	return btcd{t, "http://user:pass@" + listen}
}

func (n btcd) call(result any, method string, params ...any) {
	n.t.Helper()
	body, err := json.Marshal(map[string]any{"jsonrpc": "1.0", "id": 1, "method": method, "params": params})
	require.NoError(n.t, err)
	response, err := http.Post(n.url, "application/json", bytes.NewReader(body))
	require.NoError(n.t, err)
	defer response.Body.Close()
	reply := struct{ Result, Error any }{Result: result}
	require.NoError(n.t, json.NewDecoder(response.Body).Decode(&reply))
	require.Nil(n.t, reply.Error, method)
}

// pay sends value from the first output of each source, and leaves the rest as the fee. A payment
// with a higher fee can replace it.
func (n btcd) pay(from, to purse, value int64, sources ...*wire.MsgTx) *wire.MsgTx {
	tx := &wire.MsgTx{Version: 1, TxOut: []*wire.TxOut{wire.NewTxOut(value, to.script)}}
	for _, source := range sources {
		tx.AddTxIn(&wire.TxIn{PreviousOutPoint: wire.OutPoint{Hash: source.TxHash()}, SignatureScript: from.unlock})
	}
	var raw bytes.Buffer
	require.NoError(n.t, tx.Serialize(&raw))
	n.call(nil, "sendrawtransaction", hex.EncodeToString(raw.Bytes()))
	return tx
}

func TestBtcd(t *testing.T) {
	t.Parallel()
	miner, alice, bob, carol := newPurse(t, 0), newPurse(t, 1), newPurse(t, 2), newPurse(t, 3)
	node := startBtcd(t, miner.address)
	node.call(nil, "generate", 110)
	r := newRig(t, btc, node.url)
	r.config.MaxReorgDepth = 10
	assert.Equal(t, "(111,111,555000000000)", r.sync().totals())
	_, err := r.source.At(t.Context(), 111)
	require.ErrorIs(t, err, chainsink.ErrNotReached)

	span, err := r.source.Load(t.Context(), chainsink.Request[bitcoin.Filter]{Range: chainsink.Range{First: 1, Last: 2}})
	require.NoError(t, err)
	first, second := &span.Blocks[0].Data.Txs[0].MsgTx, &span.Blocks[1].Data.Txs[0].MsgTx
	people := []string{alice.address, bob.address, carol.address}
	const (
		balances = "SELECT * FROM utxo_balances WHERE address = ANY ($1)"
		fees     = "SELECT fee FROM utxo_transactions WHERE position > 0 ORDER BY height, position"
		spenders = "SELECT encode(spent_txid, 'hex') FROM utxo_output_spends WHERE height IN (1, 2) ORDER BY height"
		unspent  = "SELECT height FROM utxo_unspent WHERE height IN (1, 2)"
	)

	// Block 111 has a spend of two rewards, and its child.
	toAlice := node.pay(miner, alice, 99_9999_0000, first, second)
	node.pay(alice, bob, 99_9997_0000, toAlice)
	var hashes []string
	node.call(&hashes, "generate", 2)
	assert.Equal(t, []string{fmt.Sprintf("(%s,9999970000)", bob.address)}, r.sync().rows(balances, people))
	assert.Equal(t, []string{"(10000)", "(20000)"}, r.rows(fees))
	assert.Equal(t, []string{"(" + toAlice.TxID() + ")", "(" + toAlice.TxID() + ")"}, r.rows(spenders))
	assert.Empty(t, r.rows(unspent))

	// Both go back to the mempool, where a spend of only the first reward replaces them.
	node.call(nil, "invalidateblock", hashes[0])
	toCarol := node.pay(miner, carol, 49_9990_0000, first)
	node.call(nil, "generate", 3)
	assert.Equal(t, []string{fmt.Sprintf("(%s,4999900000)", carol.address)}, r.sync().rows(balances, people))
	assert.Equal(t, []string{"(100000)"}, r.rows(fees))
	assert.Equal(t, []string{"(" + toCarol.TxID() + ")", "()"}, r.rows(spenders))
	assert.Equal(t, []string{"(2)"}, r.rows(unspent))
	assert.Equal(t, newRig(t, btc, node.url).baseline(0, 113).contents(), r.contents())
}
