package bitcointest

import (
	"bytes"
	"encoding/binary"
)

// Unframe returns the raw blocks of a block file, in which each follows the network's four magic
// bytes and its length. It skips what lies between records, and a last record that is cut off.
func Unframe(file []byte) [][]byte {
	var blocks [][]byte
	magic := file[:min(4, len(file))]
	for {
		_, record, _ := bytes.Cut(file, magic)
		if len(record) < 4 {
			return blocks
		}
		size, record := binary.LittleEndian.Uint32(record), record[4:]
		if uint64(size) > uint64(len(record)) {
			return blocks
		}
		blocks, file = append(blocks, record[:size:size]), record[size:]
	}
}
