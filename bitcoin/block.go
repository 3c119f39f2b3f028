package bitcoin

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/btcsuite/btcd/chainhash/v2"
	"github.com/btcsuite/btcd/txscript/v2"
	"github.com/btcsuite/btcd/wire/v2"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin/internal/merkle"
)

// Block is a decoded block, whose transactions have been checked against its header.
type Block struct {
	Header
	// Size is in bytes, with witness data.
	Size int
	// Txs begin with the coinbase.
	Txs []Tx

	format Format
	params *chaincfg.Params
}

// Tx is a transaction, and what is costly to work out from it.
type Tx struct {
	wire.MsgTx
	ID chainhash.Hash
	// Size is in bytes, with witness data.
	Size int
}

// Address returns the address that an output's script pays on the block's network. A bare public
// key has the address of its hash. Data carriers, bare multisig and unknown scripts give "".
func (b *Block) Address(script []byte) string {
	class, addresses, _, err := txscript.ExtractPkScriptAddrs(b.format.Payment(script), b.params)
	if err != nil || class == txscript.MultiSigTy || len(addresses) == 0 {
		return ""
	}
	return addresses[0].EncodeAddress()
}

// Display returns a block's hash or a transaction's id in the byte order that nodes and explorers
// show, which is the reverse of the wire's. A [chainsink.Header] has its hashes in this order.
func Display(hash chainhash.Hash) chainsink.Hash {
	slices.Reverse(hash[:])
	return chainsink.Hash(hash)
}

// ParseBlock reads a raw block and checks its transactions against its header. params is for
// [Block.Address]. Time and memory are in proportion to len(raw), whatever counts it states, and
// raw is not kept.
func ParseBlock(raw []byte, format Format, params *chaincfg.Params) (*Block, error) {
	if len(raw) > format.MaxBlockBytes() {
		return nil, fmt.Errorf("its %d bytes are more than the limit of %d", len(raw), format.MaxBlockBytes())
	}
	header, err := format.ReadHeader(raw)
	if err != nil {
		return nil, err
	}
	encoded, err := split(raw[len(header.Raw):])
	if err != nil {
		return nil, err
	}

	block := &Block{Header: header, Size: len(raw), Txs: make([]Tx, len(encoded)), format: format, params: params}
	ids := make([]chainhash.Hash, len(encoded))
	for i, tx := range encoded {
		ids[i] = tx.id()
		block.Txs[i].ID, block.Txs[i].Size = ids[i], len(tx.whole)
	}
	if root, unique := merkle.Root(ids); !unique || root != header.MerkleRoot {
		return nil, errors.New("its transactions do not match its merkle root")
	}
	var reader bytes.Reader
	for i, tx := range encoded {
		reader.Reset(tx.whole)
		if err := block.Txs[i].Deserialize(&reader); err != nil {
			return nil, fmt.Errorf("transaction %d: %w", i, err)
		}
	}
	if slices.ContainsFunc(encoded, rawTx.hasWitness) && !commitsToWitnesses(&block.Txs[0], encoded) {
		return nil, errors.New("its witness data does not match the commitment in its coinbase")
	}
	return block, nil
}

// commitsToWitnesses checks the commitment of BIP 141, as the merkle root does not cover witnesses.
func commitsToWitnesses(coinbase *Tx, encoded []rawTx) bool {
	const prefix = "\x6a\x24\xaa\x21\xa9\xed"
	witness := coinbase.TxIn[0].Witness
	if len(witness) != 1 || len(witness[0]) != chainhash.HashSize {
		return false
	}
	ids := make([]chainhash.Hash, len(encoded)) // the coinbase's stays zero
	for i, tx := range encoded[1:] {
		ids[i+1] = chainhash.DoubleHashH(tx.whole)
	}
	root, _ := merkle.Root(ids)
	for _, out := range slices.Backward(coinbase.TxOut) {
		if rest, found := bytes.CutPrefix(out.PkScript, []byte(prefix)); found && len(rest) >= chainhash.HashSize {
			return chainhash.Hash(rest) == chainhash.DoubleHashH(append(root[:], witness[0]...))
		}
	}
	return false
}
