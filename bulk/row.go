package bulk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"
)

// maxValueSize is PostgreSQL's limit on one value.
const maxValueSize = 1<<30 - 1

// Row takes the values of one row after another, each in the order of the columns. It copies what
// it is given. The first value that does not fit its column fails the whole copy with a [ValueError].
type Row struct {
	out     io.Writer
	columns []column
	types   *pgtype.Map

	buf    []byte
	row    int      // how many rows have ended
	column int      // how many columns of this row have begun
	target *sqlType // the type of the value being written
	err    error

	elements   int // how many the open array still lacks
	arrayStart int // where in buf the open array's length goes

	limbs  []uint64 // scratch space for numbers
	digits []uint16
}

// ValueError reports a value that does not fit its column, or one too many or too few.
type ValueError struct {
	// Row counts from 0.
	Row    int
	Column string
	Err    error
}

func (e *ValueError) Error() string {
	return fmt.Sprintf("row %d, column %q: %v", e.Row, e.Column, e.Err)
}
func (e *ValueError) Unwrap() error { return e.Err }

func newRow(out io.Writer, columns []column, types *pgtype.Map) *Row {
	return &Row{out: out, columns: columns, types: types, buf: append(make([]byte, 0, bufferSize), copyHeader...)}
}

// Null writes NULL to a column of any type.
func (w *Row) Null() {
	if w.next() != kindFailed {
		w.buf = binary.BigEndian.AppendUint32(w.buf, math.MaxUint32)
	}
}

// Bool writes to a boolean column.
func (w *Row) Bool(v bool) {
	if w.expect(kindBool, "Bool") {
		var b byte
		if v {
			b = 1
		}
		w.buf = append(w.buf, 0, 0, 0, 1, b)
	}
}

// Float64 writes to a double precision column, or rounds to a real one.
func (w *Row) Float64(v float64) {
	switch kind := w.next(); {
	case kind == kindFloat8:
		w.put64(math.Float64bits(v))
	case kind != kindFloat4:
		w.mismatch("Float64")
	case math.Abs(v) > math.MaxFloat32 && !math.IsInf(v, 0), v != 0 && float32(v) == 0:
		w.outOfRange()
	default:
		w.put32(math.Float32bits(float32(v)))
	}
}

// Bytes writes to a bytea column. A hash or an address is written as hash[:]. A nil slice is an
// empty value, and not NULL.
func (w *Row) Bytes(v []byte) {
	if w.expect(kindBytes, "Bytes") && w.putLength(len(v)) {
		w.buf = append(w.buf, v...)
	}
}

// Text writes to a text, varchar, char or enum column. PostgreSQL cannot store a NUL or invalid
// UTF-8, so those are errors. For text that anyone can put on a chain, see [Row.LossyText].
func (w *Row) Text(v string) {
	switch {
	case !w.expect(kindText, "Text"):
	case !utf8.ValidString(v) || strings.IndexByte(v, 0) >= 0:
		w.fail(errors.New("the text has a NUL or invalid UTF-8: use LossyText, or a bytea column"))
	case w.putLength(len(v)):
		w.buf = append(w.buf, v...)
	}
}

// LossyText is [Row.Text] with U+FFFD in place of each NUL and each run of invalid UTF-8. It
// allocates only if it replaces something.
func (w *Row) LossyText(v string) {
	w.Text(strings.ReplaceAll(strings.ToValidUTF8(v, "\uFFFD"), "\x00", "\uFFFD"))
}

// JSON writes an encoded document to a jsonb or json column. The server checks its syntax.
func (w *Row) JSON(v []byte) {
	const jsonbVersion = 1
	switch w.next() {
	case kindJSONB:
		if w.putLength(1 + len(v)) {
			w.buf = append(append(w.buf, jsonbVersion), v...)
		}
	case kindJSON:
		if w.putLength(len(v)) {
			w.buf = append(w.buf, v...)
		}
	default:
		w.mismatch("JSON")
	}
}

// Time writes to a timestamptz column, or in UTC to a timestamp or date column. What is finer than
// a microsecond is dropped.
func (w *Row) Time(v time.Time) {
	// In Unix seconds: PostgreSQL's epoch of 2000, and its range from 4714 BC up to 294277 AD.
	const epoch, first, end = 946_684_800, -210_866_803_200, 9_224_318_016_000
	const day = 24 * 60 * 60
	switch kind, seconds := w.next(), v.Unix(); {
	case kind != kindTime && kind != kindDate:
		w.mismatch("Time")
	case seconds < first || seconds >= end:
		w.outOfRange()
	case kind == kindTime:
		w.put64(uint64((seconds-epoch)*1e6 + int64(v.Nanosecond()/1e3)))
	default: // Counting from first, a midnight, rounds down before 1970 too.
		w.put32(uint32((seconds-first)/day + (first-epoch)/day))
	}
}

// Any writes what no other method does: a fraction to a numeric column, or a value of another type
// that pgx knows, such as uuid or inet. Unlike the other methods it allocates.
func (w *Row) Any(v any) {
	// For the other types pgx would cut off a fraction, drop a time's zone or wrap around.
	if kind := w.next(); kind != kindOther && kind != kindNumeric {
		w.mismatch("Any")
		return
	}
	// Or it would send a string's bytes as if they were the binary form.
	if _, known := w.types.TypeForOID(w.target.oid); !known {
		w.fail(fmt.Errorf("pgx does not know its type %s: register it in the connection's TypeMap", w.target.typeName))
		return
	}
	encoded, err := w.types.Encode(w.target.oid, pgtype.BinaryFormatCode, v, []byte{})
	switch {
	case err != nil:
		w.fail(err)
	case encoded == nil:
		w.buf = binary.BigEndian.AppendUint32(w.buf, math.MaxUint32)
	case w.putLength(len(encoded)):
		w.buf = append(w.buf, encoded...)
	}
}

// Array begins an array of one dimension. The next n values are its elements.
func (w *Row) Array(n int) {
	switch {
	case w.elements > 0:
		w.fail(errors.New("an array cannot hold an array"))
	case !w.expect(kindArray, "Array"):
	case n < 0 || n > maxValueSize:
		w.fail(fmt.Errorf("an array cannot have %d elements", n))
	default:
		w.elements, w.arrayStart = n, len(w.buf)
		// The length to come, dimensions, flags, element type, size and lower bound.
		for _, field := range [...]uint32{0, 1, 0, w.target.elementOID, uint32(n), 1} {
			w.buf = binary.BigEndian.AppendUint32(w.buf, field)
		}
	}
}

// End ends a row of [Stream]; [Copy] calls it by itself. An error means that the copy has failed.
func (w *Row) End() error {
	switch {
	case w.elements > 0:
		w.fail(fmt.Errorf("the array lacks %d of its elements", w.elements))
	case w.column < len(w.columns):
		w.column++
		w.fail(errors.New("no value was written"))
	}
	if w.err != nil {
		return w.err
	}
	w.closeArray()
	w.row, w.column = w.row+1, 0
	if len(w.buf) >= flushSize {
		w.flush()
	}
	return w.err
}

func (w *Row) finish() error {
	if w.column > 0 {
		w.fail(errors.New("the row was not ended"))
	}
	w.buf = append(w.buf, copyTrailer...)
	w.flush()
	return w.err
}

func (w *Row) flush() {
	if w.err == nil {
		_, w.err = w.out.Write(w.buf)
	}
	w.buf = w.buf[:0]
}

// next moves on to the next column or element, and returns its format.
func (w *Row) next() kind {
	switch {
	case w.err != nil:
		return kindFailed
	case w.elements > 0:
		w.elements--
		w.target = w.columns[w.column-1].element
		return w.target.kind
	case w.column == len(w.columns):
		w.fail(errors.New("a value was written after this last column"))
		return kindFailed
	case w.column == 0:
		w.buf = binary.BigEndian.AppendUint16(w.buf, uint16(len(w.columns)))
	}
	w.closeArray()
	w.target = &w.columns[w.column].sqlType
	w.column++
	return w.target.kind
}

// closeArray fills in the length of an array that has all its elements. Past the server's limit
// it writes one that is still past it.
func (w *Row) closeArray() {
	if w.arrayStart > 0 {
		size := min(len(w.buf)-w.arrayStart-4, maxValueSize+1)
		binary.BigEndian.PutUint32(w.buf[w.arrayStart:], uint32(size))
		w.arrayStart = 0
	}
}

func (w *Row) expect(want kind, method string) bool {
	if w.next() == want {
		return true
	}
	w.mismatch(method)
	return false
}

func (w *Row) putLength(n int) bool {
	if n > maxValueSize {
		w.fail(fmt.Errorf("%d bytes are more than PostgreSQL can store", n))
		return false
	}
	w.buf = binary.BigEndian.AppendUint32(w.buf, uint32(n))
	return true
}

func (w *Row) put32(v uint32) {
	w.buf = binary.BigEndian.AppendUint32(append(w.buf, 0, 0, 0, 4), v)
}

func (w *Row) put64(v uint64) {
	w.buf = binary.BigEndian.AppendUint64(append(w.buf, 0, 0, 0, 8), v)
}

func (w *Row) mismatch(method string) {
	if w.err == nil {
		w.fail(fmt.Errorf("its type %s cannot be written with %s", w.target.typeName, method))
	}
}

func (w *Row) outOfRange() {
	w.fail(fmt.Errorf("the value is out of range for its type %s", w.target.typeName))
}

// fail keeps the first error.
func (w *Row) fail(err error) {
	if w.err == nil {
		w.err = &ValueError{Row: w.row, Column: w.columns[w.column-1].name, Err: err}
	}
	w.column, w.elements = 0, 0
}
