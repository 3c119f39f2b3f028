package undo

import (
	"context"

	"github.com/jackc/pgx/v5"
)

const ownTrigger = `tgfoid IN ('{schema}.journal_write'::regproc, '{schema}.journal_cascade'::regproc)`

func (s Set) ensureTriggers(ctx context.Context, tx pgx.Tx, r *relation, install bool) error {
	if install {
		_, err := tx.Exec(ctx, s.sql(`SELECT {schema}.install_triggers($1::bigint::oid)`), r.OID)
		return blame(err, r.SQLName, "its triggers cannot be installed", "connect as the table's owner")
	}
	// Guards are left to Record, as a new partition or foreign key can call for one at any time.
	var missing bool
	err := tx.QueryRow(ctx, s.sql(`SELECT EXISTS (SELECT FROM {schema}.missing_triggers($1::bigint::oid) WHERE NOT guard)`),
		r.OID).Scan(&missing)
	if err == nil && missing {
		return r.refuse("its triggers are missing or disabled", "apply Chain.MigrationSQL")
	}
	return err
}

// dropTriggers drops the triggers that were installed for a table of this name. It leaves those
// that the role may not drop, which record nothing without a claim.
func (s Set) dropTriggers(ctx context.Context, tx pgx.Tx, name string) error {
	drops, err := collect[struct{ SQL string }](ctx, tx, s.sql(`
		SELECT format('DROP TRIGGER %I ON %s', tgname, {schema}.qualified_name(tgrelid))
		FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
		WHERE `+ownTrigger+` AND tgparentid = 0 AND pg_has_role(c.relowner, 'USAGE')
			AND tgargs = convert_to($1, getdatabaseencoding()) || decode('00', 'hex')`), name)
	if err != nil {
		return err
	}
	for _, drop := range drops {
		if _, err := tx.Exec(ctx, drop.SQL); err != nil {
			return err
		}
	}
	return nil
}

// hostTrigger is an enabled trigger of the host's, with the SQL that switches it off and back.
type hostTrigger struct{ Disable, Enable string }

func (s Set) hostTriggers(ctx context.Context, tx pgx.Tx, tables []int64) ([]hostTrigger, error) {
	return collect[hostTrigger](ctx, tx, s.sql(`
		SELECT format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', name, tgname),
			format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', name,
				CASE tgenabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, tgname)
		FROM pg_trigger, {schema}.qualified_name(tgrelid) name
		WHERE tgrelid = ANY ($1::bigint[]::oid[]) AND NOT tgisinternal AND tgenabled <> 'D'
			AND NOT `+ownTrigger+`
		ORDER BY tgrelid, tgname`), tables)
}

// alter runs ALTER TABLE statements. Postgres refuses them while a table has deferred checks
// pending, so these run first.
func (s Set) alter(ctx context.Context, tx pgx.Tx, tables []int64, statements string) error {
	if statements == "" {
		return nil
	}
	if _, err := tx.Exec(ctx, s.sql(`SELECT {schema}.run_deferred($1::bigint[]::oid[], false)`), tables); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, statements)
	return err
}
