package evm

import (
	"fmt"
	"time"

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
