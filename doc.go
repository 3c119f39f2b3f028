// Package chainsink indexes blockchains into a host's own PostgreSQL tables, and keeps them right
// through reorgs and crashes.
//
// # The guarantee
//
// Once the tasks have converged, a destination's tables equal those of a fresh index of the
// canonical chain, whatever reorgs, crashes, batch sizes, restarts and rival processes came before.
//
// It holds for a destination whose writes follow from the chain and its own tables. Sequence
// values, the clock, and reads of tables that the host changes are outside it. A reorg deeper than
// [Config.MaxReorgDepth] is not undone: it stops the destination with a [DeepReorgError], and
// nothing is deleted.
//
// # Indexing
//
// A [Source] reads a chain; packages evm, bitcoin and stellar have one each. An [Index] joins a
// [Feed], which selects and decodes, to a [Destination], which inserts. [NewChain] puts them
// together, and [Converge] or [Follow] runs the result:
//
//	transfers := chainsink.Index[Transfer]{
//		Name:        "transfers",
//		Feed:        evm.Logs(filter, decodeTransfer),
//		Destination: chainsink.InsertFunc[Transfer](insertTransfers),
//		Undo:        chainsink.Rows{Table: "transfers", Height: "block"},
//	}
//	source := evm.NewSource(chainsink.RPC{URLs: []string{url}})
//	err := chainsink.Follow(ctx, chainsink.NewChain(chainsink.Config{Name: "1", DB: pool}, source, transfers))
//
// Blocks are loaded and decoded ahead of the writer, with no transaction open. Rows and cursor then
// commit together. In a reorg, the prune and the replacement's insert share one transaction.
//
// # Keeping state
//
// Name an append-only table with [Rows] and a mutable one with [Journal], and the library prunes
// them. [Index.OnBlock] and [Timers] act on the passing of blocks and time. A [Watcher] follows
// keys that are found on the way, such as a factory's children.
//
// # Operating
//
// A destination that is behind gets a backfill beside the main task, which takes it over when it is
// close. See [Chain.List], [Chain.Rewind], [Chain.Reset] and [Chain.Remove], and [Config.OnEvent]
// and [Config.OnError]. Readers can use [WaitFor], or listen for a [Notification].
//
// # Testing
//
// Package chainsinktest drives a destination through forks, crashes and batch sizes.
package chainsink
