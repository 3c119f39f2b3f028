package evm

import (
	"encoding/json"

	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"
	"github.com/valyala/fastjson"
)

// Fields is a JSON object of what a node sent beyond a struct's own fields, such as a receipt's
// l1Fee. It is nil if there was nothing more.
type Fields []byte

// Get returns the JSON of a field, or nil if there is none.
func (f Fields) Get(name string) json.RawMessage {
	var all map[string]json.RawMessage
	_ = json.Unmarshal(f, &all) // nil has no fields
	return all[name]
}

// Uint256 returns a field's number, or nil if the field is missing or holds something else.
func (f Fields) Uint256(name string) *uint256.Int {
	v, _ := fastjson.ParseBytes(f)
	if n := new(uint256.Int); parseUint256(n, v.Get(name)) {
		return n
	}
	return nil
}

// parseUint256 is parseQuantity for 256 bits.
func parseUint256(dst *uint256.Int, v *fastjson.Value) bool {
	if n, ok := parseQuantity(v); ok {
		dst.SetUint64(n)
		return true
	}
	digits, _ := hexDigits(v)
	if len(digits) == 0 || len(digits) > 64 {
		return false
	}
	var padded [64]byte
	var word [32]byte
	for i := range 64 - len(digits) {
		padded[i] = '0'
	}
	copy(padded[64-len(digits):], digits)
	ok := decodeHex(word[:], padded[:])
	dst.SetBytes32(word[:])
	return ok
}

// objectParser reads the fields of one reply's objects, with few allocations.
type objectParser struct {
	data      slab[byte]
	addresses slab[common.Address]
	amounts   slab[uint256.Int]

	// bad is a field that was malformed, and rest the current object's other fields.
	bad  string
	rest []byte
}

func newObjectParser(objects int) *objectParser {
	p, n := &objectParser{}, min(objects, 256)
	p.data.chunk, p.addresses.chunk, p.amounts.chunk = 256*n, n, 2*n
	return p
}

// A verdict is what became of a field.
type verdict int

const (
	fieldTaken verdict = iota
	fieldMalformed
	fieldOther
)

// must is the verdict on a field that cannot be done without, unless it is null.
func must(ok bool, v *fastjson.Value) verdict {
	if ok || v.Type() == fastjson.TypeNull {
		return fieldTaken
	}
	return fieldMalformed
}

// may is the verdict on a field that some chain might fill in its own way.
func may(ok bool, v *fastjson.Value) verdict {
	if must(ok, v) == fieldTaken {
		return fieldTaken
	}
	return fieldOther
}

// visit hands each field of an object to take, and returns those that it does not know.
func (p *objectParser) visit(v *fastjson.Value, take func(key []byte, v *fastjson.Value) verdict) Fields {
	p.rest = p.rest[:0]
	v.GetObject().Visit(func(key []byte, v *fastjson.Value) {
		switch take(key, v) {
		case fieldMalformed:
			p.bad = string(key)
		case fieldOther:
			p.rest = append(appendString(append(p.rest, ','), key), ':')
			if v.Type() == fastjson.TypeString {
				p.rest = appendString(p.rest, v.GetStringBytes())
			} else {
				p.rest = v.MarshalTo(p.rest)
			}
		}
	})
	if len(p.rest) == 0 {
		return nil
	}
	fields := p.data.take(len(p.rest) + 1)
	copy(fields, p.rest)
	fields[0], fields[len(p.rest)] = '{', '}'
	return fields
}

// appendString quotes text. fastjson would use Go's escapes, which are not all JSON's.
func appendString(dst, text []byte) []byte {
	for _, c := range text {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := json.Marshal(string(text)) // a string cannot fail
			return append(dst, quoted...)
		}
	}
	return append(append(append(dst, '"'), text...), '"')
}

func setQuantity(dst *uint64, v *fastjson.Value) (ok bool) {
	*dst, ok = parseQuantity(v)
	return ok
}

func (p *objectParser) bytes(dst *[]byte, v *fastjson.Value) bool {
	digits, ok := hexDigits(v)
	if !ok {
		return isBlank(v)
	}
	*dst = p.data.take(len(digits) / 2)
	return decodeHex(*dst, digits)
}

// address leaves dst nil for a blank, which is how some nodes say that there is none.
func (p *objectParser) address(dst **common.Address, v *fastjson.Value) bool {
	var address common.Address
	if !parseFixed(address[:], v) {
		return isBlank(v)
	}
	*dst = &p.addresses.take(1)[0]
	**dst = address
	return true
}

func (p *objectParser) amount(dst **uint256.Int, v *fastjson.Value) bool {
	n := &p.amounts.take(1)[0]
	ok := parseUint256(n, v)
	if ok {
		*dst = n
	}
	return ok
}

// isBlank reports whether v is "" or "0x".
func isBlank(v *fastjson.Value) bool {
	text, err := v.StringBytes()
	return err == nil && (len(text) == 0 || string(text) == "0x")
}
