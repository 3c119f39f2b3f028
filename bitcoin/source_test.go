package bitcoin_test

import (
	"bytes"
	"encoding/hex"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/btcsuite/btcd/chainhash/v2"
	"github.com/btcsuite/btcd/wire/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/bitcoin/bitcointest"
)

// A rig is a source on a fake node, whose replies pass through a list of replacements.
type rig struct {
	*bitcoin.Source
	node     *bitcointest.Node
	miner    *bitcointest.Miner
	url      string
	raws     [][]byte
	requests atomic.Int64
	replace  atomic.Pointer[strings.Replacer]
}

func newRig(t *testing.T, format bitcoin.Format, blocks int) *rig {
	r := &rig{node: bitcointest.NewNode(format, 0), miner: bitcointest.NewMiner(format, uint64(blocks))}
	for range blocks {
		r.raws = append(r.raws, r.miner.Mine(2))
	}
	require.NoError(t, r.node.Add(r.raws...))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.requests.Add(1)
		if user, password, _ := request.BasicAuth(); user != "user" || password != "hunter2" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		replacer := r.replace.Load()
		if replacer == nil {
			r.node.ServeHTTP(w, request)
			return
		}
		reply := httptest.NewRecorder()
		r.node.ServeHTTP(reply, request)
		maps.Copy(w.Header(), reply.Header())
		_, _ = io.WriteString(w, replacer.Replace(reply.Body.String()))
	}))
	t.Cleanup(server.Close)
	r.url = strings.Replace(server.URL, "//", "//user:hunter2@", 1)
	r.Source = newSource(t, format, r.url)
	return r
}

func newSource(t *testing.T, format bitcoin.Format, urls ...string) *bitcoin.Source {
	source := bitcoin.NewSource(chainsink.RPC{URLs: urls, Logger: slog.New(slog.DiscardHandler)}, format)
	t.Cleanup(source.Close)
	return source
}

func (r *rig) load(t *testing.T, first, last uint64) (chainsink.Span[*bitcoin.Block], error) {
	return r.Load(t.Context(), chainsink.Request[bitcoin.Filter]{Range: chainsink.Range{First: first, Last: last}})
}

func hashOf(raw []byte) string { return chainhash.DoubleHashH(raw[:headerSize]).String() }

func TestHeadersAndSpans(t *testing.T) {
	t.Parallel()
	for _, format := range []bitcoin.Format{bitcoin.Bitcoin{}, bitcoin.LBRY{}} {
		r := newRig(t, format, 200)
		genesis, err := r.Head(t.Context(), chainsink.TagOldest)
		require.NoError(t, err)
		network, err := r.Network(t.Context())
		require.NoError(t, err)
		assert.Equal(t, chainsink.Network{ID: hex.EncodeToString(genesis.Hash[:])}, network)
		head, err := r.Head(t.Context(), chainsink.TagLatest)
		require.NoError(t, err)
		assert.EqualValues(t, 199, head.Height)

		r.requests.Store(0)
		span, err := r.load(t, 0, 1000)
		require.NoError(t, err)
		assert.LessOrEqual(t, r.requests.Load(), int64(8))
		assert.Equal(t, chainsink.Range{First: 0, Last: 199}, span.Range)
		assert.Equal(t, []chainsink.Header{genesis, head, head}, []chainsink.Header{span.Blocks[0].Header, span.Blocks[199].Header, span.Tip})
		assert.Zero(t, span.Parent)
		assert.Equal(t, 2*len(bytes.Join(r.raws, nil)), span.Bytes)

		part, err := r.load(t, 5, 20)
		require.NoError(t, err)
		assert.Equal(t, span.Blocks[5:21], part.Blocks)
		assert.Equal(t, span.Blocks[4].Hash, part.Parent)

		for _, height := range []uint64{200, 1 << 32} {
			_, err = r.At(t.Context(), height)
			require.ErrorIs(t, err, chainsink.ErrNotReached)
			_, err = r.load(t, height, height)
			require.ErrorIs(t, err, chainsink.ErrNotReached)
		}
	}
}

func TestLargeBlocksAfterSmallOnesShortenTheSpan(t *testing.T) {
	t.Parallel()
	r := newRig(t, bitcoin.Bitcoin{}, 1)
	coinbase := wire.NewMsgTx(1)
	coinbase.AddTxIn(&wire.TxIn{SignatureScript: make([]byte, 900_000)})
	for range 8 {
		require.NoError(t, r.node.Add(r.miner.Seal(coinbase)))
	}
	span, err := r.load(t, 0, 8)
	require.NoError(t, err)
	assert.Equal(t, chainsink.Range{}, span.Range, "eight large blocks do not fit in a reply")
	span, err = r.load(t, 1, 8)
	require.NoError(t, err)
	assert.Equal(t, chainsink.Range{First: 1, Last: 2}, span.Range)
}

func TestPrunedNode(t *testing.T) {
	t.Parallel()
	for name, replacer := range map[string]*strings.Replacer{
		"Core": nil,
		"btcd": strings.NewReplacer(`,"pruneheight":13`, "", `-1,"message":"Block not available (pruned data)"`, `-5,"message":"Block not found"`),
	} {
		r := newRig(t, bitcoin.Bitcoin{}, 30)
		r.node.Prune(13)
		r.replace.Store(replacer)
		oldest, err := r.Head(t.Context(), chainsink.TagOldest)
		require.NoError(t, err, name)
		assert.EqualValues(t, 13, oldest.Height, name)
		_, err = r.load(t, 12, 20)
		require.ErrorIs(t, err, chainsink.ErrPruned, name)
		span, err := r.load(t, 13, 20)
		require.NoError(t, err, name)
		parent, err := r.At(t.Context(), 12)
		require.NoError(t, err, name)
		assert.Equal(t, parent.Hash, span.Parent, name)
	}
}

func TestWrongAnswers(t *testing.T) {
	t.Parallel()
	r := newRig(t, bitcoin.Bitcoin{}, 5)
	block := hex.EncodeToString(r.raws[2])
	for want, answer := range map[string]string{
		"do not match the block's hash": `"result":"` + hex.EncodeToString(r.raws[3]) + `"`,
		"merkle root":                   `"result":"` + block[:len(block)-2] + `01"`,
		"not a string of hex":           `"result":null`,
		chainsink.ErrNotReached.Error(): `"error":{"code":-5,"message":"Block not found"}`,
	} {
		r.replace.Store(strings.NewReplacer(`"error":null,"result":"`+block+`"`, answer))
		span, err := r.load(t, 0, 4)
		require.NoError(t, err)
		assert.EqualValues(t, 1, span.Last)
		_, err = r.load(t, 2, 4)
		require.ErrorContains(t, err, "block 2: ")
		assert.ErrorContains(t, err, want)
	}

	r.replace.Store(strings.NewReplacer(hashOf(r.raws[2]), hashOf(r.raws[3])))
	_, err := r.load(t, 0, 4)
	assert.ErrorContains(t, err, "block 2 does not follow")
}

func TestFailsOverToANodeThatHasTheBlock(t *testing.T) {
	t.Parallel()
	pruned, whole := newRig(t, bitcoin.Bitcoin{}, 10), newRig(t, bitcoin.Bitcoin{}, 10)
	pruned.node.Prune(8)
	pruned.Source = newSource(t, nil, pruned.url, whole.url)
	for range 2 {
		span, err := pruned.load(t, 0, 9)
		require.NoError(t, err)
		assert.Len(t, span.Blocks, 10)
	}
}

func TestNodeOfAnotherKind(t *testing.T) {
	t.Parallel()
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"id":1,"error":{"code":-32601,"message":"the method does not exist"}}`)
	}))
	defer node.Close()
	_, err := newSource(t, nil, node.URL).Network(t.Context())
	require.ErrorContains(t, err, "not a Bitcoin node")
	assert.True(t, chainsink.IsPermanent(err))
}

func TestWrongSettings(t *testing.T) {
	t.Parallel()
	btc, lbry := newRig(t, bitcoin.Bitcoin{}, 2), newRig(t, bitcoin.LBRY{}, 2)
	for want, source := range map[string]*bitcoin.Source{
		"RPC.URLs": newSource(t, nil),
		"header of 112 bytes is not in the format bitcoin.Bitcoin": newSource(t, nil, lbry.url),
		"header of 80 bytes is not in the format bitcoin.LBRY":     newSource(t, bitcoin.LBRY{}, btc.url),
		"401": newSource(t, nil, strings.Replace(btc.url, "hunter2", "hunter3", 1)),
	} {
		_, err := source.Head(t.Context(), chainsink.TagLatest)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter")
	}
	_, err := newSource(t, nil).Load(t.Context(), chainsink.Request[bitcoin.Filter]{})
	require.ErrorContains(t, err, "RPC.URLs")
	other := bitcoin.NewSource(chainsink.RPC{URLs: []string{btc.url}, Network: hashOf(lbry.raws[0])}, bitcoin.Bitcoin{})
	defer other.Close()
	_, err = other.At(t.Context(), 0)
	require.ErrorContains(t, err, "RPC.Network")
	_, err = newSource(t, nil, btc.url, lbry.url).Network(t.Context())
	require.ErrorContains(t, err, hashOf(btc.raws[0]))
	_, err = btc.Head(t.Context(), chainsink.TagFinalized)
	assert.ErrorContains(t, err, "use Confirmations")
}
