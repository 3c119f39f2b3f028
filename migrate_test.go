package chainsink_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/chainsink/chainsink"
)

func TestProcessesMigrateAtOnce(t *testing.T) {
	f := newFixture(t)
	f.grow(30)
	var processes errgroup.Group
	for range 6 {
		config := f.config
		config.DB = newPool(t, f.db.Pool.Config())
		processes.Go(func() error { return chainsink.Converge(f.ctx(), chainsink.NewChain(config, f.testChain, f.ledger())) })
	}
	require.NoError(t, processes.Wait())
	f.requireExact("ledger")
	assert.Empty(t, eventsOf[chainsink.Fault](f))
}

func TestConnectionThatWouldGarbleTextIsRefused(t *testing.T) {
	f := newFixture(t)
	config := f.db.Pool.Config()
	config.ConnConfig.RuntimeParams["client_encoding"] = "LATIN1"
	f.config.DB = newPool(t, config)
	assert.Equal(t, "Config.DB", requireAs[*chainsink.ConfigError](t, f.converge(f.ledger())).Field)
}

func TestHostAppliesTheMigrationsItself(t *testing.T) {
	f := newFixture(t)
	f.mineAt(1, event{"a", 3})
	f.mineAt(4)
	f.config.VerifySchema = true
	x := f.traced(false)
	steps, triggers := f.chain(x).MigrationSQL()

	f.exec("CREATE SCHEMA " + f.db.Schema)
	for i, step := range steps {
		assert.Equal(t, fmt.Sprint("version ", i), requireAs[*chainsink.MismatchError](t, f.converge(x)).Stored)
		f.exec(step)
	}
	require.ErrorAs(t, f.converge(x), new(*chainsink.TableError))
	f.exec(triggers)
	require.NoError(t, f.converge(x))

	f.ForkAt(2)
	f.Mine()
	require.NoError(t, f.converge(x))
	assert.Equal(t, "1", f.steps())
}

func TestNewerSchemaIsRefusedOnlyIfIncompatible(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.converge(f.ledger()))
	f.exec(fmt.Sprintf(`
		ALTER TABLE %[1]s.destinations ADD COLUMN added_later text;
		INSERT INTO %[1]s.migrations (version) SELECT max(version) + 1 FROM %[1]s.migrations`, f.db.Schema))
	f.grow(3)
	require.NoError(t, f.converge(f.ledger()))
	f.requireExact("ledger")

	f.exec("UPDATE " + f.db.Schema + ".migrations SET needs = version")
	assert.Equal(t, "schema", requireAs[*chainsink.MismatchError](t, f.converge(f.ledger())).What)
}
