package main

import (
	"math/big"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/stellar"
)

// sep41 is the standard for tokens.
var sep41 = protocol{
	id:      "SEP41",
	matches: isToken,
	history: projection[tokenEvent]{
		events: tokenEvents, decode: decodeTokenEvent, insert: insertTokenHistory,
		undo: chainsink.Rows{Table: "sep41_history", Height: "ledger"},
	},
	currentState: projection[tokenEvent]{
		events: tokenEvents, decode: decodeTokenEvent, insert: updateTokenState, onHeight: expireAllowance,
		undo: chainsink.Tables{chainsink.Journal{Table: "sep41_balances"}, chainsink.Journal{Table: "sep41_allowances"}},
	},
}

const (
	address = xdr.ScSpecTypeScSpecTypeAddress
	muxed   = xdr.ScSpecTypeScSpecTypeMuxedAddress
	i128    = xdr.ScSpecTypeScSpecTypeI128
	u32     = xdr.ScSpecTypeScSpecTypeU32
	text    = xdr.ScSpecTypeScSpecTypeString
)

type types = []xdr.ScSpecType

// tokenFunctions are required. A transfer may also take a muxed address for its recipient.
var tokenFunctions = []stellar.Function{
	{Name: "transfer", Inputs: types{address, address, i128}},
	{Name: "transfer_from", Inputs: types{address, address, address, i128}},
	{Name: "approve", Inputs: types{address, address, i128, u32}},
	{Name: "burn", Inputs: types{address, i128}},
	{Name: "burn_from", Inputs: types{address, address, i128}},
	{Name: "balance", Inputs: types{address}, Outputs: types{i128}},
	{Name: "allowance", Inputs: types{address, address}, Outputs: types{i128}},
	{Name: "decimals", Outputs: types{u32}},
	{Name: "name", Outputs: types{text}},
	{Name: "symbol", Outputs: types{text}},
}

func isToken(spec stellar.Spec) bool {
	hasMuxed := spec.Has(stellar.Function{Name: "transfer", Inputs: types{address, muxed, i128}})
	for _, f := range tokenFunctions {
		if !spec.Has(f) && (f.Name != "transfer" || !hasMuxed) {
			return false
		}
	}
	return true
}

var tokenEvents = []string{"transfer", "mint", "burn", "clawback", "approve"}

// A tokenEvent moves an amount or, for an approval, lets the recipient spend it.
type tokenEvent struct {
	stellar.Event
	sender, recipient string // either can be empty
	amount            *big.Int
	muxedID           string
	liveUntil         uint32
}

func decodeTokenEvent(event stellar.Event) (tokenEvent, bool) {
	var parties []string
	for _, topic := range event.Topics[1:] {
		party, ok := stellar.Address(topic)
		if !ok {
			break
		}
		parties = append(parties, party)
	}
	t := tokenEvent{Event: event}
	switch n := len(parties); {
	case n == 2 && (event.Name == "transfer" || event.Name == "approve"):
		t.sender, t.recipient = parties[0], parties[1]
	case (n == 1 || n == 2) && event.Name == "mint": // Older tokens name their admin first.
		t.recipient = parties[n-1]
	case n == 1 && event.Name == "burn", (n == 1 || n == 2) && event.Name == "clawback":
		t.sender = parties[n-1]
	default:
		return t, false
	}

	// The data is the amount itself, a vector that starts with it, or a map.
	amount, until := event.Data, xdr.ScVal{}
	if values, _ := event.Data.GetVec(); values != nil && len(*values) > 0 {
		amount, until = (*values)[0], (*values)[min(1, len(*values)-1)]
	} else if field, ok := stellar.Field(event.Data, "amount"); ok {
		amount = field
		if until, ok = stellar.Field(event.Data, "live_until_ledger"); !ok {
			until, _ = stellar.Field(event.Data, "expiration_ledger")
		}
		if id, _ := stellar.Field(event.Data, "to_muxed_id"); id.U64 != nil || id.Str != nil || id.Bytes != nil {
			t.muxedID = id.String()
		}
	}
	if event.Name == "approve" {
		if until.U32 == nil {
			return t, false
		}
		t.liveUntil = uint32(*until.U32)
	}
	var ok bool
	t.amount, ok = stellar.Int128(amount)
	return t, ok
}
