package undo

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Declare checks the tables, records them as this destination's and installs their triggers or,
// without install, verifies them. The caller holds the migration lock. If nothing has changed since
// the last call, it locks none of the host's tables against writes.
func (s Set) Declare(ctx context.Context, tx pgx.Tx, install bool) (warnings []string, err error) {
	relations, err := s.resolve(ctx, tx)
	if err != nil {
		return nil, fmt.Errorf("declare tables: %w", err)
	}
	kept := []string{}
	for _, r := range relations {
		warning, err := s.declare(ctx, tx, r, install)
		if err != nil {
			return nil, fmt.Errorf("declare tables: %w", err)
		}
		if warning != "" {
			warnings = append(warnings, warning)
		}
		kept = append(kept, r.SQLName)
	}
	released, err := s.releaseExcept(ctx, tx, kept, install)
	if err != nil {
		return nil, fmt.Errorf("release tables that are no longer declared: %w", err)
	}
	for _, table := range released {
		warnings = append(warnings, fmt.Sprintf("table %s is no longer declared, so a reorg will leave its rows as they are", table.Name))
	}
	return warnings, nil
}

// Release forgets the destination's claims and entries, and drops the triggers that no other needs.
// Its rows stay.
func (s Set) Release(ctx context.Context, tx pgx.Tx) error {
	if _, err := s.releaseExcept(ctx, tx, []string{}, true); err != nil {
		return fmt.Errorf("release tables: %w", err)
	}
	return nil
}

func (s Set) declare(ctx context.Context, tx pgx.Tx, r *relation, install bool) (warning string, err error) {
	if err := s.checkTags(ctx, tx, r); err != nil {
		return "", err
	}
	if err := s.checkKept(ctx, tx, r); err != nil {
		return "", err
	}
	if err := s.claim(ctx, tx, r, install); err != nil {
		return "", err
	}
	if r.Journaled {
		return "", s.ensureTriggers(ctx, tx, r, install)
	}
	return s.adviseIndex(ctx, tx, r)
}

// checkTags makes sure that the names survive being stored, or else two could become one.
func (s Set) checkTags(ctx context.Context, tx pgx.Tx, r *relation) error {
	for _, t := range s.tags(r) {
		c, _ := r.column(t.column)
		problem := fmt.Sprintf("its column %q is %s, which cannot hold the name %q", c.Name, c.Type, t.value)
		const remedy = "make the column text, or change the name"
		var stored string
		if err := tx.QueryRow(ctx, fmt.Sprintf("SELECT %s::%s::text", literal(t.value), c.Type)).Scan(&stored); err != nil {
			return blame(err, r.SQLName, problem, remedy)
		}
		if stored != t.value {
			return r.refuse(problem, remedy)
		}
	}
	return nil
}

// checkKept refuses a table that was dropped and made again without the rows that the cursor stands for.
func (s Set) checkKept(ctx context.Context, tx pgx.Tx, r *relation) error {
	var replaced bool
	err := tx.QueryRow(ctx, s.sql(`
		SELECT EXISTS (
			SELECT FROM {schema}.claims c JOIN {schema}.destinations d ON d.id = c.destination
			WHERE d.id = $1 AND relation = $2 AND table_oid <> $3::bigint::oid AND claims_oid = c.tableoid
				AND (d.next > d.start OR EXISTS (SELECT FROM {schema}.ranges WHERE destination = d.id)))`),
		s.ID, r.SQLName, r.OID).Scan(&replaced)
	if err != nil || !replaced {
		return err
	}
	found, err := s.query(ctx, tx, fmt.Sprintf("SELECT 1 FROM %s t WHERE %s LIMIT 1", r.SQLName, s.owned(r)))
	if err != nil || found != "" {
		return err
	}
	return r.refuse("it was dropped and made again, so it lacks the blocks that are indexed already", "put its rows back, or reset the index")
}

// claim is a destination's declaration of a table.
type claim struct {
	Destination              int64
	Chain, Index, Relation   string
	Journaled                bool
	ChainColumn, IndexColumn string
	// Undoable is whether the destination has heights above its floor.
	Undoable bool
}

func (s Set) claims(ctx context.Context, tx pgx.Tx, r *relation) ([]claim, error) {
	return collect[claim](ctx, tx, s.sql(`
		SELECT d.id, d.chain, d.name, relation, journaled, chain_column, index_column, d.floor < d.next
		FROM {schema}.claims JOIN {schema}.destinations d ON d.id = destination
		WHERE relation = ANY ($1) ORDER BY d.id`), r.Family)
}

func (s Set) claim(ctx context.Context, tx pgx.Tx, r *relation, install bool) error {
	claims, err := s.claims(ctx, tx, r)
	if err != nil {
		return err
	}
	for _, c := range claims {
		if err := s.checkClaim(r, c); err != nil {
			return err
		}
	}
	known := slices.IndexFunc(claims, func(c claim) bool { return c.Destination == s.ID && c.Relation == r.SQLName })
	if known < 0 && r.Journaled {
		// A table that was renamed keeps its entries.
		_, err = tx.Exec(ctx, s.sql(`
			UPDATE {schema}.journal SET relation = $2
			WHERE destination = $1 AND (layout->'oid')::bigint = $3 AND to_regclass(relation) IS NULL`),
			s.ID, r.SQLName, r.OID)
	} else if known >= 0 && claims[known].Journaled != r.Journaled && install {
		err = s.dropTriggers(ctx, tx, r.SQLName)
	}
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, s.sql(`
		INSERT INTO {schema}.claims VALUES ($1, $2, $3, $4, $5, $6::bigint::oid, $7::text::regclass)
		ON CONFLICT (destination, relation) DO UPDATE SET journaled = $3, chain_column = $4, index_column = $5,
			table_oid = excluded.table_oid, claims_oid = excluded.claims_oid`),
		s.ID, r.SQLName, r.Journaled, r.Chain, r.Index, r.OID, ident(s.Schema)+".claims")
	return err
}

func (s Set) checkClaim(r *relation, c claim) error {
	switch {
	case c.Destination == s.ID:
		if c.Journaled != r.Journaled && c.Undoable {
			return r.refuse(fmt.Sprintf("it was %s, and blocks written that way can still be reorganised", mode(c.Journaled)),
				"declare it as before, or reset the index")
		}
	case c.Journaled != r.Journaled:
		return r.refuse(fmt.Sprintf("it is %s for %s and %s for %s", mode(r.Journaled), writer(s.Chain, s.Index),
			mode(c.Journaled), writer(c.Chain, c.Index)), "declare it the same way in both, or remove one of them")
	case r.Journaled && c.Relation != r.SQLName:
		return r.refuse(fmt.Sprintf("it overlaps %s, which %s journals", c.Relation, writer(c.Chain, c.Index)),
			"declare the partitioned table in both")
	case !r.Journaled:
		return s.checkApart(r, c)
	}
	return nil
}

// checkApart refuses a table in which no column tells this destination's rows from those of c.
func (s Set) checkApart(r *relation, c claim) error {
	byChain := c.Chain != s.Chain && r.Chain != "" && r.Chain == c.ChainColumn
	byIndex := c.Index != s.Index && r.Index != "" && r.Index == c.IndexColumn
	if c.Destination == s.ID || byChain || byIndex {
		return nil
	}
	field := "Chain"
	if c.Chain == s.Chain {
		field = "Index"
	}
	return r.refuse(
		fmt.Sprintf("%s and %s share it, and no column tells their rows apart", writer(s.Chain, s.Index), writer(c.Chain, c.Index)),
		fmt.Sprintf("name the same %s column in the Undo of both, or give each its own table, or remove one that is no longer used", field))
}

func writer(chain, index string) string { return fmt.Sprintf("index %q on chain %q", index, chain) }

func mode(journaled bool) string {
	if journaled {
		return "journaled"
	}
	return "append-only"
}

// adviseIndex returns a warning unless an index leads a prune to its rows.
func (s Set) adviseIndex(ctx context.Context, tx pgx.Tx, r *relation) (string, error) {
	indexes, err := collect[struct{ Columns []string }](ctx, tx, `
		SELECT ARRAY(SELECT coalesce(attname::text, '') FROM unnest(indkey) WITH ORDINALITY k(number, position)
			LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number WHERE position <= indnkeyatts ORDER BY position)
		FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = c.relam
		WHERE indrelid = $1::bigint::oid AND indisvalid AND indpred IS NULL AND amname IN ('btree', 'brin')`, r.OID)
	if err != nil {
		return "", err
	}
	for _, index := range indexes {
		rest := slices.DeleteFunc(index.Columns, func(name string) bool { return name != "" && (name == r.Chain || name == r.Index) })
		if len(rest) > 0 && rest[0] == r.Height {
			return "", nil
		}
	}
	return fmt.Sprintf("no index serves the prune of table %[1]s, so each reorg reads all of it: CREATE INDEX ON %[1]s (%s%s)",
		r.SQLName, join(s.tags(r), "", func(t tag) string { return ident(t.column) + ", " }), ident(r.Height)), nil
}

type releasedTable struct {
	Name string
	// Unneeded is whether it has triggers that no other destination needs.
	Unneeded bool
}

func (s Set) releaseExcept(ctx context.Context, tx pgx.Tx, kept []string, drop bool) ([]releasedTable, error) {
	released, err := collect[releasedTable](ctx, tx, s.sql(`
		WITH entries AS (DELETE FROM {schema}.journal WHERE destination = $1 AND relation <> ALL ($2))
		DELETE FROM {schema}.claims c WHERE destination = $1 AND relation <> ALL ($2)
		RETURNING relation, journaled AND NOT EXISTS (SELECT FROM {schema}.claims WHERE relation = c.relation AND destination <> $1)`),
		s.ID, kept)
	if err != nil {
		return nil, err
	}
	for _, table := range released {
		if drop && table.Unneeded {
			if err := s.dropTriggers(ctx, tx, table.Name); err != nil {
				return nil, err
			}
		}
	}
	return released, nil
}
