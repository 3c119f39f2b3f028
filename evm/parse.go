package evm

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
)

// header is a block's place, and what it says about its logs.
type header struct {
	chainsink.Header
	// bloom is zero if the node sent none.
	bloom        types.Bloom
	transactions int
}

// maxTimestamp is the end of the year 9999.
const maxTimestamp = 253402300799

func malformed(kind, field string) error {
	return fmt.Errorf("the node sent a %s whose %s is missing or malformed", kind, field)
}

// parseHeader reads a block. JSON null is [chainsink.ErrNotReached].
func parseHeader(v *fastjson.Value) (h header, err error) {
	if v.Type() == fastjson.TypeNull {
		return h, chainsink.ErrNotReached
	}
	height, hasHeight := parseQuantity(v.Get("number"))
	seconds, hasTime := parseQuantity(v.Get("timestamp"))
	switch {
	case !hasHeight:
		return h, malformed("block", "number")
	case !parseFixed(h.Hash[:], v.Get("hash")) || h.Hash == chainsink.Hash{}:
		return h, malformed("block", "hash")
	case height > 0 && !parseFixed(h.Parent[:], v.Get("parentHash")):
		return h, malformed("block", "parentHash")
	case !hasTime || seconds > maxTimestamp*1000:
		return h, malformed("block", "timestamp")
	}
	h.Height, h.Time, h.transactions = height, time.Unix(int64(seconds), 0).UTC(), len(v.GetArray("transactions"))
	if seconds > maxTimestamp { // It can only be in milliseconds.
		h.Time = time.UnixMilli(int64(seconds)).UTC()
	}
	if !parseFixed(h.bloom[:], v.Get("logsBloom")) {
		h.bloom = types.Bloom{}
	}
	return h, nil
}

// A slab hands out slices from a few large allocations.
type slab[T any] struct {
	free  []T
	chunk int
}

func (s *slab[T]) take(n int) []T {
	if n > len(s.free) || s.free == nil {
		s.free = make([]T, max(n, s.chunk))
	}
	taken := s.free[:n:n]
	s.free = s.free[n:]
	return taken
}

// logParser reads logs with no allocation for each.
type logParser struct {
	topics slab[common.Hash]
	data   slab[byte]

	address, blockHash, signature repeated

	log     *Log
	found   int // a bit for each of requiredFields
	bad     string
	removed bool
}

var requiredFields = [...]string{"address", "blockNumber", "blockHash", "logIndex", "topics", "data"}

// parseLogs reads a list of count logs.
func parseLogs(count int, items iter.Seq[*fastjson.Value]) ([]Log, error) {
	const maxChunkLogs, maxReserved = 512, 1 << 16
	p := logParser{}
	p.topics.chunk, p.data.chunk = 3*min(count, maxChunkLogs), 64*min(count, maxChunkLogs)
	logs := make([]Log, 0, min(count, maxReserved))
	for item := range items {
		logs = append(logs, Log{})
		p.log, p.found, p.removed = &logs[len(logs)-1], 0, false
		item.GetObject().Visit(p.field)
		if p.removed {
			logs, p.bad = logs[:len(logs)-1], ""
			continue
		}
		for i := 0; p.found != 1<<len(requiredFields)-1 && p.bad == ""; i++ {
			if p.found&(1<<i) == 0 {
				p.bad = requiredFields[i]
			}
		}
		if p.bad != "" {
			return nil, malformed("log", p.bad)
		}
	}
	return logs, nil
}

func (p *logParser) field(key []byte, v *fastjson.Value) {
	log, ok := p.log, true
	switch string(key) {
	case "address":
		p.found |= 1 << 0
		ok = p.address.parse(log.Address[:], v)
	case "blockNumber":
		p.found |= 1 << 1
		log.BlockNumber, ok = parseQuantity(v)
	case "blockHash":
		p.found |= 1 << 2
		ok = p.blockHash.parse(log.BlockHash[:], v) && log.BlockHash != common.Hash{}
	case "logIndex":
		p.found |= 1 << 3
		log.Index, ok = parseQuantity(v)
	case "topics":
		p.found |= 1 << 4
		topics, err := v.Array()
		ok = err == nil || v.Type() == fastjson.TypeNull
		log.Topics = p.topics.take(len(topics))
		for i, topic := range topics {
			if i == 0 {
				ok = p.signature.parse(log.Topics[i][:], topic)
			} else {
				ok = ok && parseFixed(log.Topics[i][:], topic)
			}
		}
	case "data":
		p.found |= 1 << 5
		digits, isHex := hexDigits(v)
		log.Data = p.data.take(len(digits) / 2)
		ok = isHex && decodeHex(log.Data, digits) || v.Type() == fastjson.TypeNull ||
			v.Type() == fastjson.TypeString && len(v.GetStringBytes()) == 0
	case "transactionHash":
		ok = parseFixed(log.TxHash[:], v) || v.Type() == fastjson.TypeNull
	case "transactionIndex":
		log.TxIndex, ok = parseQuantity(v)
		ok = ok || v.Type() == fastjson.TypeNull
	case "blockTimestamp":
		if seconds, _ := parseQuantity(v); seconds > 0 && seconds <= maxTimestamp {
			log.BlockTime = time.Unix(int64(seconds), 0).UTC()
		}
	case "removed":
		p.removed = v.Type() == fastjson.TypeTrue
	}
	if !ok {
		p.bad = string(key)
	}
}

// parseReceiptLogs reads the logs in the result of eth_getBlockReceipts, and counts its receipts.
func parseReceiptLogs(v *fastjson.Value) (logs []Log, receipts int, err error) {
	if v.Type() == fastjson.TypeNull {
		return nil, 0, chainsink.ErrNotReached
	}
	list, err := v.Array()
	if err != nil {
		return nil, 0, errors.New("the node sent receipts that are not a list")
	}
	var items []*fastjson.Value
	for _, receipt := range list {
		if receipt.Exists("logs") {
			items, receipts = append(items, receipt.GetArray("logs")...), receipts+1
		}
	}
	logs, err = parseLogs(len(items), slices.Values(items))
	return logs, receipts, err
}
