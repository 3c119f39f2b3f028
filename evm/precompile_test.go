package evm_test

import (
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/internal/devchain"
)

// Anyone can name a precompile as a token, and each fails in words of its own.
func TestAFailingPrecompileIsARevert(t *testing.T) {
	t.Parallel()
	geth, err := devchain.Start(devchain.Config{})
	require.NoError(t, err)
	defer geth.Close()
	source := evm.NewSource(chainsink.RPC{URLs: []string{geth.URL}})
	defer source.Close()
	genesis, err := source.At(t.Context(), 0)
	require.NoError(t, err)

	calls := make([]evm.Call, 18)
	for i := range calls {
		calls[i] = evm.Call{BlockHash: common.Hash(genesis.Hash), To: common.Address{19: byte(i)}, Data: keccak("symbol()").Bytes()[:4]}
	}
	require.NoError(t, source.Call(t.Context(), calls))
	const identity, blake2F = 4, 9
	assert.True(t, calls[blake2F].Reverted)
	assert.False(t, calls[identity].Reverted)
	assert.Equal(t, calls[identity].Data, calls[identity].Output)
}
