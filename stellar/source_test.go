package stellar_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/shareddata"
	"github.com/chainsink/chainsink/stellar"
	st "github.com/chainsink/chainsink/stellar/stellartest"
)

func serve(t testing.TB, chain *st.Chain, config st.Config) (*stellar.Source, *st.Node) {
	node := st.Serve(chain, config)
	t.Cleanup(node.Close)
	return connect(t, chainsink.RPC{URLs: []string{node.URL + "/secret-key"}}), node
}

func connect(t testing.TB, config chainsink.RPC) *stellar.Source {
	config.Logger = slog.New(slog.DiscardHandler)
	source := stellar.NewSource(config)
	t.Cleanup(source.Close)
	return source
}

func grow(chain *st.Chain, latest uint32) *st.Chain {
	for sequence := uint32(0); sequence < latest; {
		sequence = chain.CloseLedger()
	}
	return chain
}

func request(first, last uint64) chainsink.Request[stellar.Filter] {
	return chainsink.Request[stellar.Filter]{Range: chainsink.Range{First: first, Last: last}}
}

func TestNetwork(t *testing.T) {
	t.Parallel()
	source, node := serve(t, grow(new(st.Chain), 3), st.Config{})
	network, err := source.Network(t.Context())
	require.NoError(t, err)
	assert.Equal(t, chainsink.Network{ID: st.Passphrase, Final: true}, network)

	wrong := connect(t, chainsink.RPC{URLs: []string{node.URL}, Network: mainnet})
	_, err = wrong.Load(t.Context(), request(2, 3))
	assert.ErrorAs(t, err, new(*chainsink.ConfigError))
	assert.ErrorContains(t, err, st.Passphrase)
	assert.Zero(t, node.Calls("getLedgers"))

	node.Configure(func(c *st.Config) {
		c.Hook = func(st.Call) *st.Error { return &st.Error{Code: -32601, Message: "method not found"} }
	})
	_, err = source.Network(t.Context())
	assert.ErrorContains(t, err, "not a Stellar RPC server")

	_, err = connect(t, chainsink.RPC{}).Head(t.Context(), chainsink.TagLatest)
	assert.ErrorContains(t, err, "RPC.URLs")
}

func TestHead(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		config st.Config
		oldest uint64
	}{
		"filling":  {st.Config{}, 2},
		"dropping": {st.Config{Retention: 80}, 21 + 10},
		"stalled":  {st.Config{Retention: 80, Stale: true}, 21},
	} {
		source, _ := serve(t, grow(new(st.Chain), 100), test.config)
		for tag, want := range map[chainsink.Tag]uint64{chainsink.TagLatest: 100, chainsink.TagFinalized: 100, chainsink.TagOldest: test.oldest} {
			head, err := source.Head(t.Context(), tag)
			require.NoError(t, err, name)
			assert.Equal(t, want, head.Height, name)
		}
	}
}

func TestFollowingLoadsEachLedgerOnce(t *testing.T) {
	t.Parallel()
	source, node := serve(t, grow(new(st.Chain), 5), st.Config{})
	for range 3 {
		head, err := source.Head(t.Context(), chainsink.TagLatest)
		require.NoError(t, err)
		span, err := source.Load(t.Context(), request(5, 5))
		require.NoError(t, err)
		assert.Equal(t, head, span.Tip)
	}
	assert.Equal(t, 1, node.Calls("getLedgers"))
	assert.Zero(t, node.Calls("getLatestLedger"))
}

func TestOutsideTheWindow(t *testing.T) {
	t.Parallel()
	source, node := serve(t, grow(new(st.Chain), 30), st.Config{Retention: 10})
	for height, want := range map[uint64]error{0: chainsink.ErrPruned, 20: chainsink.ErrPruned, 31: chainsink.ErrNotReached, 1 << 40: chainsink.ErrNotReached} {
		_, err := source.Load(t.Context(), request(height, height+5))
		assert.ErrorIs(t, err, want, height)
		assert.NotContains(t, err.Error(), "secret-key")
	}
	span, err := source.Load(t.Context(), request(21, 40))
	require.NoError(t, err)
	assert.Equal(t, chainsink.Range{First: 21, Last: 30}, span.Range)

	node.Configure(func(c *st.Config) { c.DataLake = true })
	header, err := source.At(t.Context(), 20)
	require.NoError(t, err)
	assert.Equal(t, span.Parent, header.Hash)
}

func TestFailsOverToTheServerThatHasTheLedger(t *testing.T) {
	t.Parallel()
	chain := grow(new(st.Chain), 30)
	_, recent := serve(t, chain, st.Config{Retention: 10})
	_, lagging := serve(t, chain, st.Config{Lag: 10})
	source := connect(t, chainsink.RPC{URLs: []string{recent.URL}, Endpoints: []chainsink.Endpoint{{URL: lagging.URL}}})
	for _, height := range []uint64{5, 5, 25, 25} {
		span, err := source.Load(t.Context(), request(height, height+1))
		require.NoError(t, err)
		assert.Len(t, span.Blocks, 2)
	}
}

func TestPagesShrink(t *testing.T) {
	t.Parallel()
	chain := grow(new(st.Chain), 300)
	slow := func(call st.Call) *st.Error {
		if call.Params.Pagination.Limit > 30 {
			return &st.Error{Code: -32001, Message: "request exceeded processing limit threshold"}
		}
		return nil
	}
	for want, config := range map[int]st.Config{200: {}, 7: {MaxLedgers: 7}, 25: {Hook: slow}} {
		source, node := serve(t, chain, config)
		var calls int
		for range 2 {
			calls = node.Calls("getLedgers")
			span, err := source.Load(t.Context(), request(2, 300))
			require.NoError(t, err)
			assert.Len(t, span.Blocks, want)
		}
		assert.Equal(t, calls+1, node.Calls("getLedgers"), "the size is remembered")
	}
}

func TestBadPagesAreRefused(t *testing.T) {
	t.Parallel()
	one, other := new(st.Chain), new(st.Chain)
	two, three := closed(t, one), closed(t, one)
	other.CloseLedger(st.Upload(oldCode))
	for want, next := range map[string][]byte{
		"ledger 3 does not follow":     closed(t, other).Meta,
		"has ledger 4 in place of 3":   closed(t, one).Meta,
		"ledger 3: the ledger is dama": three.Meta[:len(three.Meta)-4],
	} {
		chain := new(st.Chain)
		chain.Append(two.Meta)
		chain.Append(next)
		source, _ := serve(t, chain, st.Config{})
		_, err := source.Load(t.Context(), request(2, 3))
		assert.ErrorContains(t, err, want)
	}
}

// documented returns a source whose server gives the result that Stellar's documentation shows.
func documented(t *testing.T, file, name string) *stellar.Source {
	text := shareddata.Read(t, "stellar/rpc-examples/"+file)
	var examples map[string]struct{ Value json.RawMessage }
	require.NoError(t, json.Unmarshal(text, &examples))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var call struct {
			ID     json.RawMessage
			Method string
		}
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&call))
		result := examples[name].Value
		if call.Method == "getNetwork" {
			result = []byte(`{"passphrase":"Test SDF Network ; September 2015"}`)
		}
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, call.ID, result)
	}))
	t.Cleanup(server.Close)
	return connect(t, chainsink.RPC{URLs: []string{server.URL}})
}

func TestDocumentedLedgers(t *testing.T) {
	t.Parallel()
	span, err := documented(t, "Ledgers.json", "GetLedgersResult").Load(t.Context(), request(36233, 36234))
	require.NoError(t, err)
	require.Len(t, span.Blocks, 2)
	assert.Contains(t, span.Tip.Hash.String(), "201f38ca43cfad09")
	assert.EqualValues(t, 1734032462, span.Tip.Time.Unix())
}
