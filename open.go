package chainsink

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"
)

// whileOpening runs work once the schema is in place, one caller at a time.
func (c *Chain) whileOpening(ctx context.Context, work func() error) error {
	if c.err != nil {
		return c.err
	}
	if err := c.opening.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.opening.Release(1)
	if !c.migrated {
		if err := c.db.migrate(ctx, !c.config.VerifySchema); err != nil {
			return err
		}
		c.migrated = true
	}
	return work()
}

// openSchema makes no call to the node.
func (c *Chain) openSchema(ctx context.Context) error {
	return c.whileOpening(ctx, func() error { return nil })
}

// open checks the network, and gives each destination a cursor that matches its settings. What has
// been done once is not done again.
func (c *Chain) open(ctx context.Context, destinations ...*destination) (network Network, err error) {
	err = c.whileOpening(ctx, func() error {
		if c.network == nil {
			checked, err := c.checkNetwork(ctx)
			if err != nil {
				return err
			}
			c.network = &checked
		}
		network = *c.network

		var unopened []*destination
		for _, d := range destinations {
			if !d.canPrune() && !d.confirmed() && !network.Final {
				return Permanent(d.invalid("Undo", errNoUndo))
			}
			if !c.opened[d] {
				unopened = append(unopened, d)
			}
		}
		return c.openCursors(ctx, unopened)
	})
	return network, err
}

// forget makes the next open start over.
func (c *Chain) forget(ctx context.Context) {
	if c.opening.Acquire(ctx, 1) == nil {
		defer c.opening.Release(1)
		c.migrated, c.network = false, nil
		clear(c.opened)
	}
}

// checkNetwork stores the node's network on first use, and refuses any other later.
func (c *Chain) checkNetwork(ctx context.Context) (Network, error) {
	network, err := c.node.network(ctx)
	if err != nil {
		return network, fmt.Errorf("identify the network: %w", err)
	}
	given := storable(network.ID)
	if _, err := c.db.exec(ctx, `INSERT INTO {schema}.chains (name, network) VALUES ($1::text, $2::text) ON CONFLICT DO NOTHING`,
		c.config.Name, given); err != nil {
		return network, err
	}
	other, err := fetch(ctx, c.db, pgx.RowTo[string],
		`SELECT network FROM {schema}.chains WHERE name = $1::text AND network <> $2::text`, c.config.Name, given)
	if err == nil && len(other) > 0 {
		err = Permanent(&MismatchError{"network", strconv.Quote(other[0]), strconv.Quote(given),
			"point the source at the right node, or index this network under another chain name"})
	}
	return network, err
}

// resolveStart turns Latest and Oldest into heights. known has those resolved already, so that
// destinations which start together stay together.
func (c *Chain) resolveStart(ctx context.Context, d *destination, known map[uint64]uint64) (uint64, error) {
	if d.askedStart <= maxHeight {
		return d.askedStart, nil
	}
	if _, ok := known[d.askedStart]; !ok {
		tag := TagLatest
		if d.askedStart == Oldest {
			tag = TagOldest
		}
		header, err := c.node.head(ctx, tag)
		if err != nil {
			return 0, err
		}
		known[d.askedStart] = header.Height
	}
	return known[d.askedStart], Permanent(d.checkStop(known[d.askedStart]))
}

// openCursors opens all or none, so that a refused start leaves no cursor with its settings behind.
func (c *Chain) openCursors(ctx context.Context, destinations []*destination) error {
	if len(destinations) == 0 {
		return nil
	}
	existing, err := c.readCursors(ctx, c.db)
	if err != nil {
		return err
	}
	starts, known := map[*destination]uint64{}, map[uint64]uint64{}
	for _, d := range destinations {
		if _, ok := existing[d.name]; !ok {
			if starts[d], err = c.resolveStart(ctx, d, known); err != nil {
				return err
			}
		}
	}

	if err := c.db.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
		if err := c.db.lockSchema(ctx, tx); err != nil {
			return err
		}
		for _, d := range destinations {
			if start, isNew := starts[d]; isNew {
				if _, err := tx.Exec(ctx, c.db.sql(`
					INSERT INTO {schema}.destinations (chain, name, version, filter, asked_start, start, next, floor)
					VALUES ($1::text, $2::text, $3::bigint, $4::text, $5::text, $6::bigint, $6::bigint, $6::bigint) ON CONFLICT DO NOTHING`),
					c.config.Name, d.name, d.version, d.fingerprint, d.startText(), start); err != nil {
					return err
				}
			}
			if err := c.openCursor(ctx, tx, d); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	for _, d := range destinations {
		c.opened[d] = true
	}
	return nil
}

func (c *Chain) openCursor(ctx context.Context, tx pgx.Tx, d *destination) error {
	row, err := c.readCursor(ctx, tx, d.name)
	if err != nil {
		return err
	}
	if row.status == StatusRemoved {
		return d.blame(&MismatchError{"status", "removed", "a registration", "its rows may still be there, so " + resetRemedy})
	}
	if err := cmp.Or(d.matches(row), Permanent(d.checkStop(row.start))); err != nil {
		return err
	}
	return c.declare(ctx, tx, d, row.id)
}

// declare stores a destination's dependencies and tables. tx must hold the schema's lock.
func (c *Chain) declare(ctx context.Context, tx pgx.Tx, d *destination, id int64) error {
	if _, err := tx.Exec(ctx, c.db.sql(`
		UPDATE {schema}.destinations SET depends_on = $2::text[] WHERE id = $1::bigint AND depends_on <> $2::text[]`),
		id, append([]string{}, d.dependsOn...)); err != nil {
		return err
	}
	warnings, err := c.undoSet(d, id).Declare(ctx, tx, !c.config.VerifySchema)
	if err != nil {
		return d.blame(err)
	}
	for _, warning := range warnings {
		c.config.Logger.Warn(warning, "chain", c.config.Name, "destination", d.name)
	}
	return nil
}

const resetRemedy = "reset the destination, or index under a new name into new tables"

// matches refuses a cursor whose rows were made with other settings.
func (d *destination) matches(s stored) error {
	mismatch := func(what, stored, given string) error {
		return d.blame(Permanent(&MismatchError{what, stored, given, "restore the setting, " + resetRemedy}))
	}
	switch {
	case s.version != d.version:
		return mismatch("version", strconv.FormatInt(s.version, 10), strconv.FormatInt(d.version, 10))
	case s.fingerprint != d.fingerprint:
		return mismatch("filter", s.fingerprint, d.fingerprint)
	case s.askedStart != d.startText() && s.start != d.askedStart:
		return mismatch("start", s.askedStart, d.startText())
	}
	return nil
}
