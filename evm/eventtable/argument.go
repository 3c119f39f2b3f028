package eventtable

import (
	"encoding/hex"
	"encoding/json"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/evm/internal/codec"
)

// writer is the state of one COPY.
type writer struct {
	*bulk.Row
	chain string
	// lossy is set once a string of the current row has been changed to be stored.
	lossy bool
	json  []byte
}

type writeValue func(*writer, codec.Value)

// storage returns the SQL type for an ABI type, and how a value is written to it.
func storage(t *codec.Type) (string, writeValue) {
	switch t.Kind {
	case codec.Uint, codec.Int:
		return numberStorage(t)
	case codec.Bool:
		return "boolean", func(w *writer, v codec.Value) { w.Bool(v.Bool()) }
	case codec.Address, codec.FixedBytes, codec.Bytes:
		return "bytea", func(w *writer, v codec.Value) { w.Bytes(v.Bytes()) }
	case codec.String:
		return "text", func(w *writer, v codec.Value) { w.Text(w.storable(v)) }
	}
	if t.Kind == codec.Tuple || t.Elem.Kind >= codec.Slice {
		appendJSON := jsonAppender(t)
		return "jsonb", func(w *writer, v codec.Value) {
			w.json = w.json[:0]
			appendJSON(w, v)
			w.JSON(w.json)
		}
	}
	element, write := storage(t.Elem)
	return element + "[]", func(w *writer, v codec.Value) {
		n := v.Len()
		w.Array(n)
		for i := range n {
			write(w, v.At(i))
		}
	}
}

func numberStorage(t *codec.Type) (string, writeValue) {
	switch {
	case t.Decimals > 0:
		return "numeric", func(w *writer, v codec.Value) {
			w.Any(pgtype.Numeric{Int: v.BigInt(new(big.Int)), Exp: -int32(t.Decimals), Valid: true})
		}
	case t.Size < 64 || t.Size == 64 && t.Kind == codec.Int:
		return "bigint", func(w *writer, v codec.Value) { w.Int64(int64(v.Uint64())) }
	}
	return "numeric", func(w *writer, v codec.Value) {
		var n uint256.Int
		if v.Uint256(&n); t.Kind == codec.Int {
			w.Int256(&n)
		} else {
			w.Uint256(&n)
		}
	}
}

// storable returns a string with U+FFFD for what PostgreSQL's text cannot hold.
func (w *writer) storable(v codec.Value) string {
	text := string(v.Bytes())
	if utf8.ValidString(text) && strings.IndexByte(text, 0) < 0 {
		return text
	}
	w.lossy = true
	return lossyText(text)
}

func lossyText(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

// jsonAppender writes numbers as strings, since most readers of JSON would round them.
func jsonAppender(t *codec.Type) writeValue {
	switch t.Kind {
	case codec.Uint, codec.Int:
		return func(w *writer, v codec.Value) {
			if w.json = append(w.json, '"'); t.Decimals > 0 {
				w.json = append(w.json, v.Rat(new(big.Rat)).FloatString(t.Decimals)...)
			} else {
				w.json = v.BigInt(new(big.Int)).Append(w.json, 10)
			}
			w.json = append(w.json, '"')
		}
	case codec.Bool:
		return func(w *writer, v codec.Value) { w.json = strconv.AppendBool(w.json, v.Bool()) }
	case codec.Address, codec.FixedBytes, codec.Bytes:
		return func(w *writer, v codec.Value) {
			w.json = append(hex.AppendEncode(append(w.json, `"0x`...), v.Bytes()), '"')
		}
	case codec.String:
		return func(w *writer, v codec.Value) { w.json = append(w.json, quoteJSON(w.storable(v))...) }
	case codec.Tuple:
		return objectAppender(t)
	}
	appendElement := jsonAppender(t.Elem)
	return func(w *writer, v codec.Value) {
		w.json = append(w.json, '[')
		for i := range v.Len() {
			if i > 0 {
				w.json = append(w.json, ',')
			}
			appendElement(w, v.At(i))
		}
		w.json = append(w.json, ']')
	}
}

func objectAppender(t *codec.Type) writeValue {
	prefixes := make([]string, len(t.Fields))
	members := make([]writeValue, len(t.Fields))
	separator := "{"
	for i, key := range jsonKeys(t) {
		prefixes[i], members[i] = separator+string(quoteJSON(key))+":", jsonAppender(t.Fields[i].Type)
		separator = ","
	}
	return func(w *writer, v codec.Value) {
		for i, appendMember := range members {
			w.json = append(w.json, prefixes[i]...)
			appendMember(w, v.At(i))
		}
		w.json = append(w.json, '}')
	}
}

// jsonKeys are a tuple's own names, kept apart.
func jsonKeys(tuple *codec.Type) []string {
	names := make([]string, len(tuple.Fields))
	for i, field := range tuple.Fields {
		names[i] = field.Name
	}
	return distinct(names, nil, lossyText)
}

func quoteJSON(text string) []byte {
	quoted, _ := json.Marshal(text) // a string cannot fail
	return quoted
}

// walk calls visit for a type and for each type in it.
func walk(t *codec.Type, visit func(*codec.Type)) {
	if visit(t); t.Elem != nil {
		walk(t.Elem, visit)
	}
	for _, field := range t.Fields {
		walk(field.Type, visit)
	}
}
