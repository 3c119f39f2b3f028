package chainsinktest

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
)

// A crasher is a pgx tracer that cuts the connection just before every other commit of a batch.
// The library starts such a transaction with a pgx batch of its own statements.
type crasher struct {
	armed   atomic.Bool
	commits atomic.Int64
}

const writingKey = "chainsinktest.writing"

func (c *crasher) TraceBatchStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	conn.PgConn().CustomData()[writingKey] = true
	return ctx
}

func (c *crasher) TraceQueryStart(ctx context.Context, conn *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	if query.SQL != "commit" && query.SQL != "rollback" {
		return ctx
	}
	data := conn.PgConn().CustomData()
	if query.SQL == "commit" && data[writingKey] != nil && c.armed.Load() && c.commits.Add(1)%2 == 1 {
		_ = conn.PgConn().Conn().Close() // one that is broken already will do
	}
	delete(data, writingKey)
	return ctx
}

func (*crasher) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
func (*crasher) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (*crasher) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}
