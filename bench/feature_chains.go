package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"time"

	"github.com/btcsuite/btcd/wire/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"
	"github.com/stellar/go-stellar-sdk/xdr"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bitcoin"
	"github.com/chainsink/chainsink/bitcoin/bitcointest"
	"github.com/chainsink/chainsink/stellar"
	"github.com/chainsink/chainsink/stellar/stellartest"
)

// playUTXO runs examples/utxo on full blocks, and checks its unspent outputs. An event is a transaction.
func playUTXO(ctx context.Context, s *scene) error {
	const fullBlock = 3000
	miner, node := bitcointest.NewMiner(bitcoin.Bitcoin{}, s.seed), bitcointest.NewNode(bitcoin.Bitcoin{}, 0)
	last := max(1, s.size/fullBlock)
	unspent := map[wire.OutPoint]int64{}
	for height := range last + 1 {
		raw := miner.Mine(min(s.size, fullBlock))
		var block wire.MsgBlock
		parse := timed(&s.ParseSeconds, func(context.Context) error { return block.Deserialize(bytes.NewReader(raw)) })
		if err := errors.Join(parse(ctx), node.Add(raw)); err != nil {
			return fmt.Errorf("block %d: %w", height, err)
		}
		for _, tx := range block.Transactions {
			for _, in := range tx.TxIn {
				delete(unspent, in.PreviousOutPoint)
			}
			id := tx.TxHash()
			for i, out := range tx.TxOut {
				unspent[wire.OutPoint{Hash: id, Index: uint32(i)}] = out.Value
			}
			s.Events++
		}
	}
	for point, value := range unspent {
		if value > 0 {
			s.expect("SELECT concat_ws(' ', txid, vout, value) FROM utxo_unspent WHERE value > 0", `\x%s %d %d`, point.Hash, point.Index, value)
		}
	}
	s.expect("SELECT sum(balance)::text FROM utxo_balances", "%d", int64(last+1)*bitcointest.Subsidy)
	s.expect("SELECT count(*)::text FROM utxo_transactions", "%d", s.Events)
	for range reorgDepth {
		if err := node.Add(miner.Mine(1)); err != nil {
			return err
		}
	}
	server := httptest.NewServer(node)
	defer server.Close()
	return inTurn(ctx, s.runExample("utxo", "-rpc", server.URL, "-db", s.db.url, "-to", fmt.Sprint(last), "-log-level", "warn"), s.check,
		s.copyFloor("utxo_blocks", "utxo_transactions", "utxo_outputs", "utxo_inputs", "utxo_entries", "utxo_unspent", "utxo_balances"))
}

// runExample measures an example from its start to its exit.
func (s *scene) runExample(name string, args ...string) stage {
	return func(ctx context.Context) error {
		dir, err := os.MkdirTemp("", "chainsink-bench-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		example, err := build(ctx, dir, name, "examples/"+name)
		if err != nil {
			return err
		}
		start := time.Now()
		p, err := startProcess(exec.CommandContext(ctx, example.command[0], args...))
		if err != nil {
			return err
		}
		if <-p.done; p.err != nil {
			return p.failure(p.err)
		}
		s.Seconds, s.PeakMiB = time.Since(start).Seconds(), float64(p.peakKiB)/1024
		return nil
	}
}

// playStellar closes ledgers of 1 to 199 transactions, each with a transfer event.
func playStellar(ctx context.Context, s *scene) error {
	var chain stellartest.Chain
	contract, holder := stellartest.Contract("token"), stellartest.Address(stellartest.Account("holder"))
	var ledgers []uint32
	for s.Events < s.size {
		amounts := make([]int64, 1+s.IntN(2*transfersPerBlock-1))
		actions := make([]stellartest.Action, len(amounts))
		for i := range amounts {
			amounts[i] = s.Int64()
			actions[i] = stellartest.Emit(contract, stellartest.Int128(amounts[i]), stellartest.Symbol("transfer"), holder, holder)
		}
		ledger := chain.CloseLedger(actions...)
		ledgers = append(ledgers, ledger)
		for i, amount := range amounts {
			s.expect("SELECT concat_ws(' ', height, position, amount) FROM items", "%d %d %d", ledger, i, amount)
			s.Events++
		}
	}
	node := stellartest.Serve(&chain, stellartest.Config{})
	s.addNode(node.URL, uint64(ledgers[len(ledgers)-1]), node.Close)
	unmarshalEach := func(ctx context.Context) error {
		var parser fastjson.Parser
		for _, ledger := range ledgers {
			page, err := s.parseReply(ctx, &parser, node.URL, "getLedgers", fmt.Sprintf(`{"startLedger":%d,"pagination":{"limit":1}}`, ledger))
			if err != nil {
				return err
			}
			if err := timed(&s.ParseSeconds, func(context.Context) error {
				return xdr.SafeUnmarshalBase64(string(page.GetStringBytes("ledgers", "0", "metadataXdr")), new(xdr.LedgerCloseMeta))
			})(ctx); err != nil {
				return err
			}
		}
		return nil
	}
	return inTurn(ctx, s.createItems(itemTable), s.converge, s.check, s.copyFloor(itemTable), unmarshalEach)
}

func stellarHost(h *host) []chainsink.Task {
	feed := stellar.LedgerEvents(stellar.Filter{Names: []string{"transfer"}}, func(_ context.Context, _ *stellar.Ledger, events []stellar.Event, rows []item) ([]item, error) {
		for i, e := range events {
			rows = append(rows, item{uint64(e.Ledger), uint64(i), common.Hash(e.TxHash), common.Address{}, uint256.Int{uint64(e.Data.MustI128().Lo)}})
		}
		return rows, nil
	})
	index := itemIndex(itemTable, h.Stops[0], feed)
	index.Start = chainsink.Oldest
	return chainOf(h, "stellar", stellar.NewSource(chainsink.RPC{URLs: h.NodeURLs, Network: stellartest.Passphrase}), index)
}
