package main

import (
	"context"
	"flag"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parse(args ...string) (options, error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return parseFlags(flags, args)
}

func TestOnlyARunWithEveryRowRightCounts(t *testing.T) {
	t.Parallel()
	opts, err := parse("-scale", "0.001", "-workloads", "dense")
	require.NoError(t, err)
	indexer, err := build(t.Context(), t.TempDir(), ceilingName, "bench/bareloop")
	require.NoError(t, err)
	server, err := startPostgres(t.Context())
	require.NoError(t, err)
	defer server.Close()
	trial, release, err := opts.workloads[0].prepare(opts)
	require.NoError(t, err)
	defer release()

	measureAfter := func(sql string) (m measurement, err error) {
		err = server.withDatabase(t.Context(), func(db *database) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := db.Exec(ctx, sql)
			require.NoError(t, err)
			m, err = trial(ctx, &run{contender: indexer, workload: "dense", db: db})
			return err
		})
		return m, err
	}
	// onCreate changes the indexer's table as soon as it is made.
	onCreate := func(change string) string {
		return `CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.amount = NEW.amount + 1; RETURN NEW; END';
			CREATE FUNCTION change() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN ` + change + `; END';
			CREATE EVENT TRIGGER change ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION change()`
	}

	start := time.Now()
	m, err := measureAfter("SELECT")
	require.NoError(t, err)
	assert.Equal(t, 1000, m.Events)
	assert.Equal(t, 1, m.Calls)
	assert.Positive(t, m.Seconds)
	assert.Less(t, m.Seconds, time.Since(start).Seconds())

	_, err = measureAfter(onCreate(`CREATE TRIGGER spoil BEFORE INSERT ON erc20_transfers FOR EACH ROW
		WHEN (NEW.block_number = 7 AND NEW.log_index = 42) EXECUTE FUNCTION spoil()`))
	assert.ErrorContains(t, err, "wrong transfer: have {block 7, log 42,")

	_, err = measureAfter(onCreate("ALTER TABLE erc20_transfers SET UNLOGGED"))
	assert.ErrorContains(t, err, "unlogged")
}

func TestPeerFlags(t *testing.T) {
	t.Parallel()
	opts, err := parse("-peer", "shovel=run it", "-peer", "next:envio@dense,memory-10x=run",
		"-env", "shovel=A=1 B=2", "-env", "shovel@sparse=B=3")
	require.NoError(t, err)
	entered := map[string][]string{}
	for _, peer := range opts.peers {
		for _, w := range workloads {
			if peer.enters(w) {
				entered[peer.name] = append(entered[peer.name], w.name)
			}
		}
	}
	assert.Equal(t, map[string][]string{
		"shovel": {"dense", "old-node", "hosted", "sparse", "head"},
		"next":   {"dense", "memory-10x"},
	}, entered)

	cmd := opts.peers[0].commandFor("sparse", "db", job{rpcURL: "node", last: 9})
	assert.Equal(t, []string{"run", "it"}, cmd.Args)
	assert.Subset(t, cmd.Environ(), []string{"A=1", "B=3", "RPC_URL=node", "DATABASE_URL=db", "END_BLOCK=9", "BALANCES="})
	assert.NotContains(t, cmd.Environ(), "B=2")

	for args, want := range map[string]string{
		"-peer other=run":              "the layout must be one of",
		"-peer shovel":                 "nothing follows",
		"-peer chainsink=run":          "is taken",
		"-env shovel=A=1":              "no earlier -peer",
		"-peer envio=run -env envio=A": "not KEY=VALUE",
		"-workloads dense,thick":       `no workload is called "thick"`,
		"-scale 0":                     "above zero",
	} {
		_, err := parse(strings.Fields(args)...)
		assert.ErrorContains(t, err, want)
	}
}

func TestTableShowsMediansAndRatios(t *testing.T) {
	t.Parallel()
	opts, err := parse("-workloads", "dense,hosted,memory-10x", "-peer", "shovel=run")
	require.NoError(t, err)
	took := func(seconds, mib float64) measurement {
		return measurement{Events: 100, Seconds: seconds, PeakMiB: mib}
	}
	report := report{options: opts, Results: []result{
		{"dense", subjectName, took(1, 40), ""},
		{"dense", subjectName, took(9, 40), ""},
		{"dense", subjectName, took(2, 40), ""},
		{"dense", "shovel", took(5, 90), ""},
		{"hosted", "shovel", took(5, 90), ""},
		{"hosted", "shovel", measurement{}, "wrong transfer"},
		{"memory-10x", subjectName, took(20, 50), ""},
	}}
	var table strings.Builder
	assert.EqualError(t, report.publish(&table), "shovel failed on hosted")
	assert.Regexp(t, `dense +chainsink +2.00 s +50 events/s`, table.String())
	assert.Regexp(t, `dense +shovel .* 2.50x chainsink's time`, table.String())
	assert.Regexp(t, `hosted +shovel +failed`, table.String())
	assert.Contains(t, table.String(), "1.25x the memory of dense")
}
