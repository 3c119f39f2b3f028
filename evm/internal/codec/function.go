package codec

import (
	"fmt"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/crypto"
)

// Function is the layout of a call and of its result.
type Function struct {
	Name     string
	Selector [4]byte
	// Inputs and Outputs are tuples.
	Inputs, Outputs *Type
}

// NewFunction returns the function that an entry of a JSON ABI describes.
func NewFunction(name string, inputs, outputs []abi.ArgumentMarshaling) (f *Function, err error) {
	f = &Function{Name: name}
	if f.Inputs, err = newTuple(withoutInnerIndexed(inputs, false), 0); err != nil {
		return nil, err
	}
	if f.Outputs, err = newTuple(withoutInnerIndexed(outputs, false), 0); err != nil {
		return nil, err
	}
	f.Selector = [4]byte(crypto.Keccak256([]byte(f.Canonical())))
	return f, nil
}

// String returns the signature, which [ParseFunction] reads back.
func (f *Function) String() string {
	signature := quoteName(f.Name) + f.Inputs.declare(true)
	if len(f.Outputs.Fields) > 0 {
		signature += " returns " + f.Outputs.declare(true)
	}
	return signature
}

// Canonical is the signature that is hashed.
func (f *Function) Canonical() string { return f.Name + f.Inputs.canonical }

// Input checks calldata, selector included, and returns the tuple of its arguments.
func (f *Function) Input(calldata []byte) (Value, error) {
	if len(calldata) < len(f.Selector) || [4]byte(calldata) != f.Selector {
		return Value{}, fmt.Errorf("it does not start with the selector 0x%x", f.Selector)
	}
	data := calldata[len(f.Selector):]
	return Value{f.Inputs, data}, checkPacked(f.Inputs, data)
}

// Output checks a call's result, and returns its tuple.
func (f *Function) Output(data []byte) (Value, error) {
	return Value{f.Outputs, data}, checkPacked(f.Outputs, data)
}

// Arguments returns a tuple's members for go-ethereum to pack.
func Arguments(tuple *Type) (abi.Arguments, error) {
	arguments := make(abi.Arguments, len(tuple.Fields))
	for i, member := range tuple.geth().Components {
		t, err := abi.NewType(member.Type, "", member.Components)
		if err != nil {
			return nil, fmt.Errorf("argument %q: %w", member.Name, err)
		}
		arguments[i] = abi.Argument{Name: member.Name, Type: t}
	}
	return arguments, nil
}
