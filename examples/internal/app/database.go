package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chainsink/chainsink/internal/devdb"
)

// minPoolSize leaves room for parallel commits on a machine with few cores.
const minPoolSize = 8

// strayAt matches a URL in which the rest of a password would be taken for the host or the database,
// which errors show.
var strayAt = regexp.MustCompile(`^postgres(ql)?://[^@/]*[@/][^?]*@`)

func (a *App) openDatabase(ctx context.Context) error {
	if a.dbURL == "" {
		if err := a.startEmbedded(ctx); err != nil {
			return err
		}
	}
	if strayAt.MatchString(a.dbURL) {
		return errors.New(`-db has a stray "@" or "/": in a password or a name, write them as %40 and %2F`)
	}
	config, err := pgxpool.ParseConfig(a.dbURL)
	if err != nil {
		// pgx's own text repeats the URL, and cannot find the password in a malformed one.
		return errors.New("-db is not a valid URL such as postgres://user:password@host/database")
	}
	if !strings.Contains(a.dbURL, "pool_max_conns") {
		config.MaxConns = max(config.MaxConns, minPoolSize)
	}
	if a.DB, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		return err
	}
	a.Defer(a.DB.Close)

	var current *string
	err = a.Reach(ctx, "the database", func(ctx context.Context) error {
		return a.DB.QueryRow(ctx, "SELECT current_schema()").Scan(&current)
	})
	switch {
	case err != nil:
		return err
	case current == nil:
		return errors.New("no schema of the database's search_path exists")
	case *current == "public":
		a.schema = "chainsink"
	default: // so that examples in different schemas do not share cursors
		a.schema = *current + "_chainsink"
	}
	return nil
}

// startEmbedded keeps the database only for a real node, since a demo's chain ends with the run.
func (a *App) startEmbedded(ctx context.Context) error {
	config := devdb.Config{Settings: map[string]string{"shared_buffers": "512MB", "max_wal_size": "4GB"}}
	if len(a.RPC) > 0 {
		home, err := dataHome()
		if err != nil {
			return err
		}
		config.Dir = filepath.Join(home, a.Flags.Name())
	}
	server, err := devdb.Start(ctx, config)
	if err != nil {
		return err
	}
	a.Defer(func() {
		if err := server.Close(); err != nil {
			a.Log.Warn("the embedded database did not stop cleanly", "error", err)
		}
	})
	if config.Dir != "" {
		fmt.Fprintf(a.console, "The database is kept in %s. While this runs, open it with:\n  psql '%s'\n", config.Dir, server.Address)
	}
	a.dbURL = server.URL
	return nil
}

func dataHome() (string, error) {
	if dir := os.Getenv("CHAINSINK_HOME"); dir != "" {
		return dir, nil
	}
	if os.Geteuid() == 0 { // the server runs as another user, who cannot enter root's home
		return "/var/lib/chainsink", nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".chainsink"), err
}

// CreateTables runs statements such as CREATE TABLE IF NOT EXISTS. Those fail when they race, so
// copies of an example take turns.
func (a *App) CreateTables(ctx context.Context, sql string) error {
	err := pgx.BeginFunc(ctx, a.DB, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext('chainsink examples'), hashtext(current_schema()));"+sql)
		return err
	})
	if err != nil {
		return fmt.Errorf("create the tables: %w", err)
	}
	return nil
}
