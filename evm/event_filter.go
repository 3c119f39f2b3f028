package evm

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"github.com/chainsink/chainsink/evm/internal/codec"
)

// EventFilter selects the logs of one event. Only Event is required.
type EventFilter struct {
	// Event is a signature, such as "Transfer(address indexed from, address indexed to, uint256 value)".
	// With an ABI it is an event's name, and an overloaded one has its types too.
	Event string
	ABI   *ABI

	// Addresses are the contracts to accept, in any letter case. Default: any.
	Addresses []string

	// Where has the values to accept, by argument. Numbers are in decimal or 0x hex, addresses and
	// bytes in hex, strings as they are, and an indexed array or tuple is its hash. The node filters
	// by indexed arguments, and the others are compared after loading.
	Where map[string][]string

	// With says what to load beside each log, for [Log.Header], [Log.Transaction] and [Log.Receipt].
	With Parts

	// OnMismatch is told of each log that has the event's signature and another layout, which is
	// skipped. It is called concurrently while loading, so it can see a log twice, or one that a reorg
	// removes. [Router.OnMismatch] and [chainsink.Inserted.Skipped] are exact.
	OnMismatch func(Mismatch)
}

// Mismatch is a log that has an event's signature and another layout, as an ERC-721 transfer has
// for ERC-20's.
type Mismatch struct {
	Log *Log
	// Event is the signature, and Err what does not fit it.
	Event string
	Err   error
}

func (m Mismatch) Error() string {
	return fmt.Sprintf("%s, from %s in block %d, has another layout than %s: %v", m.Log.where(), m.Log.Address, m.Log.BlockNumber, m.Event, m.Err)
}

// eventMatcher is an EventFilter that has been checked.
type eventMatcher struct {
	event *codec.Event
	// rivals are the ABI's events whose logs could be taken for this one's, or for mismatches.
	rivals []*codec.Event
	logs   LogFilter
	// where has the keys to accept for arguments that are not indexed.
	where []argumentKeys

	signature  string
	onMismatch func(Mismatch)
}

type argumentKeys struct {
	arg  int
	keys []common.Hash
}

func newEventMatcher(f EventFilter) (m *eventMatcher, err error) {
	m = &eventMatcher{onMismatch: f.OnMismatch, logs: LogFilter{Topics: make([][]common.Hash, maxTopics)}}
	if f.ABI != nil {
		if m.event, err = f.ABI.event(f.Event); err != nil {
			return nil, err
		}
		for _, other := range f.ABI.events {
			if other != m.event && !other.Anonymous && (m.event.Anonymous || other.ID == m.event.ID) {
				m.rivals = append(m.rivals, other)
			}
		}
	} else if m.event, err = codec.ParseEvent(f.Event); err != nil {
		return nil, fmt.Errorf("the signature %.200q: %w", f.Event, err)
	}
	m.signature = m.event.String()
	if !m.event.Anonymous {
		m.logs.Topics[0] = []common.Hash{m.event.ID}
	}

	for _, text := range f.Addresses {
		address, err := codec.ParseAddress(text)
		if err != nil {
			return nil, err
		}
		m.logs.Addresses = append(m.logs.Addresses, address)
	}
	filtered := map[int]bool{}
	for _, name := range slices.Sorted(maps.Keys(f.Where)) {
		arg, err := m.event.Find(name)
		if err == nil && filtered[arg] {
			err = errors.New("it is named twice")
		}
		if filtered[arg] = true; err == nil {
			err = m.restrict(arg, f.Where[name])
		}
		if err != nil {
			return nil, fmt.Errorf("event %q: the filter on %q: %w", m.event.Name, name, err)
		}
	}
	slices.SortFunc(m.where, func(a, b argumentKeys) int { return a.arg - b.arg })
	m.logs = m.logs.canonical()
	return m, nil
}

func (m *eventMatcher) restrict(position int, values []string) (err error) {
	arg := m.event.Args[position]
	switch {
	case len(values) == 0:
		return errors.New("it has no values")
	case arg.Type.Kind >= codec.Slice:
		return errors.New("an array or a tuple can be filtered only if it is indexed")
	}
	keys := make([]common.Hash, len(values))
	for i, value := range values {
		if keys[i], err = codec.ParseKey(arg.Declared, value); err != nil {
			return err
		}
	}
	if arg.Indexed {
		m.logs.Topics[arg.Position] = keys
	} else {
		m.where = append(m.where, argumentKeys{position, union(keys)})
	}
	return nil
}

// layout stands for all that selects logs beyond the node's filter.
func (m *eventMatcher) layout() string {
	parts := []string{m.event.Layout()}
	for _, where := range m.where {
		parts = append(parts, fmt.Sprintf("arg%d in %x", where.arg, where.keys))
	}
	if m.event.Anonymous {
		var ids []common.Hash
		for _, rival := range m.rivals {
			ids = append(ids, rival.ID)
		}
		parts = append(parts, fmt.Sprintf("not %x", union(ids)))
	}
	return strings.Join(parts, "; ")
}

// checkSelective refuses a filter that would take any log of the right size for the event.
func (m *eventMatcher) checkSelective() error {
	if len(m.logs.Addresses) == 0 && len(m.logs.Topics) == 0 {
		return fmt.Errorf("event %q is anonymous, so it needs an address or a filter on an indexed argument", m.event.Name)
	}
	return nil
}

// match reports whether the log is selected. If it is not, mismatch may say why it was expected to be.
func (m *eventMatcher) match(log *Log) (ok bool, mismatch error) {
	if !m.logs.matches(log) {
		return false, nil
	}
	err := m.event.Check(log.Topics, log.Data)
	for _, rival := range m.rivals {
		if rival.Claims(log.Topics) && (m.event.Anonymous || err != nil && rival.Check(log.Topics, log.Data) == nil) {
			return false, nil
		}
	}
	if err != nil {
		if m.event.Anonymous { // nothing says that the log was meant to be this event
			return false, nil
		}
		return false, err
	}
	for _, where := range m.where {
		if !accepts(where.keys, m.event.Value(where.arg, log.Topics, log.Data).Key()) {
			return false, nil
		}
	}
	return true, nil
}

// misfit returns why the log is a mismatch, and nil if it is none.
func (m *eventMatcher) misfit(log *Log) error {
	if _, mismatch := m.match(log); mismatch != nil {
		return Mismatch{log, m.signature, mismatch}
	}
	return nil
}

func (m *eventMatcher) report(log *Log, err error) {
	if m.onMismatch != nil {
		m.onMismatch(Mismatch{log, m.signature, err})
	}
}
