package main

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/chainsink/chainsink/stellar"
)

// database is a pool or a transaction.
type database interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// findings are rows for the catalog: which protocols code follows, and which code contracts run.
type findings struct {
	code     []verdict
	versions []version
}

type verdict struct {
	hash    xdr.Hash
	matches []bool // for each protocol
	ids     []string
}

type version struct {
	contract string
	since    int64
	hash     []byte
	created  bool
}

func (f findings) empty() bool { return len(f.code)+len(f.versions) == 0 }

func (f *findings) add(more findings) {
	f.code, f.versions = append(f.code, more.code...), append(f.versions, more.versions...)
}

// find returns what a ledger adds to the catalog.
func (x indexer) find(ledger *stellar.Ledger) (findings, error) {
	uploads, err := ledger.Uploads()
	if err != nil {
		return findings{}, err
	}
	f := x.examine(uploads)
	deployments, err := ledger.Deployments()
	for _, d := range deployments {
		since := d.ID()
		if d.Upgraded {
			since++ // The call that upgrades a contract still runs the old code.
		}
		f.versions = append(f.versions, version{d.Contract, since, wasmHash(d.Executable), d.Created})
	}
	return f, err
}

func (x indexer) examine(code []stellar.Code) (f findings) {
	for _, c := range code {
		// Anyone can upload a broken spec. Such code follows no protocol.
		spec, err := stellar.ParseSpec(c.WASM)
		v := verdict{hash: c.Hash, ids: ids(x.known)}
		for _, p := range x.known {
			v.matches = append(v.matches, err == nil && p.matches(spec))
		}
		f.code = append(f.code, v)
	}
	return f
}

func wasmHash(executable xdr.ContractExecutable) []byte {
	if executable.WasmHash == nil {
		return nil
	}
	return executable.WasmHash[:]
}

// deployedCode returns the code that was deployed, apart from what was also examined.
func (f findings) deployedCode() (hashes [][]byte) {
	examined := map[xdr.Hash]bool{}
	for _, v := range f.code {
		examined[v.hash] = true
	}
	for _, v := range f.versions {
		if v.hash != nil && !examined[xdr.Hash(v.hash)] {
			hashes = append(hashes, v.hash)
		}
	}
	return hashes
}

// record writes the rows that the catalog lacks. On a pool each statement commits by itself, so
// the only writer that holds rows while it waits is live ingestion, and none can deadlock.
func (f findings) record(ctx context.Context, db database) (err error) {
	exec := func(sql string, args ...any) {
		if err == nil {
			_, err = db.Exec(ctx, sql+" ON CONFLICT DO NOTHING", args...)
		}
	}
	for _, v := range f.code {
		exec(`INSERT INTO code VALUES ($1)`, v.hash[:])
		for i, id := range v.ids {
			exec(`INSERT INTO code_protocols VALUES ($1, $2, $3)`, v.hash[:], id, v.matches[i])
		}
	}
	for _, v := range f.versions {
		exec(`INSERT INTO contracts (contract_id, since, wasm_hash, created) VALUES ($1, $2, $3, $4)`, v.contract, v.since, v.hash, v.created)
	}
	return err
}

// classify fetches and examines those of the hashes that lack a verdict. It returns how many of
// them the node does not have. They stay unexamined, and are never taken for a mismatch.
func (x indexer) classify(ctx context.Context, hashes [][]byte) (missing int, err error) {
	if len(hashes) == 0 {
		return 0, nil
	}
	rows, _ := x.db.Query(ctx, `
		SELECT DISTINCT hash FROM unnest($1::bytea[]) hash, unnest($2::text[]) id
		WHERE NOT EXISTS (SELECT FROM code_protocols WHERE wasm_hash = hash AND protocol_id = id)`, hashes, ids(x.known))
	wanted, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (xdr.Hash, error) {
		hash, err := pgx.RowTo[[]byte](row)
		if err != nil {
			return xdr.Hash{}, err
		}
		return xdr.Hash(hash), nil
	})
	if err != nil {
		return 0, err
	}
	for chunk := range slices.Chunk(wanted, 200) {
		code, err := x.source.Code(ctx, chunk)
		if err != nil {
			return 0, err
		}
		if err := x.examine(code).record(ctx, x.db); err != nil {
			return 0, err
		}
		missing += len(chunk) - len(code)
	}
	return missing, nil
}
