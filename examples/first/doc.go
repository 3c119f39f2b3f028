// Command first is the README's program. It indexes USDC transfers as they happen, from the node
// at RPC_URL into the database at DATABASE_URL.
package main
