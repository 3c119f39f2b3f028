package stellar

import (
	"math/big"

	"github.com/stellar/go-stellar-sdk/xdr"
)

// Address returns a value's address as text, such as "GA7Q..." or "CA3D...", if it is one.
func Address(value xdr.ScVal) (string, bool) {
	address, ok := value.GetAddress()
	if !ok {
		return "", false
	}
	text, err := address.String()
	return text, err == nil
}

// Int128 returns a value's number, if it is an i128.
func Int128(value xdr.ScVal) (*big.Int, bool) {
	parts, ok := value.GetI128()
	if !ok {
		return nil, false
	}
	number := big.NewInt(int64(parts.Hi))
	return number.Lsh(number, 64).Add(number, new(big.Int).SetUint64(uint64(parts.Lo))), true
}

// Field returns what a map holds under a symbol, which is how a struct's field is stored.
func Field(value xdr.ScVal, name string) (xdr.ScVal, bool) {
	if entries, _ := value.GetMap(); entries != nil {
		for _, entry := range *entries {
			if key, ok := entry.Key.GetSym(); ok && string(key) == name {
				return entry.Val, true
			}
		}
	}
	return xdr.ScVal{}, false
}
