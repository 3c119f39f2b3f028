package chainsink

import (
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// errStale means that the stored state is no longer what a step planned from. The next step reads
// it again.
var errStale = Transient(errors.New("another writer moved the cursor"))

// cursor is a destination's stored position on its chain.
type cursor struct {
	id int64
	// next is the first height not indexed, and floor the lowest that may be undone.
	start, next, floor uint64
	// tip is the last block below next. It is nil until something is committed.
	tip *ref
	// revision is what the swap compares. generation rises when ranges planned earlier become void.
	revision, generation int64

	// task is the kind of task that moves the cursor.
	task       TaskKind
	status     Status
	handedOver bool

	// recorded is the lowest range committed above the cursor, or never.
	recorded uint64
	// catchingUp is set while keys that were added for past blocks are not yet indexed.
	catchingUp bool
}

// stored is a row of the destinations table.
type stored struct {
	cursor
	name                    string
	version                 int64
	fingerprint, askedStart string
	dependsOn               []string
	// mainNext is the position of the chain's main task.
	mainNext uint64
}

const selectStored = `
	SELECT d.id, d.name, d.version, d.filter, d.asked_start, d.depends_on, d.start, d.next, d.floor,
		d.tip_height, d.tip_hash, d.revision, d.generation, d.task, d.status, d.handed_over, c.next,
		(SELECT min(first) FROM {schema}.ranges WHERE destination = d.id),
		EXISTS (SELECT FROM {schema}.catchups WHERE destination = d.id)
	FROM {schema}.destinations d JOIN {schema}.chains c ON c.name = d.chain
	WHERE d.chain = $1::text`

func scanStored(row pgx.CollectableRow) (s stored, err error) {
	var tipHeight, recorded *uint64
	var tipHash []byte
	err = row.Scan(&s.id, &s.name, &s.version, &s.fingerprint, &s.askedStart, &s.dependsOn, &s.start, &s.next, &s.floor,
		&tipHeight, &tipHash, &s.revision, &s.generation, &s.task, &s.status, &s.handedOver, &s.mainNext,
		&recorded, &s.catchingUp)
	if tipHeight != nil {
		s.tip = &ref{height: *tipHeight}
		copy(s.tip.hash[:], tipHash)
	}
	if s.recorded = never; recorded != nil {
		s.recorded = *recorded
	}
	return s, err
}

// readCursors returns every destination of the chain by name, as of one moment.
func (c *Chain) readCursors(ctx context.Context, db database) (map[string]stored, error) {
	all, err := fetch(ctx, db, scanStored, selectStored, c.config.Name)
	return storedByName(all), err
}

func (c *Chain) readCursor(ctx context.Context, tx pgx.Tx, name string) (stored, error) {
	rows, err := tx.Query(ctx, c.db.sql(selectStored+` AND d.name = $2::text`), c.config.Name, name)
	if err != nil {
		return stored{}, err
	}
	return pgx.CollectOneRow(rows, scanStored)
}

// lockCursors is readCursors with the named rows locked against every writer until tx ends.
func (c *Chain) lockCursors(ctx context.Context, tx pgx.Tx, names []string) (map[string]stored, error) {
	if _, err := tx.Exec(ctx, c.db.sql(`
		SELECT FROM {schema}.destinations WHERE chain = $1::text AND name = ANY($2::text[]) ORDER BY id FOR UPDATE`),
		c.config.Name, names); err != nil {
		return nil, err
	}
	all, err := collect(ctx, tx, scanStored, c.db.sql(selectStored), c.config.Name)
	return storedByName(all), err
}

func storedByName(all []stored) map[string]stored {
	byName := make(map[string]stored, len(all))
	for _, s := range all {
		byName[s.name] = s
	}
	return byName
}

// queueSwap moves a cursor if it is still at the revision that from has, and otherwise fails the
// statements with errStale. The row stays locked, so a rival waits and then loses.
func (db database) queueSwap(statements *pgx.Batch, from, to cursor) {
	var tipHeight *uint64
	var tipHash []byte
	if to.tip != nil {
		tipHeight, tipHash = &to.tip.height, to.tip.hash[:]
	}
	statements.Queue(db.sql(`
		UPDATE {schema}.destinations
		SET revision = $3::bigint, generation = $4::bigint, next = $5::bigint, floor = $6::bigint,
			tip_height = $7::bigint, tip_hash = $8::bytea, status = $9::text, handed_over = $10::boolean,
			error = CASE $9::text WHEN 'failed' THEN error ELSE '' END, updated_at = now()
		WHERE id = $1::bigint AND revision = $2::bigint`),
		from.id, from.revision, to.revision, to.generation, to.next, to.floor, tipHeight, tipHash, string(to.status), to.handedOver,
	).Exec(staleUnlessChanged)
}

func staleUnlessChanged(tag pgconn.CommandTag) error {
	if tag.RowsAffected() == 0 {
		return errStale
	}
	return nil
}

// staleUnlessTrue reads a query's one boolean.
func staleUnlessTrue(row pgx.Row) error {
	var ok bool
	if err := row.Scan(&ok); err != nil || ok {
		return err
	}
	return errStale
}

// queueCheckpoints adds blocks, and keeps only those from floor up and the last one below it.
func (db database) queueCheckpoints(statements *pgx.Batch, id int64, blocks []ref, floor uint64) {
	if above := slices.IndexFunc(blocks, func(r ref) bool { return r.height >= floor }); above > 0 {
		blocks = blocks[above-1:]
	} else if above < 0 {
		blocks = blocks[max(0, len(blocks)-1):]
	}
	heights, hashes := make([]int64, len(blocks)), make([][]byte, len(blocks))
	for i := range blocks {
		heights[i], hashes[i] = int64(blocks[i].height), blocks[i].hash[:]
	}
	statements.Queue(db.sql(`
		INSERT INTO {schema}.checkpoints (destination, height, hash)
		SELECT $1::bigint, * FROM unnest($2::bigint[], $3::bytea[]) ON CONFLICT DO NOTHING`), id, heights, hashes)
	statements.Queue(db.sql(`
		DELETE FROM {schema}.checkpoints WHERE destination = $1::bigint AND height <
			(SELECT max(height) FROM {schema}.checkpoints WHERE destination = $1::bigint AND height < $2::bigint)`), id, floor)
}

// selectCheckpoints finds none if the cursor is no longer at the given revision.
const selectCheckpoints = `
	SELECT height, hash FROM {schema}.checkpoints c JOIN {schema}.destinations d ON d.id = c.destination
	WHERE d.id = $1::bigint AND d.revision = $2::bigint ORDER BY height`

func scanRef(row pgx.CollectableRow) (r ref, err error) {
	var hash []byte
	err = row.Scan(&r.height, &hash)
	copy(r.hash[:], hash)
	return r, err
}

// heldAt returns the index of the last checkpoint at or below height, or -1.
func heldAt(checkpoints []ref, height uint64) int {
	return sort.Search(len(checkpoints), func(i int) bool { return checkpoints[i].height > height }) - 1
}

// queueHolds fails the statements with errStale unless a destination has indexed all of b, on the
// same fork.
func (db database) queueHolds(statements *pgx.Batch, id int64, b *batch) {
	statements.Queue(db.sql(`
		SELECT EXISTS (
			SELECT FROM {schema}.destinations WHERE id = $1::bigint AND next > $2::bigint AND (floor > $2::bigint OR coalesce((
				SELECT hash = $3::bytea FROM {schema}.checkpoints
				WHERE destination = $1::bigint AND height <= $2::bigint ORDER BY height DESC LIMIT 1), true)))`),
		id, b.Last, b.tip.Hash[:]).QueryRow(staleUnlessTrue)
}
