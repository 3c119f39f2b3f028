// Package codec reads ABI-encoded data that anyone may have written.
//
// It takes over from go-ethereum's abi package where that would do harm: Unpack drops the padding
// of an address unseen, follows any number of offsets to one value, and allocates for each word.
// Here data is checked once, in time proportional to its size, and is then read in place.
package codec

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ethereum/go-ethereum/accounts/abi"
)

const (
	wordSize = 32

	// Limits on a type, far above what compilers accept.
	maxDepth    = 32
	maxHeadSize = 1 << 24
)

var errTooDeep = fmt.Errorf("types are nested more than %d deep", maxDepth)

// Kind is a family of ABI types.
type Kind uint8

// The kinds. Those up to FixedBytes take one word.
const (
	Uint Kind = iota // also ufixed
	Int              // also fixed
	Bool
	Address
	FixedBytes // also function
	Bytes
	String
	Slice
	Array
	Tuple
)

// Type is an ABI type.
type Type struct {
	Kind Kind
	// Size is an integer's bits, the bytes of FixedBytes, or an Array's length.
	Size int
	// Decimals is the scale of a fixed-point number, and 0 for an integer.
	Decimals int
	Elem     *Type
	Fields   []Field

	canonical string
	dynamic   bool
	// headSize is the bytes of the type's own heads: all of a static value.
	headSize int
}

// Field is an argument, or a member of a tuple.
type Field struct {
	// Name is "arg" and the position for a field that has none.
	Name    string
	Type    *Type
	Indexed bool

	unnamed bool
	offset  int // of its head in the tuple
}

// String returns the type as it is written in the signature that is hashed.
func (t *Type) String() string { return t.canonical }

// IsWord reports whether a value is one word.
func (t *Type) IsWord() bool { return t.Kind <= FixedBytes }

// slotSize is the bytes that a value takes among its parent's heads.
func (t *Type) slotSize() int {
	if t.dynamic {
		return wordSize
	}
	return t.headSize
}

func newTuple(members []abi.ArgumentMarshaling, depth int) (*Type, error) {
	fields := make([]Field, len(members))
	for i, member := range members {
		field := Field{Name: member.Name, Indexed: member.Indexed, unnamed: member.Name == ""}
		if field.unnamed {
			field.Name = "arg" + strconv.Itoa(i)
		}
		var err error
		if field.Type, err = newType(member.Type, member, depth); err != nil {
			return nil, fmt.Errorf("argument %q: %w", field.Name, err)
		}
		fields[i] = field
	}
	t := tupleOf(fields)
	return t, t.checkSize()
}

func tupleOf(fields []Field) *Type {
	t := &Type{Kind: Tuple, Fields: fields}
	types := make([]string, len(fields))
	for i := range fields {
		member := fields[i].Type
		fields[i].offset, types[i] = t.headSize, member.canonical
		t.headSize = min(t.headSize+member.slotSize(), maxHeadSize+1)
		t.dynamic = t.dynamic || member.dynamic
	}
	t.canonical = "(" + strings.Join(types, ",") + ")"
	return t
}

func (t *Type) checkSize() error {
	if t.headSize > maxHeadSize {
		return fmt.Errorf("its fixed part is larger than %d MiB", maxHeadSize>>20)
	}
	return nil
}

func newType(name string, of abi.ArgumentMarshaling, depth int) (*Type, error) {
	open := strings.LastIndexByte(name, '[')
	switch {
	case depth > maxDepth:
		return nil, errTooDeep
	case name == "tuple" && len(of.Components) == 0:
		return nil, errors.New("the tuple has no components")
	case name == "tuple":
		return newTuple(of.Components, depth+1)
	case open < 0 || !strings.HasSuffix(name, "]"):
		return newElementary(name)
	}

	elem, err := newType(name[:open], of, depth+1)
	if err != nil {
		return nil, err
	}
	length := name[open+1 : len(name)-1]
	if length == "" {
		return &Type{Kind: Slice, Elem: elem, canonical: elem.canonical + "[]", dynamic: true}, nil
	}
	n, err := strconv.ParseUint(length, 10, 31)
	if err != nil || n == 0 {
		return nil, fmt.Errorf("%.40q is not an array's length", length)
	}
	t := &Type{
		Kind: Array, Size: int(n), Elem: elem, canonical: fmt.Sprintf("%s[%d]", elem.canonical, n),
		dynamic: elem.dynamic, headSize: int(min(n*uint64(elem.slotSize()), maxHeadSize+1)),
	}
	return t, t.checkSize()
}

var sized = regexp.MustCompile(`^(?:(u?int|bytes)([1-9]\d{0,2})|(u?fixed)([1-9]\d{0,2})x([1-9]\d?))$`)

func newElementary(name string) (*Type, error) {
	switch name {
	case "uint", "int":
		name += "256"
	case "ufixed", "fixed":
		name += "128x18"
	case "byte":
		name = "bytes1"
	}
	t := &Type{canonical: name, headSize: wordSize}
	switch name {
	case "bool":
		t.Kind = Bool
	case "address":
		t.Kind = Address
	case "function":
		t.Kind, t.Size = FixedBytes, 24
	case "bytes":
		t.Kind, t.dynamic = Bytes, true
	case "string":
		t.Kind, t.dynamic = String, true
	default:
		if !t.setSized(name) {
			return nil, fmt.Errorf("%.40q is not an ABI type", name)
		}
	}
	return t, nil
}

func (t *Type) setSized(name string) bool {
	match := sized.FindStringSubmatch(name)
	if match == nil {
		return false
	}
	t.Size, _ = strconv.Atoi(match[2] + match[4])
	t.Decimals, _ = strconv.Atoi(match[5])
	switch name[0] {
	case 'b':
		t.Kind = FixedBytes
		return t.Size <= wordSize
	case 'u':
		t.Kind = Uint
	default:
		t.Kind = Int
	}
	return t.Size%8 == 0 && t.Size <= 256 && t.Decimals <= 80
}

// declare returns the type as a signature has it, with or without the names of tuples' members.
func (t *Type) declare(names bool) string {
	switch t.Kind {
	case Slice, Array:
		return t.Elem.declare(names) + t.canonical[len(t.Elem.canonical):]
	case Tuple:
		members := make([]string, len(t.Fields))
		for i, field := range t.Fields {
			members[i] = field.Type.declare(names)
			if field.Indexed {
				members[i] += " indexed"
			}
			if names && !field.unnamed {
				members[i] += " " + quoteName(field.Name)
			}
		}
		return "(" + strings.Join(members, ", ") + ")"
	}
	return t.canonical
}

// geth returns the type for go-ethereum, which insists on names that suit Go. A fixed-point number
// becomes the integer that it is encoded as.
func (t *Type) geth() abi.ArgumentMarshaling {
	switch {
	case t.Elem != nil:
		array := t.Elem.geth()
		array.Type += t.canonical[len(t.Elem.canonical):]
		return array
	case t.Kind == Tuple:
		tuple := abi.ArgumentMarshaling{Type: "tuple"}
		for _, field := range t.Fields {
			member := field.Type.geth()
			member.Name = field.Name
			tuple.Components = append(tuple.Components, member)
		}
		return tuple
	case t.Decimals > 0:
		integer, _, _ := strings.Cut(strings.Replace(t.canonical, "fixed", "int", 1), "x")
		return abi.ArgumentMarshaling{Type: integer}
	}
	return abi.ArgumentMarshaling{Type: t.canonical}
}
