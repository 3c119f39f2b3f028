package jsonrpc

import (
	"bytes"
	"errors"
	"iter"
	"slices"

	"github.com/valyala/fastjson"
)

// fastjson builds a tree of a whole text, which takes several times its size. So the long lists in
// a reply are cut out of it, and parsed a piece at a time. Cutting only counts brackets and quotes:
// every byte still goes through the parser.

// pieceBytes keeps a piece's tree within a core's cache.
const pieceBytes = 32 << 10

// longList is a result that was cut out of a reply.
type longList struct {
	text []byte
	// cuts are the places in text of its brackets, and of the commas between its pieces.
	cuts []int
}

// cutLists returns a reply with its long lists of objects emptied, and those by the position of
// their response. A reply with an escape is left whole, so that each quote begins or ends a string.
func cutLists(reply []byte) (rest []byte, lists map[int]*longList) {
	if bytes.IndexByte(reply, '\\') >= 0 {
		return reply, nil
	}
	resultDepth := 1
	if bytes.HasPrefix(bytes.TrimLeft(reply, " \t\r\n"), []byte("[")) {
		resultDepth = 2
	}
	lists = map[int]*longList{}
	var lastString []byte
	var depth, response, copied int
	for i := 0; i < len(reply); i++ {
		switch c := reply[i]; {
		case c == '"':
			end := find(reply, i+1, '"')
			lastString, i = reply[i+1:end], end
		case c == '[' && depth == resultDepth && string(lastString) == "result" && lists[response] == nil:
			list := scanList(reply[i:])
			if list == nil {
				return reply, nil
			}
			end := i + len(list.text) - 1
			if len(list.cuts) > 2 {
				lists[response], rest, copied = list, append(rest, reply[copied:i+1]...), end
			}
			i = end
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		case c == ',' && depth == resultDepth-1:
			response++
		}
	}
	if len(lists) == 0 {
		return reply, nil
	}
	return append(rest, reply[copied:]...), lists
}

// scanList returns the list that text begins with, or nil if it does not end. It hops from one
// square bracket to the next. Two objects can meet only in a list, so curly ones need no counting.
func scanList(text []byte) *longList {
	cuts, depth, quotes := []int{0}, 1, 0
	opening, closing := find(text, 1, '['), find(text, 1, ']')
	for at := 0; closing < len(text); {
		next := min(opening, closing)
		if depth == 1 && next-cuts[len(cuts)-1] >= pieceBytes {
			meet := bytes.Index(text[at:next], []byte("},{"))
			if meet >= 0 && (quotes+bytes.Count(text[at:at+meet], []byte{'"'}))%2 == 0 {
				cuts = append(cuts, at+meet+1)
			}
		}
		quotes += bytes.Count(text[at:next], []byte{'"'})
		outside := 1 - quotes%2
		if at = next; at == opening {
			depth, opening = depth+outside, find(text, at+1, '[')
		} else if depth -= outside; depth > 0 {
			closing = find(text, at+1, ']')
		} else {
			return &longList{text[:at+1], append(cuts, at)}
		}
	}
	return nil
}

// find returns the first place of c from a given one on, or the end of the text.
func find(text []byte, from int, c byte) int {
	if n := bytes.IndexByte(text[from:], c); n >= 0 {
		return from + n
	}
	return len(text)
}

var (
	errNotAList   = errors.New("the result is not a list")
	errBrokenList = errors.New("the result is not valid JSON")
)

// deliver gives a call its result, which is long if that is not nil.
func (m *memory) deliver(call *Call, result *fastjson.Value, long *longList) error {
	switch {
	case long != nil:
		return m.deliverLong(call, long)
	case call.List == nil:
		return call.Result(result)
	case result.Type() != fastjson.TypeArray && result.Type() != fastjson.TypeNull:
		return errNotAList
	}
	items := result.GetArray()
	return call.List(len(items), slices.Values(items))
}

func (m *memory) deliverLong(call *Call, long *longList) (err error) {
	if call.List == nil {
		err = errBrokenList
		m.parse(long.text, func(v *fastjson.Value) {
			if v != nil {
				err = call.Result(v)
			}
		})
		return err
	}
	broken := false
	err = call.List(bytes.Count(long.text, []byte{'{'}), m.items(long, &broken))
	if broken {
		return errBrokenList
	}
	return err
}

// items yields a long list's items, each valid until the next, and stops at a piece that is broken.
func (m *memory) items(long *longList, broken *bool) iter.Seq[*fastjson.Value] {
	return func(yield func(*fastjson.Value) bool) {
		for i, more := 1, true; i < len(long.cuts) && more; i++ {
			piece := long.text[long.cuts[i-1] : long.cuts[i]+1]
			piece[0], piece[len(piece)-1] = '[', ']'
			m.parse(piece, func(v *fastjson.Value) {
				items := v.GetArray()
				*broken = len(items) == 0
				more = !*broken && !slices.ContainsFunc(items, func(item *fastjson.Value) bool { return !yield(item) })
			})
		}
	}
}
