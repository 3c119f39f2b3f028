package main

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/shareddata"
	"github.com/chainsink/chainsink/stellar"
	st "github.com/chainsink/chainsink/stellar/stellartest"
)

func realModule(t *testing.T, name string) []byte {
	return st.WASM(shareddata.Read(t, "stellar/specs/"+name+".xdr"))
}

func TestRealSpecs(t *testing.T) {
	t.Parallel()
	for name, want := range map[string][]string{
		"token/openzeppelin": {"SEP41"}, "token/soroban-example": {"SEP41"}, "token/soroswap-pool": {"SEP41"},
		"other/increment": {"COUNTER"}, "other/blend-pool": nil, "other/soroswap-router": nil,
	} {
		spec, err := stellar.ParseSpec(realModule(t, name))
		require.NoError(t, err)
		assert.Equal(t, want, ids(slices.DeleteFunc(slices.Clone(protocols), func(p protocol) bool { return !p.matches(spec) })), name)
	}
}

func TestEveryTokenFunctionIsRequired(t *testing.T) {
	t.Parallel()
	for i, f := range tokenFunctions {
		functions := slices.Clone(tokenFunctions)
		functions[i].Inputs = append(types{u32}, f.Inputs...)
		spec, err := stellar.ParseSpec(st.WASM(st.Spec(functions...)))
		require.NoError(t, err)
		assert.False(t, isToken(spec), f.Name)
	}
}

// The ledgers hold no deployment, so the node is told that the two tokens run a real token's spec.
func TestMainnetBalances(t *testing.T) {
	t.Parallel()
	const one, two = "CBIJBDNZNF4X35BJ4FFZWCDBSCKOP5NB4PLG4SNENRMLAPYG4P5FM6VN", "CCA2ZJP5BVRXYTQH4FAGHCAUMRYCXVC4CRYC2NXHWMR7TIVX36U7F5HR"
	chain, wasm := new(st.Chain), realModule(t, "token/openzeppelin")
	chain.Seed(st.Upload(wasm), st.Deploy(one, wasm), st.Deploy(two, wasm))
	metas := shareddata.ReadAll(t, "stellar/ledgers/*.xdr.gz")
	require.Len(t, metas, 20)
	for _, meta := range metas {
		chain.Append(meta)
	}

	x := knownFrom(t, serve(t, chain, st.Config{Passphrase: "Public Global Stellar Network ; September 2015"}), 63092982, 63093001)
	assert.ElementsMatch(t, []string{
		one + " CD2O2B6PWKXDVFXMHXHQMF25C4TWOSQAENA7DNFR5G27F5CHJ7AJP5F6 -133775",
		one + " GCQKXRZCQYEEDXODHR2OBX7CFNX6ZQ7WOIIHOADT4NJVISNIYWZ4XOSI 54056",
		one + " GD7ZOVQDAY2FHOUYI55MDORWXGVKMBFMUOJZZLAHQYSEJRYIEEEZXAYW 79719",
		two + " GBZDALDH44QO65RSH2YQ3TMJ4IS3D5AV4LTWV4YUCSM3G4BZFSGTSQST 943200315",
		two + " GCWOB27XBIE6JYO64PFRBW55QHGWHDQ7B3DFVZNRVVU7RYL7PIP77HLQ 122616059",
		two + " GC3S56AK6TGJVVM2WPW6S6RBOHVYKFZGXVJUXDCYBW7P5JOK3AZYEA2W 2852992716",
	}, x.lines(t, `SELECT concat_ws(' ', token, holder, balance) FROM sep41_balances`))
}

func TestEventShapes(t *testing.T) {
	t.Parallel()
	a, b := st.Address(demoHolders[0]), st.Address(demoHolders[1])
	five, amount := st.Int128(5), st.Symbol("amount")
	emit := func(name string, data xdr.ScVal, topics ...xdr.ScVal) st.Action {
		return st.Emit(demoToken, data, append([]xdr.ScVal{st.Symbol(name)}, topics...)...)
	}
	chain := new(st.Chain)
	chain.CloseLedger(st.Upload(tokenCode), st.Deploy(demoToken, tokenCode),
		emit("mint", five, a, b),
		emit("clawback", five, a, b),
		emit("burn", st.Map(amount, five), a, st.String("extra")),
		emit("transfer", st.Map(amount, five, st.Symbol("to_muxed_id"), xdr.ScVal{Type: xdr.ScValTypeScvU64, U64: new(xdr.Uint64(9))}), a, b),
		emit("transfer", st.Map(amount, five, st.Symbol("to_muxed_id"), st.String("x\x00")), a, b),
		emit("transfer", st.Map(amount, five, st.Symbol("to_muxed_id"), xdr.ScVal{Type: xdr.ScValTypeScvVoid}), a, b),
		emit("approve", st.Vec(st.Int128(8), st.Uint32(70)), a, b),
		emit("approve", st.Map(amount, five, st.Symbol("live_until_ledger"), st.Uint32(60)), a, b),
		// These have no shape of the standard.
		emit("transfer", five), emit("transfer", five, a), emit("transfer", st.Uint32(5), a, b), emit("transfer", st.Vec(), a, b),
		emit("approve", five, a, b), emit("approve", st.Vec(five), a, b), emit("mint", st.Map(), a),
	)
	x := knownFrom(t, serve(t, chain, st.Config{}), 2, 2)
	assert.Equal(t, []string{
		"mint >b 5", "clawback b> 5", "burn a> 5", "transfer a>b 5 9", "transfer a>b 5 x\uFFFD", "transfer a>b 5", "approve a>b 8 70", "approve a>b 5 60",
	}, x.lines(t, fmt.Sprintf(`
		SELECT replace(replace(concat_ws(' ', kind, concat(sender, '>', recipient), amount, to_muxed_id, live_until), '%s', 'a'), '%s', 'b')
		FROM sep41_history ORDER BY operation_id`, demoHolders[0], demoHolders[1])))
	assert.Equal(t, []string{"5 60"}, x.lines(t, `SELECT amount || ' ' || live_until FROM sep41_allowances`), "the last approval wins")
}
