package evm

import (
	"encoding/binary"
	"encoding/hex"
	"math"

	"github.com/valyala/fastjson"
)

// hexDigits returns what follows the 0x of a JSON string.
func hexDigits(v *fastjson.Value) ([]byte, bool) {
	if v == nil {
		return nil, false
	}
	text, _ := v.StringBytes()
	return cutHexPrefix(text)
}

func cutHexPrefix(text []byte) ([]byte, bool) {
	if len(text) < 2 || text[0] != '0' || text[1]|0x20 != 'x' {
		return nil, false
	}
	return text[2:], true
}

// parseFixed fills dst from a hex string of exactly that size.
func parseFixed(dst []byte, v *fastjson.Value) bool {
	digits, ok := hexDigits(v)
	return ok && decodeHex(dst, digits)
}

// parseQuantity reads a hex string, even with leading zeros, or a JSON number.
func parseQuantity(v *fastjson.Value) (uint64, bool) {
	if v != nil && v.Type() == fastjson.TypeNumber {
		n, err := v.Uint64()
		return n, err == nil
	}
	digits, _ := hexDigits(v)
	return decodeQuantity(digits)
}

func decodeQuantity(digits []byte) (n uint64, ok bool) {
	for _, c := range digits {
		switch {
		case n > math.MaxUint64>>4:
			return 0, false
		case c-'0' < 10:
			n = n<<4 | uint64(c-'0')
		case c|0x20-'a' < 6:
			n = n<<4 | uint64(c|0x20-'a'+10)
		default:
			return 0, false
		}
	}
	return n, len(digits) > 0
}

// decodeHex is [hex.Decode] for an exact size, eight digits at a time. Most of a log is hex.
func decodeHex(dst, digits []byte) bool {
	if len(digits) != 2*len(dst) {
		return false
	}
	const each, top = 0x0101010101010101, 0x8080808080808080
	valid := uint64(top)
	for ; len(digits) >= 8 && len(dst) >= 4; digits, dst = digits[8:], dst[4:] {
		x := binary.LittleEndian.Uint64(digits)
		if x == '0'*each { // as in the padding of most words
			binary.LittleEndian.PutUint32(dst, 0)
			continue
		}
		// Adding 0x80-c to a byte sets its top bit if the byte is at least c.
		lower := x | 0x20*each
		digit := (x + (0x80-'0')*each) &^ (x + (0x80-'9'-1)*each)
		letter := (lower + (0x80-'a')*each) &^ (lower + (0x80-'f'-1)*each) & top
		valid &= (digit | letter) &^ x

		x = x&(0x0f*each) + letter>>7*9
		x = (x<<4 | x>>8) & 0x00ff00ff00ff00ff
		x = (x | x>>8) & 0x0000ffff0000ffff
		binary.LittleEndian.PutUint32(dst, uint32(x|x>>16))
	}
	if len(digits) > 0 {
		if _, err := hex.Decode(dst, digits); err != nil {
			return false
		}
	}
	return valid == top
}
