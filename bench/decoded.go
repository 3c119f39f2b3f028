package main

// The table of bench/decoded.
func init() {
	layouts["decoded"] = layout{
		transfersTable: "transfer",
		transfers:      "SELECT block_number, log_index, extract(epoch FROM block_time), tx_hash, log_address, sender, recipient, amount FROM transfer",
		firstOfBlock:   layouts[subjectName].firstOfBlock,
	}
}
