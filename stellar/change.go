package stellar

import (
	"fmt"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"
)

// A Change is what happened to one ledger entry.
type Change struct {
	Position
	// Before is nil if the entry was created or restored, and After if it was removed.
	Before, After *xdr.LedgerEntry
	// Restored is true if the entry came back from the archive.
	Restored bool
}

// Changes returns the changes to entries of the given types, or of all types if none is given, in
// the order in which they were applied. Evictions are not changes, since they keep the entry.
func (l *Ledger) Changes(types ...xdr.LedgerEntryType) ([]Change, error) {
	return l.changes(func(data xdr.LedgerEntryDataView) bool {
		return len(types) == 0 || slices.Contains(types, data.MustType())
	})
}

// changes decodes the changes to the entries that keep accepts, which must go by their keys alone.
func (l *Ledger) changes(keep func(xdr.LedgerEntryDataView) bool) ([]Change, error) {
	var changes []Change
	decoder := xdr.NewBytesDecoder()
	for _, s := range l.steps {
		// An update or a removal follows the entry's earlier state, or its restoration, in its step.
		earlier := map[string]*xdr.LedgerEntry{}
		for view := range s.changes.MustIter() {
			kind := view.MustType()
			if kind == xdr.LedgerEntryChangeTypeLedgerEntryRemoved {
				if before := earlier[string(view.MustRemoved().MustRaw())]; before != nil {
					changes = append(changes, Change{Position: s.Position, Before: before})
				}
				continue
			}
			entryView := xdr.LedgerEntryView(view[4:]) // every other arm of the union is an entry
			if !keep(entryView.MustData()) {
				continue
			}
			entry := new(xdr.LedgerEntry)
			if _, err := decoder.DecodeBytes(entry, entryView); err != nil {
				return nil, fmt.Errorf("an entry of operation %d: %w", s.ID(), err)
			}
			key := string(must(entryView.LedgerKey()))
			switch kind {
			case xdr.LedgerEntryChangeTypeLedgerEntryCreated:
				changes = append(changes, Change{Position: s.Position, After: entry})
			case xdr.LedgerEntryChangeTypeLedgerEntryRestored:
				changes = append(changes, Change{Position: s.Position, After: entry, Restored: true})
			case xdr.LedgerEntryChangeTypeLedgerEntryUpdated:
				changes = append(changes, Change{Position: s.Position, Before: earlier[key], After: entry})
			}
			earlier[key] = entry
		}
	}
	return changes, nil
}

// Code is a WASM module, and the hash by which contracts name it.
type Code struct {
	Hash xdr.Hash
	WASM []byte
}

// Uploads returns the code that the ledger uploaded or restored.
func (l *Ledger) Uploads() ([]Code, error) {
	changes, err := l.Changes(xdr.LedgerEntryTypeContractCode)
	var uploads []Code
	for _, change := range changes {
		if change.After != nil {
			code := change.After.Data.MustContractCode()
			uploads = append(uploads, Code{code.Hash, code.Code})
		}
	}
	return uploads, err
}

// A Deployment is a contract getting its executable: when it is created, upgraded or restored.
type Deployment struct {
	Position
	Contract   string
	Executable xdr.ContractExecutable
	// Created and Upgraded are both false if the contract was restored.
	Created, Upgraded bool
}

// Deployments returns the ledger's deployments in chain order.
func (l *Ledger) Deployments() ([]Deployment, error) {
	changes, err := l.changes(func(data xdr.LedgerEntryDataView) bool {
		return data.MustType() == xdr.LedgerEntryTypeContractData &&
			data.MustContractData().MustKey().MustType() == xdr.ScValTypeScvLedgerKeyContractInstance
	})
	var deployments []Deployment
	for _, change := range changes {
		contract, executable, ok := instanceOf(change.After)
		_, previous, existed := instanceOf(change.Before)
		// Most changes to an instance are to its storage.
		if ok && (!existed || !previous.Equals(executable)) {
			deployments = append(deployments, Deployment{change.Position, contract, executable, !existed && !change.Restored, existed})
		}
	}
	return deployments, err
}

func instanceOf(entry *xdr.LedgerEntry) (contract string, executable xdr.ContractExecutable, ok bool) {
	if entry == nil {
		return "", executable, false
	}
	data := entry.Data.ContractData
	if data == nil || data.Contract.ContractId == nil || data.Val.Instance == nil {
		return "", executable, false
	}
	return contractAddress(*data.Contract.ContractId), data.Val.Instance.Executable, true
}
