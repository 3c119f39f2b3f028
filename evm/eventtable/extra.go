package eventtable

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink/evm"
)

// Extra is a column that a table has only on request. Its value is the column's name.
type Extra string

// These cost no further call.
const (
	// Chain is the chain's name. It joins the primary key, so that several chains can share the table.
	Chain     Extra = "chain"
	BlockHash Extra = "block_hash"
	TxIndex   Extra = "tx_index"
)

// These load the header of each block that has a log.
const (
	BlockMiner    Extra = "block_miner"
	BlockGasUsed  Extra = "block_gas_used"
	BlockGasLimit Extra = "block_gas_limit"
	BlockBaseFee  Extra = "block_base_fee"
)

// These load each such block with its transactions. They are NULL for a log that has no transaction.
const (
	TxFrom                 Extra = "tx_from"
	TxTo                   Extra = "tx_to"
	TxValue                Extra = "tx_value"
	TxInput                Extra = "tx_input"
	TxNonce                Extra = "tx_nonce"
	TxType                 Extra = "tx_type"
	TxGas                  Extra = "tx_gas"
	TxGasPrice             Extra = "tx_gas_price"
	TxMaxFeePerGas         Extra = "tx_max_fee_per_gas"
	TxMaxPriorityFeePerGas Extra = "tx_max_priority_fee_per_gas"
)

// These load receipts.
const (
	ReceiptSucceeded         Extra = "receipt_succeeded"
	ReceiptGasUsed           Extra = "receipt_gas_used"
	ReceiptEffectiveGasPrice Extra = "receipt_effective_gas_price"
	ReceiptContractAddress   Extra = "receipt_contract_address"
	ReceiptL1Fee             Extra = "receipt_l1_fee"
)

// extraColumn is a column, and the part that it needs loaded.
type extraColumn struct {
	column
	needs evm.Parts
}

// extras has numeric for each quantity that a chain is free to take past a bigint.
func extras() map[Extra]extraColumn {
	ofHeader := partColumns(evm.Parts{Header: true}, (*evm.Log).Header)
	ofTx := partColumns(evm.Parts{Transaction: true}, (*evm.Log).Transaction)
	ofReceipt := partColumns(evm.Parts{Receipt: true}, (*evm.Log).Receipt)
	return map[Extra]extraColumn{
		Chain:     {column: column{sqlType: "text", write: func(w *writer, _ *evm.Log) { w.Text(w.chain) }}},
		BlockHash: {column: column{sqlType: "bytea", write: func(w *writer, l *evm.Log) { w.Bytes(l.BlockHash[:]) }}},
		TxIndex:   {column: column{sqlType: "bigint", write: func(w *writer, l *evm.Log) { w.Uint64(l.TxIndex) }}},

		BlockMiner:    ofHeader("bytea", func(w *writer, h *evm.Header) { w.address(&h.Miner) }),
		BlockGasUsed:  ofHeader("numeric", func(w *writer, h *evm.Header) { w.Uint64(h.GasUsed) }),
		BlockGasLimit: ofHeader("numeric", func(w *writer, h *evm.Header) { w.Uint64(h.GasLimit) }),
		BlockBaseFee:  ofHeader("numeric", func(w *writer, h *evm.Header) { w.Uint256(h.BaseFee) }),

		TxFrom:                 ofTx("bytea", func(w *writer, t *evm.Transaction) { w.address(&t.From) }),
		TxTo:                   ofTx("bytea", func(w *writer, t *evm.Transaction) { w.address(t.To) }),
		TxValue:                ofTx("numeric", func(w *writer, t *evm.Transaction) { w.Uint256(&t.Value) }),
		TxInput:                ofTx("bytea", func(w *writer, t *evm.Transaction) { w.Bytes(t.Input) }),
		TxNonce:                ofTx("numeric", func(w *writer, t *evm.Transaction) { w.Uint64(t.Nonce) }),
		TxType:                 ofTx("bigint", func(w *writer, t *evm.Transaction) { w.Uint64(t.Type) }),
		TxGas:                  ofTx("numeric", func(w *writer, t *evm.Transaction) { w.Uint64(t.Gas) }),
		TxGasPrice:             ofTx("numeric", func(w *writer, t *evm.Transaction) { w.Uint256(t.GasPrice) }),
		TxMaxFeePerGas:         ofTx("numeric", func(w *writer, t *evm.Transaction) { w.Uint256(t.MaxFeePerGas) }),
		TxMaxPriorityFeePerGas: ofTx("numeric", func(w *writer, t *evm.Transaction) { w.Uint256(t.MaxPriorityFeePerGas) }),

		ReceiptSucceeded:         ofReceipt("boolean", func(w *writer, r *evm.Receipt) { w.status(r.Status) }),
		ReceiptGasUsed:           ofReceipt("numeric", func(w *writer, r *evm.Receipt) { w.Uint64(r.GasUsed) }),
		ReceiptEffectiveGasPrice: ofReceipt("numeric", func(w *writer, r *evm.Receipt) { w.Uint256(r.EffectiveGasPrice) }),
		ReceiptContractAddress:   ofReceipt("bytea", func(w *writer, r *evm.Receipt) { w.address(r.ContractAddress) }),
		ReceiptL1Fee:             ofReceipt("numeric", func(w *writer, r *evm.Receipt) { w.Uint256(r.Extra.Uint256("l1Fee")) }),
	}
}

// partColumns returns a maker of columns that are read from what get finds.
func partColumns[P any](needs evm.Parts, get func(*evm.Log) *P) func(string, func(*writer, *P)) extraColumn {
	return func(sqlType string, write func(*writer, *P)) extraColumn {
		return extraColumn{column{sqlType: sqlType, nullable: true, write: func(w *writer, log *evm.Log) {
			if part := get(log); part != nil {
				write(w, part)
			} else {
				w.Null()
			}
		}}, needs}
	}
}

func (w *writer) address(address *common.Address) {
	if address == nil {
		w.Null()
	} else {
		w.Bytes(address[:])
	}
}

func (w *writer) status(status evm.Status) {
	if status == evm.StatusUnknown {
		w.Null()
	} else {
		w.Bool(status == evm.StatusSucceeded)
	}
}

func (t *Table) addExtra(name Extra) error {
	if slices.Contains(t.Columns(), string(name)) {
		return nil
	}
	known := extras()
	extra, ok := known[name]
	if !ok {
		return fmt.Errorf("%q is not an extra column: those are %s", name, slices.Sorted(maps.Keys(known)))
	}
	extra.name, extra.unbounded = string(name), name == TxInput
	t.columns = append(t.columns, extra.column)
	if name == Chain {
		t.key = slices.Insert(t.key, 0, extra.name)
	}
	with := &t.filter.With
	with.Header = with.Header || extra.needs.Header
	with.Transaction = with.Transaction || extra.needs.Transaction
	with.Receipt = with.Receipt || extra.needs.Receipt
	return nil
}
