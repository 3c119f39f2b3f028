package chainsink

import (
	"context"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5"
)

// maxKeyBytes is the longest key of a timer or a watcher. Postgres cannot index much more.
const maxKeyBytes = 1024

func checkKey(key string) error {
	if len(key) > maxKeyBytes {
		return fmt.Errorf("a key of %d bytes is over the limit of %d", len(key), maxKeyBytes)
	}
	return nil
}

// Keys is the set that a [Watcher] follows. A key is any bytes, up to 1,024 of them.
type Keys struct {
	mu sync.RWMutex
	// since is the first height of each key. It is never for a key that was taken back.
	since map[string]uint64
	// seen lists the entries of since. It only grows, so its length dates a filter.
	seen []string
	// found is what the current call of discover has added.
	found []foundKey
	// revision is that of the cursor which the set belongs to.
	revision int64
}

const never = Latest

type foundKey struct {
	key           string
	since, before uint64
}

func newKeys(seeds []string) *Keys {
	keys := &Keys{since: map[string]uint64{}}
	for _, seed := range seeds {
		keys.lower(seed, 0)
	}
	return keys
}

// Has reports whether key is watched at height.
func (k *Keys) Has(key []byte, height uint64) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	since, ok := k.since[string(key)]
	return ok && since <= height
}

// Add watches key from height on. Only [Watcher.Discover] may call it, with its block's height.
func (k *Keys) Add(key []byte, height uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	name := string(key)
	if before := k.lower(name, height); height < before {
		k.found = append(k.found, foundKey{name, height, before})
	}
}

// lower makes key start no later than height, and returns where it started before.
func (k *Keys) lower(key string, height uint64) uint64 {
	before, ok := k.since[key]
	if !ok {
		before = never
		k.seen = append(k.seen, key)
	}
	k.since[key] = min(before, height)
	return before
}

// takeBack undoes additions. Their keys stay in seen, so that a filter still covers them.
func (k *Keys) takeBack(found []foundKey) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, f := range found {
		k.since[f.key] = max(k.since[f.key], f.before)
	}
}

// readKeys returns a destination's keys as they are just below the height next.
func (db database) readKeys(ctx context.Context, id int64, seeds []string, next uint64) (*Keys, error) {
	keys := newKeys(seeds)
	var key []byte
	var since uint64
	_, err := fetch(ctx, db, func(row pgx.CollectableRow) (struct{}, error) {
		err := row.Scan(&key, &since)
		keys.lower(string(key), since)
		return struct{}{}, err
	}, `SELECT key, since FROM {schema}.keys WHERE destination = $1::bigint AND (by_host OR since < $2::bigint)`, id, next)
	return keys, err
}

func (db database) queueKeys(statements *pgx.Batch, id int64, found []foundKey, byHost bool) {
	if len(found) == 0 {
		return
	}
	keys, heights := make([][]byte, len(found)), make([]int64, len(found))
	for i, f := range found {
		keys[i], heights[i] = []byte(f.key), int64(f.since)
	}
	statements.Queue(db.sql(`
		INSERT INTO {schema}.keys AS k (destination, key, by_host, since)
		SELECT $1::bigint, key, $2::boolean, min(since) FROM unnest($3::bytea[], $4::bigint[]) AS found (key, since) GROUP BY key
		ON CONFLICT (destination, key, by_host) DO UPDATE SET since = least(k.since, excluded.since)`),
		id, byHost, keys, heights)
}
