package undo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// foreignKey is one that cascades, sets or restricts when a row of a pruned table goes. Unlike one
// with NO ACTION, it does so even if the same statement brings the key back in another row.
type foreignKey struct {
	Name                        string
	Child, Parent               string
	ChildColumns, ParentColumns []string
	ChildTree                   []int64
	// Drop removes it, and Add checks the child's rows and puts it back as it was.
	Drop, Add string
}

func (s Set) foreignKeys(ctx context.Context, tx pgx.Tx, tables []int64) ([]foreignKey, error) {
	const columns = `ARRAY(SELECT attname::text FROM unnest(%s) WITH ORDINALITY k(number, position)
		JOIN pg_attribute ON attrelid = %s AND attnum = number ORDER BY position)`
	return collect[foreignKey](ctx, tx, s.sql(`
		SELECT conname::text, child, {schema}.qualified_name(confrelid), `+
		fmt.Sprintf(columns, "conkey", "conrelid")+", "+fmt.Sprintf(columns, "confkey", "confrelid")+`,
			{schema}.table_tree(conrelid)::bigint[], remove,
			concat_ws(';', CASE WHEN NOT convalidated THEN regexp_replace(put, ' NOT VALID$', '') || ';' || remove END, put,
				format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, child, obj_description(c.oid, 'pg_constraint')))
		FROM pg_constraint c, {schema}.qualified_name(conrelid) child,
			format('ALTER TABLE %s DROP CONSTRAINT %I', child, conname) remove,
			format('ALTER TABLE %s ADD CONSTRAINT %I %s', child, conname, pg_get_constraintdef(c.oid)) put
		WHERE contype = 'f' AND conparentid = 0 AND (confdeltype <> 'a' OR confupdtype <> 'a') AND confrelid IN (
			SELECT unnest($1::bigint[]::oid[]) UNION SELECT pg_partition_ancestors(unnest($1::bigint[]::oid[])))
		ORDER BY c.oid`), tables)
}

// apply runs a stage. It starts with the cheapest statement, and gives way only where that fails: a
// table in which unique values collide has its rows reinserted, and a foreign key that would act
// is lifted for the statement. Putting it back proves that no row has lost its parent.
func (s Set) apply(ctx context.Context, tx pgx.Tx, st stage, keys []foreignKey) error {
	if len(st) == 0 {
		return nil
	}
	keys = slices.DeleteFunc(slices.Clone(keys), func(k foreignKey) bool { return st.find(k.Parent) < 0 })
	if err := s.lock(ctx, tx, st, keys); err != nil {
		return err
	}
	var lifted []foreignKey
	for {
		acting, err := s.attempt(ctx, tx, st, keys, lifted)
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
			switch pgErr.Code {
			case codeUnique, codeExclusion:
				if changed, err := s.reinsertIn(ctx, tx, st, pgErr); err != nil {
					return err
				} else if changed {
					continue
				}
			case codeRestrict, codeForeignKey:
				acting = slices.IndexFunc(keys, func(k foreignKey) bool { return k.Name == pgErr.ConstraintName })
			}
		}
		if acting < 0 {
			return blame(err, st.names(), "the prune would break a constraint, or needs a right that the role lacks", remedyWriter)
		}
		key := keys[acting]
		if st[st.find(key.Parent)].restore == nil {
			return &TableError{key.Child, fmt.Sprintf("it has rows that refer to rows of %s that must be deleted", key.Parent), remedyWriter, err}
		}
		keys, lifted = slices.Delete(keys, acting, acting+1), append(lifted, key)
	}
}

// lock keeps others from writing the rows, or referring to them, and refuses those that they have
// written already.
func (s Set) lock(ctx context.Context, tx pgx.Tx, st stage, keys []foreignKey) error {
	for _, c := range st {
		var conflict string
		var err error
		if c.restore != nil {
			conflict, err = s.query(ctx, tx, c.restore.conflictSQL())
		} else if slices.ContainsFunc(keys, func(k foreignKey) bool { return c.overlaps(k.Parent) }) {
			_, err = s.query(ctx, tx, fmt.Sprintf("SELECT count(*) FROM (SELECT FROM %s t WHERE %s FOR UPDATE) locked", c.SQLName, c.where))
		}
		if err != nil {
			return blame(err, c.SQLName, "its rows cannot be read back", remedyReset)
		}
		if conflict != "" {
			return c.refuse(fmt.Sprintf("the row with key %.200q is not as the journal left it, so something else has written it", conflict), remedyWriter)
		}
	}
	return nil
}

// reinsertIn switches the table that broke a unique index to reinsertion, if it was not already.
func (s Set) reinsertIn(ctx context.Context, tx pgx.Tx, st stage, violation *pgconn.PgError) (bool, error) {
	var table string
	err := tx.QueryRow(ctx, `SELECT format('%I.%I', $1::text, $2::text)`, violation.SchemaName, violation.TableName).Scan(&table)
	i := st.find(table)
	if err != nil || i < 0 || st[i].restore == nil || st[i].restore.reinsert {
		return false, err
	}
	st[i].restore.reinsert = true
	return true, nil
}

// attempt runs the stage's statement, and takes it back if it fails or if one of keys acted on a
// row. It returns the position of that key, or -1.
func (s Set) attempt(ctx context.Context, tx pgx.Tx, st stage, keys, lifted []foreignKey) (acting int, err error) {
	savepoint, err := tx.Begin(ctx)
	if err != nil {
		return -1, err
	}
	defer savepoint.Rollback(ctx) //nolint:errcheck // if it fails, so does the transaction's next statement

	tables := st.tables()
	for _, k := range lifted {
		tables = append(tables, k.ChildTree...)
	}
	if err := s.alter(ctx, savepoint, tables, join(lifted, ";", func(k foreignKey) string { return k.Drop })); err != nil {
		return -1, err
	}
	result, err := s.query(ctx, savepoint, st.statement(keys))
	if err != nil {
		return -1, err
	}
	if acting, err = strconv.Atoi(result); err != nil || acting >= 0 {
		return acting, err
	}
	if err := s.alter(ctx, savepoint, tables, join(lifted, ";", func(k foreignKey) string { return k.Add })); err != nil {
		return -1, err
	}
	return -1, savepoint.Commit(ctx)
}

// statement makes all of the stage's changes, and gives the position of a key that will act on a
// row when it ends, or -1. The rows that the change at position i touches are named t<i>.
func (st stage) statement(keys []foreignKey) string {
	clauses := make([]string, len(st))
	for i, c := range st {
		name := fmt.Sprintf("t%d", i)
		report := slices.ContainsFunc(keys, func(k foreignKey) bool { return c.overlaps(k.Parent) || c.overlaps(k.Child) })
		if c.restore != nil {
			clauses[i] = c.restore.clauses(name, report)
		} else {
			clauses[i] = fmt.Sprintf("%s AS (DELETE FROM %s t WHERE %s RETURNING %s)", name, c.SQLName, c.where, returning(c.SQLName, report, "t", ""))
		}
	}
	var cases strings.Builder
	for i, k := range keys {
		fmt.Fprintf(&cases, "WHEN %s THEN %d ", st.acts(k), i)
	}
	return fmt.Sprintf("WITH %s SELECT CASE WHEN false THEN -1 %sELSE -1 END", strings.Join(clauses, ",\n"), &cases)
}

// acts is the condition that after the statement, a row of the child refers to a key that the
// statement took from a row of the parent.
func (st stage) acts(k foreignKey) string {
	of := func(row string, columns []string) string {
		return join(columns, ", ", func(name string) string { return row + "." + ident(name) })
	}
	var parts []string // several, if partitions of the parent are declared one by one
	for i, c := range st {
		if c.overlaps(k.Parent) {
			parts = append(parts, fmt.Sprintf("SELECT %[1]s FROM t%[3]d WHERE num_nulls(%[1]s) = 0 AND ROW(%[1]s)::text <> ROW(%[2]s)::text",
				of("(was)", k.ParentColumns), of("(now)", k.ParentColumns), i))
		}
	}
	taken := "(" + strings.Join(parts, " UNION ALL ") + ")"
	referring := fmt.Sprintf("SELECT c.tableoid, c.ctid FROM %s c WHERE EXISTS (%[3]s) AND (%[2]s) IN (%[3]s)", k.Child, of("c", k.ChildColumns), taken)
	child := st.find(k.Child)
	if child < 0 {
		return "EXISTS (" + referring + ")"
	}
	return fmt.Sprintf("EXISTS (%[1]s EXCEPT SELECT rel, tid FROM t%[2]d) OR EXISTS (SELECT %[3]s FROM t%[2]d INTERSECT %[4]s)",
		referring, child, of("(now)", k.ChildColumns), taken)
}
