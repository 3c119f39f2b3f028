package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/evm"
)

// An item is the row that most features write, so that their figures differ only by the feature.
type item struct {
	height, position uint64
	tx               common.Hash
	account          common.Address
	amount           uint256.Int
}

const (
	itemTable         = "items"
	transferSignature = "Transfer(address indexed from, address indexed to, uint256 value)"
)

var (
	itemColumns   = []string{"height", "position", "tx", "account", "amount"}
	transferTopic = common.HexToHash("0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef")
)

// createItems makes empty tables of items, in place of any with those names.
func (s *scene) createItems(tables ...string) stage {
	var sql strings.Builder
	for _, table := range tables {
		fmt.Fprintf(&sql, `DROP TABLE IF EXISTS %[1]s; CREATE TABLE %[1]s (height bigint, position bigint,
			tx bytea NOT NULL, account bytea NOT NULL, amount numeric NOT NULL, PRIMARY KEY (height, position));`, table)
	}
	return s.exec(sql.String())
}

// expectItem also counts it as an event.
func (s *scene) expectItem(table string, it item) {
	s.expect("SELECT concat_ws(' ', height, position, tx, account, amount) FROM "+table,
		`%d %d \x%x \x%x %s`, it.height, it.position, it.tx[:], it.account[:], it.amount.Dec())
	s.Events++
}

// minedItem is the item of a transfer as the chain has it, and loadedItem as the library gives it.
func minedItem(l *types.Log) item {
	return item{l.BlockNumber, uint64(l.Index), l.TxHash, common.Address(l.Topics[2][12:]), word(l.Data)}
}

func loadedItem(l *evm.Log) (item, bool, error) {
	return item{l.BlockNumber, l.Index, l.TxHash, common.Address(l.Topics[2][12:]), word(l.Data)}, true, nil
}

func word(bigEndian []byte) (n uint256.Int) { return *n.SetBytes(bigEndian) }

func transfersOf(contract common.Address) evm.LogFilter {
	return evm.LogFilter{Addresses: []common.Address{contract}, Topics: [][]common.Hash{{transferTopic}}}
}

// itemIndex copies the feed's items to a table, in chain order.
func itemIndex(table string, stop uint64, feed chainsink.Feed[item]) chainsink.Index[item] {
	return chainsink.Index[item]{
		Name: table, Stop: &stop, Feed: feed, Undo: chainsink.Rows{Table: table, Height: "height"},
		Destination: chainsink.InsertFunc[item](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[item]) error {
			return copyItems(ctx, tx, table, batch.Rows)
		}),
	}
}

// transferIndex copies the token's transfers on the first chain.
func (h *host) transferIndex() chainsink.Index[item] {
	return itemIndex(itemTable, h.Stops[0], evm.Logs(transfersOf(token), loadedItem))
}

func copyItems(ctx context.Context, tx pgx.Tx, table string, items []item) error {
	return bulk.Copy(ctx, tx, table, itemColumns, items, func(w *bulk.Row, it *item) {
		w.Uint64(it.height)
		w.Uint64(it.position)
		w.Bytes(it.tx[:])
		w.Bytes(it.account[:])
		w.Uint256(&it.amount)
	})
}

func insertItem(ctx context.Context, tx pgx.Tx, it item) error {
	_, err := tx.Exec(ctx, "INSERT INTO items VALUES ($1, $2, $3, $4, $5)", it.values()...)
	return err
}

func (it item) values() []any {
	return []any{it.height, it.position, it.tx[:], it.account[:], pgtype.Numeric{Int: it.amount.ToBig(), Valid: true}}
}
