package codec

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/math"
	"github.com/ethereum/go-ethereum/crypto"
)

// Key returns what an index would hold of a word, a string or bytes: the word, or else the hash.
func (v Value) Key() common.Hash {
	if v.Type.IsWord() {
		return common.Hash(v.data)
	}
	return crypto.Keccak256Hash(v.Bytes())
}

// ParseKey returns the [Value.Key] of a value that is written as text. An array or a tuple is
// written as its hash.
func ParseKey(t *Type, text string) (key common.Hash, err error) {
	switch t.Kind {
	case Uint, Int:
		key, err = parseNumber(t, text)
	case Bool:
		if text == "true" {
			key[wordSize-1] = 1
		} else if text != "false" {
			err = errors.New("it is neither true nor false")
		}
	case Address:
		err = parseHex(key[12:], text)
	case FixedBytes:
		err = parseHex(key[:t.Size], text)
	case String:
		key = crypto.Keccak256Hash([]byte(text))
	case Bytes:
		var value []byte
		value, err = hex.DecodeString(trimHexPrefix(text))
		key = crypto.Keccak256Hash(value)
	default:
		err = parseHex(key[:], text)
	}
	if err != nil {
		return key, fmt.Errorf("%.80q is no %s: %w", text, t, err)
	}
	return key, nil
}

// ParseAddress reads an address in any letter case.
func ParseAddress(text string) (common.Address, error) {
	key, err := ParseKey(&Type{Kind: Address, canonical: "address"}, text)
	return common.Address(key[12:]), err
}

func trimHexPrefix(text string) string {
	return strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "0x")
}

func parseHex(into []byte, text string) error {
	value, err := hex.DecodeString(trimHexPrefix(text))
	if err != nil || len(value) != len(into) {
		return fmt.Errorf("it must be %d hex digits", 2*len(into))
	}
	copy(into, value)
	return nil
}

var number = regexp.MustCompile(`^-?(\d{1,80}(\.\d{1,80})?|0[xX][[:xdigit:]]{1,64})$`)

func parseNumber(t *Type, text string) (common.Hash, error) {
	if !number.MatchString(text) {
		return common.Hash{}, errors.New("it must be a number in decimal, or in hex after 0x")
	}
	value, _ := new(big.Rat).SetString(text)
	value.Mul(value, new(big.Rat).SetInt(math.BigPow(10, int64(t.Decimals))))
	// What does not fit reads back as another number, or has bits where its type has none.
	key := common.Hash(math.U256Bytes(new(big.Int).Set(value.Num())))
	if !value.IsInt() || checkWord(t, key[:]) != nil || (Value{t, key[:]}).BigInt(new(big.Int)).Cmp(value.Num()) != 0 {
		return key, errors.New("it is out of range")
	}
	return key, nil
}
