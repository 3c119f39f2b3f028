package evm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/chainsink/chainsink/evm/internal/codec"
)

// maxABISize leaves room for an artifact that has its syntax tree and sources.
const maxABISize = 64 << 20

// ABI is a contract's events and functions. It gives each as a human-readable signature, which is
// what the decoders take.
type ABI struct {
	events    []*codec.Event
	functions []*codec.Function
	// unreadable has the reason for each function that was left out, by name.
	unreadable map[string]error
}

// LoadABI reads a file as [ParseABI] does.
func LoadABI(path string) (*ABI, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxABISize+1))
	if err != nil {
		return nil, err
	}
	contract, err := ParseABI(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return contract, nil
}

// ParseABI reads a JSON ABI of up to 64 MiB: an array of entries or of human-readable signatures, an
// artifact of Hardhat, Foundry or Truffle, solc's metadata, or Etherscan's reply to getabi or
// getsourcecode. It is UTF-8, or UTF-16 with a byte order mark.
func ParseABI(data []byte) (*ABI, error) {
	if len(data) > maxABISize {
		return nil, fmt.Errorf("the ABI is larger than %d MiB", maxABISize>>20)
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	entries, err := abiEntries(data, 0)
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, errors.New("the ABI has no entries")
	}
	contract := &ABI{unreadable: map[string]error{}}
	for i, entry := range entries {
		if err := contract.add(entry); err != nil {
			return nil, fmt.Errorf("entry %d of the ABI: %w", i+1, err)
		}
	}
	// An ABI that was merged from several repeats what they share.
	contract.events = firstOfEach(contract.events, (*codec.Event).Layout)
	contract.functions = firstOfEach(contract.functions, (*codec.Function).Canonical)
	return contract, nil
}

// abiEntries takes off whatever is wrapped around the array.
func abiEntries(data []byte, depth int) ([]json.RawMessage, error) {
	const maxWrappers = 5
	text := bytes.TrimSpace(data)
	switch {
	case len(text) == 0:
		return nil, errors.New("the ABI is empty")
	case depth > maxWrappers:
		return nil, errors.New("the ABI is nested too deeply in other JSON")
	case text[0] == '[':
		var entries []json.RawMessage
		if err := unmarshalABI(data, &entries); err != nil {
			return nil, err
		}
		var source struct{ ABI json.RawMessage }
		if len(entries) == 1 && json.Unmarshal(entries[0], &source) == nil && source.ABI != nil {
			return abiEntries(source.ABI, depth+1)
		}
		return entries, nil
	case text[0] == '"':
		var inner string
		if err := unmarshalABI(data, &inner); err != nil {
			return nil, err
		}
		if !strings.HasPrefix(strings.TrimSpace(inner), "[") {
			return nil, fmt.Errorf("in place of an ABI it says %.200q", inner)
		}
		return abiEntries([]byte(inner), depth+1)
	case text[0] != '{':
		return nil, fmt.Errorf("an ABI is a JSON array or object, but this starts with %.30q", text)
	}

	var wrapper struct{ ABI, Result, Output, Contracts, Type json.RawMessage }
	switch err := unmarshalABI(data, &wrapper); {
	case err != nil:
		return nil, err
	case wrapper.ABI != nil:
		return abiEntries(wrapper.ABI, depth+1)
	case wrapper.Result != nil:
		return abiEntries(wrapper.Result, depth+1)
	case wrapper.Output != nil:
		return abiEntries(wrapper.Output, depth+1)
	case wrapper.Contracts != nil:
		return nil, errors.New("this is a compiler's output for several contracts: give the artifact or the ABI of one")
	case wrapper.Type != nil:
		return []json.RawMessage{text}, nil
	}
	return nil, errors.New(`the JSON object has no "abi" or "result"`)
}

func unmarshalABI[T any](data []byte, into *T) error {
	err := json.Unmarshal(data, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("invalid JSON on line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot be a JSON %s", cmp.Or(strings.ToLower(wrong.Field), "it"), wrong.Value)
	}
	return err
}

func (a *ABI) add(raw json.RawMessage) error {
	var signature string
	if raw[0] == '"' && json.Unmarshal(raw, &signature) == nil {
		return a.addSignature(signature)
	}
	var entry struct {
		Type, Name      string
		Inputs, Outputs []abi.ArgumentMarshaling
		Anonymous       *bool
	}
	if err := unmarshalABI(raw, &entry); err != nil {
		return err
	}
	switch entry.Type {
	case "constructor", "fallback", "receive", "error":
		return nil
	case "event", "function", "": // early compilers left out a function's type
	default:
		return fmt.Errorf("%.40q is not a type of entry", entry.Type)
	}

	switch {
	case entry.Name == "":
		return errors.New(`it has no "name"`)
	case entry.Type == "" && (entry.Inputs == nil || entry.Anonymous != nil):
		return fmt.Errorf(`%.80q has no "type"`, entry.Name)
	case entry.Type == "event" && entry.Inputs == nil:
		return fmt.Errorf(`event %.80q has no "inputs"`, entry.Name)
	case entry.Type == "event":
		event, err := codec.NewEvent(entry.Name, entry.Anonymous != nil && *entry.Anonymous, entry.Inputs)
		if err != nil {
			return fmt.Errorf("event %.80q: %w", entry.Name, err)
		}
		a.events = append(a.events, event)
		return nil
	}
	// A library's functions have types that are not in the ABI, which need not keep out its events.
	if function, err := codec.NewFunction(entry.Name, entry.Inputs, entry.Outputs); err != nil {
		a.unreadable[entry.Name] = err
	} else {
		a.functions = append(a.functions, function)
	}
	return nil
}

func (a *ABI) addSignature(signature string) (err error) {
	keyword, _, _ := strings.Cut(strings.ReplaceAll(strings.TrimSpace(signature), "(", " "), " ")
	switch keyword {
	case "constructor", "fallback", "receive", "error":
	case "event":
		var event *codec.Event
		event, err = codec.ParseEvent(signature)
		a.events = append(a.events, event)
	case "function":
		var function *codec.Function
		function, err = codec.ParseFunction(signature)
		a.functions = append(a.functions, function)
	default:
		err = fmt.Errorf(`%.80q starts with neither "event" nor "function"`, signature)
	}
	return err
}

func firstOfEach[T any](list []T, key func(T) string) []T {
	seen := map[string]bool{}
	return slices.DeleteFunc(list, func(element T) bool {
		repeated := seen[key(element)]
		seen[key(element)] = true
		return repeated
	})
}

// Events returns the signatures of the events, in the ABI's order. Given names, it returns only the
// events that have one of them, overloads included. A name may come with its types, as in
// "Transfer(address,address,uint256)".
func (a *ABI) Events(names ...string) ([]string, error) {
	chosen := map[*codec.Event]bool{}
	for _, name := range names {
		events, err := a.findEvents(name)
		if err != nil {
			return nil, err
		}
		for _, event := range events {
			chosen[event] = true
		}
	}
	var signatures []string
	for _, event := range a.events {
		if len(names) == 0 || chosen[event] {
			signatures = append(signatures, event.String())
		}
	}
	return signatures, nil
}

func (a *ABI) findEvents(name string) ([]*codec.Event, error) {
	var id common.Hash
	var layout string
	if parsed, err := codec.ParseEvent(name); err == nil {
		id, layout = parsed.ID, parsed.Layout()
	}
	var found []*codec.Event
	var names []string
	for _, event := range a.events {
		if event.ID == id && event.Layout() == layout {
			return []*codec.Event{event}, nil
		}
		// Types with no word on indexing stand for any way of indexing them.
		if event.Name == name || event.ID == id && !strings.Contains(layout, " indexed") {
			found = append(found, event)
		}
		names = append(names, event.Name)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("the ABI has no event %q, only %q", name, slices.Compact(names))
	}
	return found, nil
}

// event returns the one event that a name stands for.
func (a *ABI) event(name string) (*codec.Event, error) {
	found, err := a.findEvents(name)
	if err != nil {
		return nil, err
	}
	return onlyOverload(name, found)
}

// Function returns the signature of the function with that name. One that is overloaded is named
// with its types, as in "safeTransferFrom(address,address,uint256)".
func (a *ABI) Function(name string) (string, error) {
	var canonical string
	if parsed, err := codec.ParseFunction(name); err == nil {
		canonical = parsed.Canonical()
	}
	found := slices.DeleteFunc(slices.Clone(a.functions), func(f *codec.Function) bool {
		return f.Name != name && f.Canonical() != canonical
	})
	if err := a.unreadable[name]; err != nil {
		return "", fmt.Errorf("function %q: %w", name, err)
	}
	if len(found) == 0 {
		return "", fmt.Errorf("the ABI has no function %q", name)
	}
	function, err := onlyOverload(name, found)
	if err != nil {
		return "", err
	}
	return function.String(), nil
}

func onlyOverload[T fmt.Stringer](name string, found []T) (only T, err error) {
	if len(found) > 1 {
		return only, fmt.Errorf("%q is overloaded: name one of %q", name, found)
	}
	return found[0], nil
}
