package main

import (
	"cmp"
	"context"
	"math/big"
	"slices"

	"github.com/ethereum/go-ethereum/common"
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

type account struct{ token, holder common.Address }

// A change is the net of an account's transfers in one batch. It can pass 256 bits either way.
type change struct {
	account
	amount big.Int
}

// addToBalances has no counterpart for reorgs: the journal restores the table.
func addToBalances(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[transfer]) error {
	changes := fold(batch.Rows)
	tokens, holders, amounts := make([][]byte, len(changes)), make([][]byte, len(changes)), make([]string, len(changes))
	for i, c := range changes {
		tokens[i], holders[i], amounts[i] = c.token[:], c.holder[:], c.amount.String()
	}
	_, err := tx.Exec(ctx, `
		INSERT INTO erc20_balances AS b (token, holder, balance)
		SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::text[]::numeric[])
		ON CONFLICT (token, holder) DO UPDATE SET balance = b.balance + excluded.balance`,
		tokens, holders, amounts)
	return err
}

// fold returns one change for each account, in the order of the primary key. A change of zero is
// kept, or the account's row would depend on where batches end.
func fold(transfers []transfer) []*change {
	var changes []*change
	byAccount := make(map[account]*change, len(transfers))
	sum := func(a account) *big.Int {
		c := byAccount[a]
		if c == nil {
			c = &change{account: a}
			byAccount[a], changes = c, append(changes, c)
		}
		return &c.amount
	}
	amount := new(big.Int)
	for i := range transfers {
		t := &transfers[i]
		t.amount.IntoBig(&amount)
		sent, received := sum(account{t.token, t.sender}), sum(account{t.token, t.recipient})
		sent.Sub(sent, amount)
		received.Add(received, amount)
	}
	slices.SortFunc(changes, func(a, b *change) int { return cmp.Or(a.token.Cmp(b.token), a.holder.Cmp(b.holder)) })
	return changes
}
