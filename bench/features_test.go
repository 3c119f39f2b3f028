package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	actAsHost()
	os.Exit(m.Run())
}

func TestEveryFeatureRunsAndIsChecked(t *testing.T) {
	t.Parallel()
	opts, err := parse("-features", "all", "-scale", "0.001")
	require.NoError(t, err)
	require.Empty(t, opts.workloads)
	server, err := startPostgres(t.Context())
	require.NoError(t, err)
	defer server.Close()

	for _, f := range opts.features {
		run, err := f.measure(t.Context(), server, opts, 1)
		require.NoError(t, err, f.name)
		assert.Positive(t, run.Events, f.name)
		assert.Positive(t, run.Seconds, f.name)
		assert.Positive(t, run.PostgresSeconds, f.name)
	}

	spoiled := features[0]
	spoiled.play = func(ctx context.Context, s *scene) error {
		return inTurn(ctx, func(ctx context.Context) error { return features[0].play(ctx, s) },
			s.exec("UPDATE items SET amount = amount + 1 WHERE height = 1 AND position = 0"), s.check)
	}
	_, err = spoiled.measure(t.Context(), server, opts, 1)
	assert.ErrorContains(t, err, "are not the 200 of the chain")
}

func TestFeatureTableShowsGrowthAndFloors(t *testing.T) {
	t.Parallel()
	opts, err := parse("-features", "pgx,timers")
	require.NoError(t, err)
	report := report{options: opts, Features: []featureRun{
		{"pgx", 1, 100_000, usage{1, 5e6, 40}, 0.5, 0.1, ""},
		{"pgx", growth, 1_000_000, usage{15, 5e7, 50}, 3, 5, ""},
		{Feature: "timers", Times: 1, Error: "wrong rows"},
	}}
	var table strings.Builder
	assert.EqualError(t, report.publish(&table), "timers failed at 1x")
	assert.Regexp(t, `pgx +100000 +1.00 s +10.0 +5.0 +1.0 +2.0x +50 +40`, table.String())
	assert.Regexp(t, `pgx +1000000 +15.00 s +15.0 +1.50x +3.0 +5.0 +3.0x +50 +50`, table.String())

	_, err = parse("-features", "pgx,clocks")
	assert.ErrorContains(t, err, `no feature is called "clocks"`)
}
