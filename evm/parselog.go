package evm

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/rawjson"
)

// logParser reads logs straight from their text, with no allocation for each.
type logParser struct {
	rawjson.Cursor
	shape rawjson.Shape
	// escaped is set if the text has a backslash.
	escaped bool

	// text is spare room for what parseValue reads.
	text []byte

	logs   []Log
	topics slab[common.Hash]
	data   slab[byte]

	address, blockHash, signature repeated
}

var requiredFields = [...]string{"address", "blockNumber", "blockHash", "logIndex", "topics", "data"}

// newLogParser returns a parser with room for about count logs.
func newLogParser(count int) *logParser {
	const maxChunkLogs = 512
	p := &logParser{logs: make([]Log, 0, count)}
	p.topics.chunk, p.data.chunk = 3*min(count, maxChunkLogs), 32*min(count, maxChunkLogs)
	return p
}

func parseLogs(text []byte) ([]Log, error) {
	// A log with three topics and one word of data takes a little more than this.
	const usualLogBytes = 600
	return newLogParser((len(text) + usualLogBytes/2) / usualLogBytes).parse(text)
}

// parse reads a list of logs. Null is an empty one. The text must stay as it is while p is in use.
func (p *logParser) parse(text []byte) (_ []Log, err error) {
	p.Cursor, p.escaped = rawjson.New(text), bytes.IndexByte(text, '\\') >= 0
	if isNull(text) {
		return nil, nil
	} else if !p.EnterList() {
		return nil, errors.New("the node sent logs that are not a list")
	}
	first := len(p.logs)
	for err == nil && p.Item() {
		p.logs = append(p.logs, Log{})
		var removed bool
		if removed, err = p.read(&p.logs[len(p.logs)-1]); removed {
			p.logs, err = p.logs[:len(p.logs)-1], nil
		}
	}
	if err = cmp.Or(err, p.Err()); err != nil {
		return nil, err
	}
	return slices.Clip(p.logs[first:]), nil
}

// parseValue is parse for a part of a tree.
func (p *logParser) parseValue(list *fastjson.Value) ([]Log, error) {
	const chunk = 16 << 10
	if cap(p.text)-len(p.text) < chunk/4 {
		p.text = make([]byte, 0, chunk)
	}
	text := list.MarshalTo(p.text)
	p.text = text[len(text):]
	return p.parse(text)
}

func (p *logParser) read(log *Log) (removed bool, err error) {
	if !p.EnterObject() {
		return false, malformed("log", requiredFields[0])
	}
	found := 0 // a bit for each of requiredFields
	for i := 0; ; i++ {
		name, ok := p.FieldOf(&p.shape, i)
		if !ok {
			break
		}
		field := 0
		switch string(name) {
		case "address":
			field = 1 << 0
			ok = p.readRepeated(log.Address[:], &p.address)
		case "blockNumber":
			field = 1 << 1
			log.BlockNumber, ok = quantityOf(p.value())
		case "blockHash":
			field = 1 << 2
			ok = p.readRepeated(log.BlockHash[:], &p.blockHash) && log.BlockHash != common.Hash{}
		case "logIndex":
			field = 1 << 3
			log.Index, ok = quantityOf(p.value())
		case "topics":
			field = 1 << 4
			log.Topics, ok = p.readTopics()
		case "data":
			field = 1 << 5
			value := p.value()
			digits, isHex := cutHexPrefix(unquote(value))
			log.Data = p.data.take(len(digits) / 2)
			ok = isHex && decodeHex(log.Data, digits) || isNull(value) || string(value) == `""`
		case "transactionHash":
			value := p.value()
			ok = fixedOf(log.TxHash[:], value) || isNull(value)
		case "transactionIndex":
			value := p.value()
			log.TxIndex, ok = quantityOf(value)
			ok = ok || isNull(value)
		case "blockTimestamp":
			value := p.value()
			if seconds, ok := quantityOf(value); !ok {
				p.Check(value)
			} else if seconds > 0 && seconds <= maxTimestamp {
				log.BlockTime = time.Unix(int64(seconds), 0).UTC()
			}
		case "removed":
			if value := p.Value(); string(value) != "false" {
				p.Check(value)
				removed = string(value) == "true"
			}
		default:
			p.Check(p.Value())
		}
		// A field comes twice where a piece is missing, and two logs have run together.
		if !ok || found&field != 0 {
			err = malformed("log", string(name))
		}
		found |= field
	}
	for i := 0; found != 1<<len(requiredFields)-1 && err == nil; i++ {
		if found&(1<<i) == 0 {
			err = malformed("log", requiredFields[i])
		}
	}
	return removed, err
}

// value passes the next value, and returns its text with no digit escaped.
func (p *logParser) value() []byte {
	if p.escaped {
		return rawjson.Plain(p.Value())
	}
	return p.Value()
}

func (p *logParser) readTopics() (_ []common.Hash, ok bool) {
	if !p.EnterList() {
		return p.topics.take(0), isNull(p.value())
	}
	read, ok := make([]common.Hash, 0, maxTopics), true
	for p.Item() {
		var topic common.Hash
		if len(read) == 0 {
			ok = p.readRepeated(topic[:], &p.signature) && ok
		} else {
			ok = fixedOf(topic[:], p.value()) && ok
		}
		if ok {
			read = append(read, topic)
		}
	}
	return append(p.topics.take(len(read))[:0], read...), ok
}

// repeated is a field that is mostly the same as in the log before.
type repeated struct {
	text  []byte
	value common.Hash
}

// readRepeated fills dst from a hex string of exactly that size, with no decoding for a repeat.
func (p *logParser) readRepeated(dst []byte, last *repeated) bool {
	if !p.Skip(last.text) {
		if last.text = p.value(); !fixedOf(last.value[:len(dst)], last.text) {
			last.text = nil
			return false
		}
	}
	copy(dst, last.value[:])
	return true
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
	p := newLogParser(len(list))
	for _, receipt := range list {
		if own := receipt.Get("logs"); own != nil {
			if _, err := p.parseValue(own); err != nil {
				return nil, 0, err
			}
			receipts++
		}
	}
	return p.logs, receipts, nil
}

// The rest read the text of one JSON value.

func isNull(value []byte) bool { return string(value) == "null" }

// unquote returns nil for what is no string.
func unquote(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	return value[1 : len(value)-1]
}

func fixedOf(dst, value []byte) bool {
	digits, ok := cutHexPrefix(unquote(value))
	return ok && decodeHex(dst, digits)
}

func quantityOf(value []byte) (uint64, bool) {
	if digits, ok := cutHexPrefix(unquote(value)); ok {
		return decodeQuantity(digits)
	}
	n, err := strconv.ParseUint(string(value), 10, 64)
	return n, err == nil
}
