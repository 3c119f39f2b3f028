package main

import (
	"context"

	"github.com/ethereum/go-ethereum/common"
	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/bulk"
	"github.com/chainsink/chainsink/evm"
)

const pairsTable = `
	CREATE TABLE IF NOT EXISTS pairs (
		block_number bigint NOT NULL,
		pair         bytea  NOT NULL,
		factory      bytea  NOT NULL,
		token0       bytea  NOT NULL,
		symbol0      text,
		decimals0    smallint,
		token1       bytea  NOT NULL,
		symbol1      text,
		decimals1    smallint
	);
	CREATE INDEX IF NOT EXISTS pairs_block_number ON pairs (block_number);
	CREATE INDEX IF NOT EXISTS pairs_pair ON pairs (pair);`

const pairCreated = "PairCreated(address indexed token0, address indexed token1, address pair, uint256)"

type pair struct {
	*evm.Log
	Token0, Token1, Pair common.Address
	tokens               []evm.Token
}

func pairsIndex(factories []common.Address, constants *evm.Constants) chainsink.Index[pair] {
	var addresses []string
	for _, factory := range factories {
		addresses = append(addresses, factory.Hex())
	}
	return chainsink.Index[pair]{
		Name: "pairs",
		Feed: evm.Events[pair](pairCreated, addresses...),
		Prepare: func(ctx context.Context, pairs []pair) error {
			tokens := make([]evm.Token, 2*len(pairs))
			for i := range pairs {
				p := &pairs[i]
				p.tokens = tokens[2*i : 2*i+2]
				p.tokens[0] = evm.Token{Address: p.Token0, BlockHash: p.BlockHash, BlockNumber: p.BlockNumber}
				p.tokens[1] = evm.Token{Address: p.Token1, BlockHash: p.BlockHash, BlockNumber: p.BlockNumber}
			}
			return constants.Tokens(ctx, tokens)
		},
		Destination: chainsink.InsertFunc[pair](insertPairs),
		Undo:        chainsink.Rows{Table: "pairs", Height: "block_number"},
	}
}

func insertPairs(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[pair]) error {
	columns := []string{"block_number", "pair", "factory", "token0", "symbol0", "decimals0", "token1", "symbol1", "decimals1"}
	return bulk.Copy(ctx, tx, "pairs", columns, batch.Rows, func(w *bulk.Row, p *pair) {
		w.Uint64(p.BlockNumber)
		w.Bytes(p.Pair[:])
		w.Bytes(p.Address[:])
		for _, token := range p.tokens {
			w.Bytes(token.Address[:])
			if token.Symbol != nil {
				w.LossyText(*token.Symbol)
			} else {
				w.Null()
			}
			if token.Decimals != nil {
				w.Uint64(uint64(*token.Decimals))
			} else {
				w.Null()
			}
		}
	})
}
