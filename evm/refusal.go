package evm

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

// A cause is why a call failed.
type cause int

const (
	causeNone        cause = iota // it did not fail
	causeOther                    // not the server's refusal, or one that was already retried
	causeUnknown                  // a refusal that is not recognised
	causeLag                      // the node does not have the block yet
	causePruned                   // the node no longer has the block
	causeNullRound                // the height has no block
	causeRange                    // too many blocks
	causeResults                  // too many logs or bytes
	causeTimeout                  // too much work
	causeTerms                    // too many addresses or topics
	causeUnsupported              // no such method
)

// causes is tried in order against a refusal's message and data. Codes cannot classify: geth uses
// -32602 both for a range that is too wide and for one that passes its head.
var causes = []struct {
	cause cause
	text  *regexp.Regexp
}{
	{causeNullRound, regexp.MustCompile(`null round`)},
	{causePruned, regexp.MustCompile(`pruned|due to pruning|lookbacks of more than|lowest height is`)},
	{causeLag, regexp.MustCompile(`beyond current head|invalid block range params|not yet available|after last accepted block|` +
		`unknown block|(header|block|hash)( [^ ]+)? not found|unfinalized data|invalid block height|future epoch|` +
		`greater than (the )?(latest|current|head)|indexing is in progress|not been executed yet|^(0x)?[0-9a-f]+ could not be found`)},
	{causeUnsupported, regexp.MustCompile(`method( \S+)? (does |is )?not (exist|available|found|supported|allowed|enabled)|` +
		`unsupported method|(namespace \S+|containing module) is disabled`)},
	{causeTerms, regexp.MustCompile(`max addresses|max topics|less number of address|contains \d+ filters|too many (addresses|topics)`)},
	{causeResults, regexp.MustCompile(`max results|more than [\d,]+ (results|logs)|too many (logs|events|results)|` +
		`response (size|is too|too)|logs matched by query`)},
	{causeRange, regexp.MustCompile(`\brange|too many blocks|limited to|requested blocks|at most [\d,]+ blocks|smaller than size|blocks distance`)},
	{causeTimeout, regexp.MustCompile(`timed out|timeout|deadline exceeded`)},
}

const codePruned = 4444

func causeOf(err error) cause {
	refusal, refused := errors.AsType[*jsonrpc.Error](err)
	switch {
	case err == nil:
		return causeNone
	case errors.Is(err, chainsink.ErrPruned):
		return causePruned
	case errors.Is(err, chainsink.ErrNotReached):
		return causeLag
	case errors.Is(err, jsonrpc.ErrTooLarge):
		return causeResults
	case errors.Is(err, jsonrpc.ErrUnavailable) || chainsink.IsPermanent(err):
		return causeOther
	case errors.Is(err, jsonrpc.ErrTimeout):
		return causeTimeout
	case !refused || refusal.RateLimited():
		return causeOther
	case refusal.Code == codePruned:
		return causePruned
	case refusal.Code == jsonrpc.CodeNoMethod:
		return causeUnsupported
	}
	for _, known := range causes {
		if known.text.MatchString(refusal.Text()) {
			return known.cause
		}
	}
	return causeUnknown
}

// needMethods runs work, and makes it final that the endpoint lacks a method. That takes many
// refusals in a row, since it may be only one backend of a balancer that lacks it.
func needMethods[V any](ctx context.Context, work func() (V, error)) (value V, err error) {
	for try := range manyTries {
		if err := pause(ctx, try); err != nil {
			return value, err
		}
		if value, err = work(); causeOf(err) != causeUnsupported {
			return value, err
		}
	}
	return value, chainsink.Permanent(fmt.Errorf("a method that is needed is not served: enable it, or use another node: %w", err))
}

// concernsCall reports whether a refusal that stands for a whole batch is about one of its calls.
func concernsCall(refusal *jsonrpc.Error) bool {
	cause := causeOf(refusal)
	return cause != causeUnknown && cause != causeOther && cause != causeTimeout && cause != causeUnsupported
}

const amount = `(\d[\d,]*k?)`

var (
	suggestedRange = regexp.MustCompile(`\[(0x[0-9a-f]+), ?(0x[0-9a-f]+)\]|with the range (\d+)-(\d+)`)
	statedMaximum  = regexp.MustCompile(`(?:up to a|limited to(?: a)?|max(?:imum)?(?: block)? range[:= ]*|narrow your filter:|` +
		`maximum of|range greater than|limit of|limit is|is set to|requested blocks is|at most|ranges over|max is|than size|` +
		`\(maximum|range exceeds|distance:|maximum allowed is|plan \(\d+ >) ?` + amount)
)

// suggestedBlocks returns the length of the range from first that a refusal suggests, or 0.
func suggestedBlocks(err error, first uint64) uint64 {
	match := findIn(err, suggestedRange)
	if match == nil {
		return 0
	}
	from, fromErr := strconv.ParseUint(match[1]+match[3], 0, 63)
	to, toErr := strconv.ParseUint(match[2]+match[4], 0, 63)
	if fromErr != nil || toErr != nil || from != first || to < from {
		return 0
	}
	return to - from + 1
}

// statedLimit returns the maximum that a refusal names, or 0.
func statedLimit(err error) uint64 {
	match := findIn(err, statedMaximum)
	if match == nil {
		return 0
	}
	limit, _ := strconv.ParseUint(strings.NewReplacer(",", "", "k", "000").Replace(match[1]), 10, 64)
	return limit
}

func findIn(err error, pattern *regexp.Regexp) []string {
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return pattern.FindStringSubmatch(refusal.Text())
	}
	return nil
}

// noFinality matches the refusals of nodes that do not know the finalized tag.
var noFinality = regexp.MustCompile(`finalized|not a supported|malformed block ?number|invalid (argument|param|block)`)
