package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink/stellar"
)

// An emitter is a contract at the moment of one of its events.
type emitter struct {
	contract string
	at       stellar.Position
}

// membership is what the catalog says of an emitter.
type membership struct {
	// Known is false if it does not say which code ran.
	Known bool
	Hash  []byte
	// Matches is nil if that code has not been examined.
	Matches *bool
}

// lookUp reads the catalog as of each event, so that neither a later upgrade nor how far other
// tasks have come can change the answer. It passes over rows from before both the migration and
// live ingestion began, because an upgrade may have followed them unseen.
func lookUp(ctx context.Context, db database, m migration, emitters []emitter) ([]membership, error) {
	if len(emitters) == 0 {
		return nil, nil
	}
	contracts, operations := make([]string, len(emitters)), make([]int64, len(emitters))
	for i, e := range emitters {
		contracts[i], operations[i] = e.contract, e.at.ID()
	}
	rows, _ := db.Query(ctx, `
		SELECT c.since IS NOT NULL, c.wasm_hash, p.matches
		FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY e (contract, operation, n)
		LEFT JOIN LATERAL (
			SELECT since, wasm_hash FROM contracts
			WHERE contract_id = e.contract AND since BETWEEN $3::bigint << 32 AND e.operation
			ORDER BY since DESC LIMIT 1
		) c ON true
		LEFT JOIN code_protocols p ON p.wasm_hash = c.wasm_hash AND p.protocol_id = $4
		ORDER BY e.n`, contracts, operations, min(m.start, m.liveStart), m.protocol)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[membership])
}

// identify asks the node about the emitters that were deployed before indexing began, and then
// classifies their code along with hashes. What the node cannot tell may still be in an earlier
// ledger that is being loaded, so it is no error yet.
func (x indexer) identify(ctx context.Context, m migration, emitters []emitter, hashes [][]byte) error {
	memberships, err := lookUp(ctx, x.db, m, emitters)
	if err != nil {
		return err
	}
	strangers, seen := map[uint32][]string{}, map[string]bool{}
	for i, e := range emitters {
		switch found := memberships[i]; {
		case !found.Known && !seen[e.contract]:
			strangers[e.at.Ledger], seen[e.contract] = append(strangers[e.at.Ledger], e.contract), true
		case found.Hash != nil && found.Matches == nil:
			hashes = append(hashes, found.Hash)
		}
	}
	var f findings
	for ledger, contracts := range strangers {
		executables, err := x.source.ExecutablesAt(ctx, contracts, ledger)
		if err != nil {
			return err
		}
		for contract, executable := range executables {
			f.versions = append(f.versions, version{contract, stellar.Position{Ledger: ledger}.ID(), wasmHash(executable), false})
		}
	}
	if err := f.record(ctx, x.db); err != nil {
		return err
	}
	_, err = x.classify(ctx, append(hashes, f.deployedCode()...))
	return err
}

// ofMembers returns the rows whose emitters followed the protocol at the time. It fails rather
// than guess, because a balance that has missed one event never heals.
func ofMembers[R any](ctx context.Context, tx pgx.Tx, m migration, emitters []emitter, rows []R) ([]R, error) {
	memberships, err := lookUp(ctx, tx, m, emitters)
	var kept []R
	for i, found := range memberships {
		switch e := emitters[i]; {
		case !found.Known:
			return nil, fmt.Errorf("the node cannot tell which code contract %s ran at ledger %d: "+
				"restore the contract, start before its deployment, or add it to the table contracts", e.contract, e.at.Ledger)
		case found.Hash == nil:
		case found.Matches == nil:
			return nil, fmt.Errorf("the node no longer has code %x, which contract %s ran at ledger %d: "+
				"restore the code, or add it to the table code_protocols", found.Hash, e.contract, e.at.Ledger)
		case *found.Matches:
			kept = append(kept, rows[i])
		}
	}
	return kept, err
}
