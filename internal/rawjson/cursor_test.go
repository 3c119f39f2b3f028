package rawjson_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/rawjson"
)

// rewrite writes the next value again, entering as many levels of it as depth says.
func rewrite(c *rawjson.Cursor, depth int, out *bytes.Buffer) (valid bool) {
	valid, comma := true, ""
	switch {
	case depth > 0 && c.EnterList():
		for out.WriteString("["); c.Item(); comma = "," {
			out.WriteString(comma)
			valid = rewrite(c, depth-1, out) && valid
		}
		out.WriteString("]")
	case depth > 0 && c.EnterObject():
		out.WriteString("{")
		for name, ok := c.Field(); ok; name, ok = c.Field() {
			quoted := `"` + string(name) + `"`
			out.WriteString(comma + quoted + ":")
			valid, comma = rewrite(c, depth-1, out) && json.Valid([]byte(quoted)) && valid, ","
		}
		out.WriteString("}")
	default:
		return json.Compact(out, c.Value()) == nil
	}
	return valid
}

// With its values checked, a walk accepts what encoding/json does, and reads the same.
func FuzzCursor(f *testing.F) {
	for _, seed := range []string{
		` [{"result" : [{"a":"]},{[[","b":[{},{}]},[]],"id":2},` + "\r\n\t" + `{"id":-3.5e+2,"error":{"a":"\"}\\"}},null] `,
		`{"a\"":["\\","\"]","\\\"[",true]}`, `[[],{},""]`, `"\\"`, `7`, ``, `[`, `{`, `[1,]`, `[,1]`, `[1 2]`, `[1}`, `{"a":1]`, `{"a"}`,
		`{"a":}`, `{1:2}`, `{"a":1,}`, `[[1]`, `["a]`, `["\`, `["\]"]`, `[tru]`, `[]]`, `{} {}`, "[]\x00", `[[] []]`, `[{} 1]`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var want bytes.Buffer
		wantErr := json.Compact(&want, []byte(text))
		for depth := range 4 {
			var got bytes.Buffer
			c := rawjson.New([]byte(text))
			valid := rewrite(&c, depth, &got) && c.Err() == nil
			if require.Equal(t, wantErr == nil, valid, "depth %d", depth); valid {
				require.Equal(t, want.String(), got.String())
			}
		}
	})
}
