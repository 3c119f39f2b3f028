package stellar_test

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/shareddata"
	"github.com/chainsink/chainsink/stellar"
)

const mainnet = "Public Global Stellar Network ; September 2015"

func encoded(t testing.TB, value any) string {
	text, err := xdr.MarshalBase64(value)
	require.NoError(t, err)
	return text
}

// The SDK's full decoder and its own accessors are the reference.
func TestRecordedLedgersAgreeWithTheSDK(t *testing.T) {
	t.Parallel()
	for _, raw := range append(shareddata.ReadAll(t, "stellar/ledger-51000294*"), shareddata.ReadAll(t, "stellar/ledgers/*982*")...) {
		var meta xdr.LedgerCloseMeta
		require.NoError(t, meta.UnmarshalBinary(raw))
		var wantEvents []string
		wantChanges := map[xdr.LedgerEntryChangeType]int{}
		count := func(lists ...xdr.LedgerEntryChanges) {
			for _, list := range lists {
				for _, change := range list {
					wantChanges[change.Type]++
				}
			}
		}
		for i := range meta.CountTransactions() {
			var events [][]xdr.ContractEvent
			count(meta.FeeProcessing(i))
			if meta.V2 != nil {
				count(meta.V2.TxProcessing[i].PostTxApplyFeeProcessing)
			}
			if tx := meta.TxApplyProcessing(i); tx.V == 3 {
				count(tx.V3.TxChangesBefore, tx.V3.TxChangesAfter)
				for _, op := range tx.V3.Operations {
					count(op.Changes)
				}
				if tx.V3.SorobanMeta != nil {
					events = append(events, tx.V3.SorobanMeta.Events)
				}
			} else {
				count(tx.V4.TxChangesBefore, tx.V4.TxChangesAfter)
				for _, op := range tx.V4.Operations {
					count(op.Changes)
					events = append(events, op.Events)
				}
			}
			for op, list := range events {
				for j, e := range list {
					contract := strkey.MustEncode(strkey.VersionByteContract, e.ContractId[:])
					wantEvents = append(wantEvents, fmt.Sprint(meta.TransactionHash(i), i+1, op+1, j, contract, encoded(t, e.Body.V0)))
				}
			}
		}
		delete(wantChanges, xdr.LedgerEntryChangeTypeLedgerEntryState)

		ledger, err := stellar.ParseLedger(raw, mainnet)
		require.NoError(t, err)
		assert.EqualValues(t, meta.LedgerHash(), ledger.Hash)
		assert.EqualValues(t, meta.PreviousLedgerHash(), ledger.Parent)
		assert.EqualValues(t, meta.LedgerSequence(), ledger.Height)
		assert.Equal(t, meta.ClosedAt(), ledger.Time)

		events, err := ledger.Events(stellar.Filter{})
		require.NoError(t, err)
		var gotEvents []string
		for _, e := range events {
			body := xdr.ContractEventV0{Topics: e.Topics, Data: e.Data}
			gotEvents = append(gotEvents, fmt.Sprint(e.TxHash, e.Tx, e.Op, e.Index, e.Contract, encoded(t, body)))
		}
		assert.Equal(t, wantEvents, gotEvents)
		assert.NotEmpty(t, gotEvents)

		changes, err := ledger.Changes()
		require.NoError(t, err)
		gotChanges := map[xdr.LedgerEntryChangeType]int{}
		for _, change := range changes {
			switch {
			case change.Restored:
				gotChanges[xdr.LedgerEntryChangeTypeLedgerEntryRestored]++
			case change.Before == nil:
				gotChanges[xdr.LedgerEntryChangeTypeLedgerEntryCreated]++
			case change.After == nil:
				gotChanges[xdr.LedgerEntryChangeTypeLedgerEntryRemoved]++
			default:
				gotChanges[xdr.LedgerEntryChangeTypeLedgerEntryUpdated]++
			}
		}
		assert.Equal(t, wantChanges, gotChanges)
	}
}

func TestAssetContractsOnMainnet(t *testing.T) {
	t.Parallel()
	custom := map[string]int{}
	for _, raw := range shareddata.ReadAll(t, "stellar/ledgers/*") {
		ledger, err := stellar.ParseLedger(raw, mainnet)
		require.NoError(t, err)
		events, err := ledger.Events(stellar.Filter{Names: []string{"transfer", "mint", "burn", "clawback"}, NoAssets: true})
		require.NoError(t, err)
		for _, event := range events {
			custom[event.Contract[:5]]++
		}
	}
	assert.Len(t, custom, 2)
	assert.Equal(t, 5, custom["CBIJB"]+custom["CCA2Z"])
}

func TestEveryMetaVersion(t *testing.T) {
	t.Parallel()
	created := func(mark xdr.Uint32) xdr.LedgerEntryChanges {
		data := xdr.LedgerEntryData{Type: xdr.LedgerEntryTypeTtl, Ttl: &xdr.TtlEntry{LiveUntilLedgerSeq: mark}}
		return xdr.LedgerEntryChanges{{Created: &xdr.LedgerEntry{Data: data}}}
	}
	fee, before, op, after, refund, upgrade := created(1), created(2), created(3), created(4), created(5), created(6)
	ops := []xdr.OperationMeta{{Changes: op}}
	void := xdr.ScVal{Type: xdr.ScValTypeScvVoid}
	events := []xdr.ContractEvent{{
		ContractId: &xdr.ContractId{1}, Type: xdr.ContractEventTypeContract, Body: xdr.ContractEventBody{V0: &xdr.ContractEventV0{Data: void}},
	}}
	txs := []xdr.TransactionMeta{
		{V: 0, Operations: &ops},
		{V: 1, V1: &xdr.TransactionMetaV1{TxChanges: before, Operations: ops}},
		{V: 2, V2: &xdr.TransactionMetaV2{TxChangesBefore: before, Operations: ops, TxChangesAfter: after}},
		{V: 3, V3: &xdr.TransactionMetaV3{
			TxChangesBefore: before, Operations: ops, TxChangesAfter: after,
			SorobanMeta: &xdr.SorobanTransactionMeta{Events: events, ReturnValue: void},
		}},
		{V: 4, V4: &xdr.TransactionMetaV4{
			TxChangesBefore: before, Operations: []xdr.OperationMetaV2{{Changes: op, Events: events}}, TxChangesAfter: after,
		}},
	}
	result := xdr.TransactionResultPair{Result: xdr.TransactionResult{Result: xdr.TransactionResultResult{Results: &[]xdr.OperationResult{}}}}
	var older []xdr.TransactionResultMeta
	var newer []xdr.TransactionResultMetaV1
	for _, tx := range txs {
		older = append(older, xdr.TransactionResultMeta{Result: result, FeeProcessing: fee, TxApplyProcessing: tx})
		newer = append(newer, xdr.TransactionResultMetaV1{Result: result, FeeProcessing: fee, TxApplyProcessing: tx, PostTxApplyFeeProcessing: refund})
	}
	header := xdr.LedgerHeaderHistoryEntry{Header: xdr.LedgerHeader{LedgerSeq: 9}}
	raw, err := header.Header.MarshalBinary()
	require.NoError(t, err)
	header.Hash = sha256.Sum256(raw)
	set := xdr.GeneralizedTransactionSet{V: 1, V1TxSet: &xdr.TransactionSetV1{}}
	upgrades := []xdr.UpgradeEntryMeta{{
		Upgrade: xdr.LedgerUpgrade{Type: xdr.LedgerUpgradeTypeLedgerUpgradeVersion, NewLedgerVersion: new(xdr.Uint32(1))}, Changes: upgrade,
	}}

	const applied = "11111" + "3" + "23" + "234" + "234" + "234"
	for _, test := range []struct {
		meta xdr.LedgerCloseMeta
		want string
	}{
		{xdr.LedgerCloseMeta{V: 0, V0: &xdr.LedgerCloseMetaV0{LedgerHeader: header, TxProcessing: older, UpgradesProcessing: upgrades}}, applied + "6"},
		{xdr.LedgerCloseMeta{V: 1, V1: &xdr.LedgerCloseMetaV1{LedgerHeader: header, TxSet: set, TxProcessing: older, UpgradesProcessing: upgrades}}, applied + "6"},
		{xdr.LedgerCloseMeta{V: 2, V2: &xdr.LedgerCloseMetaV2{LedgerHeader: header, TxSet: set, TxProcessing: newer, UpgradesProcessing: upgrades}}, applied + "555556"},
	} {
		raw, err := test.meta.MarshalBinary()
		require.NoError(t, err)
		ledger, err := stellar.ParseLedger(raw, mainnet)
		require.NoError(t, err)

		changes, err := ledger.Changes(xdr.LedgerEntryTypeTtl)
		require.NoError(t, err)
		var got string
		for _, change := range changes {
			got += fmt.Sprint(change.After.Data.Ttl.LiveUntilLedgerSeq)
		}
		assert.Equal(t, test.want, got)
		changes, err = ledger.Changes(xdr.LedgerEntryTypeAccount)
		require.NoError(t, err)
		assert.Empty(t, changes)

		found, err := ledger.Events(stellar.Filter{})
		require.NoError(t, err)
		require.Len(t, found, 2)
		assert.Equal(t, []int64{9<<32 | 4<<12 | 1, 9<<32 | 5<<12 | 1}, []int64{found[0].ID(), found[1].ID()})

		_, err = stellar.ParseLedger(raw[:len(raw)-4], mainnet)
		assert.ErrorContains(t, err, "damaged")
		raw[12]++ // within the header's hash
		_, err = stellar.ParseLedger(raw, mainnet)
		assert.ErrorContains(t, err, "does not match its hash")
	}
}

// BenchmarkLedger reads 20 mainnet ledgers. "unmarshal" is the SDK's bare decoder, which finds nothing.
func BenchmarkLedger(b *testing.B) {
	metas := shareddata.ReadAll(b, "stellar/ledgers/*")
	run := func(name string, read func(meta []byte) error) {
		b.Run(name, func(b *testing.B) {
			var size int
			for _, meta := range metas {
				size += len(meta)
			}
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				for _, meta := range metas {
					require.NoError(b, read(meta))
				}
			}
			b.ReportMetric(float64(b.N*len(metas))/b.Elapsed().Seconds(), "ledgers/s")
		})
	}
	parsed := func(read func(*stellar.Ledger) error) func([]byte) error {
		return func(meta []byte) error {
			ledger, err := stellar.ParseLedger(meta, mainnet)
			if err != nil {
				return err
			}
			return read(ledger)
		}
	}
	events := func(filter stellar.Filter) func([]byte) error {
		return parsed(func(l *stellar.Ledger) error { _, err := l.Events(filter); return err })
	}
	run("unmarshal", func(meta []byte) error { return new(xdr.LedgerCloseMeta).UnmarshalBinary(meta) })
	run("parse", parsed(func(*stellar.Ledger) error { return nil }))
	run("token-events", events(stellar.Filter{Names: []string{"transfer", "mint", "burn"}, NoAssets: true}))
	run("all-events", events(stellar.Filter{}))
	run("deployments", parsed(func(l *stellar.Ledger) error { _, err := l.Deployments(); return err }))
	run("all-changes", parsed(func(l *stellar.Ledger) error { _, err := l.Changes(); return err }))
}
