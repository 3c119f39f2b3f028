// Package devdb runs an embedded PostgreSQL for the examples and the tests.
package devdb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	embeddedpostgres "github.com/fergusstrange/embedded-postgres/v2"
	"github.com/gofrs/flock"
)

// Config holds the settings of a [Server]. The zero value is a temporary database.
type Config struct {
	// Dir keeps the database between runs. Root's server runs as the user "nobody", who must be able
	// to reach it. Default: a temporary directory that [Server.Close] removes.
	Dir string

	// Settings are server parameters, such as "fsync": "off".
	Settings map[string]string
}

// Server is a PostgreSQL that listens on loopback, with a random password. It also ends when this
// process is killed.
type Server struct {
	// URL holds the password, so it is for connecting and not for showing.
	URL string

	// Address is a URL that names the password's file instead of the password.
	Address string

	config   embeddedpostgres.Config
	postgres *embeddedpostgres.EmbeddedPostgres
	cleanup  []func() error
}

// Start returns a server that accepts connections. ctx bounds only the start.
func Start(ctx context.Context, config Config) (*Server, error) {
	s := &Server{}
	if err := s.start(ctx, config); err != nil {
		return nil, fmt.Errorf("start the embedded PostgreSQL: %w", errors.Join(err, s.Close()))
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, config Config) error {
	dir, err := s.claim(config.Dir)
	if err != nil {
		return err
	}
	passfile := filepath.Join(dir, "pgpass")
	password, err := keepPassword(passfile)
	if err != nil {
		return err
	}
	s.config, err = configureHost(ctx, embeddedpostgres.DefaultConfig(), dir)
	if err != nil {
		return err
	}
	s.config = s.config.Port(0).Password(password).StartParameters(config.Settings).
		StartTimeout(10 * time.Minute). // a first run may download the binaries
		StopTimeout(time.Minute).
		Storage(embeddedpostgres.Storage{DataDir: filepath.Join(dir, "data")})
	if err := s.Restart(ctx); err != nil {
		return err
	}
	port := s.postgres.GetPort()
	s.config = s.config.Port(port)
	s.URL = s.postgres.ConnectionURL()
	s.Address = fmt.Sprintf("postgres://postgres@127.0.0.1:%d/postgres?passfile=%s",
		port, (&url.URL{Path: passfile}).EscapedPath())
	return nil
}

// claim makes the server's directory and keeps other processes out of it.
func (s *Server) claim(dir string) (_ string, err error) {
	if dir == "" {
		if dir, err = os.MkdirTemp("", "chainsink-postgres-"); err != nil {
			return "", err
		}
		s.cleanup = append(s.cleanup, func() error { return os.RemoveAll(dir) })
		return dir, os.Chmod(dir, 0o711) // the server may run as another user
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return "", err
	} else if !locked {
		return "", fmt.Errorf("another process is using %s", dir)
	}
	s.cleanup = append(s.cleanup, lock.Unlock)
	return dir, nil
}

// keepPassword returns the password in a libpq password file, which it writes on the first call.
func keepPassword(path string) (string, error) {
	const prefix = "127.0.0.1:*:*:postgres:"
	line, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		line = []byte(prefix + rand.Text() + "\n")
		err = os.WriteFile(path, line, 0o600)
	}
	return strings.TrimSpace(strings.TrimPrefix(string(line), prefix)), err
}

// Restart stops the server if it is running, and starts it on the same port and data.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Stop(); err != nil {
		return err
	}
	// The server ends with the context that started it, so that one must outlive ctx.
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	s.postgres = embeddedpostgres.NewDatabase(s.config)
	return s.postgres.StartContext(life)
}

// Stop ends the server and its sessions, and keeps the data for [Server.Restart].
func (s *Server) Stop() error {
	if s.postgres == nil {
		return nil
	}
	return s.postgres.Close()
}

// Close stops the server for good, and removes a temporary database.
func (s *Server) Close() error {
	err := s.Stop()
	for _, clean := range s.cleanup {
		err = errors.Join(err, clean())
	}
	s.cleanup = nil
	return err
}
