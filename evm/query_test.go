package evm

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func addresses(values ...byte) (list []common.Address) {
	for _, value := range values {
		list = append(list, common.Address{19: value})
	}
	return list
}

func topics(positions ...[]byte) [][]common.Hash {
	lists := make([][]common.Hash, len(positions))
	for i, values := range positions {
		for _, value := range values {
			lists[i] = append(lists[i], common.Hash{31: value})
		}
	}
	return lists
}

// Cursors store this text, so a change to it would make hosts reindex.
func TestFilterJSONIsCanonical(t *testing.T) {
	t.Parallel()
	const want = `{"logs":[{"addresses":["0x0000000000000000000000000000000000000001","0x0000000000000000000000000000000000000002"]},` +
		`{"topics":[null,["0x0000000000000000000000000000000000000000000000000000000000000007"]]}]}`
	for _, filter := range []Filter{
		{Logs: []LogFilter{{Addresses: addresses(1, 2)}, {Topics: topics(nil, []byte{7})}}},
		{Logs: []LogFilter{
			{Addresses: []common.Address{}, Topics: append([][]common.Hash{{}}, topics([]byte{7, 7}, nil)...)},
			{Addresses: addresses(2, 1, 2)}, {Addresses: addresses(2, 1), Topics: topics(nil)},
		}},
	} {
		text, err := json.Marshal(filter)
		require.NoError(t, err)
		assert.Equal(t, want, string(text))
	}
}

func TestInvalidFeeds(t *testing.T) {
	t.Parallel()
	decode := func(*Log) (int, bool, error) { return 0, true, nil }
	assert.ErrorContains(t, Logs(LogFilter{Topics: make([][]common.Hash, 5)}, decode).Err, "at most 4 topics")
	assert.ErrorContains(t, LogsOf(Filter{}, decode).Err, "filter is required")
	assert.ErrorContains(t, Logs[int](LogFilter{}, nil).Err, "decode function is required")
}

func TestPlanQueries(t *testing.T) {
	t.Parallel()
	a, b := topics([]byte{1}), topics([]byte{2})
	for name, tc := range map[string]struct{ filters, want []LogFilter }{
		"same events":    {[]LogFilter{{addresses(1), a}, {addresses(2), a}}, []LogFilter{{addresses(1, 2), a}}},
		"same contracts": {[]LogFilter{{addresses(1), a}, {addresses(1), b}}, []LogFilter{{addresses(1), topics([]byte{1, 2})}}},
		"covered":        {[]LogFilter{{addresses(1), a}, {addresses(1, 2), nil}}, []LogFilter{{addresses(1, 2), nil}}},
		"not everything": {[]LogFilter{{addresses(1), nil}, {nil, a}}, []LogFilter{{addresses(1), nil}, {nil, a}}},
		"no product":     {[]LogFilter{{addresses(1), a}, {addresses(2), b}}, []LogFilter{{addresses(1), a}, {addresses(2), b}}},
	} {
		assert.ElementsMatch(t, tc.want, planQueries([]Filter{{Logs: tc.filters}}), name)
	}
	var many []Filter
	for i := range byte(50) {
		many = append(many, Filter{Logs: []LogFilter{{addresses(i), topics([]byte{i})}}})
	}
	assert.Len(t, planQueries(many), 1)
}

func TestQueriesMatchWhatTheFiltersDo(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	values := func(n int) (list []byte) {
		for range n {
			list = append(list, byte(random.IntN(5)))
		}
		return list
	}
	for range 1000 {
		filters := make([]LogFilter, 1+random.IntN(16))
		for i := range filters {
			positions := [][]byte{values(random.IntN(3)), values(random.IntN(3)), values(random.IntN(2))}
			filters[i] = LogFilter{addresses(values(min(random.IntN(8), 2))...), topics(positions[:1+random.IntN(5)/2]...)}.canonical()
		}
		queries := splitQueries(planQueries([]Filter{{Logs: filters}}), 1+random.IntN(3))
		for range 30 {
			log := &Log{Address: addresses(values(1)...)[0], Topics: slices.Concat(topics(values(random.IntN(4)))...)}
			if want := matchesAny(filters, log); want != matchesAny(queries, log) && (want || len(filters) <= fewQueries) {
				require.Failf(t, "the queries differ", "filters %v, queries %v, log %v", filters, queries, log)
			}
		}
	}
}
