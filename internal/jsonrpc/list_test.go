package jsonrpc

import (
	"encoding/json"
	"iter"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valyala/fastjson"
)

// FuzzCutLists checks that a reply which was cut up reads as it does whole. Each @ stands for
// enough items to make a list long.
func FuzzCutLists(f *testing.F) {
	for _, seed := range []string{
		`{"id":1,"result":[@1]}`,
		` [{"result" : [@{"result":[@2]}],"id":2},{"id":3,"result":{"a":[@1]}},{"error":[@1],"result":[@""]}]`, `{"result":[@"\"]"]}`,
		`{"a":"result:[","b":"result","c":[@1],"result":[]}`,
		`{"result":[@]}`, `{"result":[@1}}`, `{"result":[@1`, `{"result":[@tru,@1]}`, `[1,{"result":[@"`,
	} {
		f.Add(seed)
	}
	const item = `{"a":"]},{[[","b":[{},{}]},{"c":[1]},`
	_, lists := cutLists([]byte(`{"result":[` + strings.Repeat(item, 4*pieceBytes/len(item)) + `1]}`))
	require.GreaterOrEqual(f, len(lists[0].cuts), 5)

	f.Fuzz(func(t *testing.T, pattern string) {
		text := strings.Replace(pattern, "@", strings.Repeat(item, 2*pieceBytes/len(item)), 4)
		whole, wholeErr := fastjson.Parse(text)
		rest, lists := cutLists([]byte(text))
		reply, err := fastjson.ParseBytes(rest)
		for i, long := range lists {
			if err != nil {
				break
			}
			var items []string
			err = newMemory().deliver(&Call{List: func(_ int, all iter.Seq[*fastjson.Value]) error {
				for item := range all {
					items = append(items, item.String())
				}
				return nil
			}}, nil, long)
			response := reply
			if responses := reply.GetArray(); responses != nil {
				response = responses[i]
			}
			if err == nil {
				response.Set("result", fastjson.MustParse("["+strings.Join(items, ",")+"]"))
			}
		}
		if json.Valid([]byte(text)) && wholeErr == nil {
			require.NoError(t, err)
			require.Equal(t, whole.String(), reply.String())
		} else if wholeErr != nil && !json.Valid([]byte(text)) {
			require.Error(t, err)
		}
	})
}
