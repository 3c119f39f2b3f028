package main

import (
	"bytes"
	"context"
	"math/big"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
)

// Half of each page is kept free, so that an updated row stays on its page and its key's entry is
// left alone.
const balancesTable = `
	CREATE TABLE IF NOT EXISTS erc20_balances (
		token   bytea   NOT NULL,
		holder  bytea   NOT NULL,
		balance numeric NOT NULL,
		PRIMARY KEY (token, holder)
	) WITH (fillfactor = 50);`

// An account is a token's address followed by a holder's, which sorts as the primary key does.
type account [2 * common.AddressLength]byte

// A change is the net of an account's transfers in one batch, which is low + carry·2²⁵⁶. Any
// contract can emit any amount, so the sum can pass 256 bits either way.
type change struct {
	account account
	low     uint256.Int
	carry   int64
}

func (c *change) amount() string {
	if c.carry == 0 {
		return c.low.Dec()
	}
	sum := big.NewInt(c.carry)
	return sum.Add(sum.Lsh(sum, 256), c.low.ToBig()).String()
}

// addToBalances has no counterpart for reorgs: the journal restores the table.
func addToBalances(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[transfer]) error {
	changes := fold(batch.Rows)
	tokens, holders, amounts := make([][]byte, len(changes)), make([][]byte, len(changes)), make([]string, len(changes))
	for i := range changes {
		c := &changes[i]
		tokens[i], holders[i], amounts[i] = c.account[:common.AddressLength], c.account[common.AddressLength:], c.amount()
	}
	// MERGE costs less than ON CONFLICT, and is as safe for a table that has one writer at a time.
	_, err := tx.Exec(ctx, `
		MERGE INTO erc20_balances AS b
		USING (SELECT unnest($1::bytea[]), unnest($2::bytea[]), unnest($3::text[])::numeric) AS c (token, holder, amount)
		ON b.token = c.token AND b.holder = c.holder
		WHEN MATCHED THEN UPDATE SET balance = b.balance + c.amount
		WHEN NOT MATCHED THEN INSERT (token, holder, balance) VALUES (c.token, c.holder, c.amount)`,
		tokens, holders, amounts)
	return err
}

// fold returns one change for each account, in order. A change of zero is kept, or the account's
// row would depend on where batches end.
func fold(transfers []transfer) []change {
	changes, places := make([]change, 0, len(transfers)), make(map[account]int, len(transfers))
	find := func(token, holder *common.Address) *change {
		var a account
		copy(a[:], token[:])
		copy(a[common.AddressLength:], holder[:])
		i, ok := places[a]
		if !ok {
			i = len(changes)
			places[a], changes = i, append(changes, change{account: a})
		}
		return &changes[i]
	}
	for i := range transfers {
		t := &transfers[i]
		sender := find(&t.token, &t.sender)
		if _, borrowed := sender.low.SubOverflow(&sender.low, &t.amount); borrowed {
			sender.carry--
		}
		recipient := find(&t.token, &t.recipient)
		if _, carried := recipient.low.AddOverflow(&recipient.low, &t.amount); carried {
			recipient.carry++
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return bytes.Compare(a.account[:], b.account[:]) })
	return changes
}
