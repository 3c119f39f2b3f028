package codec

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
)

// Event is the layout of a log.
type Event struct {
	Name      string
	Anonymous bool
	// ID is the first topic, unless the event is anonymous.
	ID   common.Hash
	Args []Arg

	inputs *Type // as declared
	data   *Type // those that are not indexed
	topics int
}

// Arg is an event's argument.
type Arg struct {
	// Field has the type that the log holds, which is bytes32 where a topic has only a hash.
	Field
	Declared *Type
	// Position is among the topics if the argument is indexed, and otherwise in the data.
	Position int
}

// NewEvent returns the event that an entry of a JSON ABI describes.
func NewEvent(name string, anonymous bool, inputs []abi.ArgumentMarshaling) (*Event, error) {
	// The name is hashed, so a stray character that nobody sees would match no log.
	if strings.TrimSpace(name) != name || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return nil, errors.New("its name has a stray space or an invisible character")
	}
	tuple, err := newTuple(withoutInnerIndexed(inputs, true), 0)
	if err != nil {
		return nil, err
	}
	e := &Event{Name: name, Anonymous: anonymous, ID: crypto.Keccak256Hash([]byte(name + tuple.canonical)), inputs: tuple}
	if !anonymous {
		e.topics = 1
	}
	var data []Field
	for _, field := range tuple.Fields {
		arg := Arg{Field: field, Declared: field.Type, Position: len(data)}
		if field.Indexed {
			arg.Position = e.topics
			e.topics++
			if !field.Type.IsWord() {
				arg.Type, _ = newElementary("bytes32")
			}
		} else {
			data = append(data, field)
		}
		e.Args = append(e.Args, arg)
	}
	if e.topics > 4 {
		return nil, fmt.Errorf("its indexed arguments need %d topics, and a log has at most 4", e.topics)
	}
	e.data = tupleOf(data)
	return e, nil
}

// withoutInnerIndexed clears the flag where it means nothing, since some tools copy it to members.
func withoutInnerIndexed(args []abi.ArgumentMarshaling, keep bool) []abi.ArgumentMarshaling {
	cleaned := make([]abi.ArgumentMarshaling, len(args))
	for i, arg := range args {
		arg.Indexed, arg.Components = arg.Indexed && keep, withoutInnerIndexed(arg.Components, false)
		cleaned[i] = arg
	}
	return cleaned
}

// String returns the signature, which [ParseEvent] reads back.
func (e *Event) String() string { return e.declare(true) }

// Layout is the signature without the arguments' names.
func (e *Event) Layout() string { return e.declare(false) }

func (e *Event) declare(names bool) string {
	signature := quoteName(e.Name) + e.inputs.declare(names)
	if e.Anonymous {
		signature += " anonymous"
	}
	return signature
}

// Claims reports whether the topics start with the event's ID.
func (e *Event) Claims(topics []common.Hash) bool {
	return !e.Anonymous && len(topics) > 0 && topics[0] == e.ID
}

// Check returns why a log does not have the event's layout. It does not look at the ID.
//
// Data of a fixed size must have just that size. Other data may have unused bytes between and
// after its values, since those are found by their offsets.
func (e *Event) Check(topics []common.Hash, data []byte) error {
	if len(topics) != e.topics {
		return fmt.Errorf("it has %d topics, not %d", len(topics), e.topics)
	}
	if !e.data.dynamic && len(data) != e.data.headSize {
		return fmt.Errorf("it has %d bytes of data, not %d", len(data), e.data.headSize)
	}
	for i := range e.Args {
		if arg := &e.Args[i]; arg.Indexed {
			if err := checkWord(arg.Type, topics[arg.Position][:]); err != nil {
				return fmt.Errorf("%s: %w", quoteName(arg.Name), err)
			}
		}
	}
	return checkLog(e.data, data)
}

// Value returns argument i of a log that has passed [Event.Check].
func (e *Event) Value(i int, topics []common.Hash, data []byte) Value {
	arg := &e.Args[i]
	if arg.Indexed {
		return Value{arg.Type, topics[arg.Position][:]}
	}
	return memberAt(arg.Type, data, e.data.Fields[arg.Position].offset)
}

// Find returns the position in Args of the argument with that name.
func (e *Event) Find(name string) (int, error) { return find(e.inputs.Fields, name) }
