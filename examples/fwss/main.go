// Command fwss indexes the data sets of the Filecoin Warm Storage Service. Timers keep
// is_payment_active true to the epoch, so that a query need not know the current one.
//
// With no flags it plays a demo on a built-in chain and database. See docs/examples.md.
package main

import (
	"context"
	"fmt"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/examples/internal/app"
	"github.com/chainsink/chainsink/examples/internal/evmapp"
)

// deployment is the service's contract, the PDPVerifier that it uses, and its first block.
type deployment struct {
	service, verifier common.Address
	start             uint64
}

// deployments are mainnet's and Calibration's, by chain id.
var deployments = map[string]deployment{
	"314": {common.HexToAddress("0x8408502033C418E1bbC97cE9ac48E5528F371A9f"),
		common.HexToAddress("0xBADd0B92C1c71d02E7d520f64c0876538fa2557F"), 5_459_617},
	"314159": {common.HexToAddress("0x02925630df557F957f70E112bA06e50965417CA0"),
		common.HexToAddress("0x85e366Cf9DD2c0aE37E963d9556F5f4718d6417C"), 3_141_276},
}

func main() {
	a := app.New("fwss")
	var given deployment
	address := func(into *common.Address) func(string) error {
		return func(s string) (err error) {
			*into, err = evmapp.ParseAddress(a, s)
			return err
		}
	}
	a.Flags.Func("contract", "the service's `address` (default: the one on mainnet or Calibration)", address(&given.service))
	a.Flags.Func("verifier", "the `address` of its PDPVerifier (default: that of the default contract)", address(&given.verifier))
	a.Main(func(ctx context.Context) error { return run(ctx, a, given) })
}

func run(ctx context.Context, a *app.App, given deployment) error {
	var dev *evmtest.Chain
	if len(a.RPC) == 0 {
		dev = evmtest.NewChain(devConfig)
		server, err := evmtest.Serve(dev, evmtest.Config{})
		if err != nil {
			return err
		}
		a.Defer(server.Close)
		a.RPC, given = []string{server.URL}, devContracts
	}
	node, err := evmapp.Connect(ctx, a)
	if err != nil {
		return err
	}
	d, err := given.withDefaults(node.Config.Name, a.From)
	if err != nil {
		return err
	}
	if err := a.CreateTables(ctx, schema); err != nil {
		return err
	}

	chain := chainsink.NewChain(node.Config, node.Source, newIndex(d, a.To))
	if dev != nil {
		return demo(ctx, a, chain, dev)
	}
	return a.Run(ctx, chain)
}

// withDefaults fills in what is known of the chain's own deployment, unless another was named.
func (d deployment) withDefaults(chain string, from uint64) (deployment, error) {
	var none common.Address
	known, ok := deployments[chain]
	d.start = from
	if d.service == none && !ok {
		return d, fmt.Errorf("chain %s is neither Filecoin's mainnet nor Calibration: name the service with -contract", chain)
	}
	if d.service == none || d.service == known.service {
		d.service = known.service
		if d.verifier == none {
			d.verifier = known.verifier
		}
		if from == chainsink.Oldest {
			d.start = known.start
		}
	}
	return d, nil
}
