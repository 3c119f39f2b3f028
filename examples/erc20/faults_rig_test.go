package main_test

import (
	"bytes"
	"errors"
	"math/big"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/internal/erc20check"
	"github.com/chainsink/chainsink/internal/pgtest"
)

// patience is how long any one thing may take on a loaded machine.
const patience = 2 * time.Minute

var rigTokens = []common.Address{{0x70, 1}, {0x70, 2}}

// rig is a chain, a node and a database, on which copies of the built example run.
type rig struct {
	*testing.T
	binary string
	chain  *evmtest.Chain
	node   *evmtest.Node
	db     *pgtest.DB
	dbURL  string // the example's, whose sessions are named after db.Schema
	copies []*indexer

	mu     sync.Mutex // hooks use the chain and the random source too
	random *rand.Rand
}

func newRig(t *testing.T, binary string, seed uint64) *rig {
	r := &rig{T: t, binary: binary, chain: evmtest.NewChain(evmtest.ChainConfig{}), random: rand.New(rand.NewPCG(seed, 0))}
	r.node = evmtest.Start(t, r.chain, evmtest.Config{Seed: seed})
	r.db = pgtest.New(t)
	r.dbURL = r.db.URL + "&application_name=" + r.db.Schema
	return r
}

// pick returns a number from 0 to n-1.
func (r *rig) pick(n int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.random.IntN(n)
}

// pause sleeps for a random time, so that what follows meets the example at a random step.
func (r *rig) pause(longest time.Duration) { time.Sleep(time.Duration(r.pick(int(longest)))) }

// holder returns one of a few regulars, or an address that was never seen before.
func (r *rig) holder() common.Address {
	if r.pick(6) == 0 {
		return common.BigToAddress(big.NewInt(int64(r.pick(1 << 30))))
	}
	return common.Address{byte(r.pick(8))}
}

// transfers returns from one to three, among them debits of new addresses, transfers to oneself,
// and amounts from zero to the largest.
func (r *rig) transfers() []evmtest.Log {
	logs := make([]evmtest.Log, 1+r.pick(3))
	for i := range logs {
		from, to := r.holder(), r.holder()
		if r.pick(8) == 0 {
			to = from
		}
		amount := big.NewInt(int64(r.pick(1000)))
		if r.pick(4) == 0 {
			amount.Sub(amount.Lsh(big.NewInt(1), uint(256*r.pick(2))), big.NewInt(1))
		}
		logs[i] = evmtest.Transfer(rigTokens[r.pick(len(rigTokens))], from, to, amount)
	}
	return logs
}

// blocks returns n blocks. The last has transfers, as has one in every oneIn of the others.
func (r *rig) blocks(n, oneIn int) [][]evmtest.Log {
	blocks := make([][]evmtest.Log, n)
	for i := range blocks {
		if i == n-1 || r.pick(oneIn) == 0 {
			blocks[i] = r.transfers()
		}
	}
	return blocks
}

func (r *rig) mine(n int)        { r.fork(0, n) }
func (r *rig) fork(depth, n int) { r.chain.Fork(depth, r.blocks(n, 2)...) }

// reorg replaces up to eight blocks with a chain that is longer, as long or shorter.
func (r *rig) reorg() { r.fork(1+r.pick(8), 1+r.pick(9)) }

// churn mines or reorgs.
func (r *rig) churn() {
	if r.pick(2) == 0 {
		r.mine(1 + r.pick(3))
	} else {
		r.reorg()
	}
}

// await polls until check passes. It gives up at once if a copy of the example has failed.
func (r *rig) await(what string, check func() error) {
	r.Helper()
	deadline := time.Now().Add(patience)
	for delay := 5 * time.Millisecond; ; delay = min(2*delay, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		for _, c := range r.copies {
			if c.exited() && !c.mayFail {
				require.NoError(r, c.err, "the example failed before %s", what)
			}
		}
		if time.Now().After(deadline) {
			require.NoError(r, err, "gave up waiting until %s", what)
		}
		time.Sleep(delay)
	}
}

// until is await for a plain condition.
func (r *rig) until(what string, condition func() bool) {
	r.Helper()
	r.await(what, func() error {
		if !condition() {
			return errors.New("it never happened")
		}
		return nil
	})
}

// holds runs a query of one boolean. It is false while the query's tables do not exist.
func (r *rig) holds(query string, args ...any) (holds bool) {
	return r.db.Pool.QueryRow(r.Context(), query, args...).Scan(&holds) == nil && holds
}

func (r *rig) checkTransfers(blocks []*evmtest.Block) error {
	return erc20check.Transfers(r.Context(), r.db.Pool, erc20check.ExampleTransfers, blocks)
}

func (r *rig) checkTables(blocks []*evmtest.Block) error {
	if err := r.checkTransfers(blocks); err != nil {
		return err
	}
	return erc20check.Balances(r.Context(), r.db.Pool, erc20check.ExampleBalances, blocks)
}

// awaitHead waits for the rows of the head block, which costs far less than checking every row.
func (r *rig) awaitHead() {
	r.Helper()
	r.until("the head is indexed", func() bool {
		log := r.chain.Head().Logs()[0]
		return r.holds("SELECT true FROM erc20_transfers WHERE block_number = $1 AND tx_hash = $2", log.BlockNumber, log.TxHash[:])
	})
}

func (r *rig) awaitExactTransfers() {
	r.Helper()
	r.awaitHead()
	r.await("the transfers are exact", func() error { return r.checkTransfers(r.chain.Blocks()) })
}

func (r *rig) awaitExact() {
	r.Helper()
	r.awaitHead()
	r.await("both tables are exact", func() error { return r.checkTables(r.chain.Blocks()) })
}

// indexer is one process of the example.
type indexer struct {
	cmd     *exec.Cmd
	done    chan struct{}
	err     error // set when done is closed
	mayFail bool

	mu     sync.Mutex
	output bytes.Buffer
}

// start runs the example from block 1 until the test ends. Its output is shown if the test fails.
func (r *rig) start(flags ...string) *indexer {
	r.Helper()
	args := []string{"-rpc", r.node.URL, "-db", r.dbURL, "-from", "1", "-token", rigTokens[0].Hex(), "-token", rigTokens[1].Hex()}
	c := &indexer{cmd: exec.Command(r.binary, append(args, flags...)...), done: make(chan struct{})}
	c.cmd.Stdout, c.cmd.Stderr = c, c
	require.NoError(r, c.cmd.Start())
	go func() {
		c.err = c.cmd.Wait()
		close(c.done)
	}()
	r.copies = append(r.copies, c)
	number := len(r.copies)
	r.Cleanup(func() {
		_ = c.cmd.Process.Kill()
		<-c.done
		if output := c.log(); r.Failed() {
			r.Logf("copy %d %v ended its output with:\n%s", number, flags, output[max(0, len(output)-4000):])
		}
	})
	return c
}

func (c *indexer) Write(text []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.Write(text)
}

func (c *indexer) log() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.String()
}

func (c *indexer) exited() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// kill sends SIGKILL to a copy that must still be running.
func (r *rig) kill(c *indexer) {
	r.Helper()
	require.False(r, c.exited(), "the example exited by itself")
	c.mayFail = true
	require.NoError(r, c.cmd.Process.Kill())
	<-c.done
}

// awaitSuccess waits for the copy to exit with status 0.
func (r *rig) awaitSuccess(c *indexer) {
	r.Helper()
	r.until("the example exits", c.exited)
	require.NoError(r, c.err)
}

// finishAt mines up to the height at which the copies stop, and checks what they leave.
func (r *rig) finishAt(last int, copies ...*indexer) {
	r.Helper()
	r.mine(last - int(r.chain.Head().Number))
	for _, c := range copies {
		r.awaitSuccess(c)
	}
	require.NoError(r, r.checkTables(r.chain.Blocks()))
}

// writers lists the transactions that wrote the rows. It changes if a row is deleted and put back.
func (r *rig) writers() (list string) {
	require.NoError(r, r.db.Pool.QueryRow(r.Context(), `SELECT string_agg(id, ' ' ORDER BY id) FROM
		(SELECT xmin::text FROM erc20_transfers UNION SELECT xmin::text FROM erc20_balances) AS writers (id)`).Scan(&list))
	return list
}

func (r *rig) interrupt(c *indexer) {
	r.Helper()
	require.NoError(r, c.cmd.Process.Signal(os.Interrupt))
	r.awaitSuccess(c)
}

// every calls act at each interval until stop is called.
func (r *rig) every(interval time.Duration, act func()) (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for tick := time.Tick(interval); ; {
			select {
			case <-tick:
				act()
			case <-done:
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		running.Wait()
	})
}
