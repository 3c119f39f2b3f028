package evm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink"
)

// Contracts is one kind of contract in a feed of [Factories]: which they are, what they create, and
// which of their logs become rows.
type Contracts[R any] struct {
	// Kind is the name by which a [Creation] adds to them.
	Kind string

	// Addresses are those that are known from the start.
	Addresses []common.Address

	// Creates are their events that name new contracts.
	Creates []Creation

	// Filter selects their logs by topics, and Decode is as for [Logs]. [EventDecoder] and
	// [Router.Decoder] give both. Default: no rows.
	Filter Filter
	Decode func(*Log) (row R, ok bool, err error)
}

// Creation is an event that names new contracts.
type Creation struct {
	// Kind is what they are. It may be the creator's own kind.
	Kind string

	// Event selects the event. It has no addresses, since those are the creators'.
	Event EventFilter

	// Arguments name the arguments that hold the children: each is an address, or an array of them.
	Arguments []string

	// Find, if set, returns further children, such as those in a tuple. After a change to it, raise
	// [chainsink.Index.Version].
	Find func(*Log) []common.Address
}

// Up to these numbers of contracts the node filters by address, and beyond them by topics alone. A
// factory's is low, because a range that reveals a child has to be loaded again until then.
const maxListedChildren, maxListedWatched = 256, 8 * maxTerms

// Factories returns a feed of the logs of contracts that are found from events, to any depth. A
// child counts from the first log of the block that names it. One that was named before the index's
// start is unknown.
func Factories[R any](kinds ...Contracts[R]) chainsink.Feed[R] {
	f := &family[R]{maxListed: maxListedChildren}
	for _, contracts := range kinds {
		if contracts.Kind == "" || f.kind(contracts.Kind) != nil {
			return chainsink.Feed[R]{Err: fmt.Errorf("each kind of contracts needs a name of its own, and %q is not one", contracts.Kind)}
		}
		f.kinds = append(f.kinds, &kind[R]{Contracts: contracts})
	}
	for _, k := range f.kinds {
		for _, creation := range k.Creates {
			child := f.kind(creation.Kind)
			if child == nil {
				return chainsink.Feed[R]{Err: fmt.Errorf("kind %q creates kind %q, which is not among the contracts", k.Kind, creation.Kind)}
			}
			child.grows = true
		}
	}
	switch {
	case !slices.ContainsFunc(kinds, func(c Contracts[R]) bool { return len(c.Addresses) > 0 }):
		return chainsink.Feed[R]{Err: errors.New("a factory's address is required")}
	case !slices.ContainsFunc(kinds, func(c Contracts[R]) bool { return c.Decode != nil }):
		return chainsink.Feed[R]{Err: errNoDecode}
	}
	return f.feed(f.discover)
}

// Watched returns a feed of the logs of contracts that [Watch] adds while it runs. The filter
// selects by topics, and decode is as for [Logs]. [Log.Repeat] counts within one contract's logs, so
// a key for the rows includes the address.
func Watched[R any](filter Filter, decode func(*Log) (row R, ok bool, err error)) chainsink.Feed[R] {
	if decode == nil {
		return chainsink.Feed[R]{Err: errNoDecode}
	}
	watched := &kind[R]{Contracts: Contracts[R]{Filter: filter, Decode: decode}, grows: true}
	return (&family[R]{kinds: []*kind[R]{watched}, maxListed: maxListedWatched, byAddress: true}).feed(nil)
}

// Watch is [chainsink.Chain.Watch] for the index of that name, whose feed is [Watched].
func Watch(ctx context.Context, chain *chainsink.Chain, name string, from uint64, addresses ...common.Address) error {
	keys := make([][]byte, len(addresses))
	for i := range addresses {
		keys[i] = addresses[i][:]
	}
	return chain.Watch(ctx, name, from, keys...)
}

// family is the contracts of one feed. A contract's key is its address and then its kind.
type family[R any] struct {
	kinds     []*kind[R]
	maxListed int
	byAddress bool
	// complete is the filter that serves for any keys, and the feed's identity.
	complete Filter
}

type kind[R any] struct {
	Contracts[R]
	// grows says that its contracts are keys. If not, they are only its Addresses.
	grows     bool
	creations []creation
	// topics select all the logs that are needed of it.
	topics []LogFilter
}

type creation struct {
	Creation
	matcher   *eventMatcher
	arguments []func(*Log) []common.Address
}

func (f *family[R]) kind(name string) *kind[R] {
	for _, k := range f.kinds {
		if k.Kind == name {
			return k
		}
	}
	return nil
}

func (f *family[R]) feed(discover func(chainsink.Block[Block], *chainsink.Keys)) chainsink.Feed[R] {
	var seeds, layouts []string
	for _, k := range f.kinds {
		layout, err := k.compile()
		if err != nil && k.Kind != "" {
			err = fmt.Errorf("kind %q: %w", k.Kind, err)
		}
		if err != nil {
			return chainsink.Feed[R]{Err: err}
		}
		layouts = append(layouts, layout)
		f.complete.With = f.complete.With.or(k.Filter.With)
		for _, creation := range k.Creates {
			f.complete.With = f.complete.With.or(creation.Event.With)
		}
		if !k.grows {
			f.complete.Logs = append(f.complete.Logs, k.at(k.Addresses)...)
			continue
		}
		f.complete.Logs = append(f.complete.Logs, k.topics...)
		for _, address := range k.Addresses {
			seeds = append(seeds, string(address[:])+k.Kind)
		}
	}
	slices.Sort(layouts)
	slices.Sort(seeds)
	f.complete.Layout = strings.Join(layouts, "\n")
	f.complete = f.complete.canonical()
	return chainsink.Watcher[Filter, Block, R]{Identity: f.complete, Seeds: seeds, Filter: f.filter, Discover: discover, Decode: f.decode}.Feed()
}

// compile checks the kind, and returns what stands for it in the feed's identity.
func (k *kind[R]) compile() (layout string, err error) {
	k.Addresses, k.Filter = union(k.Addresses), k.Filter.canonical()
	switch err := k.Filter.validate(); {
	case err != nil:
		return "", err
	case !k.grows && len(k.Addresses) == 0:
		return "", errors.New("it has no addresses, and nothing creates it")
	case k.Decode != nil && len(k.Filter.Logs) == 0:
		return "", errors.New("a log filter is required")
	case k.Decode == nil && len(k.Filter.Logs) > 0:
		return "", errNoDecode
	}
	k.topics = slices.Clone(k.Filter.Logs)
	var creations []string
	for _, given := range k.Creates {
		c, layout, err := compileCreation(given)
		if err != nil {
			return "", err
		}
		k.creations, k.topics, creations = append(k.creations, c), append(k.topics, c.matcher.logs), append(creations, layout)
	}
	if slices.ContainsFunc(k.topics, func(f LogFilter) bool { return len(f.Addresses) > 0 }) {
		return "", errors.New("its filters cannot have addresses, since the feed keeps those")
	}
	slices.Sort(creations)
	filter, err := json.Marshal(k.Filter)
	return fmt.Sprintf("%q at %x reads %s and creates %q", k.Kind, k.Addresses, filter, creations), err
}

func compileCreation(given Creation) (c creation, layout string, err error) {
	c.Creation = given
	if c.matcher, err = newEventMatcher(given.Event); err != nil {
		return c, "", err
	}
	event := c.matcher.event
	if len(given.Arguments) == 0 && given.Find == nil {
		return c, "", fmt.Errorf("event %q: name the arguments that hold the children", event.Name)
	}
	var positions []int
	for _, name := range given.Arguments {
		position, err := event.Find(name)
		if err != nil {
			return c, "", fmt.Errorf("event %q: %w", event.Name, err)
		}
		read := readArgument(c.matcher, name, func(one common.Address) []common.Address { return []common.Address{one} })
		if read == nil {
			read = readArgument(c.matcher, name, func(many []common.Address) []common.Address { return many })
		}
		if read == nil {
			return c, "", fmt.Errorf("event %q: a log does not hold %q as an address or an array of them", event.Name, name)
		}
		c.arguments, positions = append(c.arguments, read), append(positions, position)
	}
	if given.Find != nil {
		c.arguments = append(c.arguments, given.Find)
	}
	slices.Sort(positions)
	return c, fmt.Sprintf("%s in %v of %s with %x", given.Kind, positions, c.matcher.layout(), c.matcher.logs.Topics), nil
}

// readArgument returns a reader of an event's argument, or nil if that is not a T.
func readArgument[T any](m *eventMatcher, name string, list func(T) []common.Address) func(*Log) []common.Address {
	field := reflect.StructField{Name: "Value", Type: reflect.TypeFor[T](), Tag: reflect.StructTag(fmt.Sprintf("abi:%q", name))}
	bindings, err := m.event.Bind(reflect.StructOf([]reflect.StructField{field}))
	if err != nil {
		return nil
	}
	return func(log *Log) []common.Address {
		var value T
		bindings[0].Set(reflect.ValueOf(&value).Elem(), m.event.Value(bindings[0].Arg, log.Topics, log.Data))
		return list(value)
	}
}

// at returns the kind's filters for some contracts. With none it has none: an empty list means any.
func (k *kind[R]) at(addresses []common.Address) (filters []LogFilter) {
	for i := 0; i < len(k.topics) && len(addresses) > 0; i++ {
		filters = append(filters, LogFilter{Addresses: addresses, Topics: k.topics[i].Topics})
	}
	return filters
}

func (k *kind[R]) emitted(log *Log, keys *chainsink.Keys) bool {
	if !k.grows {
		return accepts(k.Addresses, log.Address)
	}
	var key [64]byte
	return keys.Has(append(append(key[:0], log.Address[:]...), k.Kind...), log.BlockNumber)
}

func (f *family[R]) filter(keys []string) (filter Filter, complete bool) {
	if len(keys) > f.maxListed {
		return f.complete, true
	}
	filter.With = f.complete.With
	for _, k := range f.kinds {
		addresses := k.Addresses
		if k.grows {
			addresses = nil
			for _, key := range keys {
				if len(key) >= common.AddressLength && key[common.AddressLength:] == k.Kind {
					addresses = append(addresses, common.Address([]byte(key)))
				}
			}
		}
		filter.Logs = append(filter.Logs, k.at(addresses)...)
	}
	return filter, false
}

func (f *family[R]) discover(block chainsink.Block[Block], keys *chainsink.Keys) {
	f.eachCreation(block.Data.Logs, keys, func(c *creation, log *Log) { c.addChildren(log, keys) })
}

func (f *family[R]) eachCreation(logs []Log, keys *chainsink.Keys, visit func(*creation, *Log)) {
	for i := range logs {
		log := &logs[i]
		for _, k := range f.kinds {
			for j := range k.creations {
				if c := &k.creations[j]; c.matcher.logs.matches(log) && k.emitted(log, keys) {
					visit(c, log)
				}
			}
		}
	}
}

func (c *creation) addChildren(log *Log, keys *chainsink.Keys) {
	ok, mismatch := c.matcher.match(log)
	if mismatch != nil {
		c.matcher.report(log, mismatch)
	}
	for i := 0; ok && i < len(c.arguments); i++ {
		for _, child := range c.arguments[i](log) {
			keys.Add(append(child[:], c.Kind...), log.BlockNumber)
		}
	}
}

func (f *family[R]) decode(ctx context.Context, block chainsink.Block[Block], keys *chainsink.Keys, rows []R) ([]R, error) {
	f.eachCreation(block.Data.Logs, keys, func(c *creation, log *Log) {
		if reason := c.matcher.misfit(log); reason != nil {
			chainsink.Skip(ctx, reason)
		}
	})
	var readers []*kind[R] // of the log that was accepted last
	matcher := logMatcher{filters: []LogFilter{{}}, byAddress: f.byAddress, also: func(log *Log) bool {
		readers = readers[:0]
		for _, k := range f.kinds {
			if matchesAny(k.Filter.Logs, log) && k.emitted(log, keys) {
				readers = append(readers, k)
			}
		}
		return len(readers) > 0
	}}
	for log := range matcher.matches(block.Data.Logs) {
		for _, k := range readers {
			var err error
			if rows, err = appendLog(ctx, rows, log, &k.Filter, k.Decode); err != nil {
				return rows, err
			}
		}
	}
	return rows, nil
}
