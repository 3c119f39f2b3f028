package evmtest

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"
)

// Config says how a [Node] behaves. The zero value is a healthy archive node without limits.
type Config struct {
	// Timestamps is the form of a log's blockTimestamp.
	Timestamps TimestampForm
	// LogIndexPerTx restarts logIndex in each transaction, so that it is not unique in a block.
	LogIndexPerTx bool
	// NullRounds is the answer for a height that has no block.
	NullRounds NullRoundForm

	// Methods are served beyond those for blocks and logs: see [BlockReceipts]. A Hook can serve others.
	Methods []string

	// FinalityDepth is how far the finalized and safe blocks are below the head. At zero the node
	// has neither.
	FinalityDepth uint64
	// Oldest is the first height that is not pruned. The earliest tag names it.
	Oldest uint64
	// SyncedTo, if set, hides every higher block, as a node does while it syncs again.
	SyncedTo uint64
	// ForgetOrphans makes the hash of an orphaned block unknown.
	ForgetOrphans bool

	// Lags makes the node a load balancer. It has one entry for each backend, which is how many
	// heights that backend is behind. Each request goes to one of them at random.
	Lags []uint64
	// SplitBatches chooses a backend for each call of a batch, instead of one for them all.
	SplitBatches bool
	// ShortLogs answers eth_getLogs for the part of a range that the backend has, instead of
	// refusing a range that passes its head or is pruned.
	ShortLogs bool
	// EmptyForUnknownHash answers eth_getLogs for an unknown block hash with no logs and no error.
	EmptyForUnknownHash bool

	// Range limits the heights of one eth_getLogs, both ends counted.
	Range Limit
	// Results limits the logs of one eth_getLogs by range.
	Results Limit
	// Batch limits the calls of one batch. It is refused with one bare error object.
	Batch Limit
	// NoBatches refuses every batch, even of one call, with the error of Batch.
	NoBatches bool
	// Rate limits the calls in each second. A request that would pass it is refused whole, by
	// default with status 429.
	Rate Limit
	// Concurrency is how many HTTP requests are served at once. Others wait. Zero is no limit.
	Concurrency int
	// Latency delays each HTTP request before its calls run.
	Latency time.Duration
	// Shuffle returns the replies of a batch in random order.
	Shuffle bool
	// MuteSubscriptions accepts subscriptions but sends them nothing.
	MuteSubscriptions bool

	// Seed seeds the choice of backends and the shuffling. It is read once, at the start.
	Seed uint64

	// Fault, if set, is asked for each HTTP request how to break it. It is called concurrently.
	Fault func(calls []Call) Fault
	// Hook, if set, runs before each call, also between those of a batch, and is called
	// concurrently. It may change the chain or the config, and the call sees the change. If it
	// returns a reply, that is sent in place of the node's.
	Hook func(call Call) *Reply
}

// TimestampForm is how a log carries its block's time.
type TimestampForm int

// The forms of blockTimestamp that nodes send.
const (
	TimestampHex    TimestampForm = iota // a hex string
	TimestampNumber                      // a JSON number
	TimestampZero                        // always "0x0"
	TimestampAbsent                      // no such field
)

// NullRoundForm is how eth_getBlockByNumber answers for a height that has no block.
type NullRoundForm int

// The answers that Filecoin nodes give for a null round.
const (
	NullRoundError    NullRoundForm = iota // code 12, with the height in the data
	NullRoundOldError                      // code 1, without the height
	NullRoundNull                          // a null result
	NullRoundPrevious                      // the block before it
)

// Call is one JSON-RPC call.
type Call struct {
	Method string
	Params []json.RawMessage
}

// Reply is a hook's answer to a call: Error if it is set, and otherwise Result encoded as JSON.
type Reply struct {
	Result any
	Error  *Error
}

// Error is a JSON-RPC error.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Data    any    `json:"data,omitempty"`
	// Status is the HTTP status of a response that holds this error. The default is 200.
	Status int `json:"-"`
}

// Limit is a provider's cap on something.
type Limit struct {
	// Max is the most that is allowed. Zero is no limit.
	Max int
	// Error replaces the default refusal. In its message, and in its data if that is a string,
	// {max} stands for Max. For Range and Results, {from} and {to} stand for the ends of a range
	// that would work, in hex.
	Error *Error
}

func (l Limit) exceededBy(n uint64) bool { return l.Max > 0 && n > uint64(l.Max) }

// refusal returns the limit's error, or else standard, with its placeholders filled.
func (l Limit) refusal(standard Error, from, to uint64) *Error {
	refusal := standard
	if l.Error != nil {
		refusal = *l.Error
	}
	fill := strings.NewReplacer(
		"{max}", strconv.Itoa(l.Max),
		"{from}", "0x"+strconv.FormatUint(from, 16),
		"{to}", "0x"+strconv.FormatUint(to, 16),
	)
	refusal.Message = fill.Replace(refusal.Message)
	if data, ok := refusal.Data.(string); ok {
		refusal.Data = fill.Replace(data)
	}
	return &refusal
}
