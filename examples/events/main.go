// Command events indexes any contract's events into PostgreSQL, given its ABI: one table an event,
// and one column an argument.
//
// With no flags it plays a demo on a built-in chain and database. See docs/examples.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/eventtable"
	"github.com/chainsink/chainsink/examples/internal/app"
	"github.com/chainsink/chainsink/examples/internal/evmapp"
	"github.com/chainsink/chainsink/internal/devchain"
)

type options struct {
	abiFile string
	events  []string
	// common is what all tables share.
	common eventtable.Config
}

func main() {
	a := app.New("events")
	o := options{}
	o.common.Where = map[string][]string{}
	each := func(name, usage string, add func(string)) {
		a.Flags.Func(name, usage, func(value string) error { add(value); return nil })
	}
	a.Flags.StringVar(&o.abiFile, "abi", "", "the ABI's `file`: a JSON array, a Hardhat or Foundry artifact, or Etherscan's reply")
	each("address", "a contract's `address`; may repeat (default: every contract)", func(s string) {
		o.common.Addresses = append(o.common.Addresses, s)
	})
	each("event", "an event's `name`; may repeat (default: every event)", func(s string) { o.events = append(o.events, s) })
	each("extra", "a further `column`, such as block_hash or tx_from; may repeat", func(s string) {
		o.common.Extra = append(o.common.Extra, eventtable.Extra(s))
	})
	a.Flags.Func("where", "keep only logs with this `argument=value`; may repeat", func(s string) error {
		argument, value, found := strings.Cut(s, "=")
		if !found {
			return errors.New(`it has no "="`)
		}
		o.common.Where[argument] = append(o.common.Where[argument], value)
		return nil
	})
	printSQL := a.Flags.Bool("sql", false, "print the tables' SQL and exit")

	var tables []*eventtable.Table
	a.Before = func() (done bool, err error) {
		if tables, err = describeTables(a, o); *printSQL {
			for _, table := range tables {
				fmt.Println(table.SQL())
			}
		}
		return *printSQL, err
	}
	a.Main(func(ctx context.Context) error { return run(ctx, a, tables) })
}

func run(ctx context.Context, a *app.App, tables []*eventtable.Table) error {
	node, err := evmapp.Connect(ctx, a)
	if err != nil {
		return err
	}
	var indexes []chainsink.Registration
	for _, table := range tables {
		index := table.Index()
		index.Start, index.Stop = a.From, a.To
		indexes = append(indexes, index)
	}

	chain := chainsink.NewChain(node.Config, node.Source, indexes...)
	if err := createTables(ctx, a, chain, tables); err != nil {
		return err
	}
	if node.Dev != nil {
		return demo(ctx, a, chain, node.Dev, tables)
	}
	return a.Run(ctx, chain)
}

// createTables starts a table over if it was dropped, since its cursor would skip the rows it had.
func createTables(ctx context.Context, a *app.App, chain *chainsink.Chain, tables []*eventtable.Table) error {
	states, err := chain.List(ctx)
	if err != nil {
		return err
	}
	for _, table := range tables {
		created, err := table.Create(ctx, a.DB)
		if created && slices.ContainsFunc(states, func(s chainsink.State) bool { return s.Name == table.Name() }) {
			a.Log.Info("starting a table over, because it was dropped", "table", table.Name())
			err = chain.Reset(ctx, table.Name())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func describeTables(a *app.App, o options) (tables []*eventtable.Table, err error) {
	switch {
	case o.abiFile != "":
		o.common.ABI, err = evm.LoadABI(o.abiFile)
	case len(a.RPC) == 0:
		o.common.ABI, err = evm.ParseABI([]byte(devchain.TokenABI))
	default:
		err = errors.New("-rpc needs -abi, the file with the contract's ABI")
	}
	if err != nil {
		return nil, err
	}
	for _, address := range o.common.Addresses {
		if _, err := evmapp.ParseAddress(a, address); err != nil {
			return nil, fmt.Errorf("-address %q: %w", address, err)
		}
	}

	configs, err := eventtable.ForABI(o.common, o.events...)
	if err != nil {
		return nil, err
	}
	for _, config := range configs {
		table, err := eventtable.New(config)
		if err != nil {
			return nil, err
		}
		tables = append(tables, table)
	}
	return tables, nil
}
