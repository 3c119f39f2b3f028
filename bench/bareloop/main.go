// Command bareloop is the benchmark's ceiling for the dense workload: it parses logs and copies them
// into PostgreSQL, with no cursor, no retries and no checks. It takes its job as a peer does.
package main

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/chainsink/chainsink/bulk"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/valyala/fastjson"
	"golang.org/x/sync/errgroup"
)

const (
	workers     = 3
	rangeBlocks = 100

	table = `CREATE TABLE erc20_transfers (
		block_number bigint NOT NULL, log_index bigint NOT NULL, block_time timestamptz NOT NULL, tx_hash bytea NOT NULL,
		token bytea NOT NULL, sender bytea NOT NULL, recipient bytea NOT NULL, amount numeric NOT NULL,
		PRIMARY KEY (block_number, log_index))`
)

var columns = []string{"block_number", "log_index", "block_time", "tx_hash", "token", "sender", "recipient", "amount"}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	last, err := strconv.ParseUint(os.Getenv("END_BLOCK"), 10, 64)
	if err != nil {
		return fmt.Errorf("END_BLOCK: %w", err)
	}
	db, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec(ctx, table); err != nil {
		return err
	}
	var taken atomic.Uint64
	group, ctx := errgroup.WithContext(ctx)
	for range workers {
		group.Go(func() error {
			var w worker
			for {
				end := taken.Add(rangeBlocks)
				first := end - rangeBlocks + 1
				if first > last {
					return nil
				}
				logs, err := w.load(first, min(end, last))
				if err != nil {
					return err
				}
				err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return bulk.Copy(ctx, tx, "erc20_transfers", columns, logs, w.write) })
				if err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

// worker holds the buffers that are reused from one range to the next.
type worker struct {
	body   bytes.Buffer
	parser fastjson.Parser
	word   [32]byte
	amount uint256.Int
}

func (w *worker) load(first, last uint64) ([]*fastjson.Value, error) {
	request := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"eth_getLogs","params":[{"address":%q,"fromBlock":"%#x","toBlock":"%#x"}]}`,
		os.Getenv("TOKEN"), first, last)
	response, err := http.Post(os.Getenv("RPC_URL"), "application/json", strings.NewReader(request))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	w.body.Reset()
	if _, err := w.body.ReadFrom(response.Body); err != nil {
		return nil, err
	}
	reply, err := w.parser.ParseBytes(w.body.Bytes())
	if err != nil {
		return nil, err
	}
	if refusal := reply.Get("error"); refusal != nil {
		return nil, errors.New(refusal.String())
	}
	return reply.GetArray("result"), nil
}

// write trusts the reply. The benchmark checks the rows.
func (w *worker) write(row *bulk.Row, element **fastjson.Value) {
	log := *element
	number := func(field string) int64 {
		n, _ := strconv.ParseInt(string(log.GetStringBytes(field)[2:]), 16, 64)
		return n
	}
	unhex := func(path ...string) []byte {
		n, _ := hex.Decode(w.word[:], log.GetStringBytes(path...)[2:])
		return w.word[:n]
	}
	row.Int64(number("blockNumber"))
	row.Int64(number("logIndex"))
	row.Time(time.Unix(number("blockTimestamp"), 0))
	row.Bytes(unhex("transactionHash"))
	row.Bytes(unhex("address"))
	row.Bytes(unhex("topics", "1")[12:])
	row.Bytes(unhex("topics", "2")[12:])
	row.Uint256(w.amount.SetBytes(unhex("data")))
}
