package codec

import (
	"bytes"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func words(values ...int) (data []byte) {
	for _, v := range values {
		data = append(data, common.BigToHash(big.NewInt(int64(v))).Bytes()...)
	}
	return data
}

func drawType(t *rapid.T, depth int) string {
	switch kind := rapid.IntRange(0, 4+min(3, 3*(3-depth))).Draw(t, "kind"); kind {
	case 0, 1:
		return fmt.Sprint([]string{"uint", "int"}[kind], 8*rapid.IntRange(1, 32).Draw(t, "bytes"))
	case 2:
		return fmt.Sprint("bytes", rapid.IntRange(1, 32).Draw(t, "bytes"))
	case 3, 4:
		return rapid.SampledFrom([]string{"bool", "address", "string", "bytes", "function"}).Draw(t, "name")
	case 5:
		return drawType(t, depth+1) + "[]"
	case 6:
		return fmt.Sprintf("%s[%d]", drawType(t, depth+1), rapid.IntRange(1, 3).Draw(t, "length"))
	}
	return drawList(t, depth+1)
}

func drawList(t *rapid.T, depth int) string {
	members := make([]string, rapid.IntRange(1, 4).Draw(t, "members"))
	for i := range members {
		members[i] = fmt.Sprintf("%s m%d", drawType(t, depth), i)
	}
	return "(" + strings.Join(members, ", ") + ")"
}

// drawValue fills a value of the Go type that go-ethereum has for the ABI type.
func drawValue(t *rapid.T, of abi.Type, v reflect.Value) {
	draw := func(least, most int) []byte { return rapid.SliceOfN(rapid.Byte(), least, most).Draw(t, "bytes") }
	switch of.T {
	case abi.UintTy, abi.IntTy:
		n := new(big.Int).SetBytes(draw(of.Size/8, of.Size/8))
		if of.T == abi.IntTy {
			n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(of.Size-1)))
		}
		switch {
		case v.CanUint():
			v.SetUint(n.Uint64())
		case v.CanInt():
			v.SetInt(n.Int64())
		default:
			v.Set(reflect.ValueOf(n))
		}
	case abi.BoolTy:
		v.SetBool(rapid.Bool().Draw(t, "bool"))
	case abi.StringTy:
		v.SetString(string(draw(0, 70)))
	case abi.BytesTy:
		v.SetBytes(append([]byte{}, draw(0, 70)...))
	case abi.SliceTy, abi.ArrayTy:
		if of.T == abi.SliceTy {
			n := rapid.IntRange(0, 3).Draw(t, "length")
			v.Set(reflect.MakeSlice(v.Type(), n, n))
		}
		for i := range v.Len() {
			drawValue(t, *of.Elem, v.Index(i))
		}
	case abi.TupleTy:
		for i, member := range of.TupleElems {
			drawValue(t, *member, v.Field(i))
		}
	default:
		copy(v.Bytes(), draw(v.Len(), v.Len()))
	}
}

// decodeLikeGeth returns a tuple's members in go-ethereum's Go types.
func decodeLikeGeth(t require.TestingT, tuple Value, arguments abi.Arguments) (values []any) {
	for i, argument := range arguments {
		target := reflect.New(argument.Type.GetType()).Elem()
		set, err := bind(tuple.Type.Fields[i].Type, target.Type())
		require.NoError(t, err)
		set(target, tuple.At(i))
		values = append(values, target.Interface())
	}
	return values
}

// requireSame compares in print, because a big.Int has several forms of zero.
func requireSame(t require.TestingT, want, got []any) {
	require.Equal(t, fmt.Sprint(want), fmt.Sprint(got))
}

func TestReadsWhatGethPacks(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		signature := "f" + drawList(t, 0)
		function, err := ParseFunction(signature)
		require.NoError(t, err)
		require.Equal(t, signature, function.String())
		event, err := ParseEvent(signature)
		require.NoError(t, err)
		arguments, err := Arguments(function.Inputs)
		require.NoError(t, err)
		require.Equal(t, abi.NewEvent("f", "f", false, arguments).ID, event.ID)

		var values []any
		for _, argument := range arguments {
			value := reflect.New(argument.Type.GetType()).Elem()
			drawValue(t, argument.Type, value)
			values = append(values, value.Interface())
		}
		data, err := arguments.Pack(values...)
		require.NoError(t, err)
		require.NoError(t, event.Check([]common.Hash{event.ID}, data))
		require.Error(t, event.Check([]common.Hash{event.ID}, data[:len(data)-wordSize]))
		tuple, err := function.Input(slices.Concat(event.ID[:4], data, []byte("a referral code")))
		require.NoError(t, err)
		requireSame(t, values, decodeLikeGeth(t, tuple, arguments))
	})
}

func TestOtherLayoutsAreRefused(t *testing.T) {
	t.Parallel()
	minus1 := common.MaxHash.Bytes()
	for _, c := range []struct {
		types string
		data  []byte
		want  string
	}{
		{"uint256", words(1, 2), "64 bytes of data, not 32"},
		{"", words(1), "32 bytes of data, not 0"},
		{"uint256 indexed", nil, "1 topics, not 2"},
		{"address", minus1, "out of range for address"},
		{"bool", words(2), "out of range for bool"},
		{"bool", words(257), "out of range for bool"},
		{"uint8", words(256), "out of range for uint8"},
		{"uint248", minus1, "out of range for uint248"},
		{"int8", words(128), "out of range for int8"},
		{"int8", append(minus1[:31:31], 0x7f), "out of range for int8"},
		{"bytes31", words(1), "out of range for bytes31"},
		{"(bool ok, uint8 n)[] list", words(32, 2, 1, 1, 1, 256), "list: element 1: n: "},
		{"string", nil, "cut off"},
		{"string", words(0), "points into what came before"},
		{"string", words(32, 33, 0), "cut off"},
		{"string", minus1, "reaches past"},
		{"bytes", append(words(32), minus1...), "reaches past"},
		{"uint256[]", words(32, 1<<30), "reaches past"},
		{"string, uint256", words(32, 0), "points into what came before"},
		{"string[]", words(32, 2, 32, 0), "points into what came before"},
		{"uint256[400000][]", words(32, 1), "reaches past"},
	} {
		event, err := ParseEvent("E(" + c.types + ")")
		require.NoError(t, err)
		assert.ErrorContains(t, event.Check([]common.Hash{event.ID}, c.data), c.want, c.types)
	}
}

func TestPaddingAfterBytesDoesNotMatter(t *testing.T) {
	t.Parallel()
	event, err := ParseEvent("E(string) anonymous")
	require.NoError(t, err)
	for _, padding := range [][]byte{nil, bytes.Repeat([]byte{1}, 29), make([]byte, 93)} {
		data := slices.Concat(words(32, 3), []byte("abc"), padding)
		require.NoError(t, event.Check(nil, data))
		assert.Equal(t, "abc", string(event.Value(0, nil, data).Bytes()))
	}
}

func TestAssemblyMayOrderAndShareValues(t *testing.T) {
	t.Parallel()
	event, err := ParseEvent("E(uint256[] ids, uint256[] amounts) anonymous")
	require.NoError(t, err)
	for want, data := range map[[2]uint64][]byte{
		{8, 7}: words(128, 64, 1, 7, 1, 8),
		{7, 7}: words(64, 64, 1, 7),
	} {
		require.NoError(t, event.Check(nil, data))
		assert.Equal(t, want, [2]uint64{event.Value(0, nil, data).At(0).Uint64(), event.Value(1, nil, data).At(0).Uint64()})
	}
}

// pointers returns a list of n offsets to what follows it.
func pointers(n int) []byte { return append(words(n), bytes.Repeat(words(n*wordSize), n)...) }

func TestManyPointersToOneValue(t *testing.T) {
	t.Parallel()
	blob := append(words(1<<16), make([]byte, 1<<16)...)
	for types, data := range map[string][]byte{
		"bytes[]":             slices.Concat(words(32), pointers(2000), blob),
		"uint8[][][][][][][]": slices.Concat(words(32), bytes.Repeat(pointers(1000), 6), words(0)), // 10¹⁸ lists
	} {
		function, err := ParseFunction("f() returns (" + types + ")")
		require.NoError(t, err)
		_, err = function.Output(data)
		assert.ErrorIs(t, err, errInflated)
		event, err := ParseEvent("E(" + types + ") anonymous")
		require.NoError(t, err)
		assert.ErrorIs(t, event.Check(nil, data), errInflated)
	}

	function, err := ParseFunction("f() returns (bytes[])")
	require.NoError(t, err)
	tuple, err := function.Output(slices.Concat(words(32), pointers(3), blob))
	require.NoError(t, err, "hand-packed data may share a value")
	assert.Len(t, tuple.At(0).At(2).Bytes(), 1<<16)
}

func TestSignatures(t *testing.T) {
	t.Parallel()
	for given, want := range map[string]string{
		"event E();": "E()",
		" event\n\tE ( uint  indexed a ,int\u00a0b )":      "E(uint256 indexed a, int256 b)",
		"E(tuple(byte x, (bool)[2] y)[] indexed z)":        "E((bytes1 x, (bool)[2] y)[] indexed z)",
		"event(address payable to, fixed, ufixed8x1[3][])": "event(address to, fixed128x18, ufixed8x1[3][])",
		`"a b"(bool "x\"; --", bool "indexed") anonymous`:  `"a b"(bool "x\"; --", bool "indexed") anonymous`,
	} {
		event, err := ParseEvent(given)
		require.NoError(t, err, given)
		assert.Equal(t, want, event.String())
	}
	function, err := ParseFunction("function f(bytes calldata b) external view returns (string memory, uint n)")
	require.NoError(t, err)
	assert.Equal(t, "f(bytes b) returns (string, uint256 n)", function.String())

	for given, want := range map[string]string{
		"":                      "expected a name at the end",
		"Transfer":              `expected "(" at the end`,
		"E(uint a uint b)":      `expected ")" at "uint b)"`,
		"E(uint a,)":            "expected a type",
		"E(address a indexed)":  `expected ")" at "indexed)"`,
		"E() extra":             "expected the end",
		"E(IERC20 token)":       `argument "token": "IERC20" is not an ABI type`,
		"E(uint7)":              "not an ABI type",
		"E(bytes33)":            "not an ABI type",
		"E(uint[0])":            "not an array's length",
		"E(())":                 "no components",
		"E(uint[99999][99999])": "larger than 16 MiB",
		"E(bool indexed, bool indexed, bool indexed, bool indexed)": "need 5 topics",
		"E" + strings.Repeat("(", 1e6):                              "nested more than 32 deep",
		"E(uint" + strings.Repeat("[]", 1e6) + ")":                  "nested more than 32 deep",
	} {
		_, err := ParseEvent(given)
		assert.ErrorContains(t, err, want)
	}
}

func TestParseKey(t *testing.T) {
	t.Parallel()
	for given, want := range map[string]string{
		"uint8 255": "ff", "uint8 010": "0a", "uint16 0xFf": "ff", "bool true": "01", "ufixed16x2 1.5": "96",
		"int8 -1": strings.Repeat("ff", 32), "bytes2 0xAB01": "ab01" + strings.Repeat("00", 30),
		"uint8 256": "", "uint256 -1": "", "int8 128": "", "uint256 1.5": "", "uint256 1e3": "", "bool 1": "", "bytes2 0xab": "",
		"int256 0x8" + strings.Repeat("0", 63): "", "uint256 " + strings.Repeat("9", 79): "", "bytes 0xa": "",
	} {
		name, text, _ := strings.Cut(given, " ")
		of, err := newElementary(name)
		require.NoError(t, err)
		if key, err := ParseKey(of, text); want == "" {
			assert.Error(t, err, given)
		} else if assert.NoError(t, err, given) {
			assert.Equal(t, common.HexToHash(want), key, given)
		}
	}
}

// size adds up the bytes that reading all of a value touches.
func size(v Value) (n int) {
	switch {
	case v.Type.IsWord():
		return wordSize
	case v.Type.Kind < Slice:
		return wordSize + len(v.Bytes())
	case v.Type.Kind == Slice:
		n = wordSize
	}
	for i := range v.Len() {
		n += size(v.At(i))
	}
	return n
}

func FuzzData(f *testing.F) {
	var functions []*Function
	for i, types := range []string{"bytes[]", "uint8[][][]", "(string a, int24[2] b)[]", "string[2], bool", "address, (bytes a, bytes3[] b)[2][]"} {
		function, err := ParseFunction("f() returns (" + types + ")")
		require.NoError(f, err)
		functions = append(functions, function)
		f.Add(uint8(i), slices.Concat(words(32), pointers(2), words(1, 32, 0)))
		f.Add(uint8(i), words(64, 0, 64, 96, 0, 1, 0))
		f.Add(uint8(i), words(32, 1, 32, 96, 1, 2, 0))
	}
	f.Fuzz(func(t *testing.T, choice uint8, data []byte) {
		function := functions[int(choice)%len(functions)]
		data = slices.Clip(data)
		tuple, err := function.Output(data)
		if checkLog(function.Outputs, data) == nil {
			require.NoError(t, err)
		}
		if err != nil {
			return
		}
		require.LessOrEqual(t, size(tuple), maxInflation*len(data))
		arguments, err := Arguments(function.Outputs)
		require.NoError(t, err)
		want, err := arguments.Unpack(data)
		require.NoError(t, err)
		requireSame(t, want, decodeLikeGeth(t, tuple, arguments))
	})
}

func FuzzSignature(f *testing.F) {
	f.Add(`event E(uint indexed a, tuple(string[2] "b c", (bool))[] d) anonymous;`)
	f.Add("function f(bytes calldata) view returns (fixed8x2)")
	f.Fuzz(func(t *testing.T, signature string) {
		if event, err := ParseEvent(signature); err == nil {
			again, err := ParseEvent(event.String())
			require.NoError(t, err)
			require.Equal(t, event, again)
		}
		if function, err := ParseFunction(signature); err == nil {
			again, err := ParseFunction(function.String())
			require.NoError(t, err)
			require.Equal(t, function, again)
		}
	})
}
