package evmtest

import (
	"bytes"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
)

// The methods that [Config.Methods] can add. A transaction succeeds, uses 21,000 gas, and has an
// inner call of 1 wei for each of its logs, to the log's contract.
const (
	BlockReceipts      = "eth_getBlockReceipts"
	TransactionReceipt = "eth_getTransactionReceipt"
	TraceBlock         = "trace_block"
	CallTracer         = "debug_traceBlockByHash"
)

// execute answers one of those methods.
func (b *backend) execute(call Call) answer {
	var hash common.Hash
	var height hexutil.Uint64
	targets := map[string][]any{TraceBlock: {&height}, CallTracer: {&hash, new(struct{})}}[call.Method]
	if targets == nil {
		targets = []any{&hash}
	}
	if err := decodeParams(call, targets...); err != nil {
		return answer{err: err}
	}

	block, render := b.byHash(hash), renderReceipt
	switch call.Method {
	case TransactionReceipt:
		return b.getTransactionReceipt(hash)
	case CallTracer:
		render = renderCallTree
	case TraceBlock:
		if block, render = b.blocks.through(uint64(height)).head(), renderFlatTraces; block.Number != uint64(height) {
			block = nil
		}
	}
	switch {
	case block == nil:
		return encoded(nil)
	case block.Number < b.Oldest:
		return pruned()
	}
	t := text("[")
	for _, tx := range block.transactions(b.logForm()) {
		t = render(t, tx).raw(",")
	}
	return answer{result: result{t.endList()}}
}

// getTransactionReceipt searches the canonical blocks, from the head down.
func (b *backend) getTransactionReceipt(hash common.Hash) answer {
	for _, block := range slices.Backward(b.blocks) {
		for at := range block.positions() {
			if at.inTx == 0 && block.Number >= b.Oldest && block.txHash(at.tx) == hash {
				return answer{result: result{renderReceipt(nil, block.transactions(b.logForm())[at.tx])}}
			}
		}
	}
	return encoded(nil)
}

type transaction struct {
	block *Block
	index uint64
	hash  common.Hash
	// callees are its logs' contracts, and logs their JSON.
	callees []common.Address
	logs    [][]byte
}

func (b *Block) transactions(form logForm) (all []transaction) {
	const opening = `,{"address":`
	rendered := bytes.Split(renderLogs(b, &filter{}, form), []byte(opening))[1:]
	for at, log := range b.positions() {
		if at.inTx == 0 {
			all = append(all, transaction{block: b, index: at.tx, hash: b.txHash(at.tx)})
		}
		tx := &all[at.tx]
		tx.callees, tx.logs = append(tx.callees, log.Address), append(tx.logs, append([]byte(opening[1:]), rendered[at.inBlock]...))
	}
	return all
}

func renderReceipt(t text, tx transaction) text {
	const gasUsed = 21000
	t = t.bytes(`{"transactionHash":`, tx.hash[:]).
		quantity(`,"transactionIndex":`, tx.index).
		bytes(`,"blockHash":`, tx.block.Hash[:]).
		quantity(`,"blockNumber":`, tx.block.Number).
		bytes(`,"to":`, tx.callees[0][:]).
		quantity(`,"gasUsed":`, gasUsed).
		quantity(`,"cumulativeGasUsed":`, gasUsed*(tx.index+1)).
		bytes(`,"logsBloom":`, make([]byte, 256)).
		raw(`,"from":` + account + `,"type":"0x2","status":"0x1","effectiveGasPrice":"0x8","contractAddress":null,"logs":[`)
	return append(t, bytes.Join(tx.logs, []byte(","))...).raw("]}")
}

// action appends what both forms of a frame have. Frame 0 is the transaction's own.
func (t text) action(tx transaction, frame int) text {
	if frame == 0 {
		t = t.raw(`"from":`+account+`,"value":"0x0"`).bytes(`,"to":`, tx.callees[0][:])
	} else {
		t = t.bytes(`"value":"0x1","from":`, tx.callees[0][:]).bytes(`,"to":`, tx.callees[frame-1][:])
	}
	return t.raw(`,"gas":"0x186a0","input":"0x"`)
}

func renderCallTree(t text, tx transaction) text {
	const opening = `{"type":"CALL","gasUsed":"0x0",`
	t = t.bytes(`{"txHash":`, tx.hash[:]).raw(`,"result":`+opening).action(tx, 0).raw(`,"calls":[`)
	for i := range tx.callees {
		t = t.raw(opening).action(tx, 1+i).raw("},")
	}
	return t.endList().raw("}}")
}

func renderFlatTraces(t text, tx transaction) text {
	for frame := range 1 + len(tx.callees) {
		t = t.raw(`{"type":"call","action":{"callType":"call",`).action(tx, frame).
			bytes(`},"result":{"gasUsed":"0x0","output":"0x"},"blockHash":`, tx.block.Hash[:]).
			bytes(`,"transactionHash":`, tx.hash[:]).
			number(`,"blockNumber":`, tx.block.Number).
			number(`,"transactionPosition":`, tx.index)
		if frame == 0 {
			t = t.number(`,"traceAddress":[],"subtraces":`, uint64(len(tx.callees))).raw("},")
		} else {
			t = t.number(`,"subtraces":0,"traceAddress":[`, uint64(frame-1)).raw("]},")
		}
	}
	return t[:len(t)-1]
}
