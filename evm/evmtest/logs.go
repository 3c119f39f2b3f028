package evmtest

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/ethereum/go-ethereum/common"
)

// filter is the argument of eth_getLogs.
type filter struct {
	FromBlock, ToBlock string
	BlockHash          *common.Hash
	Address            anyOf[common.Address]
	Topics             []anyOf[common.Hash]
}

// anyOf is one value or a list of them. When empty it allows every value.
type anyOf[T comparable] []T

func (a *anyOf[T]) UnmarshalJSON(text []byte) error {
	if bytes.HasPrefix(text, []byte(`"`)) {
		*a = make([]T, 1)
		return json.Unmarshal(text, &(*a)[0])
	}
	return json.Unmarshal(text, (*[]T)(a))
}

func (a anyOf[T]) allows(value T) bool { return len(a) == 0 || slices.Contains(a, value) }

func (f *filter) matches(log *Log) bool {
	if !f.Address.allows(log.Address) || len(f.Topics) > len(log.Topics) {
		return false
	}
	for i, topics := range f.Topics {
		if !topics.allows(log.Topics[i]) {
			return false
		}
	}
	return true
}

func (f *filter) count(block *Block) int {
	count := 0
	for i := range block.logs {
		if f.matches(&block.logs[i]) {
			count++
		}
	}
	return count
}

func (b *backend) getLogs(call Call) answer {
	var f filter
	if err := decodeParams(call, &f); err != nil {
		return answer{err: err}
	}
	if f.BlockHash == nil {
		return b.logsByRange(&f)
	}
	switch block := b.byHash(*f.BlockHash); {
	case f.FromBlock != "" || f.ToBlock != "":
		return failed(-32602, "cannot specify both BlockHash and FromBlock/ToBlock, choose one or the other")
	case block == nil && b.EmptyForUnknownHash:
		return b.logs(nil, &f)
	case block == nil:
		return failed(-32000, "unknown block")
	case block.Number < b.Oldest:
		return pruned()
	default:
		return b.logs([]*Block{block}, &f)
	}
}

func (b *backend) logsByRange(f *filter) answer {
	from, err := b.resolve(f.FromBlock)
	if err != nil {
		return answer{err: err}
	}
	to, err := b.resolve(f.ToBlock)
	switch {
	case err != nil:
		return answer{err: err}
	case from > to:
		return failed(-32602, "invalid block range params")
	case b.Range.exceededBy(to - from + 1):
		standard := Error{Code: -32602, Message: "exceed maximum block range {max}"}
		return answer{err: b.Range.refusal(standard, from, from+uint64(b.Range.Max)-1)}
	case to > b.blocks.head().Number && !b.ShortLogs:
		return failed(-32602, "block range extends beyond current head block")
	case from < b.Oldest && !b.ShortLogs:
		return pruned()
	}
	blocks := b.blocks.between(max(from, b.Oldest), to)
	if b.Results.Max > 0 {
		found := 0
		for _, block := range blocks {
			if found += f.count(block); found > b.Results.Max {
				standard := Error{Code: -32005, Message: "query returned more than {max} results. Try with this block range [{from}, {to}]."}
				return answer{err: b.Results.refusal(standard, from, max(from, below(block.Number, 1)))}
			}
		}
	}
	return b.logs(blocks, f)
}

// logs answers with the blocks' matching logs.
func (b *backend) logs(blocks []*Block, f *filter) answer {
	form := b.logForm()
	parts := result{[]byte("[")}
	for _, block := range blocks {
		count := f.count(block)
		if count == 0 {
			continue
		}
		text := b.rendered.logsOf(block, form)
		if text == nil || count < len(block.logs) {
			text = renderLogs(block, f, form)
		}
		if len(parts) == 1 {
			text = text[len(","):]
		}
		parts = append(parts, text)
	}
	return answer{result: append(parts, []byte("]"))}
}
