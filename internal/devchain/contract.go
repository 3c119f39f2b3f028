package devchain

import (
	"context"
	_ "embed" // for the contract
	"encoding/hex"
	"math/big"
	"strings"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
)

// After a change to the contract, `go generate` compiles it again. That needs npm.
//go:generate npx --yes solc@0.8.39 --optimize --abi --bin --base-path contracts --output-dir contracts contracts/Token.sol

// TokenABI is the JSON ABI of the ERC-20 in contracts/Token.sol.
//
//go:embed contracts/Token_sol_Token.abi
var TokenABI string

//go:embed contracts/Token_sol_Token.bin
var tokenCode string

// Contract is a deployed contract, whose methods are called by name.
type Contract struct {
	Address common.Address
	ABI     abi.ABI
	chain   *Chain
}

// DeployToken sends an ERC-20 whose whole supply is minted to owner.
func (c *Chain) DeployToken(ctx context.Context, owner common.Address, supply *big.Int) (*Contract, error) {
	return c.DeployContract(ctx, owner, TokenABI, tokenCode, supply)
}

// DeployContract sends a contract, given as solc writes it, with its constructor's arguments.
func (c *Chain) DeployContract(ctx context.Context, from common.Address, jsonABI, hexCode string, args ...any) (*Contract, error) {
	parsed, err := abi.JSON(strings.NewReader(jsonABI))
	if err != nil {
		return nil, err
	}
	code, err := hex.DecodeString(strings.TrimSpace(hexCode))
	if err != nil {
		return nil, err
	}
	packed, err := parsed.Pack("", args...)
	if err != nil {
		return nil, err
	}
	address, err := c.Deploy(ctx, from, append(code, packed...))
	if err != nil {
		return nil, err
	}
	return &Contract{address, parsed, c}, nil
}

// Send sends a call of the method, for the next block.
func (c *Contract) Send(ctx context.Context, from common.Address, method string, args ...any) error {
	data, err := c.ABI.Pack(method, args...)
	if err != nil {
		return err
	}
	_, err = c.chain.Send(ctx, from, c.Address, nil, data)
	return err
}
