package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink/evm/evmtest"
)

// copyFloor times PostgreSQL alone on the rows that the host left in the tables: one binary COPY of
// each into a table with the same primary key, and then a build of its other indexes.
func (s *scene) copyFloor(tables ...string) stage {
	return func(ctx context.Context) error {
		return s.db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			for _, table := range tables {
				if err := s.copyAgain(ctx, conn.Conn(), table); err != nil {
					return fmt.Errorf("copy %s again: %w", table, err)
				}
			}
			return nil
		})
	}
}

func (s *scene) copyAgain(ctx context.Context, conn *pgx.Conn, table string) error {
	var key, indexes string
	if err := conn.QueryRow(ctx, `SELECT
		coalesce((SELECT ', ' || pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = $1::text::regclass AND contype = 'p'), ''),
		coalesce((SELECT string_agg('CREATE INDEX ON again ' || substring(pg_get_indexdef(indexrelid) FROM 'USING .*'), ';')
			FROM pg_index WHERE indrelid = $1::text::regclass AND NOT indisprimary), '')`, table).Scan(&key, &indexes); err != nil {
		return err
	}
	var rows bytes.Buffer
	if _, err := conn.PgConn().CopyTo(ctx, &rows, "COPY "+table+" TO STDOUT (FORMAT binary)"); err != nil {
		return err
	}
	copyRows := func(ctx context.Context) error {
		_, err := conn.PgConn().CopyFrom(ctx, &rows, "COPY again FROM STDIN (FORMAT binary)")
		return err
	}
	return inTurn(ctx, s.exec("DROP TABLE IF EXISTS again; CREATE TABLE again (LIKE "+table+key+")"),
		timed(&s.PostgresSeconds, copyRows, s.exec(indexes)))
}

func (s *scene) transaction(write func(context.Context, pgx.Tx) error) stage {
	return func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error { return write(ctx, tx) })
	}
}

// A request is an EVM method and its parameters, with %q for a block's hash.
type request struct{ method, params string }

var (
	blockLogs = request{"eth_getLogs", `[{"blockHash":%q}]`}
	fullBlock = request{"eth_getBlockByHash", `[%q,true]`}
	receipts  = request{evmtest.BlockReceipts, `[%q]`}
	callTrees = request{evmtest.CallTracer, `[%q,{"tracer":"callTracer"}]`}
)

// parseFloor times one core that only parses the JSON of the node's replies for the blocks.
func (s *scene) parseFloor(node *evmtest.Node, blocks []*evmtest.Block, requests ...request) stage {
	return func(ctx context.Context) error {
		var parser fastjson.Parser
		for _, block := range blocks {
			for _, r := range requests {
				if _, err := s.parseReply(ctx, &parser, node.URL, r.method, fmt.Sprintf(r.params, block.Hash.Hex())); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// parseReply returns a call's result, and counts only the parsing.
func (s *scene) parseReply(ctx context.Context, parser *fastjson.Parser, url, method, params string) (result *fastjson.Value, err error) {
	call := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)
	response, err := http.Post(url, "application/json", strings.NewReader(call))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	err = timed(&s.ParseSeconds, func(context.Context) error {
		reply, err := parser.ParseBytes(body)
		if result = reply.Get("result"); err != nil || result == nil || result.Type() == fastjson.TypeNull {
			return fmt.Errorf("%s gave no result: %.200s", method, body)
		}
		return nil
	})(ctx)
	return result, err
}
