package evm

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
)

var (
	sampleAddress = `"0x` + strings.Repeat("aa", 20) + `"`
	sampleBlock   = `{"number":"0x1","hash":` + word("11") + `,"parentHash":` + word("22") + `,"timestamp":"0x1","baseFeePerGas":"0x7",` +
		`"withdrawals":[{"index":"0x1","validatorIndex":"0x1","address":` + sampleAddress + `,"amount":"0x1"}],` +
		`"transactions":[{"hash":` + word("33") + `,"from":` + sampleAddress + `,"to":null,"value":"0x1","input":"0x00","nonce":"0x1","type":"0x76"}]}`
	sampleReceipts = `[{"transactionHash":` + word("33") + `,"blockHash":` + word("11") + `,"status":"0x1","gasUsed":"0x1","logs":[]}]`
	sampleTrees    = `[{"txHash":` + word("33") + `,"result":{"type":"CREATE2","from":` + sampleAddress + `,"value":"0x1","calls":[{"type":"CALL","input":"0x00"}]}}]`
	sampleFrames   = `[{"type":"call","blockHash":` + word("11") + `,"transactionHash":` + word("33") + `,"traceAddress":[],` +
		`"action":{"callType":"call","to":` + sampleAddress + `,"value":"0x1"},"result":{"output":"0x"}}]`
)

// FuzzParseBlockData starts from each sample, with each value in turn replaced by each wrong one.
func FuzzParseBlockData(f *testing.F) {
	sample, err := parseBody(fastjson.MustParse(sampleBlock), true)
	require.NoError(f, err)
	parseAll := func(t *testing.T, text string) {
		v, err := fastjson.Parse(text)
		if err != nil {
			return
		}
		if b, err := parseBody(v, true); err == nil && b.header.Extra != nil && json.Valid([]byte(text)) {
			assert.True(t, json.Valid(b.header.Extra))
		}
		_, _ = parseReceipts(v.GetArray(), chainsink.Header{Hash: chainsink.Hash(sample.header.Hash)})
		for _, parse := range []func(*fastjson.Value, body) ([]Trace, error){parseFlatTraces, parseCallTrees} {
			if traces, err := parse(v, sample); err == nil {
				assert.NotEmpty(t, traces, "the transaction has no trace")
			}
		}
	}
	for _, text := range []string{sampleBlock, sampleReceipts, sampleTrees, sampleFrames} {
		for _, at := range regexp.MustCompile(`:("\w*"|null|\[\])`).FindAllStringIndex(text, -1) {
			for _, wrong := range []string{`null`, `"\u0000"`, `-1`, `[null]`, `{}`} {
				f.Add(text[:at[0]+1] + wrong + text[at[1]:])
			}
		}
	}
	f.Fuzz(parseAll)
}

func TestAnOddFieldIsKeptOrRefusedButNeverMisread(t *testing.T) {
	t.Parallel()
	with := func(old, replacement string) (body, error) {
		return parseBody(fastjson.MustParse(strings.Replace(sampleBlock, old, replacement, 1)), true)
	}
	b, err := with(`"nonce":"0x1"`, `"nonce":"0x10000000000000000","a\"b":{"c":[1]}`)
	require.NoError(t, err)
	assert.JSONEq(t, `{"nonce":"0x10000000000000000","a\"b":{"c":[1]}}`, string(b.transactions[0].Extra))
	assert.Equal(t, "18446744073709551616", b.transactions[0].Extra.Uint256("nonce").Dec())
	assert.Nil(t, b.transactions[0].Extra.Uint256("missing"))

	_, err = with(`"value":"0x1"`, `"value":"0x1`+strings.Repeat("0", 64)+`"`)
	assert.ErrorContains(t, err, "transaction whose value")
	_, err = with(`"input":"0x00"`, `"input":"0x0"`)
	assert.ErrorContains(t, err, "transaction whose input")
}
