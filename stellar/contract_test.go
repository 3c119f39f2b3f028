package stellar_test

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
	"github.com/chainsink/chainsink/stellar"
	st "github.com/chainsink/chainsink/stellar/stellartest"
)

func TestSourceContract(t *testing.T) {
	t.Parallel()
	chain := grow(new(st.Chain), 3)
	source, _ := serve(t, chain, st.Config{})
	chainsinktest.CheckSource(t, chainsinktest.SourceTest[stellar.Filter, *stellar.Ledger]{
		Source:  source,
		Filters: []stellar.Filter{{}},
		Mine: func(random *rand.Rand) (contracts []string) {
			var actions []st.Action
			for range random.IntN(3) {
				contract := st.Contract(strconv.Itoa(random.Int()))
				actions, contracts = append(actions, st.Emit(contract, st.Uint32(1), st.Symbol("ping"))), append(contracts, contract)
			}
			chain.CloseLedger(actions...)
			return contracts
		},
		Items: func(block chainsink.Block[*stellar.Ledger]) (contracts []string) {
			events, err := block.Data.Events(stellar.Filter{})
			require.NoError(t, err)
			for _, event := range events {
				contracts = append(contracts, event.Contract)
			}
			return contracts
		},
	})
}
