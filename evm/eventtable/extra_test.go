package eventtable_test

import (
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/eventtable"
	"github.com/chainsink/chainsink/internal/devchain"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestExtraColumnsEqualGeths(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	dev, err := devchain.Start(devchain.Config{})
	require.NoError(t, err)
	defer dev.Close()
	owner := dev.Accounts[0]
	contract, err := dev.DeployToken(ctx, owner, big.NewInt(100))
	require.NoError(t, err)
	_, err = dev.Mine()
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, contract.Send(ctx, owner, "transfer", bob, big.NewInt(5)))
	}
	_, err = dev.Mine()
	require.NoError(t, err)
	logs, err := dev.Client.FilterLogs(ctx, ethereum.FilterQuery{Addresses: []common.Address{contract.Address}})
	require.NoError(t, err)
	require.Len(t, logs, 3)

	want := map[eventtable.Extra][]string{}
	for _, log := range logs {
		header, err := dev.Client.HeaderByHash(ctx, log.BlockHash)
		require.NoError(t, err)
		tx, _, err := dev.Client.TransactionByHash(ctx, log.TxHash)
		require.NoError(t, err)
		receipt, err := dev.Client.TransactionReceipt(ctx, log.TxHash)
		require.NoError(t, err)
		to, created := contract.Address[:], []byte(nil)
		if tx.To() == nil {
			to, created = created, to
		}
		for extra, value := range map[eventtable.Extra]any{
			eventtable.BlockMiner: header.Coinbase[:], eventtable.BlockGasUsed: header.GasUsed,
			eventtable.BlockGasLimit: header.GasLimit, eventtable.BlockBaseFee: header.BaseFee,
			eventtable.TxFrom: owner[:], eventtable.TxTo: to, eventtable.TxValue: tx.Value(), eventtable.TxInput: tx.Data(),
			eventtable.TxNonce: tx.Nonce(), eventtable.TxType: tx.Type(), eventtable.TxGas: tx.Gas(),
			eventtable.TxGasPrice: receipt.EffectiveGasPrice, eventtable.TxMaxFeePerGas: tx.GasFeeCap(),
			eventtable.TxMaxPriorityFeePerGas: tx.GasTipCap(),
			eventtable.ReceiptSucceeded:       "t", eventtable.ReceiptGasUsed: receipt.GasUsed, eventtable.ReceiptL1Fee: "",
			eventtable.ReceiptEffectiveGasPrice: receipt.EffectiveGasPrice, eventtable.ReceiptContractAddress: created,
		} {
			if bytes, ok := value.([]byte); ok {
				value = strings.TrimSuffix(fmt.Sprintf(`\x%x`, bytes), `\x`) // NULL shows as nothing
			}
			want[extra] = append(want[extra], fmt.Sprint(value))
		}
	}

	// Each kind goes alone, so that it cannot lean on what another loads.
	source := evm.NewSource(chainsink.RPC{URLs: []string{dev.URL}})
	defer source.Close()
	r := &rig{T: t, db: pgtest.New(t), source: source, name: "1"}
	for _, kind := range []string{"block", "tx", "receipt"} {
		config := eventtable.Config{Name: kind, EventFilter: evm.EventFilter{Event: erc20, Addresses: []string{contract.Address.Hex()}}}
		for extra := range want {
			if strings.HasPrefix(string(extra), kind) {
				config.Extra = append(config.Extra, extra)
			}
		}
		r.index(config)
		for _, extra := range config.Extra {
			assert.Equal(t, want[extra], r.rows(kind, string(extra)), extra)
		}
	}
}
