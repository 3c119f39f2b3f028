package evm

import (
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"
	"github.com/valyala/fastjson"
)

// Header is a block without its transactions. A field that the chain lacks is zero.
type Header struct {
	Number     uint64
	Hash       common.Hash
	ParentHash common.Hash
	Time       time.Time

	Miner             common.Address
	GasLimit, GasUsed uint64
	// BaseFee is nil before EIP-1559.
	BaseFee    *uint256.Int
	Difficulty uint256.Int
	Size       uint64
	ExtraData  []byte

	StateRoot, TransactionsRoot, ReceiptsRoot common.Hash

	TransactionCount int
	Withdrawals      []Withdrawal

	// Extra has the other fields, such as logsBloom, mixHash, uncles and blobGasUsed.
	Extra Fields
}

// Withdrawal is a payment from the consensus layer.
type Withdrawal struct {
	Index, Validator uint64
	Address          common.Address
	Gwei             uint64
}

// Transaction is a transaction of any type, whether it succeeded or not. A field that its type lacks
// is zero. Destinations share it, so it must not be changed.
type Transaction struct {
	BlockNumber uint64
	BlockHash   common.Hash
	BlockTime   time.Time

	Hash  common.Hash
	Index uint64
	Type  uint64

	From common.Address
	// To is nil for a creation.
	To    *common.Address
	Value uint256.Int
	Input []byte

	Nonce, Gas                                   uint64
	GasPrice, MaxFeePerGas, MaxPriorityFeePerGas *uint256.Int

	// Extra has the other fields, such as the signature, accessList, authorizationList and mint.
	Extra Fields

	parts *blockParts
}

// Header returns the transaction's block, if [Parts] asked for it.
func (t *Transaction) Header() *Header { return t.parts.getHeader() }

// Receipt returns the transaction's receipt, if [Parts] asked for it and it has one.
func (t *Transaction) Receipt() *Receipt { return t.parts.getReceipt(t.Hash) }

// fromSystem reports whether the chain itself made the transaction, as for Polygon's state sync.
// Those do not always run in the EVM, and so may have no trace.
func (t *Transaction) fromSystem() bool {
	const polygonStateSync = 0x7f
	return t.From == common.Address{} || t.Type == polygonStateSync
}

// body is a block as eth_getBlockByHash gives it.
type body struct {
	header       *Header
	transactions []Transaction
}

// parseBody reads a block, and its transactions if it was asked for in full.
func parseBody(v *fastjson.Value, full bool) (body, error) {
	place, err := parseHeader(v)
	if err != nil {
		return body{}, err
	}
	h := &Header{
		Number: place.Height, Hash: common.Hash(place.Hash), ParentHash: common.Hash(place.Parent), Time: place.Time,
		TransactionCount: place.transactions,
	}
	p := newObjectParser(1)
	h.Extra = p.visit(v, func(key []byte, v *fastjson.Value) verdict {
		switch string(key) {
		case "number", "hash", "parentHash", "timestamp", "transactions":
			return fieldTaken
		case "miner":
			return may(parseFixed(h.Miner[:], v), v)
		case "gasLimit":
			return may(setQuantity(&h.GasLimit, v), v)
		case "gasUsed":
			return may(setQuantity(&h.GasUsed, v), v)
		case "baseFeePerGas":
			return may(p.amount(&h.BaseFee, v), v)
		case "difficulty":
			return may(parseUint256(&h.Difficulty, v), v)
		case "size":
			return may(setQuantity(&h.Size, v), v)
		case "extraData":
			return may(p.bytes(&h.ExtraData, v), v)
		case "stateRoot":
			return may(parseFixed(h.StateRoot[:], v), v)
		case "transactionsRoot":
			return may(parseFixed(h.TransactionsRoot[:], v), v)
		case "receiptsRoot":
			return may(parseFixed(h.ReceiptsRoot[:], v), v)
		case "withdrawals":
			return must(parseWithdrawals(&h.Withdrawals, v), v)
		}
		return fieldOther
	})
	if p.bad != "" {
		return body{}, malformed("block", p.bad)
	}
	b := body{header: h}
	if full {
		if !v.Exists("transactions") {
			return b, malformed("block", "transactions")
		}
		b.transactions, err = parseTransactions(v.GetArray("transactions"), h)
	}
	return b, err
}

func parseWithdrawals(dst *[]Withdrawal, v *fastjson.Value) bool {
	items, err := v.Array()
	for _, item := range items {
		var w Withdrawal
		if !setQuantity(&w.Index, item.Get("index")) || !setQuantity(&w.Validator, item.Get("validatorIndex")) ||
			!parseFixed(w.Address[:], item.Get("address")) || !setQuantity(&w.Gwei, item.Get("amount")) {
			return false
		}
		*dst = append(*dst, w)
	}
	return err == nil
}

func parseTransactions(items []*fastjson.Value, block *Header) ([]Transaction, error) {
	p, transactions := newObjectParser(len(items)), make([]Transaction, len(items))
	for i, item := range items {
		t := &transactions[i]
		t.BlockNumber, t.BlockHash, t.BlockTime, t.Index = block.Number, block.Hash, block.Time, uint64(i)
		hasHash := false
		t.Extra = p.visit(item, func(key []byte, v *fastjson.Value) verdict {
			switch string(key) {
			case "blockHash", "blockNumber", "blockTimestamp":
				return fieldTaken
			case "hash":
				hasHash = parseFixed(t.Hash[:], v)
				return fieldTaken
			case "transactionIndex":
				return must(v.Type() == fastjson.TypeNull || setQuantity(&t.Index, v), v)
			case "type":
				return may(setQuantity(&t.Type, v), v)
			case "from":
				return must(parseFixed(t.From[:], v), v)
			case "to":
				return must(p.address(&t.To, v), v)
			case "value":
				return must(parseUint256(&t.Value, v) || isBlank(v), v)
			case "input":
				return must(p.bytes(&t.Input, v), v)
			case "nonce":
				return may(setQuantity(&t.Nonce, v), v)
			case "gas":
				return may(setQuantity(&t.Gas, v), v)
			case "gasPrice":
				return may(p.amount(&t.GasPrice, v), v)
			case "maxFeePerGas":
				return may(p.amount(&t.MaxFeePerGas, v), v)
			case "maxPriorityFeePerGas":
				return may(p.amount(&t.MaxPriorityFeePerGas, v), v)
			}
			return fieldOther
		})
		if !hasHash {
			p.bad = "hash"
		}
		if p.bad != "" {
			return nil, malformed("transaction", p.bad)
		}
	}
	return transactions, nil
}
