package codec

import (
	"bytes"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"

	"github.com/holiman/uint256"
)

// A Setter stores a value in an addressable Go value of the type that it was made for. What it
// stores shares no memory with the data.
type Setter func(target reflect.Value, v Value)

// A Binding ties a struct's field to an argument.
type Binding struct {
	Field, Arg int
	Set        Setter
}

// Bind ties the fields of a struct to the event's arguments. Fields of the types in own are left out.
func (e *Event) Bind(target reflect.Type, own ...reflect.Type) ([]Binding, error) {
	fields := make([]Field, len(e.Args))
	for i, arg := range e.Args {
		fields[i] = arg.Field
	}
	return bindStruct(fields, target, own)
}

// BindTuple returns the setter for a function's inputs or outputs. If there is only one, target may
// be that value's own type.
func BindTuple(tuple *Type, target reflect.Type) (Setter, error) {
	set, err := bind(tuple, target)
	if err == nil || len(tuple.Fields) != 1 {
		return set, err
	}
	only := tuple.Fields[0].Type
	set, onlyErr := bind(only, target)
	switch {
	case onlyErr == nil:
		return func(target reflect.Value, v Value) { set(target, v.At(0)) }, nil
	case target.Kind() == reflect.Struct && only.Kind != Tuple && !isNumber(target):
		return nil, err
	}
	return nil, onlyErr
}

func bindStruct(fields []Field, target reflect.Type, own []reflect.Type) ([]Binding, error) {
	if target.Kind() != reflect.Struct || isNumber(target) {
		return nil, fmt.Errorf("%s is not a struct with a field for each value", target)
	}
	var targets []reflect.StructField
	for field := range target.Fields() {
		if field.IsExported() && field.Tag.Get("abi") != "-" && !slices.Contains(own, field.Type) {
			targets = append(targets, field)
		} else if _, err := find(fields, field.Name); !field.IsExported() && field.Tag.Get("abi") != "-" && err == nil {
			return nil, fmt.Errorf("field %s must be exported to be filled", field.Name)
		}
	}
	inOrder := len(targets) == len(fields) && !slices.ContainsFunc(fields, func(f Field) bool { return !f.unnamed })

	bindings := make([]Binding, len(targets))
	for i, field := range targets {
		name, tagged := field.Tag.Lookup("abi")
		if !tagged {
			name = field.Name
		}
		arg, err := find(fields, name)
		if err != nil && inOrder && !tagged {
			arg, err = i, nil
		}
		if err != nil {
			return nil, fmt.Errorf("field %s: %w: tag it `abi:\"name\"`, or `abi:\"-\"` to leave it alone", field.Name, err)
		}
		set, err := bind(fields[arg].Type, field.Type)
		if err != nil {
			if fields[arg].Indexed && fields[arg].Type.canonical == "bytes32" {
				err = fmt.Errorf("%w (of an indexed string, array or tuple, a log has only the hash)", err)
			}
			return nil, fmt.Errorf("field %s, argument %q: %w", field.Name, fields[arg].Name, err)
		}
		bindings[i] = Binding{field.Index[0], arg, set}
	}
	return bindings, nil
}

// find looks for the exact name, and then for one that differs only in case and underscores. "arg"
// and a position names any field.
func find(fields []Field, name string) (int, error) {
	loose := func(s string) string { return strings.ToLower(strings.ReplaceAll(s, "_", "")) }
	for _, matches := range []func(int) bool{
		func(i int) bool { return fields[i].Name == name },
		func(i int) bool { return loose(fields[i].Name) == loose(name) },
		func(i int) bool { return fmt.Sprint("arg", i) == loose(name) },
	} {
		found := -1
		for i := range fields {
			if !matches(i) {
				continue
			}
			if found >= 0 {
				return 0, fmt.Errorf("%q could be %q (arg%d) or %q (arg%d)", name, fields[found].Name, found, fields[i].Name, i)
			}
			found = i
		}
		if found >= 0 {
			return found, nil
		}
	}
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i] = quoteName(field.Name)
	}
	return 0, fmt.Errorf("%q is none of the arguments (%s)", name, strings.Join(names, ", "))
}

func bind(t *Type, target reflect.Type) (Setter, error) {
	kind := target.Kind()
	if kind == reflect.Pointer && target.Elem().Kind() != reflect.Pointer {
		set, err := bind(t, target.Elem())
		return func(pointer reflect.Value, v Value) {
			pointer.Set(reflect.New(target.Elem()))
			set(pointer.Elem(), v)
		}, err
	}

	var set Setter
	switch t.Kind {
	case Uint, Int:
		set = bindNumber(t, target)
	case Bool:
		if kind == reflect.Bool {
			set = func(target reflect.Value, v Value) { target.SetBool(v.Bool()) }
		}
	case Address, FixedBytes, Bytes, String:
		set = bindBytes(t, target)
	case Slice, Array:
		if !isNumber(target) && (kind == reflect.Slice || t.Kind == Array && kind == reflect.Array && target.Len() == t.Size) {
			return bindList(t, target)
		}
	case Tuple:
		bindings, err := bindStruct(t.Fields, target, nil)
		return func(target reflect.Value, v Value) {
			for _, b := range bindings {
				b.Set(target.Field(b.Field), v.At(b.Arg))
			}
		}, err
	}
	if set == nil {
		return nil, errors.New(target.String() + " cannot hold every " + t.canonical + ": use " + suggest(t))
	}
	return set, nil
}

func isNumber(target reflect.Type) bool {
	return target == reflect.TypeFor[uint256.Int]() || target == reflect.TypeFor[big.Int]() || target == reflect.TypeFor[big.Rat]()
}

func bindNumber(t *Type, target reflect.Type) Setter {
	switch zero := reflect.Zero(target); {
	case target == reflect.TypeFor[big.Rat]():
		return func(target reflect.Value, v Value) { v.Rat(target.Addr().Interface().(*big.Rat)) }
	case t.Decimals > 0:
		return nil
	case target == reflect.TypeFor[big.Int]():
		return func(target reflect.Value, v Value) { v.BigInt(target.Addr().Interface().(*big.Int)) }
	case target == reflect.TypeFor[uint256.Int]() && t.Kind == Uint:
		return func(target reflect.Value, v Value) { v.Uint256(target.Addr().Interface().(*uint256.Int)) }
	case zero.CanUint() && t.Kind == Uint && target.Bits() >= t.Size:
		return func(target reflect.Value, v Value) { target.SetUint(v.Uint64()) }
	case zero.CanInt() && (target.Bits() > t.Size || t.Kind == Int && target.Bits() == t.Size):
		return func(target reflect.Value, v Value) { target.SetInt(int64(v.Uint64())) }
	}
	return nil
}

func bindBytes(t *Type, target reflect.Type) Setter {
	size := t.Size
	if t.Kind == Address {
		size = 20
	}
	switch kind := target.Kind(); {
	case kind == reflect.String && t.Kind == String:
		return func(target reflect.Value, v Value) { target.SetString(string(v.Bytes())) }
	case kind == reflect.Slice && target.Elem().Kind() == reflect.Uint8:
		return func(target reflect.Value, v Value) { target.SetBytes(bytes.Clone(v.Bytes())) }
	case kind == reflect.Array && target.Elem().Kind() == reflect.Uint8 && t.IsWord() && target.Len() == size:
		return func(target reflect.Value, v Value) { copy(target.Bytes(), v.Bytes()) }
	}
	return nil
}

func bindList(t *Type, target reflect.Type) (Setter, error) {
	set, err := bind(t.Elem, target.Elem())
	return func(list reflect.Value, v Value) {
		n := v.Len()
		if list.Kind() == reflect.Slice {
			list.Set(reflect.MakeSlice(target, n, n))
		}
		for i := range n {
			set(list.Index(i), v.At(i))
		}
	}, err
}

// suggest names a Go type for t.
func suggest(t *Type) string {
	switch {
	case t.Decimals > 0:
		return "*big.Rat"
	case t.Kind == Uint && t.Size <= 64:
		return "uint64"
	case t.Kind == Uint:
		return "uint256.Int or *big.Int"
	case t.Kind == Int && t.Size <= 64:
		return "int64"
	case t.Kind == Int:
		return "*big.Int"
	case t.Kind == Address:
		return "common.Address"
	case t.Kind == FixedBytes:
		return fmt.Sprintf("[%d]byte", t.Size)
	case t.Kind == Bytes:
		return "[]byte"
	case t.Elem != nil:
		return "a slice"
	}
	return t.canonical
}
