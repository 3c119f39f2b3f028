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
	"github.com/chainsink/chainsink/evm"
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

// decodePayment keeps only what balances need, so that more transfers fit in a batch.
func decodePayment(log *evm.Log) (payment, bool, error) {
	t, ok, err := decodeTransfer(log)
	return t.payment, ok, err
}

// An account is a token's address followed by a holder's, which sorts as the primary key does.
type account [2 * common.AddressLength]byte

// A change is the net of an account's transfers in one batch, which is low + carry·2²⁵⁶. Any
// contract can emit any amount, so the sum can pass 256 bits either way.
type change struct {
	account account
	low     uint256.Int
	carry   int64
}

func (c *change) appendAmount(text []byte) []byte {
	switch {
	case c.carry == 0:
		return append(text, c.low.Dec()...)
	case c.carry == -1 && !c.low.IsZero():
		return append(append(text, '-'), new(uint256.Int).Neg(&c.low).Dec()...)
	}
	sum := big.NewInt(c.carry)
	return sum.Add(sum.Lsh(sum, 256), c.low.ToBig()).Append(text, 10)
}

// addToBalances has no counterpart for reorgs: the journal restores the table.
func addToBalances(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[payment]) error {
	// A large batch goes in parts, so that each is folded while the one before is written.
	parts := min(1+len(batch.Rows)/50_000, 8)
	folded := make(chan []change, parts)
	go func() {
		defer close(folded)
		for part := range parts {
			folded <- fold(batch.Rows, func(holder *common.Address) bool { return int(holder[0])*parts/256 == part })
		}
	}()
	for changes := range folded {
		if err := merge(ctx, tx, changes); err != nil {
			return err
		}
	}
	return nil
}

func merge(ctx context.Context, tx pgx.Tx, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	// Two strings cost far less to send than arrays of a hundred thousand values.
	accounts, amounts := make([]byte, 0, len(changes)*len(account{})), make([]byte, 0, len(changes)*64)
	for i := range changes {
		accounts, amounts = append(accounts, changes[i].account[:]...), append(changes[i].appendAmount(amounts), ',')
	}
	// MERGE costs less than ON CONFLICT, and is as safe for a table that has one writer at a time.
	// An unnamed statement is planned anew, for a batch and a table of today's size.
	_, err := tx.Exec(ctx, `
		MERGE INTO erc20_balances AS b
		USING (
			SELECT substr($1::bytea, i * 40 + 1, 20) AS token, substr($1::bytea, i * 40 + 21, 20) AS holder, amount::numeric
			FROM (SELECT generate_series(0, length($1::bytea) / 40 - 1) AS i, string_to_table($2::text, ',') AS amount) AS parts
		) AS c ON b.token = c.token AND b.holder = c.holder
		WHEN MATCHED THEN UPDATE SET balance = b.balance + c.amount
		WHEN NOT MATCHED THEN INSERT (token, holder, balance) VALUES (c.token, c.holder, c.amount)`,
		pgx.QueryExecModeCacheDescribe, accounts, string(amounts[:len(amounts)-1]))
	return err
}

// fold returns one change for each account of the chosen holders, in order. A change of zero is
// kept, or the account's row would depend on where batches end.
func fold(payments []payment, chosen func(holder *common.Address) bool) (changes []change) {
	places := map[account]int32{}
	find := func(token, holder *common.Address) *change {
		var a account
		copy(a[:], token[:])
		copy(a[common.AddressLength:], holder[:])
		i, ok := places[a]
		if !ok {
			i = int32(len(changes))
			places[a], changes = i, append(changes, change{account: a})
		}
		return &changes[i]
	}
	for i := range payments {
		t := &payments[i]
		if chosen(&t.sender) {
			sender := find(&t.token, &t.sender)
			if _, borrowed := sender.low.SubOverflow(&sender.low, &t.amount); borrowed {
				sender.carry--
			}
		}
		if chosen(&t.recipient) {
			recipient := find(&t.token, &t.recipient)
			if _, carried := recipient.low.AddOverflow(&recipient.low, &t.amount); carried {
				recipient.carry++
			}
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return bytes.Compare(a.account[:], b.account[:]) })
	return changes
}
