package main_test

import (
	"encoding/json"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/evm/evmtest"
)

// indexTransfersAlone is the first run, which balances are then added to.
func (r *rig) indexTransfersAlone() {
	r.Helper()
	c := r.start()
	r.awaitExactTransfers()
	r.interrupt(c)
}

func (r *rig) handedOver() bool {
	return r.balancesCursor("handed_over AND task = 'main'")
}

// balancesCursor tests a condition on the stored state of the balances.
func (r *rig) balancesCursor(condition string, args ...any) bool {
	return r.holds("SELECT "+condition+" FROM "+r.db.Schema+".destinations WHERE name = 'balances'", args...)
}

func balancesAdded(r *rig) {
	const settled = 900 // the last height that only the backfill asks for
	r.mine(settled + history)
	r.indexTransfersAlone()

	// The node holds back old logs above a gate, which keeps the backfill running as long as needed.
	var gate atomic.Uint64
	r.node.Configure(func(c *evmtest.Config) {
		c.Range.Max = 50
		c.Hook = func(call evmtest.Call) *evmtest.Reply {
			var filter struct{ FromBlock, ToBlock hexutil.Uint64 }
			if call.Method == "eth_getLogs" && json.Unmarshal(call.Params[0], &filter) == nil && filter.ToBlock-filter.FromBlock < 50 {
				for from := uint64(filter.FromBlock); from > gate.Load() && from <= settled && r.Context().Err() == nil; {
					time.Sleep(20 * time.Millisecond)
				}
			}
			return nil
		}
	})
	for _, height := range []uint64{300, 600} {
		gate.Store(height)
		c := r.start("-balances")
		r.until("the backfill is under way", func() bool {
			return strings.Contains(c.log(), "1337-backfill-balances") &&
				r.balancesCursor("task = 'backfill' AND next > $1", height-250)
		})
		for range 3 {
			r.churn()
			r.awaitExactTransfers()
		}
		require.False(r, r.handedOver())
		r.reorg()
		r.kill(c)
	}

	// The last kill falls near the handover, with reorgs across the meeting point.
	gate.Store(settled)
	stop := r.every(150*time.Millisecond, r.churn)
	defer stop()
	c := r.start("-balances")
	r.until("the backfill nears the head", func() bool {
		return r.balancesCursor("next > $1", settled)
	})
	r.pause(200 * time.Millisecond)
	r.kill(c)
	r.start("-balances")
	r.until("the handover", r.handedOver)
	stop()
	r.awaitExact()
	r.fork(20, 21)
	r.awaitExact()
}

func handoverBehindSlowReplies(r *rig) {
	r.mine(history)
	r.indexTransfersAlone()
	r.node.Configure(func(c *evmtest.Config) { c.Latency = slowReply })
	stop := r.every(250*time.Millisecond, func() { r.mine(1) })
	defer stop()
	r.start("-balances")
	r.until("the handover, while blocks keep coming", r.handedOver)
	stop()
	r.awaitExact()
}
