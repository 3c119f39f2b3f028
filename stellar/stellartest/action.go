package stellartest

import (
	"crypto/sha256"
	"errors"

	"github.com/stellar/go-stellar-sdk/xdr"
)

// An Action is something that an operation does.
type Action func(*operation)

type operation struct {
	xdr.OperationMetaV2
	chain    *Chain
	sequence uint32
	failed   bool
}

// Together does several things in one operation.
func Together(actions ...Action) Action {
	return func(op *operation) {
		for _, action := range actions {
			action(op)
		}
	}
}

// Failed leaves the action's traces in the meta of a transaction that fails. No entry changes.
func Failed(action Action) Action {
	return func(op *operation) {
		op.failed = true
		action(op)
	}
}

// Upload uploads code.
func Upload(wasm []byte) Action {
	return func(op *operation) { op.put(codeEntry(wasm)) }
}

// Deploy creates a contract. If the contract exists, it upgrades it or, if the code is the same,
// changes its instance as a write to its storage would.
func Deploy(contract string, wasm []byte) Action {
	return func(op *operation) {
		data := instanceEntry(contract, wasm)
		before, existed := op.put(data)
		if existed && !before.Data.ContractData.Val.Equals(data.ContractData.Val) {
			executable := func(data xdr.LedgerEntryData) xdr.ScVal {
				hash := xdr.ScBytes(data.ContractData.Val.Instance.Executable.WasmHash[:])
				return Vec(Symbol("Wasm"), xdr.ScVal{Type: xdr.ScValTypeScvBytes, Bytes: &hash})
			}
			op.emit(xdr.ContractEventTypeSystem, contract, Vec(), Symbol("executable_update"), executable(before.Data), executable(data))
		}
	}
}

// Emit publishes a contract's event.
func Emit(contract string, data xdr.ScVal, topics ...xdr.ScVal) Action {
	return func(op *operation) { op.emit(xdr.ContractEventTypeContract, contract, data, topics...) }
}

// ArchiveCode hides code from getLedgerEntries.
func ArchiveCode(wasm []byte) Action { return archive(codeEntry(wasm)) }

// ArchiveContract hides a contract from getLedgerEntries.
func ArchiveContract(contract string) Action { return archive(instanceEntry(contract, nil)) }

// RestoreCode brings archived code back.
func RestoreCode(wasm []byte) Action { return restore(codeEntry(wasm)) }

// RestoreContract brings an archived contract back.
func RestoreContract(contract string) Action { return restore(instanceEntry(contract, nil)) }

func archive(data xdr.LedgerEntryData) Action {
	return func(op *operation) { move(keyOf(data), op.chain.entries, op.chain.archived) }
}

func restore(data xdr.LedgerEntryData) Action {
	return func(op *operation) {
		entry := move(keyOf(data), op.chain.archived, op.chain.entries)
		entry.LastModifiedLedgerSeq = xdr.Uint32(op.sequence)
		op.chain.entries[keyOf(data)] = entry
		op.Changes = append(op.Changes, xdr.LedgerEntryChange{Type: xdr.LedgerEntryChangeTypeLedgerEntryRestored, Restored: &entry})
	}
}

func move(key string, from, to map[string]xdr.LedgerEntry) xdr.LedgerEntry {
	entry, ok := from[key]
	if !ok {
		check(errors.New("there is no such entry to archive or restore"))
	}
	delete(from, key)
	to[key] = entry
	return entry
}

func (op *operation) put(data xdr.LedgerEntryData) (before xdr.LedgerEntry, existed bool) {
	after := xdr.LedgerEntry{LastModifiedLedgerSeq: xdr.Uint32(op.sequence), Data: data}
	if before, existed = op.chain.entries[keyOf(data)]; existed {
		op.Changes = append(op.Changes,
			xdr.LedgerEntryChange{Type: xdr.LedgerEntryChangeTypeLedgerEntryState, State: &before},
			xdr.LedgerEntryChange{Type: xdr.LedgerEntryChangeTypeLedgerEntryUpdated, Updated: &after})
	} else {
		op.Changes = append(op.Changes, xdr.LedgerEntryChange{Type: xdr.LedgerEntryChangeTypeLedgerEntryCreated, Created: &after})
	}
	if !op.failed {
		op.chain.entries[keyOf(data)] = after
	}
	return before, existed
}

func (op *operation) emit(kind xdr.ContractEventType, contract string, data xdr.ScVal, topics ...xdr.ScVal) {
	op.Events = append(op.Events, xdr.ContractEvent{
		ContractId: Address(contract).Address.ContractId, Type: kind,
		Body: xdr.ContractEventBody{V0: &xdr.ContractEventV0{Topics: topics, Data: data}},
	})
}

func codeEntry(wasm []byte) xdr.LedgerEntryData {
	return xdr.LedgerEntryData{Type: xdr.LedgerEntryTypeContractCode, ContractCode: &xdr.ContractCodeEntry{Hash: sha256.Sum256(wasm), Code: wasm}}
}

func instanceEntry(contract string, wasm []byte) xdr.LedgerEntryData {
	executable := xdr.ContractExecutable{WasmHash: new(xdr.Hash(sha256.Sum256(wasm)))}
	return xdr.LedgerEntryData{Type: xdr.LedgerEntryTypeContractData, ContractData: &xdr.ContractDataEntry{
		Contract:   *Address(contract).Address,
		Key:        xdr.ScVal{Type: xdr.ScValTypeScvLedgerKeyContractInstance},
		Durability: xdr.ContractDataDurabilityPersistent,
		Val:        xdr.ScVal{Type: xdr.ScValTypeScvContractInstance, Instance: &xdr.ScContractInstance{Executable: executable}},
	}}
}

func keyOf(data xdr.LedgerEntryData) string { return encode(must(xdr.GetLedgerKeyFromData(data))) }
