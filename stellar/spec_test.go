package stellar_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/stellar"
	st "github.com/chainsink/chainsink/stellar/stellartest"
)

var balance = stellar.Function{
	Name:    "balance",
	Inputs:  []xdr.ScSpecType{xdr.ScSpecTypeScSpecTypeAddress},
	Outputs: []xdr.ScSpecType{xdr.ScSpecTypeScSpecTypeI128},
}

func TestParseSpec(t *testing.T) {
	t.Parallel()
	const preamble, typeSection, otherCustom = 8, "\x01\x01\x00", "\x00\x05\x01x123"
	name := stellar.Function{Name: "name"}
	spec, err := stellar.ParseSpec(slices.Concat(
		st.WASM(st.Spec(balance)), []byte(typeSection+otherCustom), st.WASM(st.Spec(name))[preamble:]))
	require.NoError(t, err)
	assert.True(t, spec.Has(balance))
	assert.True(t, spec.Has(name))
	assert.False(t, spec.Has(stellar.Function{Name: "balance", Inputs: balance.Inputs}))
	assert.False(t, spec.Has(stellar.Function{Name: "balance", Inputs: balance.Outputs, Outputs: balance.Outputs}))

	spec, err = stellar.ParseSpec(st.WASM(nil)[:preamble])
	require.NoError(t, err)
	assert.Empty(t, spec)
}

func TestParseSpecRefuses(t *testing.T) {
	t.Parallel()
	module, bare := st.WASM(st.Spec(balance)), st.Spec(stellar.Function{Name: "f"})
	const option = "\x00\x00\x03\xe8"
	nested := slices.Concat(bare[:len(bare)-4], []byte("\x00\x00\x00\x01"), bytes.Repeat([]byte(option), 1000), make([]byte, 4))
	for want, wasm := range map[string][]byte{
		"not a WASM module":       []byte("<html>"),
		"byte 8 is cut off":       module[:len(module)-1],
		"name of the module's":    []byte("\x00asm\x01\x00\x00\x00\x00\x01\x7f"),
		"entry 1 of the spec":     st.WASM(append(st.Spec(balance), 0, 0)),
		"entry 0 of the spec":     st.WASM(append(slices.Clone(bare[:len(bare)-8]), "\x7f\xff\xff\xff"...)),
		"maximum decoding depth":  st.WASM(nested),
		"more than 10000 entries": st.WASM(bytes.Repeat(bare, 10_001)),
		"the limit is":            make([]byte, 2<<20+1),
	} {
		_, err := stellar.ParseSpec(wasm)
		assert.ErrorContains(t, err, want)
	}
}

// A spec that is read must survive being written and read again.
func FuzzParseSpec(f *testing.F) {
	f.Add(st.WASM(st.Spec(balance, stellar.Function{Name: "name"})))
	f.Fuzz(func(t *testing.T, wasm []byte) {
		spec, err := stellar.ParseSpec(wasm)
		if err != nil {
			return
		}
		var section bytes.Buffer
		for _, entry := range spec {
			_, err := xdr.Marshal(&section, entry)
			require.NoError(t, err)
		}
		again, err := stellar.ParseSpec(st.WASM(section.Bytes()))
		require.NoError(t, err)
		assert.Equal(t, spec, again)
	})
}
