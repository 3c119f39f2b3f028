package main

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/evm"
)

// Some chains repeat a log index within a block, so log_repeat completes the key. The key starts
// with the height, which makes inserts append to it and lets a prune find its rows.
const transfersTable = `
	CREATE TABLE IF NOT EXISTS erc20_transfers (
		block_number bigint      NOT NULL,
		log_index    bigint      NOT NULL,
		block_time   timestamptz NOT NULL,
		log_repeat   integer     NOT NULL DEFAULT 0,
		tx_hash      bytea       NOT NULL,
		token        bytea       NOT NULL,
		sender       bytea       NOT NULL,
		recipient    bytea       NOT NULL,
		amount       numeric     NOT NULL,
		PRIMARY KEY (block_number, log_index, log_repeat)
	);`

var transferTopic = crypto.Keccak256Hash([]byte("Transfer(address,address,uint256)"))

type payment struct {
	token, sender, recipient common.Address
	amount                   uint256.Int
}

type transfer struct {
	payment
	block, logIndex uint64
	logRepeat       int
	micros          int64 // A time.Time would hold a pointer, which the collector has to look for.
	txHash          common.Hash
}

// decodeTransfer skips the logs that only share ERC-20's signature, which any contract can emit.
// ERC-721's, for one, has a fourth topic and no data.
func decodeTransfer(log *evm.Log) (t transfer, ok bool, err error) {
	if len(log.Topics) != 3 || len(log.Data) != 32 || !isAddress(&log.Topics[1]) || !isAddress(&log.Topics[2]) {
		return t, false, nil
	}
	t = transfer{
		block: log.BlockNumber, logIndex: log.Index, logRepeat: log.Repeat, micros: log.BlockTime.UnixMicro(), txHash: log.TxHash,
		payment: payment{token: log.Address, sender: common.Address(log.Topics[1][12:]), recipient: common.Address(log.Topics[2][12:])},
	}
	t.amount.SetBytes32(log.Data)
	return t, true, nil
}

func isAddress(topic *common.Hash) bool { return [12]byte(topic[:12]) == [12]byte{} }

func insertTransfers(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[transfer]) error {
	columns := []string{"block_number", "log_index", "log_repeat", "block_time", "tx_hash", "token", "sender", "recipient", "amount"}
	return bulk.Copy(ctx, tx, "erc20_transfers", columns, batch.Rows, func(w *bulk.Row, t *transfer) {
		w.Uint64(t.block)
		w.Uint64(t.logIndex)
		w.Int64(int64(t.logRepeat))
		w.Time(time.UnixMicro(t.micros))
		w.Bytes(t.txHash[:])
		w.Bytes(t.token[:])
		w.Bytes(t.sender[:])
		w.Bytes(t.recipient[:])
		w.Uint256(&t.amount)
	})
}
