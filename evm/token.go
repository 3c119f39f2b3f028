package evm

import (
	"bytes"
	"cmp"
	"context"

	"github.com/ethereum/go-ethereum/common"
)

// Token is an ERC-20's description of itself.
type Token struct {
	Address common.Address
	// BlockHash and BlockNumber are those of the log or transaction that the token was met in.
	BlockHash   common.Hash
	BlockNumber uint64

	// Each of these is nil if the token lacks it or answers with something else. The strings have
	// the token's own bytes, which need not be valid text.
	Name, Symbol *string
	Decimals     *uint8
}

// Tokens fills in the tokens' names, symbols and decimals. A name or symbol may be a bytes32.
func (c *Constants) Tokens(ctx context.Context, tokens []Token) error {
	name, nameErr := NewOutputDecoder[string]("name() returns (string)")
	symbol, symbolErr := NewOutputDecoder[string]("symbol() returns (string)")
	decimals, decimalsErr := NewOutputDecoder[uint8]("decimals() returns (uint8)")
	if err := cmp.Or(nameErr, symbolErr, decimalsErr); err != nil {
		return err
	}
	selectors := [][]byte{name.function.Selector[:], symbol.function.Selector[:], decimals.function.Selector[:]}
	var calls []Call
	for _, token := range tokens {
		for _, selector := range selectors {
			calls = append(calls, Call{BlockHash: token.BlockHash, BlockNumber: token.BlockNumber, To: token.Address, Data: selector})
		}
	}
	if err := c.Call(ctx, calls); err != nil {
		return err
	}
	for i := range tokens {
		token, own := &tokens[i], calls[i*len(selectors):]
		token.Name, token.Symbol, token.Decimals = textOf(name, own[0]), textOf(symbol, own[1]), valueOf(decimals, own[2])
	}
	return nil
}

func valueOf[T any](decoder *OutputDecoder[T], call Call) *T {
	value, err := decoder.Decode(call.Output)
	if err != nil || call.Reverted {
		return nil
	}
	return &value
}

// textOf reads a string, or else a bytes32. Old Vyper forwarders pad that with zeros.
func textOf(decoder *OutputDecoder[string], call Call) *string {
	if text := valueOf(decoder, call); text != nil || call.Reverted || len(call.Output) < common.HashLength {
		return text
	}
	if word := bytes.TrimRight(call.Output, "\x00"); len(word) <= common.HashLength {
		return new(string(word))
	}
	return nil
}
