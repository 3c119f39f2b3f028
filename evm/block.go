package evm

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

// Block is what was loaded of a block for all the destinations of its chain.
type Block struct {
	// Logs are in chain order, and hold at least those that a filter matches.
	Logs []Log

	// The rest is set if a filter needs it. Transactions and Traces are then all those of the block.
	Header       *Header
	Transactions []Transaction
	Traces       []Trace

	parts *blockParts
}

// Log is an event that a contract emitted. Destinations share it, so it must not be changed. It may
// be kept, though that keeps the logs that were loaded with it in memory.
type Log struct {
	Address common.Address
	Topics  []common.Hash
	Data    []byte

	BlockNumber uint64
	BlockHash   common.Hash
	BlockTime   time.Time

	TxHash  common.Hash
	TxIndex uint64

	// Index is the node's logIndex. Some chains repeat it within a block, and some pass 2³¹.
	Index uint64

	// Repeat counts the earlier logs of the block that have the same Index and that the same feed
	// matches. It is 0 on most chains. BlockNumber, Index and Repeat are a key for a feed's logs.
	Repeat int

	parts *blockParts
}

// Geth returns the log as go-ethereum's type, which abigen's bindings parse.
func (l *Log) Geth() types.Log {
	return types.Log{
		Address: l.Address, Topics: l.Topics, Data: l.Data,
		BlockNumber: l.BlockNumber, BlockHash: l.BlockHash, BlockTimestamp: uint64(l.BlockTime.Unix()),
		TxHash: l.TxHash, TxIndex: uint(l.TxIndex), Index: uint(l.Index),
	}
}

func comparePlaces(a, b *Log) int {
	return cmp.Or(cmp.Compare(a.BlockNumber, b.BlockNumber), cmp.Compare(a.TxIndex, b.TxIndex), cmp.Compare(a.Index, b.Index))
}

// joinLogs returns the logs of several replies in chain order, and exact duplicates once. Different
// logs at one place keep the node's order. It may change the replies.
func joinLogs(replies ...[]Log) []Log {
	var logs []Log
	for _, reply := range replies {
		if len(logs) == 0 {
			logs = reply
		} else {
			logs = append(logs, reply...)
		}
	}
	ordered := true
	for i := 1; i < len(logs) && ordered; i++ {
		ordered = comparePlaces(&logs[i-1], &logs[i]) < 0
	}
	if ordered {
		return logs
	}

	slices.SortStableFunc(logs, func(a, b Log) int { return comparePlaces(&a, &b) })
	kept := logs[:1]
	var seen map[string]bool // the logs kept at the current place, once it has had two
	for i := 1; i < len(logs); i++ {
		log, last := &logs[i], &kept[len(kept)-1]
		if comparePlaces(last, log) != 0 {
			seen = nil
		} else {
			if seen == nil {
				seen = map[string]bool{last.content(): true}
			}
			content := log.content()
			if seen[content] {
				continue
			}
			seen[content] = true
		}
		kept = append(kept, *log)
	}
	return kept
}

// content returns what tells apart two logs at one place.
func (l *Log) content() string {
	content := bytes.Join([][]byte{l.BlockHash[:], l.TxHash[:], l.Address[:], {byte(len(l.Topics))}}, nil)
	for _, topic := range l.Topics {
		content = append(content, topic[:]...)
	}
	return string(append(content, l.Data...))
}

// splitLogs cuts ordered logs into those below a height and the rest.
func splitLogs(logs []Log, height uint64) (below, rest []Log) {
	i, _ := slices.BinarySearchFunc(logs, height, func(log Log, height uint64) int { return cmp.Compare(log.BlockNumber, height) })
	return logs[:i:i], logs[i:]
}
