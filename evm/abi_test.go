package evm_test

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/internal/codec"
	"github.com/chainsink/chainsink/internal/devchain"
	"github.com/chainsink/chainsink/internal/shareddata"
)

func parseABI(t *testing.T, text string) *evm.ABI {
	t.Helper()
	contract, err := evm.ParseABI([]byte(text))
	require.NoError(t, err)
	return contract
}

func TestRealABIFiles(t *testing.T) {
	t.Parallel()
	for name, events := range map[string]int{
		"abi/files/bare-array/BalancerV2Vault.json":           12,
		"abi/files/bare-array/EventWithStruct.json":           1,
		"abi/files/bare-array/GaugeController.json":           7,
		"abi/files/bare-array/GnosisSafe.json":                12,
		"abi/files/bare-array/NamelessParams.json":            9,
		"abi/files/bare-array/Seaport.json":                   5,
		"abi/files/bare-array/UniswapV2Factory.json":          1,
		"abi/files/etherscan/get_contract_response_json.json": 3,
		"abi/files/foundry/seaport_1_0.json":                  4,
		"abi/files/hardhat/hardhat_artifact.json":             2,
		"filecoin/FilecoinWarmStorageService.abi.json":        22,
		"filecoin/PDPVerifier.abi.json":                       16,
	} {
		contract, err := evm.LoadABI(shareddata.Path(t, name))
		require.NoError(t, err)
		signatures, err := contract.Events()
		require.NoError(t, err)
		assert.Len(t, signatures, events, name)

		// go-ethereum must be handed the array, and refuses members that have no name.
		data := shareddata.Read(t, name)
		var wrapper struct {
			ABI    json.RawMessage
			Result []struct{ ABI string }
		}
		if json.Unmarshal(data, &wrapper) == nil {
			if data = wrapper.ABI; data == nil {
				data = []byte(wrapper.Result[0].ABI)
			}
		}
		geth, err := abi.JSON(bytes.NewReader(data))
		if filepath.Base(name) == "NamelessParams.json" {
			assert.Contains(t, signatures[3], "(uint128, uint64, uint40)[] segments")
			continue
		}
		require.NoError(t, err)
		for _, signature := range signatures {
			event, err := codec.ParseEvent(signature)
			require.NoError(t, err)
			want, err := geth.EventByID(event.ID)
			require.NoError(t, err)
			for i, input := range want.Inputs {
				assert.Equal(t, []any{input.Name, input.Indexed}, []any{event.Args[i].Name, event.Args[i].Indexed})
			}
		}
		for _, method := range geth.Methods {
			signature, err := contract.Function(method.Sig)
			require.NoError(t, err)
			decoder, err := evm.NewInputDecoder[struct{}](signature)
			require.NoError(t, err)
			assert.Equal(t, [4]byte(method.ID), decoder.Selector())
		}
	}
	_, err := evm.LoadABI(shareddata.Path(t, "abi/files/etherscan/get_contract_response_not_verified.json"))
	assert.ErrorContains(t, err, "Contract source code not verified")
}

func TestABIAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	bare := devchain.TokenABI
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(bare + "\r\n")
	require.NoError(t, err)
	want := []string{
		"Approval(address indexed owner, address indexed spender, uint256 value)",
		"Transfer(address indexed from, address indexed to, uint256 value)",
	}
	for name, text := range map[string]string{
		"BOM and CRLF":  "\uFEFF" + strings.ReplaceAll(bare, ",", ",\r\n"),
		"UTF-16":        utf16,
		"artifact":      `{"abi":` + bare + `,"bytecode":{}}`,
		"metadata":      `{"output":{"abi":` + bare + `}}`,
		"getabi":        `{"status":"1","result":` + strconv.Quote(bare) + `}`,
		"getsourcecode": `{"status":"1","result":[{"ABI":` + strconv.Quote(bare) + `}]}`,
		"merged":        strings.TrimSuffix(bare, "]") + "," + bare[1:],
		"a library's":   `[{"type":"function","name":"f","inputs":[{"type":"Set storage"}]},` + bare[1:],
		"signatures":    `["constructor(uint supply)", "event ` + want[0] + `", "function f()", "event ` + want[1] + `"]`,
	} {
		events, err := parseABI(t, text).Events()
		require.NoError(t, err)
		assert.Equal(t, want, events, name)
	}

	for text, want := range map[string]string{
		" \n":                              "is empty",
		"[]":                               "no entries",
		"<!DOCTYPE html>":                  `starts with "<!DOCTYPE html>"`,
		"[\n{},\n]":                        "invalid JSON on line 3",
		bare[:100]:                         "unexpected end of JSON",
		`{"bytecode":"0x"}`:                `no "abi"`,
		`{"contracts":{}}`:                 "several contracts",
		`{"result":"Invalid API Key"}`:     `it says "Invalid API Key"`,
		`[1]`:                              "entry 1 of the ABI: it cannot be a JSON number",
		`[{"type":"evnet"}]`:               `"evnet" is not a type of entry`,
		`[{"type":"event"}]`:               `no "name"`,
		`[{"name":"E","anonymous":false}]`: `"E" has no "type"`,
		`[{"type":"event","name":"E ","inputs":[]}]`:                           "stray space",
		`[{"type":"event","name":"E"}]`:                                        `no "inputs"`,
		`[{"type":"event","name":"E","inputs":[{"name":"a","type":"uint9"}]}]`: `event "E": argument "a": "uint9" is not`,
		`[{"type":"event","name":"E","inputs":[{"indexed":"yes"}]}]`:           "inputs.indexed cannot be a JSON string",
	} {
		_, err := evm.ParseABI([]byte(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestOverloadsAreNamedByTheirTypes(t *testing.T) {
	t.Parallel()
	contract := parseABI(t, `["event E(uint a)", "event E(bool indexed a)", "function f(uint a)", "function f(bool a) returns (uint)"]`)
	events, err := contract.Events("E")
	require.NoError(t, err)
	assert.Len(t, events, 2)
	assert.ErrorContains(t, evm.EventsOf[struct{}](evm.EventFilter{ABI: contract, Event: "E"}).Err, `"E" is overloaded`)
	assert.NoError(t, evm.EventsOf[struct{ A bool }](evm.EventFilter{ABI: contract, Event: "E(bool)"}).Err)
	_, err = contract.Function("f")
	assert.ErrorContains(t, err, `"f" is overloaded`)
	signature, err := contract.Function("f(bool)")
	require.NoError(t, err)
	assert.Equal(t, "f(bool a) returns (uint256)", signature)
}

func FuzzParseABI(f *testing.F) {
	f.Add(`{"abi":[{"type":"event","name":"E","inputs":[{"name":"a b","type":"tuple[2]","components":[{"type":"string"}]}]},"event F()"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		contract, err := evm.ParseABI([]byte(text))
		if err != nil {
			return
		}
		signatures, _ := contract.Events()
		for _, signature := range signatures {
			decoder, err := evm.NewEventDecoder[struct{}](evm.EventFilter{ABI: contract, Event: signature})
			require.NoError(t, err)
			require.Equal(t, signature, decoder.Signature())
		}
	})
}
