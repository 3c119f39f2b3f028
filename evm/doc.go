// Package evm reads Ethereum and the chains that share its JSON-RPC interface.
//
// # Feeds
//
// [Events] decodes one event into a struct, and [Logs] hands raw logs to a function. [EventsOf] and
// [LogsOf] are the same with a whole filter. A [Router] calls a typed handler for each of several
// events, and package eventtable stores an event with no code at all.
//
// [Factories] follows contracts that other contracts create, and [Watched] those that the host adds.
// [Headers], [Transactions], [Traces] and [NativeTransfers] give the rest of a block.
//
// # Calls
//
// [Source.Call] reads contracts at a block, and [Constants] stores the results that never change.
// [OutputDecoder] packs a call and reads its result.
//
// # The source
//
// [NewSource] returns the [chainsink.Source] of a chain. It learns each provider's limits on ranges,
// results, batches and rate. It does not take an empty answer on trust, because a load balancer can
// send a call to a node that is behind. It never relies on a recomputed hash, a true bloom or a
// unique log index.
package evm
