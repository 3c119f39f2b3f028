// Command utxo indexes Bitcoin or LBRY: blocks, transactions, inputs, outputs, debits and credits,
// unspent outputs and balances.
package main

import (
	"context"
	"errors"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/examples/internal/app"
)

var formats = map[string]bitcoin.Format{"bitcoin": bitcoin.Bitcoin{}, "lbry": bitcoin.LBRY{}}

func main() {
	a, name := app.New("utxo"), "bitcoin"
	a.Flags.Func("chain", "the `kind` of chain: bitcoin or lbry (default bitcoin)", func(value string) error {
		if name = value; formats[name] == nil {
			return errors.New("it is neither bitcoin nor lbry")
		}
		return nil
	})
	a.Main(func(ctx context.Context) error {
		if len(a.RPC) == 0 {
			return demo(ctx, a, name)
		}
		chain, err := newChain(ctx, a, name, a.RPC)
		if err != nil {
			return err
		}
		return a.Run(ctx, chain)
	})
}

func newChain(ctx context.Context, a *app.App, name string, urls []string) (*chainsink.Chain, error) {
	source := bitcoin.NewSource(a.Nodes(urls...), formats[name])
	a.Defer(source.Close)
	if err := a.Reach(ctx, "the node", func(ctx context.Context) error {
		_, err := source.Head(ctx, chainsink.TagLatest)
		return err
	}); err != nil {
		return nil, err
	}
	if err := a.CreateTables(ctx, schema); err != nil {
		return nil, err
	}
	config := a.Config(name)
	config.MaxBufferBytes = bufferBytes
	return chainsink.NewChain(config, source, newIndex(a.From, a.To)), nil
}
