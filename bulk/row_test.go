package bulk

import (
	"io"
	"math/big"
	"testing"
	"time"

	"github.com/holiman/uint256"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func discardingRow(kinds ...kind) *Row {
	columns := make([]column, len(kinds))
	for i, kind := range kinds {
		columns[i].sqlType = sqlType{kind: kind, element: &sqlType{kind: kindNumeric}}
	}
	return newRow(io.Discard, columns, nil)
}

func TestNoAllocationPerValue(t *testing.T) {
	w := discardingRow(kindOther, kindBool, kindInt2, kindInt8, kindFloat8, kindBytes, kindText, kindText, kindJSONB, kindTime, kindArray)
	huge := new(big.Int).Lsh(big.NewInt(-3), 400)
	// One run spans many flushes, so that one allocation in any of them counts.
	allocations := testing.AllocsPerRun(1, func() {
		for i := range 5000 {
			hash, amount := [32]byte{byte(i)}, uint256.Int{1, 2, 3, 1 << 63}
			w.Null()
			w.Bool(true)
			w.Int64(-int64(i))
			w.Uint64(uint64(i))
			w.Float64(1)
			w.Bytes(hash[:])
			w.Text("é")
			w.LossyText("é")
			w.JSON([]byte("{}"))
			w.Time(time.Unix(int64(i), 0))
			w.Array(4)
			w.Uint64(uint64(i))
			w.Uint256(&amount)
			w.Int256(&amount)
			w.BigInt(huge)
			_ = w.End()
		}
	})
	require.NoError(t, w.finish())
	assert.Zero(t, allocations)
}

func BenchmarkEncodeTransfer(b *testing.B) {
	w := discardingRow(kindInt8, kindInt8, kindTime, kindBytes, kindBytes, kindBytes, kindBytes, kindNumeric)
	hash, address, amount, now := [32]byte{}, [20]byte{}, uint256.Int{1, 2, 1 << 55}, time.Now()
	b.ReportAllocs()
	for b.Loop() {
		w.Uint64(20_000_000)
		w.Uint64(17)
		w.Time(now)
		w.Bytes(hash[:])
		w.Bytes(address[:])
		w.Bytes(address[:])
		w.Bytes(address[:])
		w.Uint256(&amount)
		_ = w.End()
	}
	require.NoError(b, w.finish())
}
