package codec

import (
	"encoding/binary"
	"math/big"

	"github.com/holiman/uint256"
)

// Value is a view of data that has passed its check. Each method is for some kinds only.
type Value struct {
	Type *Type
	// data starts at the value's encoding.
	data []byte
}

// Bool returns a Bool.
func (v Value) Bool() bool { return v.data[wordSize-1] == 1 }

// Uint64 returns the low bits of a Uint or an Int.
func (v Value) Uint64() uint64 { return binary.BigEndian.Uint64(v.data[24:wordSize]) }

// Uint256 sets n to a Uint, or to an Int in two's complement.
func (v Value) Uint256(n *uint256.Int) { n.SetBytes32(v.data[:wordSize]) }

// BigInt sets n to a Uint or an Int, and returns it. A fixed-point number is not scaled.
func (v Value) BigInt(n *big.Int) *big.Int {
	if v.Type.Kind == Uint || v.data[0] < 0x80 {
		return n.SetBytes(v.data[:wordSize])
	}
	var magnitude uint256.Int
	v.Uint256(&magnitude)
	magnitude.Neg(&magnitude).IntoBig(&n)
	return n.Neg(n)
}

// Rat sets r to a Uint or an Int, scaled by its decimals, and returns it.
func (v Value) Rat(r *big.Rat) *big.Rat {
	return r.SetFrac(v.BigInt(new(big.Int)), new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Type.Decimals)), nil))
}

// Bytes returns an Address, FixedBytes, Bytes or String. It is not a copy.
func (v Value) Bytes() []byte {
	switch v.Type.Kind {
	case Address:
		return v.data[12:wordSize]
	case FixedBytes:
		return v.data[:v.Type.Size]
	}
	return v.data[wordSize:][:v.Uint64()]
}

// Len counts the members of a Slice, an Array or a Tuple.
func (v Value) Len() int {
	switch v.Type.Kind {
	case Slice:
		return int(v.Uint64())
	case Array:
		return v.Type.Size
	}
	return len(v.Type.Fields)
}

// At returns a member of a Slice, an Array or a Tuple.
func (v Value) At(i int) Value {
	switch t := v.Type; t.Kind {
	case Tuple:
		return memberAt(t.Fields[i].Type, v.data, t.Fields[i].offset)
	case Slice:
		return memberAt(t.Elem, v.data[wordSize:], i*t.Elem.slotSize())
	default:
		return memberAt(t.Elem, v.data, i*t.Elem.slotSize())
	}
}

func memberAt(t *Type, heads []byte, at int) Value {
	head := Value{t, heads[at:]}
	if t.dynamic {
		return Value{t, heads[head.Uint64():]}
	}
	return head
}
