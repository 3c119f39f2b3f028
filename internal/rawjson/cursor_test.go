package rawjson_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/rawjson"
)

// rewrite writes the next value again, entering as many levels of it as there are shapes.
func rewrite(c *rawjson.Cursor, shapes []rawjson.Shape, out *bytes.Buffer) (valid bool) {
	valid, comma := true, ""
	switch {
	case len(shapes) > 0 && c.EnterList():
		for out.WriteString("["); c.Item(); comma = "," {
			out.WriteString(comma)
			valid = rewrite(c, shapes[1:], out) && valid
		}
		out.WriteString("]")
	case len(shapes) > 0 && c.EnterObject():
		out.WriteString("{")
		for i := 0; ; i++ {
			name, ok := c.FieldOf(&shapes[0], i)
			if !ok {
				break
			}
			out.WriteString(comma + `"` + string(name) + `":`)
			valid, comma = rewrite(c, shapes[1:], out) && valid, ","
		}
		out.WriteString("}")
	default:
		return json.Compact(out, c.Value()) == nil
	}
	return valid
}

func tokens(text string) (all []json.Token) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		all = append(all, token)
	}
	return all
}

// With its values checked, a walk accepts what encoding/json does, and reads the same.
func FuzzCursor(f *testing.F) {
	for _, seed := range []string{
		` [{"result" : [{"a":"]},{[[","b":[{},{}]},[]],"id":2},` + "\r\n\t" + `{"id":-3.5e+2,"error":{"a":"\"}\\"}},null] `,
		`{"a\"":["\\","\"]","\\\"[",true]}`, `[[],{},""]`, `"\\"`, `7`, ``, `[`, `{`, `[1,]`, `[,1]`, `[1 2]`, `[1}`, `{"a":1]`, `{"a"}`,
		`{"a":}`, `{1:2}`, `{"a":1,}`, `[[1]`, `["a]`, `["\`, `["\]"]`, `[tru]`, `[]]`, `{} {}`, "[]\x00", `[[] []]`, `[{} 1]`,
		`[{"a":1,"b":2},{"a":3,"b":4},{"b":5,"a":6},{},{"b":7,"a":8,"c":9}]`, `[{"a":1,"b":2},{,"b":2}]`, `[{"a":1},{"a":1"a":2}]`,
		`{"\u0061":1}`, `{"\x":1}`, "{\"a\x00\":1}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for depth := range 4 {
			var got bytes.Buffer
			c := rawjson.New([]byte(text))
			valid := rewrite(&c, make([]rawjson.Shape, depth), &got) && c.Err() == nil
			if require.Equal(t, json.Valid([]byte(text)), valid, "depth %d", depth); valid {
				require.Equal(t, tokens(text), tokens(got.String()))
			}
		}
	})
}
