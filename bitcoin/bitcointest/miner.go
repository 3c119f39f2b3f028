package bitcointest

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"slices"

	"github.com/btcsuite/btcd/chainhash/v2"
	"github.com/btcsuite/btcd/txscript/v2"
	"github.com/btcsuite/btcd/wire/v2"

	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/bitcoin/internal/merkle"
)

// Subsidy is what each mined coinbase pays beside the fees.
const Subsidy = 50_0000_0000

// A Miner makes raw blocks that depend only on its seed. Their amounts, spends and merkle roots are
// right. Their signatures and proof of work are not, and coinbases are spent at once.
type Miner struct {
	format bitcoin.Format
	random *rand.Rand
	height uint64 // of the next block
	tip    chainhash.Hash
	coins  []coin
}

type coin struct {
	wire.OutPoint
	value int64
}

// NewMiner returns a miner whose first block is a genesis block. format is [bitcoin.Bitcoin] or
// [bitcoin.LBRY].
func NewMiner(format bitcoin.Format, seed uint64) *Miner {
	return &Miner{format: format, random: rand.New(rand.NewPCG(seed, 0))}
}

// Fork returns a second miner that builds on this one's last block.
func (m *Miner) Fork(seed uint64) *Miner {
	fork := *m
	fork.random, fork.coins = rand.New(rand.NewPCG(seed, m.height)), slices.Clone(m.coins)
	return &fork
}

// Mine returns a block of count transactions, the coinbase included, in the shape of mainnet's: on
// average 2 inputs and 2.5 outputs, and 30% with a parent in the same block. A genesis block has
// only its coinbase, which has many outputs.
func (m *Miner) Mine(count int) []byte {
	txs := []*wire.MsgTx{nil}
	var fresh []coin
	var fees int64
	for len(txs) < count && len(m.coins)+len(fresh) > 0 {
		tx := wire.NewMsgTx(2)
		var value int64
		spend := func(from *[]coin) {
			coins, i := *from, m.random.IntN(len(*from))
			tx.AddTxIn(wire.NewTxIn(&coins[i].OutPoint, bytes.Repeat([]byte{txscript.OP_1}, 107), nil))
			value += coins[i].value
			coins[i], *from = coins[len(coins)-1], coins[:len(coins)-1]
		}
		if len(fresh) > 0 && (m.random.IntN(10) < 3 || len(m.coins) == 0) {
			spend(&fresh)
		}
		for inputs := 1 + m.random.IntN(3); len(tx.TxIn) < inputs && len(m.coins) > 0; {
			spend(&m.coins)
		}
		fee := min(value/100, 100+m.random.Int64N(1000))
		fees += fee
		fresh = m.pay(tx, value-fee, 1+m.random.IntN(4), fresh)
		txs = append(txs, tx)
	}

	outputs := 1
	if m.height == 0 {
		outputs = max(2*count, 1)
	}
	txs[0] = wire.NewMsgTx(2)
	tag := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, m.height), m.random.Uint64())
	txs[0].AddTxIn(wire.NewTxIn(&wire.OutPoint{Index: wire.MaxPrevOutIndex}, tag, nil))
	m.coins = m.pay(txs[0], Subsidy+fees, outputs, append(m.coins, fresh...))
	return m.Seal(txs...)
}

// pay shares value among new outputs of tx, and appends those that can be spent to coins.
func (m *Miner) pay(tx *wire.MsgTx, value int64, outputs int, coins []coin) []coin {
	for left := int64(outputs); left > 0; left-- {
		share := value
		if left > 1 {
			share = value/left/2 + m.random.Int64N(value/left+1)
		}
		tx.AddTxOut(wire.NewTxOut(share, m.script()))
		value -= share
	}
	if m.random.IntN(50) == 0 {
		tx.AddTxOut(wire.NewTxOut(0, []byte{txscript.OP_RETURN, txscript.OP_1}))
	}
	id := tx.TxHash()
	for i, out := range tx.TxOut[:outputs] {
		coins = append(coins, coin{wire.OutPoint{Hash: id, Index: uint32(i)}, out.Value})
	}
	return coins
}

// script pays a new address, or half of the time one of a few thousand that are used again.
func (m *Miner) script() []byte {
	owner := m.random.Uint64()
	if m.random.IntN(2) == 0 {
		owner = m.random.Uint64N(1 + m.random.Uint64N(5000))
	}
	hash := sha256.Sum256(binary.LittleEndian.AppendUint64(nil, owner))
	switch owner % 4 {
	case 0:
		return slices.Concat([]byte{txscript.OP_DUP, txscript.OP_HASH160, 20}, hash[:20], []byte{txscript.OP_EQUALVERIFY, txscript.OP_CHECKSIG})
	case 1:
		return slices.Concat([]byte{txscript.OP_HASH160, 20}, hash[:20], []byte{txscript.OP_EQUAL})
	case 2:
		return slices.Concat([]byte{txscript.OP_0, 20}, hash[:20])
	}
	return slices.Concat([]byte{txscript.OP_1, 32}, hash[:])
}

// Seal returns the next block, made of the caller's own transactions: a coinbase and any others,
// without witnesses. The miner does not learn what they create or spend.
func (m *Miner) Seal(txs ...*wire.MsgTx) []byte {
	const firstTime, spacing, easiestBits = 1_700_000_000, 600, 0x207fffff
	var body bytes.Buffer // whose writes cannot fail
	_ = wire.WriteVarInt(&body, 0, uint64(len(txs)))
	ids := make([]chainhash.Hash, len(txs))
	for i, tx := range txs {
		_ = tx.SerializeNoWitness(&body)
		ids[i] = tx.TxHash()
	}
	root, _ := merkle.Root(ids)

	header := slices.Concat([]byte{1, 0, 0, 0}, m.tip[:], root[:])
	if m.format == (bitcoin.LBRY{}) {
		header = append(header, make([]byte, chainhash.HashSize)...)
	}
	for _, field := range []uint32{uint32(firstTime + spacing*m.height), easiestBits, m.random.Uint32()} {
		header = binary.LittleEndian.AppendUint32(header, field)
	}
	m.tip, m.height = chainhash.DoubleHashH(header), m.height+1
	return slices.Concat(header, body.Bytes())
}
