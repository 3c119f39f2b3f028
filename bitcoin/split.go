package bitcoin

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/btcsuite/btcd/chainhash/v2"
	"github.com/btcsuite/btcd/wire/v2"
)

// The sizes of a transaction's fixed fields.
const (
	versionSize  = 4
	markerSize   = 2
	outPointSize = chainhash.HashSize + 4
	sequenceSize = 4
	valueSize    = 8
	lockTimeSize = 4
)

// rawTx is the bytes of a transaction, and the part of them that has its inputs and outputs.
type rawTx struct{ whole, body []byte }

func (tx rawTx) hasWitness() bool { return len(tx.whole) > versionSize+len(tx.body)+lockTimeSize }

func (tx rawTx) id() chainhash.Hash {
	var sum [sha256.Size]byte
	hash := sha256.New()
	hash.Write(tx.whole[:versionSize])
	hash.Write(tx.body)
	hash.Write(tx.whole[len(tx.whole)-lockTimeSize:])
	return sha256.Sum256(hash.Sum(sum[:0]))
}

// split finds the transactions in what follows a header. It proves that each count is backed by
// bytes, because wire allocates whatever a count asks for: a hundred megabytes for a few bytes.
func split(raw []byte) ([]rawTx, error) {
	s := scanner{raw: raw}
	count := s.count()
	if count == 0 {
		return nil, errors.New("its count of transactions is zero or more than it has room for")
	}
	var txs []rawTx
	for i := range count {
		tx := s.tx()
		if s.failed {
			return nil, fmt.Errorf("transaction %d is malformed or cut off", i)
		}
		txs = append(txs, tx)
	}
	if s.at < len(raw) {
		return nil, fmt.Errorf("%d bytes follow its last transaction", len(raw)-s.at)
	}
	return txs, nil
}

// A scanner skips over fields. Once it has failed, it is at the end and every count is zero.
type scanner struct {
	raw    []byte
	at     int
	failed bool
}

func (s *scanner) tx() rawTx {
	start := s.at
	s.skip(versionSize)
	witness := s.at < len(s.raw) && s.raw[s.at] == wire.TxFlagMarker
	if witness {
		s.skip(markerSize)
	}
	bodyStart := s.at
	inputs := s.count()
	if inputs == 0 {
		s.fail()
	}
	for range inputs {
		s.skip(outPointSize)
		s.skip(s.count())
		s.skip(sequenceSize)
	}
	for range s.count() {
		s.skip(valueSize)
		s.skip(s.count())
	}
	body := s.raw[bodyStart:s.at]
	if witness {
		for range inputs {
			for range s.count() {
				s.skip(s.count())
			}
		}
	}
	s.skip(lockTimeSize)
	return rawTx{s.raw[start:s.at], body}
}

// count reads a variable-length count of things that each take at least a byte.
func (s *scanner) count() int {
	if s.skip(1); s.failed {
		return 0
	}
	n := uint64(s.raw[s.at-1])
	if n >= 0xfd {
		size := 2 << (n - 0xfd)
		if s.skip(size); s.failed {
			return 0
		}
		n = 0
		for i := range size {
			n = n<<8 | uint64(s.raw[s.at-1-i])
		}
	}
	if n > uint64(len(s.raw)-s.at) {
		s.fail()
		return 0
	}
	return int(n)
}

func (s *scanner) skip(n int) {
	if s.at += n; s.at > len(s.raw) {
		s.fail()
	}
}

func (s *scanner) fail() { s.at, s.failed = len(s.raw), true }
