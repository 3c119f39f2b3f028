package evmtest

import (
	"encoding/hex"
	"slices"
	"strconv"

	"github.com/ethereum/go-ethereum/core/types"
)

// rendering is the JSON of blocks that was made ahead of any call. A nil rendering has none.
type rendering struct {
	form    logForm
	headers map[*Block][]byte
	logs    map[*Block][]byte
}

// logForm is the part of the config that a log's JSON depends on.
type logForm struct {
	timestamps TimestampForm
	indexPerTx bool
}

func (c *Config) logForm() logForm { return logForm{c.Timestamps, c.LogIndexPerTx} }

// Prerender makes the JSON of the canonical blocks that have logs now, so that serving them later
// takes little CPU from a program that is being timed. It holds about 750 bytes for each log.
func (n *Node) Prerender() {
	r := &rendering{form: n.config.Load().logForm(), headers: map[*Block][]byte{}, logs: map[*Block][]byte{}}
	for _, block := range n.chain.snapshot() {
		if len(block.logs) > 0 {
			r.headers[block] = renderBlock(block, false, n.chain.config.ID)
			r.logs[block] = renderLogs(block, &filter{}, r.form)
		}
	}
	n.rendered.Store(r)
}

func (r *rendering) logsOf(block *Block, form logForm) []byte {
	if r == nil || r.form != form {
		return nil
	}
	return r.logs[block]
}

func (b *backend) block(block *Block, full bool) answer {
	if b.rendered != nil && !full {
		if text := b.rendered.headers[block]; text != nil {
			return answer{result: result{text}}
		}
	}
	return answer{result: result{renderBlock(block, full, b.chain.config.ID)}}
}

// text is JSON under construction. Its methods append a literal prefix and then a value.
type text []byte

func (t text) raw(literal string) text { return append(t, literal...) }

func (t text) bytes(prefix string, value []byte) text {
	return append(hex.AppendEncode(t.raw(prefix).raw(`"0x`), value), '"')
}

func (t text) quantity(prefix string, value uint64) text {
	return append(strconv.AppendUint(t.raw(prefix).raw(`"0x`), value, 16), '"')
}

func (t text) number(prefix string, value uint64) text {
	return strconv.AppendUint(t.raw(prefix), value, 10)
}

// endList drops the comma after a list's last element and closes the list.
func (t text) endList() text {
	if t[len(t)-1] == ',' {
		t = t[:len(t)-1]
	}
	return t.raw("]")
}

// renderLogs returns the block's matching logs, each after a comma.
func renderLogs(block *Block, f *filter, form logForm) []byte {
	const typicalLogSize = 680
	t := make(text, 0, typicalLogSize*f.count(block))
	for at, log := range block.positions() {
		if !f.matches(log) {
			continue
		}
		t = t.bytes(`,{"address":`, log.Address[:]).raw(`,"topics":[`)
		for i := range log.Topics {
			t = t.bytes("", log.Topics[i][:]).raw(",")
		}
		txHash := block.txHash(at.tx)
		t = t.endList().
			bytes(`,"data":`, log.Data).
			quantity(`,"blockNumber":`, block.Number).
			bytes(`,"transactionHash":`, txHash[:]).
			quantity(`,"transactionIndex":`, at.tx).
			bytes(`,"blockHash":`, block.Hash[:])
		switch form.timestamps {
		case TimestampHex:
			t = t.quantity(`,"blockTimestamp":`, uint64(block.Time.Unix()))
		case TimestampNumber:
			t = strconv.AppendInt(t.raw(`,"blockTimestamp":`), block.Time.Unix(), 10)
		case TimestampZero:
			t = t.quantity(`,"blockTimestamp":`, 0)
		}
		index := at.inBlock
		if form.indexPerTx {
			index = at.inTx
		}
		t = t.quantity(`,"logIndex":`, index).raw(`,"removed":false}`)
	}
	return t
}

const (
	zeroHash = `"0x0000000000000000000000000000000000000000000000000000000000000000"`
	// account mines every block and sends every transaction.
	account = `"0x00000000000000000000000000000000000000aa"`

	fixedHeaderFields = `,"sha3Uncles":"0x1dcc4de8dec75d7aab85b567b6ccd41ad312451b948a7413f0a142fd40d49347","uncles":[]` +
		`,"miner":` + account + `,"stateRoot":` + zeroHash + `,"mixHash":` + zeroHash + `,"nonce":"0x0000000000000000"` +
		`,"difficulty":"0x0","totalDifficulty":"0x0","extraData":"0x","size":"0x220","gasLimit":"0x1c9c380","gasUsed":"0x0","baseFeePerGas":"0x7"`
	fixedTxFields = `,"type":"0x2","from":` + account + `,"value":"0x0","input":"0x","nonce":"0x0","gas":"0x186a0","gasPrice":"0x8"` +
		`,"maxFeePerGas":"0x8","maxPriorityFeePerGas":"0x1","accessList":[],"v":"0x0","yParity":"0x0","r":"0x1","s":"0x1"`
)

// renderBlock returns the block with its transactions in full, or as hashes.
func renderBlock(block *Block, full bool, chainID uint64) []byte {
	var bloom types.Bloom
	for _, log := range block.logs {
		bloom.Add(log.Address[:])
		for _, topic := range log.Topics {
			bloom.Add(topic[:])
		}
	}
	root := types.EmptyRootHash
	if len(block.logs) > 0 {
		root = derive(block.Hash, 'r', 0)
	}
	const headerSize, hashSize = 1500, 69
	t := slices.Grow(text(nil), headerSize+hashSize*len(block.logs)).
		quantity(`{"number":`, block.Number).
		bytes(`,"hash":`, block.Hash[:]).
		bytes(`,"parentHash":`, block.ParentHash[:]).
		quantity(`,"timestamp":`, uint64(block.Time.Unix())).
		bytes(`,"logsBloom":`, bloom[:]).
		bytes(`,"transactionsRoot":`, root[:]).
		bytes(`,"receiptsRoot":`, root[:]).
		raw(fixedHeaderFields + `,"transactions":[`)
	for at, log := range block.positions() {
		if at.inTx > 0 {
			continue
		}
		hash := block.txHash(at.tx)
		if !full {
			t = t.bytes("", hash[:]).raw(",")
			continue
		}
		t = t.bytes(`{"hash":`, hash[:]).
			bytes(`,"blockHash":`, block.Hash[:]).
			quantity(`,"blockNumber":`, block.Number).
			quantity(`,"transactionIndex":`, at.tx).
			quantity(`,"chainId":`, chainID).
			bytes(`,"to":`, log.Address[:]).
			raw(fixedTxFields + "},")
	}
	return t.endList().raw("}")
}
