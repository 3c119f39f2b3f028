package undo_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/internal/undo"
)

const (
	benchBlocks   = 100
	rowsEachBlock = 100
)

// history returns a table of the given size whose last 100 blocks, from the returned height, can be pruned.
func history(t testing.TB, size int, journaled bool) (*site, undo.Set, uint64) {
	s := newSite(t, fmt.Sprintf(`CREATE TABLE a (id bigint PRIMARY KEY, height bigint, v numeric) WITH (autovacuum_enabled = off);
		INSERT INTO a SELECT i, i / %d, i FROM generate_series(0, %d) i; CREATE INDEX ON a (height); ANALYZE a`, rowsEachBlock, size-1))
	from := size / rowsEachBlock
	set := s.declared("1", "index", undo.Table{Name: "a", Journaled: true})
	write := `INSERT INTO a SELECT (%[1]d * %[2]d + i) * 7919::bigint %% (%[3]d * 11 / 10), %[1]d, 1 FROM generate_series(1, %[2]d) i
		ON CONFLICT (id) DO UPDATE SET v = a.v + 1`
	if !journaled {
		s.exec(`UPDATE {schema}.destinations SET floor = next`)
		set = s.declared("1", "index", appendOnly("a"))
		write = `INSERT INTO a SELECT %[1]d * %[2]d + i, %[1]d, %[3]d FROM generate_series(1, %[2]d) i`
	}
	for height := from; height < from+benchBlocks; height++ {
		s.write(set, uint64(height), fmt.Sprintf(write, height, rowsEachBlock, size))
	}
	return s, set, uint64(from)
}

// BenchmarkPrune undoes 100 blocks of 100 rows, in one table and in another ten times as large.
func BenchmarkPrune(b *testing.B) {
	for _, journaled := range []bool{false, true} {
		for _, size := range []int{200_000, 2_000_000} {
			b.Run(fmt.Sprintf("journaled=%t/rows=%d", journaled, size), func(b *testing.B) {
				s, set, from := history(b, size, journaled)
				for b.Loop() {
					tx, err := s.conn.Begin(s.ctx)
					require.NoError(b, err)
					require.NoError(b, set.Prune(s.ctx, tx, from))
					require.NoError(b, tx.Rollback(s.ctx))
				}
			})
		}
	}
}

// BenchmarkUpsert writes 20,000 rows with no triggers, with the journal off, and with it on.
func BenchmarkUpsert(b *testing.B) {
	const upsert = `INSERT INTO a SELECT i, 1 FROM generate_series(1, 20000) i ON CONFLICT (id) DO UPDATE SET v = a.v + 1`
	for _, mode := range []string{"undeclared", "off", "on"} {
		b.Run(mode, func(b *testing.B) {
			s := newSite(b, balances+upsert)
			set := s.set("1", "index")
			if mode != "undeclared" {
				set = s.declared("1", "index", journal("a")...)
			}
			if mode == "off" {
				set.Tables = nil
			}
			for b.Loop() {
				s.write(set, 1, upsert)
			}
		})
	}
}

// rowsRead returns how many rows of the table a the prune reads.
func (s *site) rowsRead(set undo.Set, from uint64) int {
	const read = `SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_all_tables WHERE relid = 'a'::regclass`
	var before, after int
	require.NoError(s.t, s.tx(func(tx pgx.Tx) error {
		require.NoError(s.t, tx.QueryRow(s.ctx, read).Scan(&before))
		require.NoError(s.t, set.Prune(s.ctx, tx, from))
		return tx.QueryRow(s.ctx, read).Scan(&after)
	}))
	return after - before
}

func TestPruneReadsOnlyItsRows(t *testing.T) {
	t.Parallel()
	for _, journaled := range []bool{false, true} {
		s, set, from := history(t, 50_000, journaled)
		read := s.rowsRead(set, from+benchBlocks-10)
		require.GreaterOrEqual(t, read, 10*rowsEachBlock)
		require.Less(t, read, 50*rowsEachBlock)
	}
}

// Without statistics, an index on a part of the key looks as good to the planner as the key's own.
func TestPruneReadsOnlyItsRowsWithStaleStatistics(t *testing.T) {
	t.Parallel()
	for name, early := range map[string]string{
		"none": "", "empty": "VACUUM ANALYZE a", "one row": "INSERT INTO a VALUES ('', '', '', 0); ANALYZE a",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, `CREATE TABLE a (chain text, token text, holder text, v int, PRIMARY KEY (holder, chain, token))
				WITH (autovacuum_enabled = off); CREATE INDEX ON a (chain, token, v)`)
			s.exec(early)
			s.exec(`INSERT INTO a SELECT '1', 't', md5(i::text), i FROM generate_series(1, 5000) i`)
			set := s.declared("1", "index", journal("a")...)
			s.write(set, 1, `UPDATE a SET v = -v WHERE v <= 100; DELETE FROM a WHERE v > 4900; UPDATE a SET token = 'u' WHERE v < -50`)
			require.Less(t, s.rowsRead(set, 1), 1500)
		})
	}
}
