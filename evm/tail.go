package evm

import (
	"context"
	"fmt"
	"math/bits"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// A node that is behind may answer eth_getLogs for the blocks that it has, and say nothing of the
// rest. A header in the same batch shows that it had them all, but only if the balancer does not
// split batches. A log, on the other hand, proves its reply complete up to its own block.
//
// So only the tail after a reply's last log is in doubt. It is asked for again, together with some
// blocks beyond it. A log at or past its end settles it. With no such log, it is believed after a
// number of answers that grows with the signs of a lagging backend.
const (
	usualAnswers = 3
	// Backends mostly lag by less than recentBlocks, so a long silence there gets more answers.
	recentAnswers, recentBlocks, longTail = 7, 1 << 16, 256
	// waryAnswers leaves about one chance in a million if three calls in four go astray.
	waryAnswers = 47

	maxCopies = 16
	maxRounds = 24
)

// A bridge is a short range across the end of a long one. Asking for both at once usually settles
// the tail with no second round trip.
type bridge struct {
	chainsink.Range
	replies [][]Log // one for each query, or nil if there is no bridge
}

func (l *loader) newBridge(r chainsink.Range) bridge {
	const minBlocks, fraction = 1024, 32
	reach := r.Len() / fraction
	if r.Len() < minBlocks || r.Last+2*reach > l.head.Height {
		return bridge{}
	}
	return bridge{chainsink.Range{First: r.Last - reach, Last: r.Last + reach}, make([][]Log, len(l.queries))}
}

// tail is the doubtful end of one query's reply.
type tail struct {
	query LogFilter
	logs  *[]Log
	// ahead is how far past the range to look for a log.
	ahead   uint64
	answers int
	proven  bool
	copies  [][]Log
}

// start returns the last block with a log. Asking for it again shows up a reply that was cut short
// within that block, and a backend that is below it.
func (t *tail) start(r chainsink.Range) uint64 {
	if logs := *t.logs; len(logs) > 0 {
		return logs[len(logs)-1].BlockNumber
	}
	return r.First
}

// reaches reports whether a reply proves itself complete through a height. Some nodes silently cut
// a reply at a round number of logs, which asking for the last block alone shows up, unless the
// reply is of that block alone already.
func reaches(logs []Log, height uint64) bool {
	n := len(logs)
	round := n%1000 == 0 || n >= 256 && bits.OnesCount(uint(n)) == 1
	return n > 0 && (logs[n-1].BlockNumber > height || logs[n-1].BlockNumber == height && (!round || logs[0].BlockNumber == height))
}

// take adds another answer, and reports whether it or an earlier one was short.
func (t *tail) take(r chainsink.Range, answer []Log) (short bool) {
	start := t.start(r)
	settled, had := splitLogs(*t.logs, start)
	_, fresh := splitLogs(answer, start)
	fresh, _ = splitLogs(fresh, r.Last+1)
	if len(fresh) < len(had) {
		return true
	}
	t.proven = t.proven || reaches(answer, r.Last)
	if t.answers++; len(fresh) > len(had) {
		*t.logs, t.answers = append(settled, fresh...), 0
	}
	return len(fresh) > len(had)
}

// confirmTails completes the replies to the queries for a range whose last block is tip. vouched
// says that they came in one HTTP reply with that block's header.
func (l *loader) confirmTails(ctx context.Context, asked chainsink.Range, tip header, vouched bool, replies [][]Log, bridge bridge) error {
	r := chainsink.Range{First: asked.First, Last: tip.Height}
	var tails []*tail
	needed := usualAnswers
	for i, query := range l.queries {
		t := &tail{query: query, logs: &replies[i], proven: reaches(replies[i], r.Last)}
		if !t.proven && bridge.replies != nil && t.start(r) >= bridge.First && reaches(bridge.replies[i], r.Last) {
			t.take(r, bridge.replies[i])
		}
		if t.proven {
			continue
		}
		length := r.Last - t.start(r) + 1
		if blocks := countBlocks(replies[i]); blocks > 0 && l.head.Height > r.Last {
			// Eight average gaps, within the size that the provider has just accepted.
			t.ahead = min(8*r.Len()/blocks, asked.Len()-length, (l.head.Height-r.Last)/2)
		}
		if length >= longTail && r.Last+recentBlocks > l.head.Height {
			needed = recentAnswers
		}
		tails = append(tails, t)
	}

	// Some balancers keep other nodes for logs than for headers, so those must know the tip too.
	knowsTip, copies := false, 1
	for round := 0; len(tails) > 0; round++ {
		if round == maxRounds {
			return fmt.Errorf("%s keeps answering from below block %d: %w", l.endpoint, r.Last, chainsink.ErrNotReached)
		}
		var height uint64
		var calls []jsonrpc.Call
		if !vouched {
			calls = append(calls, quantityCall("eth_blockNumber", &height))
		}
		for _, t := range tails {
			t.copies = make([][]Log, copies)
			for i := range t.copies {
				calls = append(calls, rangeLogsCall(t.query, chainsink.Range{First: t.start(r), Last: r.Last + t.ahead}, &t.copies[i]))
			}
		}
		if !knowsTip {
			calls = append(calls, blockLogsCall(LogFilter{Addresses: []common.Address{{}}}, tip.Header, new([]Log)))
		}
		_, err := l.ask(ctx, l.bounded(asked), 1, calls)
		lagging := false
		if err == nil && !vouched {
			vouched = height >= r.Last || causeOf(calls[0].Err) == causeUnsupported
			lagging, calls = !vouched, calls[1:]
		}
		if err == nil && !knowsTip {
			knowsTip = causeOf(calls[len(calls)-1].Err) != causeLag
			lagging = lagging || !knowsTip
		}
		if err == nil {
			var short bool
			short, err = takeCopies(r, tails, calls)
			lagging = lagging || short
		}
		if lagging {
			l.farBehind.note()
		}

		switch overreached := copies > 1 || slices.ContainsFunc(tails, func(t *tail) bool { return t.ahead > 0 }); {
		case err != nil && (causeOf(err) == causeOther || !overreached):
			return err
		case err != nil:
			copies = 1
			for _, t := range tails {
				t.ahead = 0
			}
			continue
		case asked.Len() > 1 && countLogs(replies) > maxSpanLogs:
			return fmt.Errorf("%s: %w", l.endpoint, jsonrpc.ErrTooLarge)
		}

		tails = slices.DeleteFunc(tails, func(t *tail) bool { return t.proven })
		if len(tails) > 0 && round == 0 {
			if err := l.awaitLogs(ctx, tip); err != nil {
				return err
			}
		}
		if len(tails) > 0 && needed < waryAnswers {
			if wary, err := l.mayLack(ctx, r.Last); err != nil {
				return err
			} else if wary {
				needed = waryAnswers
			}
		}
		tails = slices.DeleteFunc(tails, func(t *tail) bool { return vouched && knowsTip && t.answers >= needed })
		if copies = min(2*copies, maxCopies); !vouched || !knowsTip {
			if err := pause(ctx, round/2); err != nil {
				return err
			}
		}
	}
	return nil
}

// maxSpanLogs bounds a span that is pieced together from short replies.
const maxSpanLogs = 1 << 16

// takeCopies hands the answers of one round to their tails, and reports whether any was short.
func takeCopies(r chainsink.Range, tails []*tail, calls []jsonrpc.Call) (short bool, err error) {
	for _, t := range tails {
		for i, answer := range t.copies {
			switch cause := causeOf(calls[i].Err); cause {
			case causeNone:
				short = t.take(r, answer) || short
			case causeLag:
				short, t.ahead = short || t.ahead == 0, 0
			default:
				err = calls[i].Err
			}
		}
		calls, t.copies = calls[len(t.copies):], nil
	}
	return short, err
}

func countBlocks(logs []Log) (n uint64) {
	for i := range logs {
		if i == 0 || logs[i].BlockNumber != logs[i-1].BlockNumber {
			n++
		}
	}
	return n
}

func countLogs(replies [][]Log) (n int) {
	for _, logs := range replies {
		n += len(logs)
	}
	return n
}
