package evm

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/ethereum/go-ethereum/accounts/abi"

	"github.com/chainsink/chainsink/evm/internal/codec"
)

// An InputDecoder reads the calldata of a transaction or a trace. T is a struct as [EventDecoder]
// describes or, for a function with one argument, that argument's own type. It is safe for
// concurrent use.
type InputDecoder[T any] struct {
	function *codec.Function
	set      codec.Setter
}

// NewInputDecoder checks T against a signature such as "transfer(address to, uint256 value)", or one
// from [ABI.Function].
func NewInputDecoder[T any](signature string) (*InputDecoder[T], error) {
	function, err := parseFunction(signature)
	if err != nil {
		return nil, err
	}
	set, err := codec.BindTuple(function.Inputs, reflect.TypeFor[T]())
	if err != nil {
		return nil, fmt.Errorf("%s does not fit the arguments of %q: %w", reflect.TypeFor[T](), function.Name, err)
	}
	return &InputDecoder[T]{function, set}, nil
}

// Selector returns the first four bytes of the function's calls.
func (d *InputDecoder[T]) Selector() [4]byte { return d.function.Selector }

// Decode reads calldata, which starts with the selector. Bytes after the arguments are ignored, as
// contracts ignore them. Anyone can send calldata that does not fit, so a feed should skip it
// rather than return the error.
func (d *InputDecoder[T]) Decode(calldata []byte) (arguments T, err error) {
	value, err := d.function.Input(calldata)
	if err != nil {
		return arguments, fmt.Errorf("the calldata does not fit %s: %w", d.function.Canonical(), err)
	}
	d.set(reflect.ValueOf(&arguments).Elem(), value)
	return arguments, nil
}

// An OutputDecoder packs the calls of a function and reads their results. T is as for
// [InputDecoder]. It is safe for concurrent use.
type OutputDecoder[T any] struct {
	function *codec.Function
	inputs   abi.Arguments
	set      codec.Setter
}

// NewOutputDecoder checks T against a signature such as "balanceOf(address) returns (uint256)", or
// one from [ABI.Function].
func NewOutputDecoder[T any](signature string) (d *OutputDecoder[T], err error) {
	d = &OutputDecoder[T]{}
	if d.function, err = parseFunction(signature); err != nil {
		return nil, err
	}
	if d.inputs, err = codec.Arguments(d.function.Inputs); err != nil {
		return nil, fmt.Errorf("function %q: %w", d.function.Name, err)
	}
	if d.set, err = codec.BindTuple(d.function.Outputs, reflect.TypeFor[T]()); err != nil {
		return nil, fmt.Errorf("%s does not fit what %q returns: %w", reflect.TypeFor[T](), d.function.Name, err)
	}
	return d, nil
}

// Pack returns the calldata of a call. The arguments have the types that go-ethereum's abi takes.
func (d *OutputDecoder[T]) Pack(arguments ...any) ([]byte, error) {
	packed, err := d.inputs.Pack(arguments...)
	if err != nil {
		return nil, fmt.Errorf("pack a call of %s: %w", d.function.Canonical(), err)
	}
	return slices.Concat(d.function.Selector[:], packed), nil
}

// Decode reads a call's result. Bytes after the values are ignored.
func (d *OutputDecoder[T]) Decode(output []byte) (result T, err error) {
	value, err := d.function.Output(output)
	if err != nil {
		return result, fmt.Errorf("the result does not fit %s: %w", d.function, err)
	}
	d.set(reflect.ValueOf(&result).Elem(), value)
	return result, nil
}

func parseFunction(signature string) (*codec.Function, error) {
	function, err := codec.ParseFunction(signature)
	if err != nil {
		return nil, fmt.Errorf("the signature %.200q: %w", signature, err)
	}
	return function, nil
}
