// Package evmtest is a scriptable EVM chain, and a JSON-RPC node that serves it on loopback and
// misbehaves the way real nodes and providers do. It executes nothing: a block holds the logs that
// it is given.
//
// # The chain
//
// A [Chain] grows with [Chain.Mine], skips heights with [Chain.Skip] and reorganises with
// [Chain.Fork] or [Chain.SetHead]. [Chain.Logs] is what a correct indexer must end up with.
//
// # The node
//
// [Start] serves a chain for the length of a test, and [Serve] does so in any program. With the
// zero [Config] the node behaves like a current go-ethereum. Each field adds one quirk, limit or
// fault, and [Node.Configure] changes them while the node runs.
//
// The node answers eth_chainId, net_version, eth_blockNumber, eth_getBlockByNumber,
// eth_getBlockByHash and eth_getLogs, and eth_subscribe for newHeads over a websocket.
// [Config.Hook] can answer any other method.
package evmtest
