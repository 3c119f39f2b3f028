package bulk

import (
	"encoding/binary"
	"math"
	"math/big"
	"math/bits"
	"slices"

	"github.com/holiman/uint256"
)

// Int64 writes to a smallint, integer, bigint or numeric column. A value that the column cannot
// hold is an error.
func (w *Row) Int64(v int64) {
	magnitude := uint64(v)
	if v < 0 {
		magnitude = -magnitude
	}
	w.integer("Int64", v < 0, []uint64{magnitude})
}

// Uint64 is like [Row.Int64].
func (w *Row) Uint64(v uint64) {
	w.integer("Uint64", false, []uint64{v})
}

// Uint256 is like [Row.Int64]. A nil value is NULL.
func (w *Row) Uint256(v *uint256.Int) {
	if v == nil {
		w.Null()
		return
	}
	magnitude := *v
	w.integer("Uint256", false, magnitude[:])
}

// Int256 is like [Row.Uint256], for a signed value in two's complement.
func (w *Row) Int256(v *uint256.Int) {
	if v == nil {
		w.Null()
		return
	}
	var magnitude uint256.Int
	w.integer("Int256", v.Sign() < 0, magnitude.Abs(v)[:])
}

// BigInt is like [Row.Int64]. A nil value is NULL.
func (w *Row) BigInt(v *big.Int) {
	if v == nil {
		w.Null()
		return
	}
	w.limbs = w.limbs[:0]
	for i, word := range v.Bits() {
		if i*bits.UintSize%64 == 0 {
			w.limbs = append(w.limbs, uint64(word))
		} else {
			w.limbs[len(w.limbs)-1] |= uint64(word) << 32
		}
	}
	w.integer("BigInt", v.Sign() < 0, w.limbs)
}

// integer overwrites magnitude, whose least significant limb comes first.
func (w *Row) integer(method string, negative bool, magnitude []uint64) {
	magnitude = trim(magnitude)
	kind := w.next()
	if kind == kindNumeric {
		w.putNumeric(negative, magnitude)
		return
	}
	var v, sign uint64
	if len(magnitude) > 0 {
		v = magnitude[0]
	}
	if negative {
		sign = 1
	}
	fits := func(largest uint64) bool { return len(magnitude) <= 1 && v <= largest+sign }
	twosComplement := (v ^ -sign) + sign
	switch {
	case kind == kindInt8 && fits(math.MaxInt64):
		w.put64(twosComplement)
	case kind == kindInt4 && fits(math.MaxInt32):
		w.put32(uint32(twosComplement))
	case kind == kindInt2 && fits(math.MaxInt16):
		w.buf = binary.BigEndian.AppendUint16(append(w.buf, 0, 0, 0, 2), uint16(twosComplement))
	case kind == kindInt8 || kind == kindInt4 || kind == kindInt2:
		w.outOfRange()
	default:
		w.mismatch(method)
	}
}

// putNumeric writes digits in base 10000. Each long division by 10^16 yields four of them.
func (w *Row) putNumeric(negative bool, magnitude []uint64) {
	const (
		maxDigits    = math.MaxInt16 + 1 // the weight of the first digit is an int16
		maxLimbs     = 6804              // of a number with that many digits
		negativeSign = 0x4000
	)
	if len(magnitude) > maxLimbs {
		w.outOfRange()
		return
	}
	digits := w.digits[:0]
	for len(magnitude) > 0 {
		var rest uint64
		for i := len(magnitude) - 1; i >= 0; i-- {
			magnitude[i], rest = bits.Div64(rest, magnitude[i], 1e16)
		}
		magnitude = trim(magnitude)
		low, high := uint32(rest%1e8), uint32(rest/1e8)
		digits = append(digits, uint16(low%1e4), uint16(low/1e4), uint16(high%1e4), uint16(high/1e4))
	}
	w.digits = digits
	if digits = trim(digits); len(digits) > maxDigits {
		w.outOfRange()
		return
	}
	var sign uint64
	if negative {
		sign = negativeSign
	}
	count, weight := uint64(len(digits)), uint64(max(len(digits)-1, 0))
	buf := binary.BigEndian.AppendUint32(w.buf, uint32(8+2*count))
	buf = binary.BigEndian.AppendUint64(buf, count<<48|weight<<32|sign<<16) // and a scale of 0
	for _, digit := range slices.Backward(digits) {
		buf = binary.BigEndian.AppendUint16(buf, digit)
	}
	w.buf = buf
}

// trim drops a number's leading zeros, which come last.
func trim[T uint16 | uint64](number []T) []T {
	for len(number) > 0 && number[len(number)-1] == 0 {
		number = number[:len(number)-1]
	}
	return number
}
