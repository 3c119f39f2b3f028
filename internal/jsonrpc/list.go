package jsonrpc

import (
	"bytes"
	"errors"
	"iter"
	"slices"

	"github.com/valyala/fastjson"
)

// fastjson builds a tree of a whole text, which takes several times its size. So the long lists in
// a reply are cut out of it, and parsed a piece at a time. Cutting only counts brackets and commas:
// every byte still goes through the parser.

// pieceBytes keeps a piece's tree within a core's cache.
const pieceBytes = 32 << 10

// longList is a result that was cut out of a reply.
type longList struct {
	text  []byte
	count int
	// cuts are the places in text of its brackets, and of the commas between its pieces.
	cuts []int
}

// cutLists returns a reply with its long results emptied, and those by the position of their response.
func cutLists(reply []byte) (rest []byte, lists map[int]*longList) {
	resultDepth := 1
	if bytes.HasPrefix(bytes.TrimLeft(reply, " \t\r\n"), []byte("[")) {
		resultDepth = 2
	}
	lists = map[int]*longList{}
	var list *longList
	var lastString []byte
	var depth, response, start, copied int
	for i := 0; i < len(reply); i++ {
		switch reply[i] {
		case '"':
			end := endOfString(reply, i)
			lastString, i = reply[i+1:end], end
		case '[', '{':
			if depth == resultDepth && reply[i] == '[' && string(lastString) == "result" && lists[response] == nil {
				list, start = &longList{count: 1, cuts: []int{0}}, i
			}
			depth++
		case ',':
			if list != nil && depth == resultDepth+1 {
				if list.count++; i-start-list.cuts[len(list.cuts)-1] >= pieceBytes {
					list.cuts = append(list.cuts, i-start)
				}
			} else if depth == resultDepth-1 {
				response++
			}
		case ']', '}':
			if depth--; list == nil || depth != resultDepth {
				continue
			}
			if len(list.cuts) > 1 && reply[i] == ']' {
				list.text, list.cuts = reply[start:i+1], append(list.cuts, i-start)
				lists[response], rest, copied = list, append(rest, reply[copied:start+1]...), i
			}
			list = nil
		}
	}
	if len(lists) == 0 {
		return reply, nil
	}
	return append(rest, reply[copied:]...), lists
}

// endOfString returns the place of the quote that closes the one at open, or the end of the text.
func endOfString(text []byte, open int) int {
	for i := open + 1; ; i++ {
		n := bytes.IndexByte(text[i:], '"')
		if n < 0 {
			return len(text)
		}
		i += n
		escapes := 0
		for text[i-1-escapes] == '\\' {
			escapes++
		}
		if escapes%2 == 0 {
			return i
		}
	}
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
	err = call.List(long.count, m.items(long, &broken))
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
				// An empty piece is what follows a stray comma.
				items := v.GetArray()
				*broken = len(items) == 0
				more = !*broken && !slices.ContainsFunc(items, func(item *fastjson.Value) bool { return !yield(item) })
			})
		}
	}
}
