package eventtable_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/eventtable"
	"github.com/chainsink/chainsink/internal/pgtest"
	"github.com/chainsink/chainsink/internal/shareddata"
)

// TestEthersVectors stores each of ethers.js's events, and reads it back.
func TestEthersVectors(t *testing.T) {
	t.Parallel()
	var vectors []struct {
		Name, Interface  string
		Data             hexutil.Bytes
		Topics           []common.Hash
		Types            []string
		Hashed           []bool
		NormalizedValues []any
	}
	require.NoError(t, json.Unmarshal(shareddata.Read(t, "abi/event-vectors.json.gz"), &vectors))
	require.Len(t, vectors, 1008)

	db := pgtest.New(t)
	for _, vector := range vectors {
		contract, err := evm.ParseABI([]byte(vector.Interface))
		require.NoError(t, err, vector.Name)
		log := &evm.Log{Address: token, Topics: vector.Topics, Data: vector.Data}
		filter := evm.EventFilter{ABI: contract, Event: "testEvent", Addresses: []string{token.Hex()}}
		decoder, err := evm.NewEventDecoder[struct{}](filter)
		require.NoError(t, err, vector.Name)
		require.True(t, decoder.Matches(log), vector.Name)
		table, err := eventtable.New(eventtable.Config{EventFilter: filter})
		require.NoError(t, err, vector.Name)

		tx, err := db.Pool.Begin(t.Context())
		require.NoError(t, err)
		// A temporary table with no key makes few files, which is most of this test's time.
		sql, _, _ := strings.Cut(strings.Replace(table.SQL(), "CREATE", "CREATE TEMP", 1), ",\n\tPRIMARY KEY")
		_, err = tx.Exec(t.Context(), sql+")")
		if err == nil {
			err = table.Index().Destination.Insert(t.Context(), tx, chainsink.Batch[*evm.Log]{Rows: []*evm.Log{log}})
		}
		var stored string
		if err == nil {
			err = tx.QueryRow(t.Context(), "SELECT to_jsonb(t)::text FROM test_event t").Scan(&stored)
		}
		require.NoError(t, tx.Rollback(t.Context()))
		require.NoError(t, err, vector.Name)

		var row map[string]any
		parser := json.NewDecoder(strings.NewReader(stored))
		parser.UseNumber()
		require.NoError(t, parser.Decode(&row))
		for i, want := range vector.NormalizedValues {
			abiType := vector.Types[i]
			if vector.Hashed[i] {
				abiType = "bytes32"
			}
			require.Equal(t, normal(t, abiType, want), normal(t, abiType, row[fmt.Sprint("p", i)]), "%s: p%d", vector.Name, i)
		}
	}
}

// normal writes numbers in decimal and bytes in small hex digits.
func normal(t *testing.T, abiType string, value any) any {
	if list, ok := value.([]any); ok {
		elements := make([]any, len(list))
		for i, element := range list {
			elements[i] = normal(t, abiType, element)
		}
		return elements
	}
	switch text := fmt.Sprint(value); {
	case strings.Contains(abiType, "int"):
		n, ok := new(big.Int).SetString(text, 0)
		require.True(t, ok, text)
		return n.String()
	case strings.HasPrefix(abiType, "bytes"), strings.HasPrefix(abiType, "address"):
		return strings.ToLower(text[2:])
	}
	return value
}
