package evm

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm/internal/codec"
)

// Events returns a feed of one event, from the given contracts or else from any. The signature is as
// in Solidity: "Transfer(address indexed from, address indexed to, uint256 value)". T is a struct as
// [EventDecoder] describes. If the two do not fit, the chain reports that when it starts.
func Events[T any](signature string, addresses ...string) chainsink.Feed[T] {
	return EventsOf[T](EventFilter{Event: signature, Addresses: addresses})
}

// EventsOf is [Events] with an ABI, filters on arguments or a handler of mismatches.
func EventsOf[T any](filter EventFilter) chainsink.Feed[T] {
	decoder, err := NewEventDecoder[T](filter)
	if err != nil {
		return chainsink.Feed[T]{Err: err}
	}
	selected, err := decoder.Filter()
	if err != nil {
		return chainsink.Feed[T]{Err: err}
	}
	return LogsOf(selected, decoder.Decode)
}

// An EventDecoder reads logs into a struct. It is safe for concurrent use.
//
// Each exported field gets the argument of its name, whatever the letter case and underscores, or
// the one in its `abi:"name"` tag. An unnamed argument is "arg" and its position from 0. Arguments
// may be left out, and a field tagged `abi:"-"` is left alone. A field of type [Log] or *Log, which
// is best embedded, gets the log itself.
//
// A field must be able to hold every value of its argument:
//
//	uintN, intN    a Go integer that is large enough, *big.Int, or uint256.Int if unsigned
//	address        common.Address or []byte
//	bytesN, bytes  [N]byte or []byte
//	string         string, which has the bytes as they are, or []byte
//	T[], T[N]      a slice, or an array for T[N]
//	tuple          a struct, by the same rules
//	fixedMxN       *big.Rat
//
// Of an indexed string, bytes, array or tuple a log has only the hash, which takes a common.Hash.
type EventDecoder[T any] struct {
	matcher   *eventMatcher
	bindings  []codec.Binding
	logFields []int
	with      Parts
}

// NewEventDecoder checks the filter, and T against its event.
func NewEventDecoder[T any](filter EventFilter) (*EventDecoder[T], error) {
	matcher, err := newEventMatcher(filter)
	if err != nil {
		return nil, err
	}
	d := &EventDecoder[T]{matcher: matcher, with: filter.With}
	target, logTypes := reflect.TypeFor[T](), []reflect.Type{reflect.TypeFor[Log](), reflect.TypeFor[*Log]()}
	if d.bindings, err = matcher.event.Bind(target, logTypes...); err != nil {
		return nil, fmt.Errorf("%s does not fit event %q: %w", target, matcher.event.Name, err)
	}
	for field := range target.Fields() {
		if field.IsExported() && field.Tag.Get("abi") != "-" && slices.Contains(logTypes, field.Type) {
			d.logFields = append(d.logFields, field.Index[0])
		}
	}
	return d, nil
}

// Signature returns the event's human-readable signature.
func (d *EventDecoder[T]) Signature() string { return d.matcher.signature }

// Filter returns what must be loaded for the decoder. It fails for an anonymous event that nothing
// tells from the chain's other logs.
func (d *EventDecoder[T]) Filter() (Filter, error) {
	filter := Filter{Logs: []LogFilter{d.matcher.logs}, With: d.with, Layout: d.matcher.layout(), misfit: d.matcher.misfit}
	return filter.canonical(), d.matcher.checkSelective()
}

// Matches reports whether the filter selects the log and it has the event's layout. A mismatch goes
// to [EventFilter.OnMismatch].
func (d *EventDecoder[T]) Matches(log *Log) bool {
	ok, mismatch := d.matcher.match(log)
	if mismatch != nil {
		d.matcher.report(log, mismatch)
	}
	return ok
}

// Decode returns the event of a log that [EventDecoder.Matches]. No log makes it fail: the error is
// there so that it fits [Logs] and other feeds that select logs in their own way.
func (d *EventDecoder[T]) Decode(log *Log) (T, bool, error) {
	if !d.Matches(log) {
		var zero T
		return zero, false, nil
	}
	var event T
	d.fill(&event, log)
	return event, true, nil
}

func (d *EventDecoder[T]) fill(event *T, log *Log) {
	target := reflect.ValueOf(event).Elem()
	for _, b := range d.bindings {
		b.Set(target.Field(b.Field), d.matcher.event.Value(b.Arg, log.Topics, log.Data))
	}
	for _, i := range d.logFields {
		switch field := target.Field(i).Addr().Interface().(type) {
		case *Log:
			*field = *log
		case **Log:
			*field = log
		}
	}
}
