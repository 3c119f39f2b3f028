package chainsink_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestResetKeepsTheApplicationsOwnEntries(t *testing.T) {
	f := newFixture(t)
	f.grow(3)
	require.NoError(t, f.converge(f.ledger()))
	f.exec(`INSERT INTO ledger VALUES (NULL, 'debit', -5)`)
	require.NoError(t, f.chain(f.ledger()).Reset(f.ctx(), "ledger"))
	assert.Equal(t, []string{"(,debit,-5)"}, f.rows("ledger"))
}
