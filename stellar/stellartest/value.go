package stellartest

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/chainsink/chainsink/stellar"
)

// Account returns an account's address that depends only on the name.
func Account(name string) string { return named(strkey.VersionByteAccountID, name) }

// Contract returns a contract's address that depends only on the name.
func Contract(name string) string { return named(strkey.VersionByteContract, name) }

func named(version strkey.VersionByte, name string) string {
	hash := sha256.Sum256([]byte(name))
	return strkey.MustEncode(version, hash[:])
}

// Address returns the value of an account's or a contract's address.
func Address(text string) xdr.ScVal {
	var address xdr.ScAddress
	if id, err := strkey.Decode(strkey.VersionByteContract, text); err == nil {
		address.Type, address.ContractId = xdr.ScAddressTypeScAddressTypeContract, new(xdr.ContractId(id))
	} else {
		address.AccountId = xdr.MustAddressPtr(text)
	}
	return xdr.ScVal{Type: xdr.ScValTypeScvAddress, Address: &address}
}

// Symbol returns a symbol.
func Symbol(text string) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvSymbol, Sym: new(xdr.ScSymbol(text))}
}

// String returns a string.
func String(text string) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvString, Str: new(xdr.ScString(text))}
}

// Uint32 returns a u32.
func Uint32(n uint32) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvU32, U32: new(xdr.Uint32(n))}
}

// Int128 returns an i128.
func Int128(n int64) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvI128, I128: &xdr.Int128Parts{Hi: xdr.Int64(n >> 63), Lo: xdr.Uint64(n)}}
}

// Vec returns a vector.
func Vec(values ...xdr.ScVal) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvVec, Vec: new(new(xdr.ScVec(values)))}
}

// Map returns a map of keys that are each followed by their value.
func Map(pairs ...xdr.ScVal) xdr.ScVal {
	var entries xdr.ScMap
	for pair := range slices.Chunk(pairs, 2) {
		entries = append(entries, xdr.ScMapEntry{Key: pair[0], Val: pair[1]})
	}
	return xdr.ScVal{Type: xdr.ScValTypeScvMap, Map: new(&entries)}
}

// Spec returns the body of a spec section that declares functions of simple types.
func Spec(functions ...stellar.Function) []byte {
	var spec []byte
	for _, f := range functions {
		declared := xdr.ScSpecFunctionV0{Name: xdr.ScSymbol(f.Name)}
		for _, t := range f.Inputs {
			declared.Inputs = append(declared.Inputs, xdr.ScSpecFunctionInputV0{Name: "arg", Type: xdr.ScSpecTypeDef{Type: t}})
		}
		for _, t := range f.Outputs {
			declared.Outputs = append(declared.Outputs, xdr.ScSpecTypeDef{Type: t})
		}
		spec = append(spec, marshal(xdr.ScSpecEntry{FunctionV0: &declared})...)
	}
	return spec
}

// WASM returns a module that has nothing but a spec section.
func WASM(spec []byte) []byte {
	section := append([]byte("\x0econtractspecv0"), spec...)
	return append(binary.AppendUvarint([]byte("\x00asm\x01\x00\x00\x00\x00"), uint64(len(section))), section...)
}
