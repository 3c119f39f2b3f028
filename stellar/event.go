package stellar

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"
)

// An Event is something that a contract published in an operation that succeeded.
type Event struct {
	Position
	// Index counts the operation's events from 0, whether or not a filter matches them.
	Index int
	// Time is when the ledger closed.
	Time time.Time
	// Contract is the address of the contract, which starts with C.
	Contract string
	// Name is the first topic if that is a symbol, and otherwise empty.
	Name string
	// Topics include the first.
	Topics []xdr.ScVal
	Data   xdr.ScVal
	// Asset is "native" or "CODE:ISSUER" if the contract is that asset's built-in one. It is checked
	// against the address, so another contract cannot claim it.
	Asset string
}

// A Filter selects events. The zero value selects them all.
type Filter struct {
	// Contracts are addresses that start with C. Default: any contract.
	Contracts []string `json:"contracts,omitempty"`
	// Names are first topics, such as "transfer". Default: any event.
	Names []string `json:"names,omitempty"`
	// NoAssets leaves out the built-in contracts of assets, which also publish every classic payment.
	NoAssets bool `json:"noAssets,omitempty"`
}

// Events returns the events that match, in chain order. Fee events, diagnostic events and the
// host's system events are not among them.
func (l *Ledger) Events(filter Filter) ([]Event, error) {
	m, err := filter.compile()
	if err != nil {
		return nil, err
	}
	return l.events(m)
}

type matcher struct {
	contracts map[xdr.ContractId]bool
	names     map[string]bool
	noAssets  bool
}

func (f Filter) compile() (matcher, error) {
	m := matcher{map[xdr.ContractId]bool{}, map[string]bool{}, f.NoAssets}
	for _, address := range f.Contracts {
		id, err := parseContract(address)
		if err != nil {
			return matcher{}, err
		}
		m.contracts[id] = true
	}
	for _, name := range f.Names {
		m.names[name] = true
	}
	return m, nil
}

// sorted returns the same filter for every order in which it can be written.
func (f Filter) sorted() Filter {
	f.Contracts = slices.Compact(slices.Sorted(slices.Values(f.Contracts)))
	f.Names = slices.Compact(slices.Sorted(slices.Values(f.Names)))
	return f
}

func (l *Ledger) events(m matcher) ([]Event, error) {
	var events []Event
	assets := assetContracts{l.passphrase, map[xdr.ContractId]string{}}
	decoder := xdr.NewBytesDecoder()
	for _, s := range l.steps {
		for i, view := range s.events {
			emitter, ok := view.MustContractId().MustUnwrap()
			if !ok || view.MustType().MustValue() != xdr.ContractEventTypeContract {
				continue
			}
			id, body := emitter.MustValue(), view.MustBody().MustV0()
			if len(m.contracts) > 0 && !m.contracts[id] {
				continue
			}
			name := firstSymbol(body.MustTopics())
			if len(m.names) > 0 && !m.names[string(name)] {
				continue
			}
			asset := assets.of(id, body.MustTopics())
			if m.noAssets && asset != "" {
				continue
			}
			var decoded xdr.ContractEventV0
			if _, err := decoder.DecodeBytes(&decoded, body); err != nil {
				return nil, fmt.Errorf("event %d of operation %d: %w", i, s.ID(), err)
			}
			events = append(events, Event{s.Position, i, l.Time, contractAddress(id), string(name), decoded.Topics, decoded.Data, asset})
		}
	}
	return events, nil
}

func firstSymbol(topics xdr.ContractEventV0TopicsView) []byte {
	if topics.MustCount() == 0 || topics.MustAt(0).MustType() != xdr.ScValTypeScvSymbol {
		return nil
	}
	return topics.MustAt(0).MustSym().MustValue()
}

// assetContracts remembers which contracts have proved to be an asset's.
type assetContracts struct {
	passphrase string
	known      map[xdr.ContractId]string
}

// of returns the asset that an event's last topic names, if the asset's contract has this id.
func (a assetContracts) of(id xdr.ContractId, topics xdr.ContractEventV0TopicsView) string {
	if name, ok := a.known[id]; ok {
		return name
	}
	last := topics.MustCount() - 1
	if last < 0 || topics.MustAt(last).MustType() != xdr.ScValTypeScvString {
		return ""
	}
	name := string(topics.MustAt(last).MustStr().MustValue())
	asset := xdr.MustNewNativeAsset()
	if name != "native" {
		code, issuer, _ := strings.Cut(name, ":")
		var err error
		if asset, err = xdr.NewCreditAsset(code, issuer); err != nil {
			return ""
		}
	}
	if derived, err := asset.ContractID(a.passphrase); err != nil || derived != id {
		return ""
	}
	a.known[id] = name
	return name
}

func contractAddress(id xdr.ContractId) string {
	return strkey.MustEncode(strkey.VersionByteContract, id[:])
}

func parseContract(address string) (xdr.ContractId, error) {
	raw, err := strkey.Decode(strkey.VersionByteContract, address)
	if err != nil || len(raw) != len(xdr.ContractId{}) {
		return xdr.ContractId{}, fmt.Errorf("%q is not a contract's address, which has 56 characters and starts with C", address)
	}
	return xdr.ContractId(raw), nil
}
