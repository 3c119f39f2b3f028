package bulk

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// kind is a binary format.
type kind uint8

const (
	kindOther kind = iota
	kindBool
	kindInt2
	kindInt4
	kindInt8
	kindNumeric
	kindFloat4
	kindFloat8
	kindBytes
	kindText
	kindJSON
	kindJSONB
	kindTime
	kindDate
	kindArray
	kindFailed // not a format: the row has failed, and takes no more values
)

func kindOf(oid uint32) kind {
	switch oid {
	case pgtype.BoolOID:
		return kindBool
	case pgtype.Int2OID:
		return kindInt2
	case pgtype.Int4OID:
		return kindInt4
	case pgtype.Int8OID:
		return kindInt8
	case pgtype.NumericOID:
		return kindNumeric
	case pgtype.Float4OID:
		return kindFloat4
	case pgtype.Float8OID:
		return kindFloat8
	case pgtype.ByteaOID:
		return kindBytes
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID:
		return kindText
	case pgtype.JSONOID:
		return kindJSON
	case pgtype.JSONBOID:
		return kindJSONB
	case pgtype.TimestamptzOID, pgtype.TimestampOID:
		return kindTime
	case pgtype.DateOID:
		return kindDate
	}
	return kindOther
}

type column struct {
	name string
	sqlType
}

type sqlType struct {
	oid      uint32 // of a domain's base type
	typeName string
	kind     kind

	// These are of an array, which names its elements by their own type even if that is a domain.
	element    *sqlType
	elementOID uint32
}

// describe returns the COPY statement and the types of its columns.
func describe(ctx context.Context, tx pgx.Tx, table string, names []string) (string, []column, error) {
	table, err := quoteTable(table)
	if err != nil {
		return "", nil, err
	}
	if len(names) == 0 {
		return "", nil, errors.New("no column is named")
	}
	quoted := make([]string, len(names))
	for i, name := range names {
		if strings.Contains(name, "\x00") { // Sanitize would drop it, and so name another column.
			return "", nil, fmt.Errorf("the column name %q has a NUL", name)
		}
		quoted[i] = pgx.Identifier{name}.Sanitize()
	}
	list := strings.Join(quoted, ", ")

	// An unnamed statement is never cached, so it sees a changed table and suits PgBouncer. It is
	// not run, so it needs no SELECT privilege. It reports a domain as its base type.
	statement, err := tx.Prepare(ctx, "", "SELECT "+list+" FROM "+table)
	if err != nil {
		return "", nil, err
	}
	columns := make([]column, len(names))
	for i, field := range statement.Fields {
		columns[i].name = names[i]
		if columns[i].sqlType, err = resolve(ctx, tx, field.DataTypeOID); err != nil {
			return "", nil, err
		}
	}
	return "COPY " + table + " (" + list + ") FROM STDIN (FORMAT binary)", columns, nil
}

// resolve asks the server only about the types that are not built in.
func resolve(ctx context.Context, tx pgx.Tx, oid uint32) (sqlType, error) {
	const firstUserOID = 16384
	t := sqlType{oid: oid, kind: kindOf(oid)}
	var base, element uint32
	if known, ok := tx.Conn().TypeMap().TypeForOID(oid); ok && oid < firstUserOID {
		t.typeName = known.Name
		if array, ok := known.Codec.(*pgtype.ArrayCodec); ok {
			element = array.ElementType.OID
		}
	} else {
		var isText bool // an enum is sent as its label, and citext and the like as text
		err := tx.QueryRow(ctx, `
			SELECT typname::text, typcategory IN ('E', 'S'), typbasetype, CASE WHEN typlen = -1 THEN typelem ELSE 0 END
			FROM pg_catalog.pg_type WHERE oid = $1::bigint::oid`, int64(oid)).Scan(&t.typeName, &isText, &base, &element)
		if err != nil {
			return t, err
		}
		if isText {
			t.kind = kindText
		}
	}
	switch {
	case base != 0:
		return resolve(ctx, tx, base)
	case element != 0:
		inner, err := resolve(ctx, tx, element)
		return sqlType{oid, inner.typeName + "[]", kindArray, &inner, element}, err
	}
	return t, nil
}

const identifier = `("(?:[^"\x00]|"")+"|[A-Za-z_[:^ascii:]][\w$[:^ascii:]]*)`

var tableName = regexp.MustCompile(`^(?:` + identifier + `\.)?` + identifier + `$`)

// quoteTable reads a name as PostgreSQL does and quotes each part, so that keywords work too.
func quoteTable(name string) (string, error) {
	match := tableName.FindStringSubmatch(name)
	if match == nil {
		return "", errors.New(`that is not a table's name, such as transfers or app."Transfers"`)
	}
	var parts []string
	for _, part := range match[1:] {
		switch {
		case part == "":
		case part[0] == '"':
			parts = append(parts, part)
		default:
			parts = append(parts, `"`+strings.Map(lowerASCII, part)+`"`)
		}
	}
	return strings.Join(parts, "."), nil
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r - 'A' + 'a'
	}
	return r
}
