package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/chainsink/chainsink/stellar"
	st "github.com/chainsink/chainsink/stellar/stellartest"
)

// A world is a random chain, and a record of what its tokens really did.
type world struct {
	chain  st.Chain
	random *rand.Rand
	head   uint64

	modules   []module
	contracts []string
	runs      map[string]module
	truth     []deed
}

type module struct {
	wasm  []byte
	token bool
}

type deed struct {
	ledger                uint64
	token, kind, from, to string
	amount                int64
	until                 uint64
}

func newWorld(seed uint64) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), runs: map[string]module{}, head: 1}
	for i := range 3 {
		w.chain.Seed(w.upload(i != 0))
	}
	for range 4 {
		w.chain.Seed(w.create())
	}
	return w
}

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

func (w *world) upload(token bool) st.Action {
	functions := append([]stellar.Function{{Name: fmt.Sprint("v", len(w.modules))}, increment}, tokenFunctions...)
	if !token {
		functions = functions[:len(functions)-1]
	}
	w.modules = append(w.modules, module{st.WASM(st.Spec(functions...)), token})
	return st.Upload(w.modules[len(w.modules)-1].wasm)
}

func (w *world) create() st.Action {
	contract := st.Contract(fmt.Sprint(len(w.contracts)))
	w.contracts, w.runs[contract] = append(w.contracts, contract), pick(w, w.modules)
	// Its constructor publishes an event too.
	return st.Together(st.Deploy(contract, w.runs[contract].wasm), w.event(contract, true))
}

func (w *world) event(contract string, counts bool) st.Action {
	d := deed{w.head + 1, contract, pick(w, tokenEvents), pick(w, demoHolders), pick(w, demoHolders), w.random.Int64N(4), 0}
	data, parties := st.Int128(d.amount), []string{d.from, d.to}
	switch d.kind {
	case "mint":
		d.from, parties = "", parties[1:]
	case "burn", "clawback":
		d.to, parties = "", parties[:1]
	case "approve":
		d.until = d.ledger - 1 + w.random.Uint64N(pick(w, []uint64{3, 40, 1000}))
		data = st.Vec(data, st.Uint32(uint32(d.until)))
	}
	topics := []xdr.ScVal{st.Symbol(d.kind)}
	for _, party := range parties {
		topics = append(topics, st.Address(party))
	}
	if counts && w.runs[contract].token && w.head > 1 {
		w.truth = append(w.truth, d)
	}
	return st.Emit(contract, data, topics...)
}

func (w *world) action() st.Action {
	contract := pick(w, w.contracts)
	switch n := w.random.IntN(100); {
	case n < 2:
		return w.upload(n == 0)
	case n < 4:
		return w.create()
	case n < 10:
		last := w.event(contract, true)
		w.runs[contract] = pick(w, w.modules)
		return st.Together(last, st.Deploy(contract, w.runs[contract].wasm))
	case n < 15:
		return st.Failed(st.Together(w.event(contract, false), st.Deploy(contract, pick(w, w.modules).wasm)))
	case n < 20:
		id, _ := xdr.MustNewNativeAsset().ContractID(st.Passphrase)
		lumens := strkey.MustEncode(strkey.VersionByteContract, id[:])
		return st.Emit(lumens, st.Int128(1), st.Symbol("mint"), st.Address(demoHolders[0]), st.String("native"))
	case n < 25:
		return st.Emit(contract, st.Uint32(uint32(w.head)), st.Symbol("COUNTER"))
	}
	return w.event(contract, true)
}

func (w *world) growTo(head uint64) {
	for w.head < head {
		var actions []st.Action
		for range w.random.IntN(3) {
			if w.head > 1 {
				actions = append(actions, w.action())
			}
		}
		w.head = uint64(w.chain.CloseLedger(actions...))
	}
}

// expected returns the token tables that these starts must give.
func (w *world) expected(historyStart, stateStart uint64) (history, balances, allowances []string) {
	net, changed, approved := map[string]int64{}, map[string]uint64{}, map[string]deed{}
	for _, d := range w.truth {
		if d.ledger >= historyStart {
			history = append(history, fmt.Sprintf("%d %s %s %s>%s %d", d.ledger, d.token, d.kind, d.from, d.to, d.amount))
		}
		if d.ledger < stateStart {
			continue
		} else if d.kind == "approve" {
			approved[d.token+" "+d.from+" "+d.to] = d
			continue
		}
		for i, holder := range []string{d.from, d.to} {
			if key := d.token + " " + holder; holder != "" {
				net[key], changed[key] = net[key]+d.amount*int64(2*i-1), d.ledger
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(net)) {
		if net[key] != 0 {
			balances = append(balances, fmt.Sprint(key, " ", net[key], changed[key]))
		}
	}
	for key, d := range approved {
		if d.amount > 0 && d.until >= w.head {
			allowances = append(allowances, fmt.Sprint(key, " ", d.amount, d.until, d.ledger))
		}
	}
	return history, balances, allowances
}
