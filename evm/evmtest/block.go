package evmtest

import (
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

// Log is an event to be mined. The chain gives it its block, transaction and index.
type Log struct {
	Address common.Address
	Topics  []common.Hash
	Data    []byte
	// SameTx puts the log in the transaction of the log before it, instead of in one of its own.
	SameTx bool
}

var transferTopic = common.HexToHash("0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef")

// Transfer returns an ERC-20 Transfer event.
func Transfer(token, from, to common.Address, amount *big.Int) Log {
	return Log{
		Address: token,
		Topics:  []common.Hash{transferTopic, common.BytesToHash(from[:]), common.BytesToHash(to[:])},
		Data:    common.BigToHash(amount).Bytes(),
	}
}

// Block is a mined block, canonical or not. It never changes.
type Block struct {
	Number uint64
	// Hash is unique on its chain, but is not the hash of the header's fields.
	Hash       common.Hash
	ParentHash common.Hash
	Time       time.Time

	parent *Block
	logs   []Log
}

// Logs returns the block's logs with their positions. Topics and data are shared with the block.
func (b *Block) Logs() []types.Log {
	logs := make([]types.Log, 0, len(b.logs))
	for at, log := range b.positions() {
		logs = append(logs, types.Log{
			Address:        log.Address,
			Topics:         log.Topics,
			Data:           log.Data,
			BlockNumber:    b.Number,
			BlockHash:      b.Hash,
			BlockTimestamp: uint64(b.Time.Unix()),
			TxHash:         b.txHash(at.tx),
			TxIndex:        uint(at.tx),
			Index:          uint(at.inBlock),
		})
	}
	return logs
}

// position is the index of a log's transaction, and the log's own index in its block and in that
// transaction.
type position struct {
	tx, inBlock, inTx uint64
}

func (b *Block) positions() iter.Seq2[position, *Log] {
	return func(yield func(position, *Log) bool) {
		var at position
		for i := range b.logs {
			if i > 0 && !b.logs[i].SameTx {
				at.tx++
				at.inTx = 0
			}
			if !yield(at, &b.logs[i]) {
				return
			}
			at.inBlock++
			at.inTx++
		}
	}
}

func (b *Block) txHash(index uint64) common.Hash { return derive(b.Hash, 't', index) }

// derive returns a hash that differs for each seed, kind and n.
func derive(seed common.Hash, kind byte, n uint64) common.Hash {
	var input [common.HashLength + 1 + 8]byte
	copy(input[:], seed[:])
	input[common.HashLength] = kind
	binary.BigEndian.PutUint64(input[common.HashLength+1:], n)
	return sha256.Sum256(input[:])
}
