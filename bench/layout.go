package main

import "github.com/chainsink/chainsink/internal/erc20check"

// A layout says how to read one indexer's tables.
type layout struct {
	transfersTable, balancesTable string // the second is empty if it cannot keep balances

	// transfers and balances are queries in the form that erc20check takes.
	transfers, balances string

	// firstOfBlock is a condition on transfersTable that finds the first log of block $1 by an index.
	firstOfBlock string
}

var tokenBytes = `'\x` + token.Hex()[2:] + `'::bytea`

func unhex(column string) string { return "decode(substr(" + column + ", 3), 'hex')" }

var hexTransfers = "SELECT block, idx, time, " +
	unhex("tx") + ", " + unhex("token") + ", " + unhex("sender") + ", " + unhex("receiver") + ", value FROM "

var layouts = map[string]layout{
	subjectName: {
		transfersTable: "erc20_transfers",
		balancesTable:  "erc20_balances",
		transfers:      erc20check.ExampleTransfers,
		balances:       erc20check.ExampleBalances,
		firstOfBlock:   "block_number = $1::bigint AND log_index = 0",
	},
	decodedLayout: {
		transfersTable: "transfer",
		transfers:      "SELECT block_number, log_index, extract(epoch FROM block_time), tx_hash, log_address, sender, recipient, amount FROM transfer",
		firstOfBlock:   "block_number = $1::bigint AND log_index = 0",
	},
	"shovel": {
		transfersTable: "transfers",
		transfers:      "SELECT block_num, log_idx, block_time, tx_hash, log_addr, f, t, v FROM transfers",
		firstOfBlock:   "ig_name = 'transfers' AND src_name = 'dev' AND block_num = $1::bigint AND log_idx = 0",
	},
	"envio": {
		transfersTable: `"Transfer"`,
		balancesTable:  `"Balance"`,
		transfers:      hexTransfers + `"Transfer"`,
		balances:       "SELECT " + tokenBytes + ", " + unhex("id") + `, balance FROM "Balance"`,
		firstOfBlock:   "id = $1::bigint || '-0'",
	},
	"ponder": {
		transfersTable: "app.transfer",
		balancesTable:  "app.balance",
		transfers:      hexTransfers + "app.transfer",
		balances:       "SELECT " + tokenBytes + ", " + unhex("id") + ", balance FROM app.balance",
		firstOfBlock:   "id = $1::bigint || '-0'",
	},
}
