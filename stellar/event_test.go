package stellar_test

import (
	"crypto/sha256"
	"math"
	"testing"

	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/stellar"
	st "github.com/chainsink/chainsink/stellar/stellartest"
)

var (
	first, second    = st.Contract("first"), st.Contract("second")
	oldCode, newCode = st.WASM(st.Spec(stellar.Function{Name: "old"})), st.WASM(st.Spec(stellar.Function{Name: "new"}))
)

// closed returns the next ledger of a chain, as a source loads it.
func closed(t testing.TB, chain *st.Chain, actions ...st.Action) *stellar.Ledger {
	height := uint64(chain.CloseLedger(actions...))
	source, _ := serve(t, chain, st.Config{})
	span, err := source.Load(t.Context(), request(height, height))
	require.NoError(t, err)
	return span.Blocks[0].Data
}

func TestFilter(t *testing.T) {
	t.Parallel()
	id, err := xdr.MustNewNativeAsset().ContractID(st.Passphrase)
	require.NoError(t, err)
	lumens := strkey.MustEncode(strkey.VersionByteContract, id[:])
	chain := new(st.Chain)
	chain.Seed(st.Deploy(first, oldCode))
	ledger := closed(t, chain,
		st.Emit(first, st.Uint32(1), st.Symbol("mint")),
		st.Failed(st.Emit(first, st.Uint32(0), st.Symbol("mint"))),
		st.Together(st.Deploy(first, newCode), st.Emit(first, st.Uint32(2))),
		st.Emit(lumens, st.Uint32(3), st.Symbol("mint"), st.String("native")),
		st.Emit(second, st.Uint32(4), st.Symbol("mint"), st.String("native")), // It only claims to be the asset.
		st.Emit(second, st.Uint32(5), st.String("mint"), st.String("USD:nobody")),
	)
	for name, test := range map[string]struct {
		filter stellar.Filter
		want   []xdr.Uint32
	}{
		"all":       {stellar.Filter{}, []xdr.Uint32{1, 2, 3, 4, 5}},
		"contract":  {stellar.Filter{Contracts: []string{first}}, []xdr.Uint32{1, 2}},
		"name":      {stellar.Filter{Names: []string{"mint"}}, []xdr.Uint32{1, 3, 4}},
		"both":      {stellar.Filter{Contracts: []string{second}, Names: []string{"mint"}}, []xdr.Uint32{4}},
		"no assets": {stellar.Filter{NoAssets: true}, []xdr.Uint32{1, 2, 4, 5}},
	} {
		events, err := ledger.Events(test.filter)
		require.NoError(t, err)
		var got []xdr.Uint32
		for _, event := range events {
			got = append(got, *event.Data.U32)
			assert.Equal(t, event.Contract == lumens, event.Asset == "native")
		}
		assert.Equal(t, test.want, got, name)
	}

	bad := stellar.Filter{Contracts: []string{st.Account("not a contract")}}
	_, err = ledger.Events(bad)
	assert.ErrorContains(t, err, "is not a contract's address")
	assert.ErrorContains(t, stellar.Events(bad).Err, "is not a contract's address")
}

func TestUploadsAndDeployments(t *testing.T) {
	t.Parallel()
	chain := new(st.Chain)
	chain.Seed(st.Upload(oldCode), st.Deploy(second, oldCode), st.ArchiveCode(oldCode), st.ArchiveContract(second))
	ledger := closed(t, chain,
		st.Failed(st.Upload(st.WASM(nil))),
		st.Upload(newCode),
		st.Deploy(first, newCode),
		st.Deploy(first, newCode),
		st.Together(st.RestoreCode(oldCode), st.RestoreContract(second), st.Deploy(second, newCode)),
	)
	uploads, err := ledger.Uploads()
	require.NoError(t, err)
	oldHash, newHash := xdr.Hash(sha256.Sum256(oldCode)), xdr.Hash(sha256.Sum256(newCode))
	assert.Equal(t, []stellar.Code{{Hash: newHash, WASM: newCode}, {Hash: oldHash, WASM: oldCode}}, uploads)

	deployments, err := ledger.Deployments()
	require.NoError(t, err)
	var got [][]any
	for _, d := range deployments {
		got = append(got, []any{int(d.Tx), d.Contract, *d.Executable.WasmHash, d.Created, d.Upgraded})
	}
	assert.Equal(t, [][]any{{3, first, newHash, true, false}, {5, second, oldHash, false, false}, {5, second, newHash, false, true}}, got)
}

func TestValues(t *testing.T) {
	t.Parallel()
	for want, parts := range map[string]xdr.Int128Parts{
		"-1":                   {Hi: -1, Lo: math.MaxUint64},
		"18446744073709551616": {Hi: 1},
		"170141183460469231731687303715884105727":  {Hi: math.MaxInt64, Lo: math.MaxUint64},
		"-170141183460469231731687303715884105728": {Hi: math.MinInt64},
	} {
		number, ok := stellar.Int128(xdr.ScVal{Type: xdr.ScValTypeScvI128, I128: &parts})
		require.True(t, ok)
		assert.Equal(t, want, number.String())
	}
	field, _ := stellar.Field(st.Map(st.String("to"), st.Uint32(1), st.Symbol("to"), st.Address(first)), "to")
	address, _ := stellar.Address(field)
	assert.Equal(t, first, address)

	for _, other := range []xdr.ScVal{{}, st.Uint32(1), {Type: xdr.ScValTypeScvMap, Map: new(*xdr.ScMap)}} {
		_, isNumber := stellar.Int128(other)
		_, isAddress := stellar.Address(other)
		_, hasField := stellar.Field(other, "to")
		assert.False(t, isNumber || isAddress || hasField)
	}
}

// Once a ledger has parsed, reading it must neither panic nor fail.
func FuzzParseLedger(f *testing.F) {
	f.Add([]byte(closed(f, new(st.Chain), st.Upload(oldCode), st.Deploy(first, oldCode), st.Deploy(first, newCode),
		st.Emit(first, st.Map(st.Symbol("amount"), st.Int128(1)), st.Symbol("mint"), st.String("native"))).Meta))
	f.Fuzz(func(t *testing.T, meta []byte) {
		ledger, err := stellar.ParseLedger(meta, mainnet)
		if err != nil {
			return
		}
		_, err = ledger.Events(stellar.Filter{})
		assert.NoError(t, err)
		_, err = ledger.Changes()
		assert.NoError(t, err)
		_, err = ledger.Deployments()
		assert.NoError(t, err)
	})
}
