package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var (
	errCutOff   = errors.New("the data is cut off")
	errOverlap  = errors.New("an offset points into what came before")
	errInflated = fmt.Errorf("offsets make the values more than %d times as large as the data", maxInflation)
)

// maxInflation bounds how often data may use its bytes again.
const maxInflation = 8

// A checker walks encoded data once. What passes can be read as a [Value] with no further check.
type checker struct {
	data []byte
	// Values may come in any order and overlap, as assembly packs them, until budget bytes are read.
	budget int
	// forward demands that an offset leads past the heads that it is among. Otherwise a plain number
	// could pass for an offset, as zero would for an empty string.
	forward bool
}

// checkLog checks a log's data, which may be that of another event.
func checkLog(t *Type, data []byte) error {
	c := checker{data: data, budget: maxInflation * len(data), forward: true}
	return c.value(t, 0)
}

// checkPacked checks calldata or a call's result. Bytes after the values are allowed.
func checkPacked(t *Type, data []byte) error {
	c := checker{data: data, budget: maxInflation * len(data)}
	return c.value(t, 0)
}

// claim accounts for reading size bytes.
func (c *checker) claim(at, size int) error {
	switch c.budget -= size; {
	case size > len(c.data)-at:
		return errCutOff
	case c.budget < 0:
		return errInflated
	}
	return nil
}

// count reads a length or an offset, of units that must fit in the data.
func (c *checker) count(at, unit int) (int, error) {
	word := c.data[at : at+wordSize]
	n := binary.BigEndian.Uint64(word[24:])
	if !filled(word[:24], 0) || n > uint64(len(c.data)/unit) {
		return 0, errors.New("an offset or a length reaches past the data")
	}
	return int(n), nil
}

// value checks a value that has a place of its own: the outermost, or one that an offset points to.
func (c *checker) value(t *Type, at int) error {
	if t.Kind == Tuple || t.Kind == Array {
		if err := c.claim(at, t.headSize); err != nil {
			return err
		}
		return c.members(t, t.Size, at)
	}

	unit := 1
	if t.Kind == Slice {
		unit = t.Elem.slotSize()
	}
	if err := c.claim(at, wordSize); err != nil {
		return err
	}
	n, err := c.count(at, unit)
	if err != nil {
		return err
	}
	// The padding after bytes is not read, so it may be missing, as old compilers left it.
	if err := c.claim(at+wordSize, n*unit); err != nil || t.Kind != Slice {
		return err
	}
	return c.members(t, n, at+wordSize)
}

// members checks a tuple's fields or n elements, whose heads are claimed and start at base.
func (c *checker) members(t *Type, n, base int) error {
	for i := range t.Fields {
		field := &t.Fields[i]
		if err := c.member(field.Type, base, t.headSize, base+field.offset); err != nil {
			return fmt.Errorf("%s: %w", quoteName(field.Name), err)
		}
	}
	for i := range n {
		if err := c.member(t.Elem, base, n*t.Elem.slotSize(), base+i*t.Elem.slotSize()); err != nil {
			return fmt.Errorf("element %d: %w", i, err)
		}
	}
	return nil
}

func (c *checker) member(t *Type, base, headSize, at int) error {
	switch {
	case t.IsWord():
		return checkWord(t, c.data[at:at+wordSize])
	case !t.dynamic:
		return c.members(t, t.Size, at)
	}
	offset, err := c.count(at, 1)
	if err != nil {
		return err
	}
	if c.forward && offset < headSize {
		return errOverlap
	}
	return c.value(t, base+offset)
}

// checkWord refuses a word with bits that its type would drop.
func checkWord(t *Type, word []byte) error {
	var clean bool
	switch t.Kind {
	case Uint:
		clean = filled(word[:wordSize-t.Size/8], 0)
	case Int:
		first := wordSize - t.Size/8
		clean = filled(word[:first], byte(int8(word[first])>>7))
	case Bool:
		clean = filled(word[:31], 0) && word[31] <= 1
	case Address:
		clean = [12]byte(word) == [12]byte{}
	default:
		clean = filled(word[t.Size:], 0)
	}
	if !clean {
		return fmt.Errorf("0x%x is out of range for %s", word, t)
	}
	return nil
}

func filled(bytes []byte, with byte) bool {
	for _, b := range bytes {
		if b != with {
			return false
		}
	}
	return true
}
