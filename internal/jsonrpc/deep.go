package jsonrpc

import (
	"bytes"
	"encoding/json"

	"github.com/valyala/fastjson"
)

// parseDeep returns the value of a text that fastjson refused, or nil if it is not JSON. fastjson
// stops at a depth of 300, and a tree of 1,024 calls has over 2,000. encoding/json stops at 10,000.
func parseDeep(text []byte) *fastjson.Value {
	if !json.Valid(text) {
		return nil
	}
	tokens := json.NewDecoder(bytes.NewReader(text))
	tokens.UseNumber()
	return nextValue(tokens, new(fastjson.Arena))
}

// nextValue reads valid JSON, so no token fails.
func nextValue(tokens *json.Decoder, arena *fastjson.Arena) *fastjson.Value {
	token, _ := tokens.Token()
	switch token := token.(type) {
	case string:
		return arena.NewString(token)
	case json.Number:
		return arena.NewNumberString(string(token))
	case bool:
		if token {
			return arena.NewTrue()
		}
		return arena.NewFalse()
	case json.Delim:
		var v *fastjson.Value
		if token == '[' {
			v = arena.NewArray()
			for i := 0; tokens.More(); i++ {
				v.SetArrayItem(i, nextValue(tokens, arena))
			}
		} else {
			v = arena.NewObject()
			for tokens.More() {
				key, _ := tokens.Token()
				v.Set(key.(string), nextValue(tokens, arena))
			}
		}
		_, _ = tokens.Token() // the closing bracket
		return v
	}
	return arena.NewNull()
}
