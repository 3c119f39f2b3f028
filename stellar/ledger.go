package stellar

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/chainsink/chainsink"
)

// A Ledger is one closed ledger. It stays in its wire form, and its methods decode only what is
// asked for. They can be called concurrently.
type Ledger struct {
	chainsink.Header
	// Meta is the whole LedgerCloseMeta, for what the methods do not give. It must not be changed.
	Meta xdr.LedgerCloseMetaView

	passphrase string
	steps      []step
}

// Position says where in the chain something happened.
type Position struct {
	Ledger uint32
	// Tx counts a ledger's transactions from 1, in the order in which they were applied. It is 0
	// for a network upgrade.
	Tx     uint32
	TxHash xdr.Hash
	// Op counts a transaction's operations from 1. It is 0 for what the transaction itself did,
	// such as paying its fee.
	Op uint32
}

// ID returns the operation's id as Horizon gives it. Ids of operations ascend in chain order.
func (p Position) ID() int64 { return int64(p.Ledger)<<32 | int64(p.Tx)<<12 | int64(p.Op) }

// A step is an operation, or something that a transaction or the network did outside of one.
type step struct {
	Position
	changes xdr.LedgerEntryChangesView
	events  []xdr.ContractEventView
}

// ParseLedger checks a LedgerCloseMeta of any version, and keeps meta without copying it. The
// network's passphrase is needed to recognise asset contracts.
func ParseLedger(meta []byte, passphrase string) (*Ledger, error) {
	l := &Ledger{Meta: meta, passphrase: passphrase}
	err := xdr.ValidateExact(l.Meta)
	if err == nil {
		l.Header, err = readHeader(l.Meta)
	}
	if err == nil {
		err = xdr.TryVoid(l.findSteps)
	}
	if err != nil {
		return nil, fmt.Errorf("the ledger is damaged, or of a protocol that needs a newer go-stellar-sdk: %w", err)
	}
	return l, nil
}

func readHeader(meta xdr.LedgerCloseMetaView) (chainsink.Header, error) {
	view, err := meta.LedgerHeader()
	if err != nil {
		return chainsink.Header{}, err
	}
	closed, err := meta.LedgerCloseTimeMs()
	if err != nil {
		return chainsink.Header{}, err
	}
	fields := view.MustHeader()
	header := chainsink.Header{
		Height: uint64(fields.MustLedgerSeq().MustValue()),
		Hash:   sha256.Sum256(fields.MustRaw()),
		Parent: chainsink.Hash(fields.MustPreviousLedgerHash().MustValue()),
		Time:   time.UnixMilli(closed).UTC(),
	}
	if header.Hash != chainsink.Hash(view.MustHash().MustValue()) {
		return chainsink.Header{}, fmt.Errorf("the header of ledger %d does not match its hash", header.Height)
	}
	return header, nil
}

// transaction is what all versions of a ledger's meta hold for one.
type transaction struct {
	result       xdr.TransactionResultPairView
	fees, refund xdr.LedgerEntryChangesView
	applied      xdr.TransactionMetaView
}

// findSteps lists the steps in the order in which the network took them: every fee, then every
// transaction, then every refund, then the upgrades.
func (l *Ledger) findSteps() {
	txs, upgrades := l.contents()
	positions := make([]Position, len(txs))
	l.steps = make([]step, 0, 4*len(txs))
	for i, tx := range txs {
		hash := tx.result.MustTransactionHash().MustValue()
		positions[i] = Position{Ledger: uint32(l.Height), Tx: uint32(i + 1), TxHash: hash}
		l.add(positions[i], tx.fees, nil)
	}
	for i, tx := range txs {
		l.addApplied(positions[i], tx.applied, must(tx.result.MustResult().Successful()))
	}
	for i, tx := range txs {
		l.add(positions[i], tx.refund, nil)
	}
	for upgrade := range upgrades {
		l.add(Position{Ledger: uint32(l.Height)}, upgrade.MustChanges(), nil)
	}
}

func (l *Ledger) contents() (txs []transaction, upgrades iter.Seq[xdr.UpgradeEntryMetaView]) {
	var older []xdr.TransactionResultMetaView
	switch version := l.Meta.MustV(); version {
	case 0:
		meta := must(l.Meta.MustV0().Fields())
		older, upgrades = meta.TxProcessing.MustAll(), meta.UpgradesProcessing.MustIter()
	case 1:
		meta := must(l.Meta.MustV1().Fields())
		older, upgrades = meta.TxProcessing.MustAll(), meta.UpgradesProcessing.MustIter()
	case 2:
		meta := must(l.Meta.MustV2().Fields())
		upgrades = meta.UpgradesProcessing.MustIter()
		for view := range meta.TxProcessing.MustIter() {
			tx := must(view.Fields())
			txs = append(txs, transaction{tx.Result, tx.FeeProcessing, tx.PostTxApplyFeeProcessing, tx.TxApplyProcessing})
		}
	default:
		panic(unknownVersion("ledger", version))
	}
	for _, tx := range older {
		txs = append(txs, transaction{result: tx.MustResult(), fees: tx.MustFeeProcessing(), applied: tx.MustTxApplyProcessing()})
	}
	return txs, upgrades
}

// addApplied adds a transaction's own steps. A failed one still pays and uses up its sequence
// number, but its operations had no effect.
func (l *Ledger) addApplied(tx Position, applied xdr.TransactionMetaView, succeeded bool) {
	var (
		before, after xdr.LedgerEntryChangesView
		older         []xdr.OperationMetaView
		operations    []step
		olderEvents   []xdr.ContractEventView
	)
	switch version := applied.MustV(); version {
	case 0:
		older = applied.MustOperations().MustAll()
	case 1:
		before, older = applied.MustV1().MustTxChanges(), applied.MustV1().MustOperations().MustAll()
	case 2:
		meta := must(applied.MustV2().Fields())
		before, older, after = meta.TxChangesBefore, meta.Operations.MustAll(), meta.TxChangesAfter
	case 3:
		meta := must(applied.MustV3().Fields())
		before, older, after = meta.TxChangesBefore, meta.Operations.MustAll(), meta.TxChangesAfter
		if soroban, ok := meta.SorobanMeta.MustUnwrap(); ok {
			olderEvents = soroban.MustEvents().MustAll()
		}
	case 4:
		meta := applied.MustV4()
		before, after = meta.MustTxChangesBefore(), meta.MustTxChangesAfter()
		for operation := range meta.MustOperations().MustIter() {
			operations = append(operations, step{changes: operation.MustChanges(), events: operation.MustEvents().MustAll()})
		}
	default:
		panic(unknownVersion("transaction", version))
	}
	for _, operation := range older {
		// A transaction that has events there has one operation.
		operations = append(operations, step{changes: operation.MustChanges(), events: olderEvents})
		olderEvents = nil
	}

	l.add(tx, before, nil)
	if succeeded {
		at := tx
		for _, operation := range operations {
			at.Op++
			l.add(at, operation.changes, operation.events)
		}
	}
	l.add(tx, after, nil)
}

func (l *Ledger) add(at Position, changes xdr.LedgerEntryChangesView, events []xdr.ContractEventView) {
	if changes != nil && (len(events) > 0 || changes.MustCount() > 0) {
		l.steps = append(l.steps, step{at, changes, events})
	}
}

func unknownVersion(of string, version int32) *xdr.ViewError {
	return &xdr.ViewError{Kind: xdr.ViewErrUnknownDiscriminant, Detail: fmt.Sprintf("%s meta version %d", of, version)}
}

// must is for the accessors of a view that have no Must form. [xdr.Try] recovers their errors.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
