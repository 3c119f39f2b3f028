package stellar_test

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/stellar"
	st "github.com/chainsink/chainsink/stellar/stellartest"
)

func TestDocumentedEntries(t *testing.T) {
	t.Parallel()
	key := xdr.LedgerKey{Type: xdr.LedgerEntryTypeContractCode, ContractCode: &xdr.LedgerKeyContractCode{}}
	entries, err := documented(t, "LedgerEntries.json", "CombinedLedgerEntryResult").Entries(t.Context(), []xdr.LedgerKey{key})
	require.NoError(t, err)
	require.Len(t, entries, 2)
	assert.EqualValues(t, 2553612, entries[0].LastModified)
	assert.Equal(t, xdr.LedgerEntryTypeContractData, entries[0].Data.Type)
}

func TestCode(t *testing.T) {
	t.Parallel()
	chain := grow(new(st.Chain), 2)
	var want []stellar.Code
	hashes := []xdr.Hash{sha256.Sum256(oldCode)}
	chain.Seed(st.Upload(oldCode), st.ArchiveCode(oldCode))
	for i := range 250 {
		wasm := fmt.Append(nil, i)
		chain.Seed(st.Upload(wasm))
		want = append(want, stellar.Code{Hash: sha256.Sum256(wasm), WASM: wasm})
		hashes = append(hashes, want[i].Hash, want[i].Hash)
	}
	source, node := serve(t, chain, st.Config{})
	code, err := source.Code(t.Context(), hashes)
	require.NoError(t, err)
	assert.ElementsMatch(t, want, code)
	assert.Equal(t, 2, node.Calls("getLedgerEntries"))
}

func TestExecutablesAt(t *testing.T) {
	t.Parallel()
	lastCode, gone := st.WASM(nil), st.Contract("gone")
	chain := grow(new(st.Chain), 9)
	chain.Seed(st.Deploy(first, oldCode), st.Deploy(second, oldCode), st.Deploy(gone, oldCode), st.ArchiveContract(gone))
	forged := st.Vec(st.Symbol("Wasm"), xdr.ScVal{Type: xdr.ScValTypeScvBytes, Bytes: new(make(xdr.ScBytes, 32))})
	chain.CloseLedger(st.Emit(first, st.Vec(), st.Symbol("executable_update"), forged, forged), st.Deploy(first, newCode)) // 10
	grow(chain, 10_010).CloseLedger(st.Deploy(first, lastCode))                                                            // 10011
	chain.CloseLedger(st.Deploy(first, lastCode))                                                                          // 10012
	chain.CloseLedger()
	source, node := serve(t, chain, st.Config{})
	at := func(ledger uint32) map[string]xdr.Hash {
		executables, err := source.ExecutablesAt(t.Context(), []string{first, second, gone}, ledger)
		require.NoError(t, err)
		hashes := map[string]xdr.Hash{}
		for contract, executable := range executables {
			hashes[contract] = *executable.WasmHash
		}
		return hashes
	}
	for ledger, code := range map[uint32][]byte{2: oldCode, 10: oldCode, 11: newCode, 12: newCode, 10_011: newCode, 10_012: lastCode, 10_013: lastCode} {
		assert.Equal(t, map[string]xdr.Hash{first: sha256.Sum256(code), second: sha256.Sum256(oldCode)}, at(ledger), ledger)
	}

	node.Configure(func(c *st.Config) { c.Retention, c.DataLake = 100, true })
	assert.Equal(t, map[string]xdr.Hash{second: sha256.Sum256(oldCode)}, at(5), "what cannot be traced is left out")

	_, err := source.ExecutablesAt(t.Context(), []string{second}, 10_014)
	assert.ErrorIs(t, err, chainsink.ErrNotReached)
}
