package main

import (
	"context"
	"errors"
	"net/url"

	"github.com/chainsink/chainsink/internal/devdb"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// postgres is the benchmark's own durable server.
type postgres struct {
	*devdb.Server
	version string
}

func startPostgres(ctx context.Context) (*postgres, error) {
	server, err := devdb.Start(ctx, devdb.Config{Settings: map[string]string{
		"fsync":                  "on",
		"synchronous_commit":     "on",
		"full_page_writes":       "on",
		"shared_buffers":         "2GB",
		"max_wal_size":           "8GB",
		"min_wal_size":           "1GB",
		"track_commit_timestamp": "on",
	}})
	if err != nil {
		return nil, err
	}
	p := &postgres{Server: server}
	conn, err := pgx.Connect(ctx, server.URL)
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	defer conn.Close(ctx)
	p.version = conn.PgConn().ParameterStatus("server_version")
	// Whoever ran first would otherwise pay for making the WAL's files and touching the buffers.
	for _, sql := range []string{
		"CREATE TABLE warm_up AS SELECT repeat('x', 1000) FROM generate_series(1, 500000)", "DROP TABLE warm_up", "CHECKPOINT",
	} {
		if _, err := conn.Exec(ctx, sql); err != nil {
			return nil, errors.Join(err, server.Close())
		}
	}
	return p, nil
}

// database is the empty database of one run.
type database struct {
	*pgxpool.Pool
	url string
}

// withDatabase gives use a new database on a server with no earlier run's pages left to write.
func (p *postgres) withDatabase(ctx context.Context, use func(*database) error) error {
	admin, err := pgx.Connect(ctx, p.URL)
	if err != nil {
		return err
	}
	defer admin.Close(ctx)
	for _, sql := range []string{"DROP DATABASE IF EXISTS bench WITH (FORCE)", "CREATE DATABASE bench", "CHECKPOINT"} {
		if _, err := admin.Exec(ctx, sql); err != nil {
			return err
		}
	}
	address, err := url.Parse(p.URL)
	if err != nil {
		return err
	}
	address.Path = "/bench"
	config, err := pgxpool.ParseConfig(address.String())
	if err != nil {
		return err
	}
	// A plan that was made for an empty table must not go on scanning it as it fills.
	config.ConnConfig.RuntimeParams["enable_seqscan"] = "off"
	config.ConnConfig.RuntimeParams["jit"] = "off"
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()
	return use(&database{Pool: pool, url: address.String()})
}

// exists reports whether the FROM clause has a row. A table that is not yet created has none.
func (db *database) exists(ctx context.Context, from string, args ...any) (found bool, err error) {
	const undefinedTable = "42P01"
	err = db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+from+")", args...).Scan(&found)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == undefinedTable {
		return false, nil
	}
	return found, err
}
