package schedule

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestKeyTableForgetsOnlyFinishedKeys(t *testing.T) {
	t.Parallel()
	var keys keyTable[int]
	writer, reader := new(task), new(task)
	keys.order(writer, nil, []int{-1})
	keys.order(reader, []int{-2}, nil)
	for i := range 20_000 {
		passing := new(task)
		keys.order(passing, []int{-2, 2 * i}, []int{2*i + 1})
		passing.finished = true
		passing.release()
	}
	assert.Less(t, len(keys.users), 2000)

	last := new(task)
	keys.order(last, nil, []int{-1, -2, 0, 1})
	assert.Equal(t, 2, last.blockers)
}
