package evm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
)

// A Router hands several events to typed functions, in chain order. An index takes [Router.Feed] and
// [Dispatch].
type Router struct {
	// ABI, if set, is where the handlers' events are found by name.
	ABI *ABI
	// Addresses are the contracts for handlers that name none. Default: any.
	Addresses []string
	// Handlers that take the same log are called in this order.
	Handlers []Handler
	// With says what to load beside each log.
	With Parts

	// OnMismatch is called in a log's turn, in the transaction, if the log has a handler's signature
	// and no handler's layout. Default: the log counts in [chainsink.Inserted.Skipped].
	OnMismatch func(ctx context.Context, tx pgx.Tx, scope chainsink.Scope, mismatch Mismatch) error
}

// A Handler is an event and its function. [On] makes one.
type Handler struct {
	filter EventFilter
	// compile returns the event's matcher, and what decodes a log that matches.
	compile func(EventFilter) (*eventMatcher, func(*Log) handling, error)
}

// handling is a call of a handler that waits for its transaction.
type handling func(context.Context, pgx.Tx, chainsink.Scope) error

// On returns the handler of an event, which is named as in [EventFilter]. T is a struct as
// [EventDecoder] describes. handle gets the same event again if its transaction is retried, so it
// must not change it.
func On[T any](event string, handle func(ctx context.Context, tx pgx.Tx, scope chainsink.Scope, event *T) error) Handler {
	return Handler{EventFilter{Event: event}, func(filter EventFilter) (*eventMatcher, func(*Log) handling, error) {
		if handle == nil {
			return nil, nil, fmt.Errorf("the handler of %q has no function", event)
		}
		decoder, err := NewEventDecoder[T](filter)
		if err != nil {
			return nil, nil, err
		}
		return decoder.matcher, func(log *Log) handling {
			decoded := new(T)
			decoder.fill(decoded, log)
			return func(ctx context.Context, tx pgx.Tx, scope chainsink.Scope) error {
				if err := handle(ctx, tx, scope, decoded); err != nil {
					return fmt.Errorf("handle %s: %w", decoder.matcher.event.Name, err)
				}
				return nil
			}
		}, nil
	}}
}

// At returns the handler for these contracts, in place of the router's.
func (h Handler) At(address string, more ...string) Handler {
	h.filter.Addresses = append([]string{address}, more...)
	return h
}

// Where returns the handler for only these values of an argument, as in [EventFilter.Where].
func (h Handler) Where(argument string, values ...string) Handler {
	where := map[string][]string{}
	maps.Copy(where, h.filter.Where)
	where[argument] = slices.Concat(where[argument], values)
	h.filter.Where = where
	return h
}

// Routed is the row of a [Router]: a log that is decoded, and whose handlers are yet to be called.
type Routed struct {
	Log       *Log
	handlings []handling
}

// Handle calls the log's handlers.
func (r Routed) Handle(ctx context.Context, tx pgx.Tx, scope chainsink.Scope) error {
	for _, handle := range r.handlings {
		if err := handle(ctx, tx, scope); err != nil {
			return fmt.Errorf("block %d, log %d: %w", r.Log.BlockNumber, r.Log.Index, err)
		}
	}
	return nil
}

// Dispatch returns the destination that calls a [Router]'s handlers. It leaves pruning to the
// index's Undo.
func Dispatch() chainsink.Destination[Routed] {
	return chainsink.InsertFunc[Routed](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[Routed]) error {
		for _, row := range batch.Rows {
			if err := row.Handle(ctx, tx, batch.Scope); err != nil {
				return err
			}
		}
		return nil
	})
}

// Feed returns the feed of all the handlers' events.
func (r Router) Feed() chainsink.Feed[Routed] {
	filter, decode, err := r.Decoder()
	if err != nil {
		return chainsink.Feed[Routed]{Err: err}
	}
	return LogsOf(filter, decode)
}

type route struct {
	*eventMatcher
	decode func(*Log) handling
}

// Decoder returns the parts of [Router.Feed], for a feed that selects logs in its own way, such as
// those of a factory's children. decode is like [EventDecoder.Decode].
func (r Router) Decoder() (filter Filter, decode func(*Log) (Routed, bool, error), err error) {
	if len(r.Handlers) == 0 {
		return filter, nil, errors.New("the router has no handlers")
	}
	routes := make([]route, len(r.Handlers))
	layouts := make([]string, len(routes))
	for i, handler := range r.Handlers {
		if routes[i], err = r.route(handler); err != nil {
			return filter, nil, err
		}
		filter.Logs = append(filter.Logs, routes[i].logs)
		layouts[i] = routes[i].layout()
	}
	slices.Sort(layouts)
	filter.With, filter.Layout = r.With, strings.Join(layouts, "\n")
	filter.misfit = func(log *Log) error { return misfit(routes, log) }
	return filter.canonical(), func(log *Log) (Routed, bool, error) {
		row := Routed{log, r.handlings(routes, log)}
		return row, len(row.handlings) > 0, nil
	}, nil
}

func (r Router) route(handler Handler) (route route, err error) {
	if handler.compile == nil {
		return route, errors.New("a handler was not made by evm.On")
	}
	filter := handler.filter
	if filter.ABI = r.ABI; filter.Addresses == nil {
		filter.Addresses = r.Addresses
	}
	if route.eventMatcher, route.decode, err = handler.compile(filter); err != nil {
		return route, err
	}
	return route, route.checkSelective()
}

func (r Router) handlings(routes []route, log *Log) (handlings []handling) {
	// A log that names one of the events is none of the anonymous ones.
	named := slices.ContainsFunc(routes, func(r route) bool { return r.event.Claims(log.Topics) })
	for _, route := range routes {
		if named && route.event.Anonymous {
			continue
		}
		if ok, _ := route.match(log); ok {
			handlings = append(handlings, route.decode(log))
		}
	}
	if len(handlings) > 0 || r.OnMismatch == nil {
		return handlings
	}
	if mismatch, ok := errors.AsType[Mismatch](misfit(routes, log)); ok {
		return []handling{func(ctx context.Context, tx pgx.Tx, scope chainsink.Scope) error {
			return r.OnMismatch(ctx, tx, scope, mismatch)
		}}
	}
	return nil
}

// misfit returns the first mismatch of a log that fits no route of its contract.
func misfit(routes []route, log *Log) (first error) {
	for _, r := range routes {
		if accepts(r.logs.Addresses, log.Address) && r.event.Claims(log.Topics) && r.event.Check(log.Topics, log.Data) == nil {
			return nil
		}
		if first == nil {
			first = r.misfit(log)
		}
	}
	return first
}
