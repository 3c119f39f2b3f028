package codec

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ethereum/go-ethereum/accounts/abi"
)

// ParseEvent reads a signature such as "event Moved(address indexed who, (int24 x, int24 y)[] path)".
func ParseEvent(signature string) (*Event, error) {
	p := parser{rest: signature}
	name, inputs := p.head("event")
	anonymous := p.accept("anonymous")
	if err := p.finish(); err != nil {
		return nil, err
	}
	return NewEvent(name, anonymous, inputs)
}

// ParseFunction reads a signature such as "function balanceOf(address) view returns (uint256)".
func ParseFunction(signature string) (*Function, error) {
	p := parser{rest: signature}
	name, inputs := p.head("function")
	for p.accept("external", "public", "view", "pure", "payable", "nonpayable", "constant", "virtual", "override") {
		continue
	}
	var outputs []abi.ArgumentMarshaling
	if p.accept("returns") || p.peek() == "(" {
		outputs = p.list(0)
	}
	if err := p.finish(); err != nil {
		return nil, err
	}
	return NewFunction(name, inputs, outputs)
}

var (
	identifier = regexp.MustCompile(`^[A-Za-z_$][\w$]*$`)
	// A token is a word, a quoted name or one character.
	token = regexp.MustCompile(`^[\s\p{Z}]*([\w$]+|"(?:[^"\\]|\\.)*"|(?s:.)|$)`)

	modifiers = []string{"memory", "calldata", "payable"}
)

// quoteName quotes a name that is no identifier, as one from a JSON ABI can be.
func quoteName(name string) string {
	if identifier.MatchString(name) && name != "indexed" && !slices.Contains(modifiers, name) {
		return name
	}
	return strconv.Quote(name)
}

// A parser keeps its first error, and sees only the end after it.
type parser struct {
	rest string
	err  error

	next     string // the token at the start of rest, if nextSize is not 0
	nextSize int
}

func (p *parser) peek() string {
	if p.nextSize == 0 {
		match := token.FindStringSubmatch(p.rest)
		p.next, p.nextSize = match[1], len(match[0])
	}
	return p.next
}

func (p *parser) take() string {
	next := p.peek()
	p.rest, p.nextSize = p.rest[p.nextSize:], 0
	return next
}

func (p *parser) accept(tokens ...string) bool {
	found := slices.Contains(tokens, p.peek())
	if found {
		p.take()
	}
	return found
}

func (p *parser) fail(err error) {
	if p.err == nil {
		*p = parser{err: err}
	}
}

func (p *parser) expected(what string) {
	if p.peek() == "" {
		p.fail(errors.New("expected " + what + " at the end"))
	} else {
		p.fail(fmt.Errorf("expected %s at %.30q", what, strings.TrimSpace(p.rest)))
	}
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.expected(strconv.Quote(token))
	}
}

func (p *parser) finish() error {
	if p.accept(";"); p.peek() != "" {
		p.expected("the end")
	}
	return p.err
}

func (p *parser) head(keyword string) (name string, inputs []abi.ArgumentMarshaling) {
	if name = p.name(); name == keyword && p.peek() != "(" {
		name = p.name()
	}
	if name == "" {
		p.expected("a name")
	}
	return name, p.list(0)
}

// name returns "" if there is none.
func (p *parser) name() string {
	if identifier.MatchString(p.peek()) {
		return p.take()
	}
	name, err := strconv.Unquote(p.peek())
	if err == nil {
		p.take()
	}
	return name
}

func (p *parser) list(depth int) (list []abi.ArgumentMarshaling) {
	if depth > maxDepth {
		p.fail(errTooDeep)
		return nil
	}
	if p.expect("("); p.accept(")") {
		return nil
	}
	for more := true; more; more = p.accept(",") {
		list = append(list, p.argument(depth))
	}
	p.expect(")")
	return list
}

func (p *parser) argument(depth int) (arg abi.ArgumentMarshaling) {
	switch {
	case p.accept("tuple") || p.peek() == "(":
		arg.Type, arg.Components = "tuple", p.list(depth+1)
	case identifier.MatchString(p.peek()):
		arg.Type = p.take()
		p.accept("payable")
	default:
		p.expected("a type")
	}
	for dimensions := 0; p.accept("["); dimensions++ {
		if dimensions > maxDepth {
			p.fail(errTooDeep)
		}
		if arg.Type += "["; p.peek() != "]" {
			arg.Type += p.take()
		}
		p.expect("]")
		arg.Type += "]"
	}
	arg.Indexed = depth == 0 && p.accept("indexed")
	p.accept(modifiers...)
	arg.Name = p.name()
	return arg
}
