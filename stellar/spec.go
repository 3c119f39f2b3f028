package stellar

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"
)

// Limits of [ParseSpec]. The public network accepts modules of up to 128 KiB.
const (
	maxWASMBytes   = 2 << 20
	maxSpecEntries = 10_000

	// A struct's field nests about two levels of XDR for each level of its type.
	maxSpecDepth = 200
)

const (
	wasmPreamble = "\x00asm\x01\x00\x00\x00"
	specSection  = "contractspecv0"
)

// A Spec is the interface that a contract's code declares. Nothing checks it against the code.
type Spec []xdr.ScSpecEntry

// ParseSpec reads the spec of a WASM module, without compiling it. A module that has none gives an
// empty spec, and one over 2 MiB or with over 10,000 entries is refused. The network does not check
// the spec, so anyone can upload code that fails here.
func ParseSpec(wasm []byte) (Spec, error) {
	if len(wasm) > maxWASMBytes {
		return nil, fmt.Errorf("the module has %d bytes, and the limit is %d", len(wasm), maxWASMBytes)
	}
	body, err := customSection(wasm, specSection)
	if err != nil {
		return nil, err
	}
	var spec Spec
	options := xdr.DecodeOptions{MaxDepth: maxSpecDepth}
	for reader := bytes.NewReader(body); reader.Len() > 0; {
		if len(spec) == maxSpecEntries {
			return nil, fmt.Errorf("the spec has more than %d entries", maxSpecEntries)
		}
		var entry xdr.ScSpecEntry
		options.MaxInputLen = reader.Len()
		if _, err := xdr.UnmarshalWithOptions(reader, &entry, options); err != nil {
			return nil, fmt.Errorf("entry %d of the spec: %w", len(spec), err)
		}
		spec = append(spec, entry)
	}
	return spec, nil
}

// customSection joins the bodies of a module's custom sections of that name.
func customSection(wasm []byte, name string) ([]byte, error) {
	rest, ok := bytes.CutPrefix(wasm, []byte(wasmPreamble))
	if !ok {
		return nil, errors.New("it is not a WASM module of version 1")
	}
	var body []byte
	for len(rest) > 0 {
		id, offset := rest[0], len(wasm)-len(rest)
		var section []byte
		if section, rest, ok = cutSized(rest[1:]); !ok {
			return nil, fmt.Errorf("the module's section at byte %d is cut off", offset)
		}
		if id != 0 {
			continue
		}
		found, payload, ok := cutSized(section)
		if !ok {
			return nil, fmt.Errorf("the name of the module's section at byte %d is cut off", offset)
		}
		if string(found) == name {
			body = append(body, payload...)
		}
	}
	return body, nil
}

// cutSized cuts off a run of bytes that starts with its length in LEB128.
func cutSized(data []byte) (run, rest []byte, ok bool) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n) {
		return nil, nil, false
	}
	return data[n:][:size], data[n:][size:], true
}

// A Function is a function's signature. It goes by types alone, because callers pass arguments by
// position, and contracts that follow one standard name them differently.
type Function struct {
	Name            string
	Inputs, Outputs []xdr.ScSpecType
}

// Has reports whether the spec declares the function. A type such as a vector matches whatever it holds.
func (s Spec) Has(want Function) bool {
	sameInput := func(input xdr.ScSpecFunctionInputV0, t xdr.ScSpecType) bool { return input.Type.Type == t }
	sameOutput := func(output xdr.ScSpecTypeDef, t xdr.ScSpecType) bool { return output.Type == t }
	return slices.ContainsFunc(s, func(entry xdr.ScSpecEntry) bool {
		f := entry.FunctionV0
		return f != nil && string(f.Name) == want.Name &&
			slices.EqualFunc(f.Inputs, want.Inputs, sameInput) && slices.EqualFunc(f.Outputs, want.Outputs, sameOutput)
	})
}
