package evm_test

import (
	"context"
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
)

const usdc = "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"

func ExampleEvents() {
	type Transfer struct {
		*evm.Log
		From, To common.Address
		Value    uint256.Int
	}
	feed := evm.Events[Transfer]("Transfer(address indexed from, address indexed to, uint256 value)", usdc)
	fmt.Println(feed.Err)

	fmt.Println(evm.Events[struct{ Value int64 }]("Deposit(uint256 value)").Err)
	// Output:
	// <nil>
	// struct { Value int64 } does not fit event "Deposit": field Value, argument "value": int64 cannot hold every uint256: use uint256.Int or *big.Int
}

func ExampleEventsOf() {
	type Mint struct {
		Recipient common.Address `abi:"to"`
		Value     *big.Int
	}
	contract, err := evm.LoadABI("out/Token.sol/Token.json")
	if err != nil {
		panic(err)
	}
	feed := evm.EventsOf[Mint](evm.EventFilter{
		ABI: contract, Event: "Transfer", Addresses: []string{usdc},
		Where: map[string][]string{"from": {"0x0000000000000000000000000000000000000000"}},
	})
	fmt.Println(feed.Err)
}

func ExampleRouter() {
	type Account struct{ Account common.Address }
	run := func(sql string) func(context.Context, pgx.Tx, chainsink.Scope, *Account) error {
		return func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, event *Account) error {
			_, err := tx.Exec(ctx, sql, event.Account[:])
			return err
		}
	}
	router := evm.Router{Addresses: []string{usdc}, Handlers: []evm.Handler{
		evm.On("Blacklisted(address indexed account)", run(`INSERT INTO blocked VALUES ($1) ON CONFLICT DO NOTHING`)),
		evm.On("UnBlacklisted(address indexed account)", run(`DELETE FROM blocked WHERE account = $1`)),
	}}
	index := chainsink.Index[evm.Routed]{
		Name: "blocked", Feed: router.Feed(), Destination: evm.Dispatch(), Undo: chainsink.Journal{Table: "blocked"},
	}
	fmt.Println(index.Feed.Err)
	// Output: <nil>
}

func ExampleInputDecoder() {
	calldata := common.FromHex("a9059cbb" + fmt.Sprintf("%064x%064x", 0xb0b, 25))

	type Payment struct {
		To    common.Address
		Value *big.Int
	}
	decoder, err := evm.NewInputDecoder[Payment]("transfer(address to, uint256 value)")
	if err != nil {
		panic(err)
	}
	payment, err := decoder.Decode(calldata)
	fmt.Println(payment.Value, err)
	// Output: 25 <nil>
}
