// Package evmapp is the set-up that the EVM examples share, beyond that of package app.
package evmapp

import (
	"context"
	"errors"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/examples/internal/app"
	"github.com/chainsink/chainsink/internal/devchain"
)

// Node is the node that an example reads.
type Node struct {
	Source *evm.Source
	// Config names the chain by its id.
	Config chainsink.Config
	// Dev is the chain to play the demo on. It is nil if -rpc was given.
	Dev *devchain.Chain
}

// Connect reaches the nodes of -rpc, or starts the dev chain if there are none.
func Connect(ctx context.Context, a *app.App) (node Node, err error) {
	urls := a.RPC
	if len(urls) == 0 {
		if node.Dev, err = devchain.Start(devchain.Config{}); err != nil {
			return node, err
		}
		a.Defer(func() { _ = node.Dev.Close() }) // it keeps nothing
		urls = []string{node.Dev.URL}
	}
	node.Source = evm.NewSource(a.Nodes(urls...))
	err = a.Reach(ctx, "the node", func(ctx context.Context) error {
		network, err := node.Source.Network(ctx)
		node.Config = a.Config(network.ID)
		return err
	})
	return node, err
}

// Addresses defines a flag that may repeat.
func Addresses(a *app.App, name, usage string) *[]common.Address {
	var addresses []common.Address
	a.Flags.Func(name, usage, func(s string) error {
		address, err := ParseAddress(a, s)
		addresses = append(addresses, address)
		return err
	})
	return &addresses
}

// ParseAddress reads an address in any letter case. It warns of one in mixed case that fails its
// EIP-55 checksum, since a mistyped address would index nothing and say nothing.
func ParseAddress(a *app.App, s string) (common.Address, error) {
	if !common.IsHexAddress(s) {
		return common.Address{}, errors.New("it is not an address of 40 hex digits")
	}
	address, digits := common.HexToAddress(s), s[len(s)-2*common.AddressLength:]
	if digits != strings.ToLower(digits) && digits != strings.ToUpper(digits) && "0x"+digits != address.Hex() {
		a.Warn("an address has the wrong checksum: look for a typo", "address", s)
	}
	return address, nil
}
