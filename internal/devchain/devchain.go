// Package devchain runs a go-ethereum node in this process, for the examples' demos and for tests.
// It keeps its chain in memory, listens only on loopback, and mines when it is told to.
//
// The node has the same parts as go-ethereum's ethclient/simulated, which has no way to add the
// tracers or to learn the port that it was given.
package devchain

import (
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/eth"
	"github.com/ethereum/go-ethereum/eth/catalyst"
	"github.com/ethereum/go-ethereum/eth/ethconfig"
	"github.com/ethereum/go-ethereum/eth/filters"
	"github.com/ethereum/go-ethereum/eth/tracers"
	_ "github.com/ethereum/go-ethereum/eth/tracers/native" // callTracer and the like
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/node"
	"github.com/ethereum/go-ethereum/p2p"
	"github.com/ethereum/go-ethereum/params"
	"github.com/ethereum/go-ethereum/rpc"
)

// Config holds the settings of a [Chain].
type Config struct {
	// Debug serves the debug API, with its tracers. That API can also write files.
	Debug bool
}

// Chain is a running node with chain id 1337. One goroutine at a time may change it.
type Chain struct {
	URL, WebsocketURL string

	// Client reaches the node without the network.
	Client *ethclient.Client

	// Accounts hold ether and can send. They are the same on each run, and their keys are no secret.
	Accounts [8]common.Address

	keys    map[common.Address]*ecdsa.PrivateKey
	pending int // transactions sent since the last block
	node    *node.Node
	eth     *eth.Ethereum
	beacon  *catalyst.SimulatedBeacon
}

// Start returns a chain that has only its genesis block.
func Start(config Config) (*Chain, error) {
	c := &Chain{keys: map[common.Address]*ecdsa.PrivateKey{}}
	if err := c.start(config); err != nil {
		return nil, fmt.Errorf("start the dev chain: %w", errors.Join(err, c.Close()))
	}
	return c, nil
}

func (c *Chain) start(config Config) (err error) {
	genesis := &core.Genesis{Config: params.AllDevChainProtocolChanges, GasLimit: blockGas, Alloc: core.SystemContractAllocs()}
	for i := range c.Accounts {
		key := crypto.ToECDSAUnsafe(crypto.Keccak256(fmt.Appendf(nil, "chainsink dev account %d", i)))
		c.Accounts[i] = crypto.PubkeyToAddress(key.PublicKey)
		c.keys[c.Accounts[i]] = key
		genesis.Alloc[c.Accounts[i]] = types.Account{Balance: new(big.Int).Lsh(big.NewInt(1), 128)}
	}

	nodeConfig := node.DefaultConfig
	nodeConfig.DataDir = ""
	nodeConfig.P2P = p2p.Config{NoDiscovery: true, NoDial: true}
	nodeConfig.HTTPHost, nodeConfig.HTTPPort = "127.0.0.1", 0
	nodeConfig.WSHost, nodeConfig.WSPort = "127.0.0.1", 0
	nodeConfig.HTTPModules = []string{"eth", "net", "web3"}
	if config.Debug {
		nodeConfig.HTTPModules = append(nodeConfig.HTTPModules, "debug")
	}
	nodeConfig.WSModules = nodeConfig.HTTPModules
	if c.node, err = node.New(&nodeConfig); err != nil {
		return err
	}

	ethConfig := ethconfig.Defaults
	ethConfig.Genesis = genesis
	ethConfig.SyncMode = ethconfig.FullSync
	ethConfig.Miner.GasCeil = blockGas
	ethConfig.TxPool.NoLocals = true // or it would send orphaned transactions again
	ethConfig.LogNoHistory = true    // a log index would lag behind a fork
	if c.eth, err = eth.New(c.node, &ethConfig); err != nil {
		return err
	}
	logs := filters.NewFilterAPI(filters.NewFilterSystem(c.eth.APIBackend, filters.Config{}))
	c.node.RegisterAPIs(append(tracers.APIs(c.eth.APIBackend), rpc.API{Namespace: "eth", Service: logs}))
	if err := c.node.Start(); err != nil {
		return err
	}
	c.URL, c.WebsocketURL = c.node.HTTPEndpoint(), c.node.WSEndpoint()
	c.Client = ethclient.NewClient(c.node.Attach())
	c.beacon, err = catalyst.NewSimulatedBeacon(0, common.Address{}, c.eth)
	return err
}

// Close stops the node.
func (c *Chain) Close() error {
	if c.Client != nil {
		c.Client.Close()
	}
	if c.node == nil {
		return nil
	}
	return c.node.Close()
}

// Head returns the height of the last block.
func (c *Chain) Head() uint64 { return c.eth.BlockChain().CurrentBlock().Number.Uint64() }

// Mine puts what was sent into one new block, and returns its height. A transaction that reverts is
// mined, and is no error.
func (c *Chain) Mine() (uint64, error) {
	parent, sent := c.Head(), c.pending
	c.pending = 0
	block := c.eth.BlockChain().GetBlockByHash(c.beacon.Commit())
	// Commit only logs its errors.
	if block.NumberU64() != parent+1 {
		return 0, fmt.Errorf("block %d was not mined", parent+1)
	}
	if mined := len(block.Transactions()); mined != sent {
		return 0, fmt.Errorf("block %d has %d transactions, but %d were sent", parent+1, mined, sent)
	}
	return parent + 1, nil
}

// Fork drops the last depth blocks, so that those mined next replace them. The dropped
// transactions are gone for good, and their logs with them.
func (c *Chain) Fork(depth uint64) error {
	if depth > c.Head() {
		return fmt.Errorf("cannot drop %d blocks of %d", depth, c.Head())
	}
	if err := c.beacon.Fork(c.eth.BlockChain().GetCanonicalHash(c.Head() - depth)); err != nil {
		return err
	}
	// The pool takes orphaned transactions back in the background, to mine them again.
	if err := c.eth.TxPool().Sync(); err != nil {
		return err
	}
	c.beacon.Rollback()
	return nil
}

const (
	blockGas       = 1 << 30
	transactionGas = params.MaxTxGas
)

// Deploy sends a contract's creation code, and returns the address that it has once it is mined.
func (c *Chain) Deploy(ctx context.Context, from common.Address, code []byte) (common.Address, error) {
	tx, err := c.send(ctx, from, nil, nil, code)
	if err != nil {
		return common.Address{}, err
	}
	return crypto.CreateAddress(from, tx.Nonce()), nil
}

// Send sends a call from one of the accounts. value may be nil. A block keeps the order of sending.
func (c *Chain) Send(ctx context.Context, from, to common.Address, value *big.Int, data []byte) (*types.Transaction, error) {
	return c.send(ctx, from, &to, value, data)
}

func (c *Chain) send(ctx context.Context, from common.Address, to *common.Address, value *big.Int, data []byte) (*types.Transaction, error) {
	key := c.keys[from]
	if key == nil {
		return nil, fmt.Errorf("%s is not an account of the dev chain", from)
	}
	if err := c.eth.TxPool().Sync(); err != nil { // so that the pool's nonce is up to date
		return nil, err
	}
	// The miner takes the highest tip first.
	tip := big.NewInt(params.GWei - int64(c.pending))
	tx, err := types.SignNewTx(key, types.LatestSigner(params.AllDevChainProtocolChanges), &types.DynamicFeeTx{
		Nonce: c.eth.TxPool().PoolNonce(from), To: to, Value: value, Data: data,
		Gas: transactionGas, GasTipCap: tip, GasFeeCap: big.NewInt(50 * params.GWei),
	})
	if err != nil {
		return nil, err
	}
	if err := c.Client.SendTransaction(ctx, tx); err != nil {
		return nil, err
	}
	c.pending++
	return tx, nil
}
