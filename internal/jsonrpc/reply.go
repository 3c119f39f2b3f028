package jsonrpc

import (
	"bytes"

	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink/internal/rawjson"
)

// An answer is the text of one response's fields. Each is nil if it is absent. Results are parsed
// one at a time, so that a batch never has a tree of all of them.
type answer struct{ id, result, failure []byte }

// splitReply returns the responses of a reply, and none if it is not JSON.
func splitReply(reply []byte) (answers []answer) {
	c := rawjson.New(bytes.TrimPrefix(reply, []byte("\uFEFF")))
	if c.EnterList() {
		for c.Item() {
			answers = append(answers, readAnswer(&c))
		}
	} else {
		answers = append(answers, readAnswer(&c))
	}
	if c.Err() != nil {
		return nil
	}
	return answers
}

func readAnswer(c *rawjson.Cursor) (a answer) {
	start := *c
	if !c.EnterObject() {
		c.Value()
		return a
	}
	hasMessage := false
	for name, ok := c.Field(); ok; name, ok = c.Field() {
		switch value := c.Value(); string(name) {
		case "id":
			a.id = rawjson.Plain(value)
		case "result":
			a.result = value
		case "error":
			a.failure = value
		case "message":
			hasMessage = true
		default:
			c.Check(value)
		}
	}
	if hasMessage && a.result == nil && a.failure == nil { // Some gateways send the error bare.
		a.failure = start.Value()
	}
	if bytes.Equal(a.failure, []byte("null")) {
		a.failure = nil
	}
	return a
}

// deliver gives a call its result.
func (m *memory) deliver(call *Call, result []byte) error {
	if call.Text != nil {
		return call.Text(result)
	}
	return m.parse(result, call.Result)
}

// parse calls use with the text's value, which is valid only during that call.
func (m *memory) parse(text []byte, use func(*fastjson.Value) error) error {
	pool := &m.small.parsers
	if len(text) > smallReply {
		pool = &m.large.parsers
	}
	parser, _ := pool.Get().(*fastjson.Parser)
	if parser == nil {
		parser = new(fastjson.Parser)
	}
	defer pool.Put(parser)
	v, err := parser.ParseBytes(text)
	if err != nil {
		if v = parseDeep(text); v == nil {
			return rawjson.ErrBroken
		}
	}
	return use(v)
}
