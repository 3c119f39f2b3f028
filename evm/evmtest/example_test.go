package evmtest_test

import (
	"context"
	"fmt"
	"log"
	"math/big"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/ethclient"
)

func Example() {
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	chain.Mine(evmtest.Transfer(token, alice, bob, big.NewInt(5)))
	chain.Mine(evmtest.Transfer(token, bob, alice, big.NewInt(2)))

	node, err := evmtest.Serve(chain, evmtest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	// Two empty blocks replace block 2, and its transfer is gone.
	chain.Fork(1, nil, nil)

	client, err := ethclient.Dial(node.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	logs, err := client.FilterLogs(context.Background(), ethereum.FilterQuery{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("head:", chain.Head().Number, "logs:", len(logs))
	// Output: head: 3 logs: 1
}
