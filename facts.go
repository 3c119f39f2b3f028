package chainsink

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
)

// Facts stores values of a chain that never change, for a source's package to spare its node the
// same question. It shares the pool as the chain's tasks do, and cannot be used from a handler.
type Facts struct {
	config   Config
	db       database
	migrated atomic.Bool
}

// Fact is a value, and the block that it was read at.
type Fact struct {
	// Key has up to 1,024 bytes.
	Key, Value []byte
	Height     uint64
	Hash       Hash
	// Settled says that no reorg can replace that block. Until then the reader must check it.
	Settled bool
}

// NewFacts returns the facts of the chain that config names. It does no I/O.
func NewFacts(config Config) *Facts {
	config = config.withDefaults()
	return &Facts{config: config, db: database{pool: config.DB, schema: config.Schema}}
}

// Settled reports whether a height is beyond the reach of a reorg from head.
func (f *Facts) Settled(height, head uint64) bool {
	return height <= head && head-height >= f.config.MaxReorgDepth
}

func (f *Facts) open(ctx context.Context) error {
	if f.migrated.Load() {
		return nil
	}
	if err := f.config.validate(); err != nil {
		return Permanent(err)
	}
	err := f.db.migrate(ctx, !f.config.VerifySchema)
	f.migrated.Store(err == nil)
	return err
}

// Get returns the facts that are stored under any of the keys.
func (f *Facts) Get(ctx context.Context, keys [][]byte) ([]Fact, error) {
	if err := f.open(ctx); err != nil {
		return nil, err
	}
	return fetch(ctx, f.db, func(row pgx.CollectableRow) (fact Fact, err error) {
		var hash []byte
		err = row.Scan(&fact.Key, &fact.Value, &fact.Height, &hash, &fact.Settled)
		copy(fact.Hash[:], hash)
		return fact, err
	}, `SELECT key, value, height, hash, settled FROM {schema}.facts WHERE chain = $1::text AND key = ANY($2::bytea[])`, f.config.Name, keys)
}

// Put stores facts with different keys. They replace those that are not settled.
func (f *Facts) Put(ctx context.Context, facts []Fact) error {
	if err := f.open(ctx); err != nil || len(facts) == 0 {
		return err
	}
	var keys, values, hashes [][]byte
	var heights []int64
	var settled []bool
	for _, fact := range facts {
		if err := checkKey(string(fact.Key)); err != nil {
			return Permanent(err)
		}
		keys, values, hashes = append(keys, fact.Key), append(values, fact.Value), append(hashes, fact.Hash[:])
		heights, settled = append(heights, int64(fact.Height)), append(settled, fact.Settled)
	}
	// In the order of the keys, so that two processes cannot deadlock.
	_, err := f.db.exec(ctx, `
		INSERT INTO {schema}.facts AS f (chain, key, value, height, hash, settled)
		SELECT $1::text, key, coalesce(value, ''), height, hash, settled
		FROM unnest($2::bytea[], $3::bytea[], $4::bigint[], $5::bytea[], $6::boolean[]) AS given (key, value, height, hash, settled)
		ORDER BY key
		ON CONFLICT (chain, key) DO UPDATE SET value = excluded.value, height = excluded.height, hash = excluded.hash, settled = excluded.settled
		WHERE NOT f.settled`, f.config.Name, keys, values, heights, hashes, settled)
	return err
}

// Clear forgets all the chain's facts.
func (f *Facts) Clear(ctx context.Context) error {
	if err := f.open(ctx); err != nil {
		return err
	}
	_, err := f.db.exec(ctx, `DELETE FROM {schema}.facts WHERE chain = $1::text`, f.config.Name)
	return err
}
