package bitcoin

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/btcsuite/btcd/chainhash/v2"
	"github.com/btcsuite/btcd/txscript/v2"
	"github.com/btcsuite/btcd/wire/v2"
)

// A Format is what sets a chain apart among those that have Bitcoin's transactions. A new one can
// embed [Bitcoin] and replace what differs.
type Format interface {
	// ReadHeader decodes the header at the start of raw, which may go on with transactions.
	ReadHeader(raw []byte) (Header, error)

	// MaxBlockBytes is the size above which a block is refused.
	MaxBlockBytes() int

	// Params returns the address prefixes of the network that has this genesis block.
	Params(genesis chainhash.Hash) *chaincfg.Params

	// Payment returns the part of an output's script that says whom it pays.
	Payment(script []byte) []byte
}

// Header is a block's header in any [Format].
type Header struct {
	Hash, Parent, MerkleRoot chainhash.Hash
	Version                  int32
	Time                     time.Time
	Bits, Nonce              uint32
	// Raw is all of the header's bytes. The transactions begin where it ends.
	Raw []byte
}

// Bitcoin is the [Format] of Bitcoin and its test networks.
type Bitcoin struct{}

// ReadHeader reads 80 bytes.
func (Bitcoin) ReadHeader(raw []byte) (Header, error) { return readHeader(raw, 80) }

// MaxBlockBytes returns the most that the weight limit allows.
func (Bitcoin) MaxBlockBytes() int { return wire.MaxBlockPayload }

// Params knows the public test networks, regtest and simnet, and takes any other for mainnet.
func (Bitcoin) Params(genesis chainhash.Hash) *chaincfg.Params {
	for _, params := range []*chaincfg.Params{
		&chaincfg.TestNet3Params, &chaincfg.TestNet4Params, &chaincfg.SigNetParams,
		&chaincfg.RegressionNetParams, &chaincfg.SimNetParams,
	} {
		if *params.GenesisHash == genesis {
			return params
		}
	}
	return &chaincfg.MainNetParams
}

// Payment returns the whole script.
func (Bitcoin) Payment(script []byte) []byte { return script }

// LBRY is the [Format] of the LBRY chain.
type LBRY struct{}

// ReadHeader reads 112 bytes. The root of the claim trie is Raw[68:100].
func (LBRY) ReadHeader(raw []byte) (Header, error) { return readHeader(raw, 112) }

// MaxBlockBytes returns the limit of lbcd.
func (LBRY) MaxBlockBytes() int { return 8_000_000 }

// Params returns mainnet's prefixes. For a test network, embed LBRY and replace this method.
func (LBRY) Params(chainhash.Hash) *chaincfg.Params {
	return &chaincfg.Params{Name: "lbry", PubKeyHashAddrID: 85, ScriptHashAddrID: 122, Bech32HRPSegwit: "lbc"}
}

// Payment skips a claim, support or update: its opcode, its operands and the two drops after them.
func (LBRY) Payment(script []byte) []byte {
	const opClaim, opUpdate = 0xb5, 0xb7
	if len(script) == 0 || script[0] < opClaim || script[0] > opUpdate {
		return script
	}
	tokens := txscript.MakeScriptTokenizer(0, script[1:])
	for operands := 0; tokens.Next(); operands++ {
		if tokens.Opcode() <= txscript.OP_16 {
			continue
		}
		if tokens.Opcode() == txscript.OP_2DROP && tokens.Next() &&
			(operands == 2 && tokens.Opcode() == txscript.OP_DROP || operands == 3 && tokens.Opcode() == txscript.OP_2DROP) {
			return script[1+tokens.ByteIndex():]
		}
		break
	}
	return script
}

// readHeader reads a header that has Bitcoin's fields at both ends, and anything in between.
func readHeader(raw []byte, size int) (Header, error) {
	if len(raw) < size {
		return Header{}, fmt.Errorf("%d bytes are too few for a header of %d", len(raw), size)
	}
	raw = bytes.Clone(raw[:size])
	word := func(at int) uint32 { return binary.LittleEndian.Uint32(raw[at:]) }
	return Header{
		Hash:       chainhash.DoubleHashH(raw),
		Version:    int32(word(0)),
		Parent:     chainhash.Hash(raw[4:]),
		MerkleRoot: chainhash.Hash(raw[36:]),
		Time:       time.Unix(int64(word(size-12)), 0).UTC(),
		Bits:       word(size - 8),
		Nonce:      word(size - 4),
		Raw:        raw,
	}, nil
}
