package stellartest

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"
)

// The defaults of a real server.
const (
	defaultRetention = 120_960
	defaultLedgers   = 50
	maxLedgers       = 200
	maxKeys          = 200
	defaultEvents    = 100
	maxEventScan     = 10_000
)

type object = map[string]any

// view is the chain as a node sees it during one call.
type view struct {
	Config
	chain          *Chain
	ledgers        []ledger
	oldest, latest uint32
}

func (v view) from(sequence uint32) []ledger { return v.ledgers[sequence-v.ledgers[0].sequence():] }

func (v view) health() (object, *Error) {
	if v.Stale {
		return refuse(codeInternal, "latency (1m0s) since last known ledger closed is too high (>30s)")
	}
	return object{
		"status": "healthy", "latestLedger": v.latest, "oldestLedger": v.oldest,
		"ledgerRetentionWindow": cmp.Or(v.Retention, defaultRetention),
	}, nil
}

func (v view) latestLedger() (object, *Error) {
	l := v.from(v.latest)[0]
	return object{"id": l.header.Hash.HexString(), "sequence": v.latest, "metadataXdr": l.meta}, nil
}

func (v view) getLedgers(call Call) (object, *Error) {
	start, limit, lowest := call.Params.StartLedger, cmp.Or(call.Params.Pagination.Limit, defaultLedgers), v.oldest
	if v.DataLake {
		lowest = v.ledgers[0].sequence()
	}
	if start < lowest || start > v.latest {
		return refuse(codeInvalidRequest,
			"start ledger (%d) must be between the oldest ledger: %d and the latest ledger: %d for this rpc instance", start, lowest, v.latest)
	}
	if most := cmp.Or(v.MaxLedgers, maxLedgers); limit > most {
		return refuse(codeInvalidRequest, "limit must not exceed %d", most)
	}
	var page []object
	for _, l := range v.from(start)[:min(limit, len(v.from(start)))] {
		page = append(page, object{
			"hash": l.header.Hash.HexString(), "sequence": l.sequence(), "headerXdr": encode(l.header), "metadataXdr": l.meta,
			"ledgerCloseTime": strconv.FormatUint(uint64(l.header.Header.ScpValue.CloseTime), 10),
		})
	}
	return object{"ledgers": page, "latestLedger": v.latest, "oldestLedger": v.oldest, "cursor": strconv.Itoa(int(start) + len(page) - 1)}, nil
}

// getLedgerEntries gives the chain's present entries, even on a node that lags.
func (v view) getLedgerEntries(call Call) (object, *Error) {
	if n := len(call.Params.Keys); n > maxKeys {
		return refuse(codeInvalidParams, "key count (%d) exceeds maximum supported (%d)", n, maxKeys)
	}
	entries := []object{}
	for _, key := range call.Params.Keys {
		if entry, ok := v.chain.entries[key]; ok {
			entries = append(entries, object{"key": key, "xdr": encode(entry.Data), "lastModifiedLedgerSeq": entry.LastModifiedLedgerSeq})
		}
	}
	return object{"entries": entries, "latestLedger": v.latest}, nil
}

// getEvents takes one filter that gives a type, contracts and one pattern of topics.
func (v view) getEvents(call Call) (object, *Error) {
	p := call.Params
	if len(p.Filters) != 1 || len(p.Filters[0].Topics) != 1 {
		return refuse(codeInvalidParams, "this node takes one filter with one pattern of topics")
	}
	if p.StartLedger < v.oldest || p.StartLedger > v.latest {
		return refuse(codeInvalidRequest, "startLedger must be within the ledger range: %d - %d", v.oldest, v.latest)
	}
	filter, end := p.Filters[0], min(cmp.Or(p.EndLedger, v.latest+1), p.StartLedger+maxEventScan)
	types := map[xdr.ContractEventType]string{xdr.ContractEventTypeSystem: "system", xdr.ContractEventTypeContract: "contract"}
	matches := func(pattern, topic string) bool { return pattern == "*" || pattern == topic }
	events := []object{}
	for _, l := range v.from(p.StartLedger) {
		for _, event := range l.events {
			var topics []string
			for _, topic := range event.Body.V0.Topics {
				topics = append(topics, encode(topic))
			}
			contract := strkey.MustEncode(strkey.VersionByteContract, event.ContractId[:])
			if l.sequence() < end && types[event.Type] == filter.Type && slices.Contains(filter.ContractIDs, contract) &&
				slices.EqualFunc(filter.Topics[0], topics, matches) {
				events = append(events, object{
					"type": filter.Type, "ledger": l.sequence(), "contractId": contract, "topic": topics, "value": encode(event.Body.V0.Data),
				})
			}
		}
	}
	events = events[:min(len(events), cmp.Or(p.Pagination.Limit, defaultEvents))]
	return object{"events": events, "latestLedger": v.latest, "oldestLedger": v.oldest}, nil
}
