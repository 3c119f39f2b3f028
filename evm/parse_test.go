package evm

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/core/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fastjson"
)

func word(b string) string { return `"0x` + strings.Repeat(b, 32) + `"` }

var sampleLog = `{"address":"0x00000000000000000000000000000000000000Aa","topics":[` + word("dd") + `,` + word("01") + `,` + word("02") +
	`],"data":` + word("0f") + `,"blockNumber":"0x10","transactionHash":` + word("e1") + `,"transactionIndex":"0x2","blockHash":` + word("b1") +
	`,"blockTimestamp":"0x65920080","logIndex":"0x3","removed":false}`

// withField returns a list of the sample log with one field replaced, or removed by "".
func withField(field, value string) []byte {
	log := fastjson.MustParse(sampleLog)
	if log.Del(field); value != "" {
		log.Set(field, fastjson.MustParse(value))
	}
	return []byte("[" + log.String() + "]")
}

func TestParseLogsIsLenient(t *testing.T) {
	t.Parallel()
	for _, tc := range [][2]string{
		{"blockNumber", `"0x0010"`}, {"blockNumber", `16`}, {"blockTimestamp", `"soon"`}, {"blockTimestamp", ``},
		{"transactionHash", `null`}, {"transactionHash", ``}, {"transactionIndex", `null`}, {"data", `""`}, {"data", `"0x"`},
		{"topics", `null`}, {"topics", `[]`}, {"removed", ``}, {"l1BatchNumber", `{"a":[1]}`}, {"logIndex", `"0xffffffffffffffff"`},
	} {
		logs, err := parseLogs(withField(tc[0], tc[1]))
		require.NoError(t, err, tc)
		require.Len(t, logs, 1)
		assert.EqualValues(t, 16, logs[0].BlockNumber)
	}
	logs, err := parseLogs(withField("removed", "true"))
	require.NoError(t, err)
	assert.Empty(t, logs)
}

func TestParseLogsNamesWhatIsMalformed(t *testing.T) {
	t.Parallel()
	for _, tc := range [][2]string{
		{"address", ``}, {"address", `"0x01"`}, {"blockHash", `null`}, {"blockHash", word("00")}, {"blockHash", word("0g")},
		{"blockNumber", `"16"`}, {"blockNumber", `-1`}, {"logIndex", `"0x"`}, {"logIndex", `"0x10000000000000000"`}, {"logIndex", `"0x1g"`},
		{"data", `"0x1"`}, {"data", ``}, {"topics", `["0x01"]`}, {"topics", `7`}, {"topics", ``}, {"transactionHash", `"0x"`},
	} {
		_, err := parseLogs(withField(tc[0], tc[1]))
		assert.ErrorContains(t, err, "whose "+tc[0]+" is", tc)
	}
}

func TestDecodeHexAgreesWithTheStandardLibrary(t *testing.T) {
	t.Parallel()
	for position := range 18 {
		for c := range 256 {
			digits := []byte("09afAF1b2C3d4E5678")
			digits[position] = byte(c)
			want, err := hex.DecodeString(string(digits))
			got := make([]byte, 9)
			if ok := decodeHex(got, digits); ok != (err == nil) || ok && !bytes.Equal(want, got) {
				require.Failf(t, "decoded wrongly", "%q", digits)
			}
		}
	}
}

// A log that is accepted must survive a round trip through go-ethereum's encoding.
func FuzzParseReply(f *testing.F) {
	f.Add("[" + sampleLog + "]")
	f.Add(`[{"logs":[` + sampleLog + `]},null]`)
	f.Add(`{"number":"0x1","hash":` + word("01") + `,"parentHash":` + word("02") + `,"timestamp":5,"transactions":[]}`)
	f.Fuzz(func(t *testing.T, reply string) {
		if v, err := fastjson.Parse(reply); err == nil {
			if h, err := parseHeader(v); err == nil {
				require.True(t, h.found())
			}
			_, _, _ = parseReceiptLogs(v)
		}
		logs, err := parseLogs([]byte(reply))
		if err != nil {
			return
		}
		for _, log := range logs {
			text, err := json.Marshal([]types.Log{log.Geth()})
			require.NoError(t, err)
			again, err := parseLogs(text)
			require.NoError(t, err)
			require.Equal(t, []Log{log}, again)
		}
	})
}

func TestParseLogsAgreesWithGeth(t *testing.T) {
	t.Parallel()
	var want types.Log
	require.NoError(t, json.Unmarshal([]byte(sampleLog), &want))
	var indented bytes.Buffer
	require.NoError(t, json.Indent(&indented, []byte(sampleLog), "\r", "\t "))
	logs, err := parseLogs([]byte("[" + sampleLog + " , " + indented.String() + `,{"note":"\"}],{\\",` + sampleLog[1:] + "]"))
	require.NoError(t, err)
	require.Len(t, logs, 3)
	for _, log := range logs {
		assert.Equal(t, want, log.Geth())
	}
}

func TestParseLogsRefusesAListThatIsCutShort(t *testing.T) {
	t.Parallel()
	list := []byte("[" + sampleLog + "," + sampleLog + "]")
	for end := range list {
		_, err := parseLogs(list[:end])
		require.Error(t, err, "%s", list[:end])
	}
}

func TestParseLogsReadsEscapes(t *testing.T) {
	t.Parallel()
	list := "[" + sampleLog + "," + sampleLog + "]"
	want, err := parseLogs([]byte(list))
	require.NoError(t, err)
	for plain, escaped := range map[string]string{`"0x`: `"\u0030x`, `"t`: `"\u0074`, `Timestamp`: `\u0054imestamp`} {
		got, err := parseLogs([]byte(strings.ReplaceAll(list, plain, escaped)))
		require.NoError(t, err, escaped)
		assert.Equal(t, want, got, escaped)
	}
}

func TestParseLogsRefusesDamage(t *testing.T) {
	t.Parallel()
	log := `{"note":"text",` + sampleLog[1:]
	list := "[" + log + "," + log + "]"
	_, err := parseLogs([]byte(strings.Replace(list, "},{", ",", 1)))
	require.Error(t, err, "two logs that have run together")

	for _, size := range []int{1, len(log) + 1} {
		for at := range len(list) - size {
			damaged := []byte(list)
			clear(damaged[at : at+size])
			_, err := parseLogs(damaged)
			require.Error(t, err, "%q", damaged)
		}
	}
}

func BenchmarkParseLogs(b *testing.B) {
	const count = 5000
	items := make([]string, count)
	for i := range items {
		items[i] = strings.Replace(sampleLog, `"0x3"`, fmt.Sprintf(`"%#x"`, i), 1)
	}
	reply := []byte("[" + strings.Join(items, ",") + "]")
	b.SetBytes(int64(len(reply)))
	b.ReportAllocs()
	for b.Loop() {
		logs, err := parseLogs(reply)
		require.NoError(b, err)
		require.Len(b, joinLogs(logs), count)
	}
	b.ReportMetric(float64(b.N*count)/b.Elapsed().Seconds(), "logs/s")
}
