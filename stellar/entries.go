package stellar

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"
	"github.com/valyala/fastjson"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/jsonrpc"
)

const (
	// maxKeys is the most keys that getLedgerEntries takes.
	maxKeys = 200
	// maxEventScan is the most ledgers that getEvents searches in a call.
	maxEventScan = 10_000
)

// An Entry is a ledger entry as it is now.
type Entry struct {
	Data xdr.LedgerEntryData
	// LastModified is the ledger that last changed the entry.
	LastModified uint32
	// LiveUntil is the last ledger before a contract's entry expires, and otherwise 0.
	LiveUntil uint32
}

// Entries returns the entries of any number of keys, as they are now. It leaves out those that
// the server does not have, which may be archived ones, and keeps no order.
func (s *Source) Entries(ctx context.Context, keys []xdr.LedgerKey) ([]Entry, error) {
	return s.entriesSince(ctx, keys, 0)
}

// entriesSince takes entries only from a server that has closed the ledger.
func (s *Source) entriesSince(ctx context.Context, keys []xdr.LedgerKey, ledger uint32) ([]Entry, error) {
	encoded := make([]string, len(keys))
	for i, key := range keys {
		var err error
		if encoded[i], err = xdr.MarshalBase64(key); err != nil {
			return nil, fmt.Errorf("key %d: %w", i, err)
		}
	}
	slices.Sort(encoded)
	var all []Entry
	for chunk := range slices.Chunk(slices.Compact(encoded), maxKeys) {
		entries, err := jsonrpc.Get(ctx, s.client, func(e *jsonrpc.Endpoint) ([]Entry, error) { return getEntries(ctx, e, chunk, ledger) })
		if err != nil {
			return nil, chainsink.Transient(err)
		}
		all = append(all, entries...)
	}
	return all, nil
}

func getEntries(ctx context.Context, e *jsonrpc.Endpoint, keys []string, since uint32) (entries []Entry, err error) {
	_, err = e.Call(ctx, jsonrpc.Options{}, "getLedgerEntries", map[string][]string{"keys": keys}, func(v *fastjson.Value) error {
		if err := hasClosed(v, since); err != nil {
			return err
		}
		for _, item := range v.GetArray("entries") {
			entry := Entry{
				LastModified: uint32(item.GetUint("lastModifiedLedgerSeq")),
				LiveUntil:    uint32(item.GetUint("liveUntilLedgerSeq")),
			}
			if err := xdr.SafeUnmarshalBase64(string(item.GetStringBytes("xdr")), &entry.Data); err != nil {
				return err
			}
			if code := entry.Data.ContractCode; code != nil && sha256.Sum256(code.Code) != code.Hash {
				return fmt.Errorf("code %x does not match its hash", code.Hash)
			}
			entries = append(entries, entry)
		}
		return nil
	})
	return entries, err
}

func hasClosed(reply *fastjson.Value, ledger uint32) error {
	if latest := reply.GetUint64("latestLedger"); latest < uint64(max(ledger, 1)) {
		return fmt.Errorf("ledger %d: the reply is as of ledger %d: %w", ledger, latest, chainsink.ErrNotReached)
	}
	return nil
}

// Code returns the code that has these hashes. It leaves out what the server does not have.
func (s *Source) Code(ctx context.Context, hashes []xdr.Hash) ([]Code, error) {
	keys := make([]xdr.LedgerKey, len(hashes))
	for i, hash := range hashes {
		keys[i] = xdr.LedgerKey{Type: xdr.LedgerEntryTypeContractCode, ContractCode: &xdr.LedgerKeyContractCode{Hash: hash}}
	}
	entries, err := s.Entries(ctx, keys)
	var found []Code
	for _, entry := range entries {
		if code := entry.Data.ContractCode; code != nil {
			found = append(found, Code{code.Hash, code.Code})
		}
	}
	return found, err
}

// ExecutablesAt returns what contracts ran when the ledger began, by address. The contracts must
// have existed by then. The server knows only the present, so a contract that has changed since is
// traced back through its upgrade events.
//
// It never guesses. It leaves out a contract that the server does not have, and one that has
// changed since a ledger for which the server has no events.
func (s *Source) ExecutablesAt(ctx context.Context, contracts []string, ledger uint32) (map[string]xdr.ContractExecutable, error) {
	keys := make([]xdr.LedgerKey, len(contracts))
	for i, contract := range contracts {
		id, err := parseContract(contract)
		if err != nil {
			return nil, err
		}
		keys[i] = xdr.LedgerKey{Type: xdr.LedgerEntryTypeContractData, ContractData: &xdr.LedgerKeyContractData{
			Contract:   xdr.ScAddress{Type: xdr.ScAddressTypeScAddressTypeContract, ContractId: &id},
			Key:        xdr.ScVal{Type: xdr.ScValTypeScvLedgerKeyContractInstance},
			Durability: xdr.ContractDataDurabilityPersistent,
		}}
	}
	entries, err := s.entriesSince(ctx, keys, ledger)
	if err != nil {
		return nil, err
	}
	executables := map[string]xdr.ContractExecutable{}
	for _, entry := range entries {
		contract, executable, ok := instanceOf(&xdr.LedgerEntry{Data: entry.Data})
		if !ok {
			continue
		}
		replaced, err := s.firstReplaced(ctx, contract, ledger, entry.LastModified)
		switch {
		case errors.Is(err, chainsink.ErrPruned), jsonrpc.CodeOf(err) == jsonrpc.CodeNoMethod:
		case err != nil:
			return nil, chainsink.Transient(err)
		case replaced != nil:
			executables[contract] = *replaced
		default:
			executables[contract] = executable
		}
	}
	return executables, nil
}

// firstReplaced returns the executable that a contract's first upgrade in these ledgers replaced.
func (s *Source) firstReplaced(ctx context.Context, contract string, first, last uint32) (*xdr.ContractExecutable, error) {
	for ; first <= last; first += maxEventScan {
		replaced, err := jsonrpc.Get(ctx, s.client, func(e *jsonrpc.Endpoint) (*xdr.ContractExecutable, error) {
			return getFirstUpgrade(ctx, e, contract, first, min(last, first+maxEventScan-1))
		})
		if replaced != nil || err != nil {
			return replaced, err
		}
	}
	return nil, nil
}

// upgradeTopic is the symbol "executable_update" in XDR. The host publishes it on each upgrade,
// followed by the old executable and the new one.
const upgradeTopic = "AAAADwAAABFleGVjdXRhYmxlX3VwZGF0ZQAAAA=="

func getFirstUpgrade(ctx context.Context, e *jsonrpc.Endpoint, contract string, first, last uint32) (replaced *xdr.ContractExecutable, err error) {
	type filter struct {
		Type      string     `json:"type"`
		Contracts []string   `json:"contractIds"`
		Topics    [][]string `json:"topics"`
	}
	params := struct {
		Start      uint32     `json:"startLedger"`
		End        uint32     `json:"endLedger"` // is not included
		Filters    []filter   `json:"filters"`
		Pagination pagination `json:"pagination"`
	}{first, last + 1, []filter{{"system", []string{contract}, [][]string{{upgradeTopic, "*", "*"}}}}, pagination{1}}

	_, err = e.Call(ctx, jsonrpc.Options{}, "getEvents", params, func(v *fastjson.Value) error {
		if len(v.GetArray("events")) == 0 {
			return hasClosed(v, last)
		}
		var old xdr.ScVal
		if err := xdr.SafeUnmarshalBase64(string(v.GetStringBytes("events", "0", "topic", "1")), &old); err != nil {
			return err
		}
		if replaced = executableOf(old); replaced == nil {
			return fmt.Errorf("an upgrade of %s names an executable of an unknown kind", contract)
		}
		return nil
	})
	return replaced, outsideWindow(e, err, uint64(first))
}

// executableOf reads ["Wasm", hash] or ["ExternalRef", {owner, tag}]. An asset is never upgraded.
func executableOf(value xdr.ScVal) *xdr.ContractExecutable {
	variant, _ := value.GetVec()
	if variant == nil || len(*variant) != 2 {
		return nil
	}
	kind, _ := (*variant)[0].GetSym()
	if hash, _ := (*variant)[1].GetBytes(); kind == "Wasm" && len(hash) == len(xdr.Hash{}) {
		return &xdr.ContractExecutable{Type: xdr.ContractExecutableTypeContractExecutableWasm, WasmHash: new(xdr.Hash(hash))}
	}
	if fields, _ := (*variant)[1].GetMap(); kind == "ExternalRef" && fields != nil && len(*fields) == 2 {
		if owner, tag := (*fields)[0].Val.Address, (*fields)[1].Val.Str; owner != nil && tag != nil {
			return &xdr.ContractExecutable{
				Type:        xdr.ContractExecutableTypeContractExecutableExternalRef,
				ExternalRef: &xdr.ContractExecutableExternalRef{ExecutableOwner: *owner, Tag: *tag},
			}
		}
	}
	return nil
}
