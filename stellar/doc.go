// Package stellar is a chainsink source for Stellar RPC.
//
// [NewSource] loads whole ledgers with getLedgers. A closed ledger is final, so nothing is ever
// pruned. [Events], [LedgerEvents] and [Ledgers] make feeds, and a [Ledger] gives its events, entry
// changes, uploads and deployments the same way for every version of the meta.
//
// To tell what a contract is, [Source.ExecutablesAt] finds the code that it ran at a ledger,
// [Source.Code] fetches that code, and [ParseSpec] reads its interface.
package stellar
