// Package rawjson walks JSON text without building a tree, which would take several times the
// text's size, and longer to read.
//
// It checks only the objects and lists that it enters. Whoever takes a value's text checks that.
package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
)

// ErrBroken reports text that is not JSON.
var ErrBroken = errors.New("the text is not valid JSON")

// A Cursor reads values one after another. Once the text proves broken, it reads nothing more.
type Cursor struct {
	text []byte
	at   int
	// fresh is set while the object or list that was entered last has had no member.
	fresh  bool
	broken bool
	// backslash is where the next one is, unless that is before at.
	backslash int
}

// New returns a cursor at the start of text.
func New(text []byte) Cursor { return Cursor{text: text} }

// Err returns [ErrBroken] unless the text was whole, and has been read to its end.
func (c *Cursor) Err() error {
	if c.peek(); c.broken || c.at < len(c.text) {
		return ErrBroken
	}
	return nil
}

func (c *Cursor) fail() {
	c.broken, c.at = true, len(c.text)
}

// peek passes white space, and returns the next byte, or 0 at the end.
func (c *Cursor) peek() byte {
	for ; c.at < len(c.text); c.at++ {
		if b := c.text[c.at]; b > ' ' || b != ' ' && b != '\n' && b != '\r' && b != '\t' {
			return b
		}
	}
	return 0
}

func (c *Cursor) pass(b byte) bool {
	if c.peek() != b {
		return false
	}
	c.at++
	return true
}

// EnterList reports whether the next value is a list. If so, [Cursor.Item] comes next.
func (c *Cursor) EnterList() bool {
	c.fresh = c.pass('[')
	return c.fresh
}

// EnterObject reports whether the next value is an object. If so, [Cursor.Field] comes next.
func (c *Cursor) EnterObject() bool {
	c.fresh = c.pass('{')
	return c.fresh
}

// Item moves to the list's next item, or leaves the list and returns false.
func (c *Cursor) Item() bool { return c.member(']') }

// Field moves to the value of the object's next field, or leaves the object and returns false.
// The name is as [Plain] gives it.
func (c *Cursor) Field() (name []byte, ok bool) {
	if !c.member('}') {
		return nil, false
	}
	if name = c.Value(); len(name) == 0 || name[0] != '"' || !c.pass(':') {
		c.fail()
		return nil, false
	}
	if slices.ContainsFunc(name, func(b byte) bool { return b < ' ' || b == '\\' }) {
		c.Check(name)
		name = Plain(name)
	}
	return name[1 : len(name)-1], !c.broken
}

// Check breaks the cursor unless value is JSON. A damaged value that nobody reads may have
// swallowed its neighbours.
func (c *Cursor) Check(value []byte) {
	if !json.Valid(value) {
		c.fail()
	}
}

// Plain returns a value's text, but a string's with no letter or digit escaped.
func Plain(value []byte) []byte {
	if bytes.IndexByte(value, '\\') < 0 {
		return value
	}
	var s string
	if json.Unmarshal(value, &s) != nil {
		return value
	}
	plain, _ := json.Marshal(s)
	return plain
}

// A Shape is how the objects of one text have spelled their fields so far. Those of a list mostly
// agree, and comparing is quicker than reading.
type Shape []struct{ lead, name []byte }

// FieldOf is [Cursor.Field] for an object's field i, counted from 0.
func (c *Cursor) FieldOf(shape *Shape, i int) (name []byte, ok bool) {
	const maxFields = 32
	if i < len(*shape) && c.Skip((*shape)[i].lead) {
		c.fresh = false
		return (*shape)[i].name, true
	}
	start := c.at
	if name, ok = c.Field(); ok && i < maxFields {
		*shape = append((*shape)[:i], struct{ lead, name []byte }{c.text[start:c.at], name})
	}
	return name, ok
}

// Skip passes the given text if that comes next. It must be a string that the cursor has read before.
func (c *Cursor) Skip(text []byte) bool {
	if len(text) == 0 || !bytes.HasPrefix(c.text[c.at:], text) {
		return false
	}
	c.at += len(text)
	return true
}

func (c *Cursor) member(closing byte) bool {
	fresh := c.fresh
	c.fresh = false
	switch next := c.peek(); {
	case next == closing:
		c.at++
		return false
	case fresh:
	case next == ',':
		c.at++
	default:
		c.fail()
	}
	return !c.broken
}

// Value passes the next value and returns its text, which is empty only if the cursor is broken.
func (c *Cursor) Value() []byte {
	first := c.peek()
	start, end := c.at, c.at
	switch first {
	case '"':
		end = stringEnd(c.text, start+1)
	case '[':
		end = c.bracketsEnd('[', ']')
	case '{':
		end = c.bracketsEnd('{', '}')
	default:
		for end < len(c.text) && inLiteral(c.text[end]) {
			end++
		}
	}
	if end <= start {
		c.fail()
		return nil
	}
	c.at = end
	return c.text[start:end]
}

func inLiteral(b byte) bool {
	return b|0x20-'a' < 26 || b-'0' < 10 || b == '-' || b == '+' || b == '.'
}

// stringEnd returns the place after a string's closing quote, or 0.
func stringEnd(text []byte, from int) int {
	for {
		n := bytes.IndexByte(text[from:], '"')
		if n < 0 {
			return 0
		}
		backslashes := 0
		for backslashes < n && text[from+n-1-backslashes] == '\\' {
			backslashes++
		}
		if from += n + 1; backslashes%2 == 0 {
			return from
		}
	}
}

// bracketsEnd returns the place after the bracket that closes the one at the cursor, or 0. It hops
// from one bracket of that kind to the next, and counts the quotes between to tell those in strings.
func (c *Cursor) bracketsEnd(opening, closing byte) int {
	depth, quotes := 1, 0
	for at, nextClosing := c.at+1, 0; ; {
		if nextClosing < at {
			if nextClosing = find(c.text, at, closing); nextClosing == len(c.text) {
				return 0
			}
		}
		bracket := find(c.text[:nextClosing], at, opening)
		quotes += c.quotes(at, bracket)
		at = bracket + 1
		switch {
		case quotes%2 == 1:
		case bracket < nextClosing:
			depth++
		case depth == 1:
			return at
		default:
			depth--
		}
	}
}

// quotes counts those in a part of the text that are not escaped.
func (c *Cursor) quotes(from, to int) int {
	n := bytes.Count(c.text[from:to], []byte{'"'})
	if c.backslash < from {
		c.backslash = find(c.text, from, '\\')
	}
	for ; c.backslash+1 < to; c.backslash = find(c.text, c.backslash+2, '\\') {
		if c.text[c.backslash+1] == '"' {
			n--
		}
	}
	return n
}

// find returns the first place of b from a given one on, or the end of the text.
func find(text []byte, from int, b byte) int {
	if n := bytes.IndexByte(text[from:], b); n >= 0 {
		return from + n
	}
	return len(text)
}
