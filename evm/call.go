package evm

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// Call is a read of a contract, in the state at the end of a block.
type Call struct {
	// BlockHash is required. BlockNumber is that block's, and matters only to [Constants].
	BlockHash   common.Hash
	BlockNumber uint64

	To   common.Address
	Data []byte
	// From is the caller. Default: the zero address.
	From common.Address

	// Output and Reverted are the result. Reverted is any failure in the EVM, such as running out of
	// gas, and Output is then the revert data. An address without code gives an empty Output. Equal
	// calls share their Output.
	Output   []byte
	Reverted bool
}

// Call makes the calls in batches and fills in their results. It is for [chainsink.Index.Prepare] or
// a decoder, which can return its error as it is: one that may pass is marked as transient. A block
// that is not recent needs an archive node.
func (s *Source) Call(ctx context.Context, calls []Call) error {
	type question struct {
		block    common.Hash
		to, from common.Address
		data     string
	}
	var distinct []*Call
	asked, first := map[question]*Call{}, make([]*Call, len(calls))
	for i := range calls {
		call := &calls[i]
		if call.BlockHash == (common.Hash{}) {
			return chainsink.Permanent(fmt.Errorf("the call to %s has no block hash", call.To))
		}
		q := question{call.BlockHash, call.To, call.From, string(call.Data)}
		if asked[q] == nil {
			asked[q], distinct = call, append(distinct, call)
		}
		first[i] = asked[q]
	}
	if len(calls) == 0 {
		return nil
	}
	if _, err := read(ctx, s, func(r *reader) (struct{}, error) { return struct{}{}, r.call(ctx, distinct) }); err != nil {
		return passing(err)
	}
	for i := range calls {
		calls[i].Output, calls[i].Reverted = first[i].Output, first[i].Reverted
	}
	return nil
}

// passing marks a source's error for the host's code, where only a marked one is retried.
func passing(err error) error {
	if chainsink.IsPermanent(err) {
		return err
	}
	return chainsink.Transient(err)
}

// call asks until each call has a result that is not empty, and then examines the empty ones.
func (r *reader) call(ctx context.Context, pending []*Call) error {
	var empty, unexplained []*Call
	var reasons []error
	for try := 0; len(pending) > 0; try++ {
		requests := make([]jsonrpc.Call, len(pending))
		for i, call := range pending {
			call.Output, call.Reverted = nil, false
			requests[i] = ethCall(callParams{From: call.From, To: &call.To, Data: call.Data}, call.BlockHash, &call.Output)
		}
		if err := pause(ctx, try); err != nil {
			return err
		}
		// Not by ask, which would take a contract's reason for the node's.
		if _, err := r.send(ctx, r.options, requests); err != nil {
			return err
		}
		var again []*Call
		for i, call := range pending {
			switch err := requests[i].Err; {
			case err == nil && len(call.Output) > 0:
			case err == nil && try == 0:
				again = append(again, call)
			case err == nil:
				empty = append(empty, call)
			case call.takeRevert(err):
			case causeOf(err) == causeUnsupported:
				return err
			case try+1 < fewTries || try+1 < manyTries && causeOf(err) == causeLag:
				again = append(again, call)
			case findIn(err, noState) != nil:
				return fmt.Errorf("call %s at block %s, which needs an archive node unless it is recent: %w", call.To, call.BlockHash, err)
			case causeOf(err) == causeUnknown && call.From == common.Address{}:
				unexplained, reasons = append(unexplained, call), append(reasons, err)
			default:
				return call.failure(err)
			}
		}
		pending = again
	}
	if err := r.examineRefused(ctx, unexplained, reasons); err != nil {
		return err
	}
	return r.examineEmpty(ctx, empty)
}

func (c *Call) failure(err error) error {
	return fmt.Errorf("call %s at block %s: %w", c.To, c.BlockHash, err)
}

// callParams is the first argument of eth_call.
type callParams struct {
	From common.Address  `json:"from"`
	To   *common.Address `json:"to,omitempty"`
	Data hexutil.Bytes   `json:"data"`
}

func ethCall(params callParams, block common.Hash, into *[]byte) jsonrpc.Call {
	return stateCall("eth_call", params, block, into)
}

// stateCall names its block as EIP-1898 says.
func stateCall(method string, subject any, block common.Hash, into *[]byte) jsonrpc.Call {
	return jsonrpc.Call{Method: method, Params: []any{subject, map[string]common.Hash{"blockHash": block}}, Result: func(v *fastjson.Value) error {
		digits, ok := hexDigits(v)
		if *into = make([]byte, len(digits)/2); !ok || !decodeHex(*into, digits) {
			return errors.New("the result is not hex")
		}
		return nil
	}}
}

var (
	// evmFrame matches the openings that are kept for a failure in the EVM, whatever follows: the
	// usual one, then those of older Nethermind, reth and Besu.
	evmFrame = regexp.MustCompile(`^(execution reverted|vm execution error|evm error|` +
		`transaction processing could not be completed due to an exception)`)
	// evmFailure matches the rest. The verb "revert" is not enough: reth uses it of its own state.
	evmFailure = regexp.MustCompile(`(execution|transaction) reverted|(^|: )revert(ed)?\b|revert reason|out ?of ?gas|` +
		`invalid ?(opcode|instruction|jump|fe ?opcode)|bad ?(instruction|jump)|stack ?(underflow|limit reached)|` +
		`return data out of bounds|gas uint64 overflow|max call depth exceeded|write protection|^precompile .*error|` +
		`memory limit exceeded during memory expansion`)
	// revertData matches data that is only the output. Older Nethermind may put a reason there instead.
	revertData = regexp.MustCompile(`(?:^(?:[Rr]evert(?:ed)?:? )?|"data":")(0x(?:[0-9a-fA-F]{2})*)(?:$|")`)
)

// takeRevert reports whether an error is the contract's doing, and makes it the result if so.
func (c *Call) takeRevert(err error) bool {
	const codeReverted = 3
	refusal, ok := errors.AsType[*jsonrpc.Error](err)
	if !ok {
		return false
	}
	text := refusal.Text()
	c.Reverted = refusal.Code == codeReverted || evmFrame.MatchString(text) || evmFailure.MatchString(text) && !noState.MatchString(text)
	if data := revertData.FindStringSubmatch(refusal.Data); c.Reverted && data != nil {
		c.Output = common.FromHex(data[1])
	}
	return c.Reverted
}

// examineRefused settles calls that were refused in unknown words. Those are the node's own, or those
// of a precompile, which anyone can name as a contract. Only the second kind fails inside the EVM too.
func (r *reader) examineRefused(ctx context.Context, calls []*Call, reasons []error) error {
	probes, answers, err := r.probe(ctx, calls)
	if err != nil {
		return err
	}
	for i, call := range calls {
		if probes[i].Err != nil || len(answers[i]) == 0 || answers[i][0] != probeFailed {
			return call.failure(reasons[i])
		}
		call.Output, call.Reverted = answers[i][1:], true
	}
	return nil
}

// probe makes each call from inside the EVM.
func (r *reader) probe(ctx context.Context, calls []*Call) (probes []jsonrpc.Call, answers [][]byte, err error) {
	probes, answers = make([]jsonrpc.Call, len(calls)), make([][]byte, len(calls))
	for i, call := range calls {
		probes[i] = ethCall(callParams{From: call.From, Data: probeCode(call)}, call.BlockHash, &answers[i])
	}
	_, err = r.ask(ctx, r.options, fewTries, probes)
	return probes, answers, err
}

// examineEmpty settles calls that were answered with 0x. An address without code gives that, and so
// does a fallback function, but so does a sick node. Each call is therefore made once more from
// inside the EVM, by code whose answer is never empty.
func (r *reader) examineEmpty(ctx context.Context, calls []*Call) error {
	probes, answers, err := r.probe(ctx, calls)
	if err != nil {
		return err
	}

	var unprobed []*Call
	for i, call := range calls {
		switch answer := answers[i]; {
		case causeOf(probes[i].Err) == causeUnknown && findIn(probes[i].Err, noState) == nil:
			unprobed = append(unprobed, call)
		case probes[i].Err != nil:
			return chainsink.Transient(probes[i].Err)
		case len(answer) == 1 && answer[0] == probeReturned:
		case len(answer) == 0 || answer[0] != probeReturned && answer[0] != probeFailed || call.From != common.Address{}:
			return r.sick(call)
		default: // The probe is the caller, which matters only to a call that names one.
			call.Output, call.Reverted = answer[1:], answer[0] == probeFailed
		}
	}

	// A chain that cannot run the probe can still show that there is no code.
	lookups, codes := make([]jsonrpc.Call, len(unprobed)), make([][]byte, len(unprobed))
	for i, call := range unprobed {
		lookups[i] = stateCall("eth_getCode", call.To, call.BlockHash, &codes[i])
	}
	_, err = r.ask(ctx, r.options, fewTries, lookups)
	if err = cmp.Or(err, chainsink.Transient(jsonrpc.FirstError(lookups))); err != nil {
		return err
	}
	if i := slices.IndexFunc(codes, func(code []byte) bool { return len(code) > 0 }); i >= 0 {
		return r.sick(unprobed[i])
	}
	return nil
}

func (r *reader) sick(call *Call) error {
	return fmt.Errorf("%s answers 0x for a call to %s at block %s, and cannot show that this is the result", r.endpoint, call.To, call.BlockHash)
}

// The first byte of a probe's answer. The call's output follows.
const probeFailed, probeReturned = 1, 2

// probeCode returns creation code that makes the call, and returns what came of it.
func probeCode(call *Call) []byte {
	const (
		add, codeCopy, returnDataSize, returnDataCopy, mstore8, gas = 0x01, 0x39, 0x3d, 0x3e, 0x53, 0x5a
		push1, push4, push20, opCall, opReturn                      = 0x60, 0x63, 0x73, 0xf1, 0xf3
	)
	pushSize := binary.BigEndian.AppendUint32([]byte{push4}, uint32(len(call.Data)))
	code := slices.Concat(
		pushSize, []byte{push1, 0 /* where the calldata starts */, push1, 0, codeCopy},
		[]byte{push1, 0, push1, 0}, pushSize, []byte{push1, 0, push1, 0, push20}, call.To[:], []byte{gas, opCall},
		[]byte{push1, probeFailed, add, push1, 0, mstore8},
		[]byte{returnDataSize, push1, 0, push1, 1, returnDataCopy},
		[]byte{returnDataSize, push1, 1, add, push1, 0, opReturn},
	)
	code[len(pushSize)+1] = byte(len(code))
	return append(code, call.Data...)
}
