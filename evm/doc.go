// Package evm reads Ethereum and the chains that share its JSON-RPC interface.
//
// [NewSource] returns the [chainsink.Source] of a chain, and [Logs] the feed of a destination.
//
// The source learns each provider's limits on ranges, results, batches and rate. It does not take
// an empty answer on trust, because a load balancer can send a call to a node that is behind. It
// never relies on a recomputed hash, a true bloom or a unique log index.
package evm
