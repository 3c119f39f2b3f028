package evm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/internal/devchain"
	"github.com/chainsink/chainsink/internal/pgtest"
)

const (
	erc20Signature  = "Transfer(address indexed from, address indexed to, uint256 value)"
	erc721Signature = "Transfer(address indexed from, address indexed to, uint256 indexed value)"
)

type typedTransfer struct {
	*evm.Log
	From, To common.Address
	Value    uint256.Int
}

func keccak(text string) common.Hash { return crypto.Keccak256Hash([]byte(text)) }

func abiWords(values ...int64) (data []byte) {
	for _, v := range values {
		word := uint256.MustFromBig(big.NewInt(v)).Bytes32()
		data = append(data, word[:]...)
	}
	return data
}

// mixedTransfers has ERC-20 transfers of 1 and 2, an ERC-721 one of 7, and three that are neither.
func mixedTransfers() []evmtest.Log {
	log := func(amount int64, spoil func(*evmtest.Log)) evmtest.Log {
		log := evmtest.Transfer(common.Address{1}, common.Address{0xa}, common.Address{0xb}, big.NewInt(amount))
		spoil(&log)
		return log
	}
	return []evmtest.Log{
		log(1, func(*evmtest.Log) {}),
		log(7, func(l *evmtest.Log) { l.Topics, l.Data = append(l.Topics, common.Hash(l.Data)), nil }),
		log(9, func(l *evmtest.Log) { l.Data = l.Data[1:] }),
		log(9, func(l *evmtest.Log) { l.Data = append(l.Data, 0) }),
		log(9, func(l *evmtest.Log) { l.Topics[2][0] = 1 }),
		log(2, func(*evmtest.Log) {}),
	}
}

// noted is a table of lines, in the order that they were written.
type noted struct{ db *pgtest.DB }

func newNoted(t *testing.T) noted {
	db := pgtest.New(t)
	_, err := db.Pool.Exec(t.Context(), "CREATE TABLE noted (id serial, block bigint, line text)")
	require.NoError(t, err)
	return noted{db}
}

func note(ctx context.Context, tx pgx.Tx, log *evm.Log, parts ...any) error {
	_, err := tx.Exec(ctx, "INSERT INTO noted (block, line) VALUES ($1, $2)", log.BlockNumber, fmt.Sprint(parts...))
	return err
}

func convergeNoted[R any](t *testing.T, n noted, source *evm.Source, feed chainsink.Feed[R], destination chainsink.Destination[R]) ([]string, error) {
	config := chainsink.Config{Name: "1", DB: n.db.Pool, Schema: n.db.Schema, Logger: slog.New(slog.DiscardHandler)}
	err := chainsink.Converge(t.Context(), chainsink.NewChain(config, source, chainsink.Index[R]{
		Name: "noted", Feed: feed, Destination: destination, Undo: chainsink.Rows{Table: "noted", Height: "block"},
	}))
	return pgtest.Column(t, n.db.Pool, "SELECT line FROM noted ORDER BY id"), err
}

func TestEventsSkipAndCountOtherLayouts(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	chain.Mine(mixedTransfers()...)
	_, source := serve(t, chain, evmtest.Config{})
	n := newNoted(t)
	insert := chainsink.InsertFunc[typedTransfer](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[typedTransfer]) (err error) {
		for _, row := range batch.Rows {
			err = errors.Join(err, note(ctx, tx, row.Log, row.Index, row.From[0], row.To[0], &row.Value))
		}
		return err
	})

	var reasons []string
	feed := evm.EventsOf[typedTransfer](evm.EventFilter{Event: erc20Signature, OnMismatch: func(m evm.Mismatch) {
		reasons = append(reasons, fmt.Sprintf("%d %d %.24s", len(reasons)+1, m.Log.Index, m.Err))
	}})
	lines, err := convergeNoted(t, n, source, feed, insert)
	require.NoError(t, err)
	assert.Equal(t, []string{"0 10 11 1", "5 10 11 2"}, lines)
	assert.Equal(t, []string{"1 1 it has 4 topics, not 3", "2 2 it has 31 bytes of data,", "3 3 it has 33 bytes of data,", "4 4 to: 0x010000000000000000"}, reasons)

	_, err = convergeNoted(t, n, source, evm.Events[typedTransfer](strings.ReplaceAll(erc20Signature, "value", "_value")), insert)
	assert.NoError(t, err, "names are not part of the identity")
	_, err = convergeNoted(t, n, source, evm.Events[typedTransfer](erc721Signature), insert)
	assert.ErrorAs(t, err, new(*chainsink.MismatchError))
	_, err = convergeNoted(t, n, source, evm.Events[typedTransfer]("Transfer(address from, address to, uint256 amount)"), insert)
	assert.ErrorAs(t, err, new(*chainsink.ConfigError))
	assert.ErrorContains(t, err, "field Value")
}

func TestTypedEventsReachTheirTransaction(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	chain.Mine(mixedTransfers()[0])
	_, source := serve(t, chain, evmtest.Config{})
	handle := func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, e *typedTransfer) error {
		return note(ctx, tx, e.Log, e.Transaction().Gas)
	}
	with := evm.Parts{Transaction: true}

	router := evm.Router{With: with, Handlers: []evm.Handler{evm.On(erc20Signature, handle)}}
	lines, err := convergeNoted(t, newNoted(t), source, router.Feed(), evm.Dispatch())
	require.NoError(t, err)
	assert.Equal(t, []string{"100000"}, lines)

	lines, err = convergeNoted(t, newNoted(t), source, evm.EventsOf[typedTransfer](evm.EventFilter{Event: erc20Signature, With: with}),
		chainsink.InsertFunc[typedTransfer](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[typedTransfer]) error {
			return handle(ctx, tx, batch.Scope, &batch.Rows[0])
		}))
	require.NoError(t, err)
	assert.Equal(t, []string{"100000"}, lines)
}

func TestEachFeedCountsItsMismatchesOnce(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	for range 30 {
		chain.Mine(mixedTransfers()...)
	}
	_, source := serve(t, chain, evmtest.Config{})
	decoder, err := evm.NewEventDecoder[typedTransfer](evm.EventFilter{Event: erc20Signature})
	require.NoError(t, err)
	filter, err := decoder.Filter()
	require.NoError(t, err)
	ignore := func(context.Context, pgx.Tx, chainsink.Scope, *struct{}) error { return nil }
	discard := chainsink.InsertFunc[typedTransfer](func(context.Context, pgx.Tx, chainsink.Batch[typedTransfer]) error { return nil })
	token := []common.Address{{1}}

	var out bytes.Buffer
	var mu sync.Mutex
	skipped, db := map[string]int{}, pgtest.New(t)
	config := chainsink.Config{Name: "1", DB: db.Pool, Schema: db.Schema, MaxBatchBlocks: 1, Logger: slog.New(slog.NewTextHandler(&out, nil))}
	config.OnEvent = func(event chainsink.Event) {
		mu.Lock()
		defer mu.Unlock()
		if e, ok := event.(chainsink.Inserted); ok {
			for name, count := range e.Skipped {
				skipped[name] += count
			}
		}
	}
	typed := func(name string, feed chainsink.Feed[typedTransfer]) chainsink.Registration {
		return chainsink.Index[typedTransfer]{Name: name, Feed: feed, Destination: discard, Confirmations: 1}
	}
	routed := func(name string, handlers ...evm.Handler) chainsink.Registration {
		return chainsink.Index[evm.Routed]{Name: name, Feed: evm.Router{Handlers: handlers}.Feed(), Destination: evm.Dispatch(), Confirmations: 1}
	}
	chain.Mine()
	require.NoError(t, chainsink.Converge(t.Context(), chainsink.NewChain(config, source,
		typed("events", evm.Events[typedTransfer](erc20Signature)),
		typed("children", evm.Factories(evm.Contracts[typedTransfer]{Kind: "token", Addresses: token, Filter: filter, Decode: decoder.Decode})),
		typed("creations", evm.Factories(
			evm.Contracts[typedTransfer]{Kind: "token", Addresses: token, Creates: []evm.Creation{
				{Kind: "holder", Event: evm.EventFilter{Event: erc20Signature}, Arguments: []string{"to"}},
			}},
			evm.Contracts[typedTransfer]{Kind: "holder", Filter: filter, Decode: decoder.Decode})),
		typed("joined", evm.LogsOf(evm.Filter{Logs: []evm.LogFilter{{Addresses: []common.Address{{9}}}}}.Or(filter), decoder.Decode)),
		routed("both", evm.On(erc20Signature, ignore), evm.On(erc721Signature, ignore)),
		routed("elsewhere", evm.On(erc20Signature, ignore), evm.On(erc721Signature, ignore).At(common.Address{2}.Hex())),
	)))
	assert.Equal(t, map[string]int{"events": 120, "children": 120, "creations": 120, "joined": 120, "both": 90, "elsewhere": 120}, skipped)
	warnings := regexp.MustCompile(`destination=events count=(\d+) .*4 topics`).FindAllStringSubmatch(out.String(), -1)
	require.Len(t, warnings, 3, out.String())
	assert.Equal(t, []string{"4", "12", "100"}, []string{warnings[0][1], warnings[1][1], warnings[2][1]})
}

func TestACreationLoadsWhatItsEventAsksFor(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	chain.Mine(mixedTransfers()[0], evmtest.Log{Address: common.Address{7}})
	_, source := serve(t, chain, evmtest.Config{})
	feed := evm.Factories(
		evm.Contracts[*evm.Log]{Kind: "factory", Addresses: []common.Address{{1}}, Creates: []evm.Creation{{
			Kind: "child", Event: evm.EventFilter{Event: erc20Signature, With: evm.Parts{Transaction: true}},
			Find: func(log *evm.Log) []common.Address {
				if log.Transaction() == nil {
					return nil
				}
				return []common.Address{{7}}
			},
		}}},
		evm.Contracts[*evm.Log]{Kind: "child", Filter: evm.Filter{Logs: []evm.LogFilter{{}}}, Decode: func(log *evm.Log) (*evm.Log, bool, error) {
			return log, true, nil
		}})
	lines, err := convergeNoted(t, newNoted(t), source, feed, chainsink.InsertFunc[*evm.Log](func(ctx context.Context, tx pgx.Tx, batch chainsink.Batch[*evm.Log]) error {
		return note(ctx, tx, batch.Rows[0], batch.Rows[0].Address[0])
	}))
	require.NoError(t, err)
	assert.Equal(t, []string{"7"}, lines)
}

func TestStructsThatDoNotFit(t *testing.T) {
	t.Parallel()
	const e = "E(uint64 n, int8 i, string indexed s, (bool ok, bytes2 b)[2] list, uint8 _x, uint8 x_)"
	where := func(argument string, values ...string) error {
		return evm.EventsOf[struct{}](evm.EventFilter{Event: e, Where: map[string][]string{argument: values}}).Err
	}
	type hidden struct{ n uint64 }
	for want, err := range map[string]error{
		`field M: "M" is none of the arguments (n, i, s,`:        evm.Events[struct{ M uint64 }](e).Err,
		`field N, argument "n": int64 cannot hold every uint64`:  evm.Events[struct{ N int64 }](e).Err,
		"uint32 cannot hold every uint64: use uint64":            evm.Events[struct{ N uint32 }](e).Err,
		"uint256.Int cannot hold every int8":                     evm.Events[struct{ I *uint256.Int }](e).Err,
		"a log has only the hash":                                evm.Events[struct{ S string }](e).Err,
		`field List, argument "list": field B, argument "b": [3`: evm.Events[struct{ List []struct{ B [3]byte } }](e).Err,
		"[3]struct {} cannot hold":                               evm.Events[struct{ List [3]struct{} }](e).Err,
		`"X" could be "_x" (arg4) or "x_" (arg5)`:                evm.Events[struct{ X uint8 }](e).Err,
		"field n must be exported":                               evm.Events[hidden](e).Err,
		"int is not a struct":                                    evm.Events[int](e).Err,
		`"0x12" is no address`:                                   evm.Events[struct{}](e, "0x12").Err,
		`"" is no address`:                                       evm.Events[struct{}](e, "").Err,
		"needs an address":                                       evm.Events[struct{}](e + " anonymous").Err,
		`filter on "m"`:                                          where("m", "1"),
		"it has no values":                                       where("n"),
		`"128" is no int8`:                                       where("i", "128"),
		"only if it is indexed":                                  where("list", "1"),
		"no handlers":                                            evm.Router{}.Feed().Err,
		"has no function":                                        evm.Router{Handlers: []evm.Handler{evm.On[struct{}](e, nil)}}.Feed().Err,
	} {
		assert.ErrorContains(t, err, want)
	}
	_ = hidden{}.n
}

func unexpected(t *testing.T) func(evm.Mismatch) { return func(m evm.Mismatch) { t.Error(m) } }

func TestFieldsOfEachKind(t *testing.T) {
	t.Parallel()
	type point struct{ X, Y int32 }
	type event struct {
		evm.Log
		Name   common.Hash
		Amount *uint256.Int `abi:"_value"`
		Debt   big.Int
		Arg3   *point
		Rate   *big.Rat
		Own    string `abi:"-"`
	}
	decoder, err := evm.NewEventDecoder[event](evm.EventFilter{
		Event: "E(string indexed name, uint128 _value, int256 debt, (int24, int24), fixed168x2 rate, bool unused)",
		Where: map[string][]string{"name": {"bob", "eve"}, "debt": {"-5"}}, OnMismatch: unexpected(t),
	})
	require.NoError(t, err)
	topics := []common.Hash{keccak("E(string,uint128,int256,(int24,int24),fixed168x2,bool)"), keccak("bob")}
	log := &evm.Log{Topics: topics, Data: abiWords(4, -5, -1, 2, -150, 1), Index: 3}
	got, ok, err := decoder.Decode(log)
	require.NoError(t, err)
	require.True(t, ok)
	assert.Equal(t, event{*log, keccak("bob"), uint256.NewInt(4), *big.NewInt(-5), &point{-1, 2}, big.NewRat(-3, 2), ""}, got)

	assert.False(t, decoder.Matches(&evm.Log{Topics: topics, Data: abiWords(4, 5, -1, 2, -150, 1)}))
	assert.False(t, decoder.Matches(&evm.Log{Topics: []common.Hash{topics[0], keccak("al")}, Data: log.Data}))
}

func TestAnABIsOtherEventsAreNotMisread(t *testing.T) {
	t.Parallel()
	contract := parseABI(t, `["event A(bytes32 indexed key) anonymous", "event B()", "event `+erc20Signature+`", "event `+erc721Signature+`"]`)
	anonymous, err := evm.NewEventDecoder[struct{}](evm.EventFilter{ABI: contract, Event: "A", OnMismatch: unexpected(t)})
	require.NoError(t, err)
	assert.True(t, anonymous.Matches(&evm.Log{Topics: []common.Hash{{1}}}))
	assert.False(t, anonymous.Matches(&evm.Log{Topics: []common.Hash{keccak("B()")}}))
	assert.False(t, anonymous.Matches(&evm.Log{}))

	erc20, err := evm.NewEventDecoder[struct{}](evm.EventFilter{ABI: contract, Event: erc20Signature, OnMismatch: unexpected(t)})
	require.NoError(t, err)
	assert.False(t, erc20.Matches(&evm.Log{Topics: mixedTransfers()[1].Topics}))
}

func TestRouterKeepsChainOrderThroughAFork(t *testing.T) {
	t.Parallel()
	chain := evmtest.NewChain(evmtest.ChainConfig{})
	ping := func(from common.Address) evmtest.Log {
		return evmtest.Log{Address: from, Topics: []common.Hash{keccak("Ping()")}}
	}
	chain.Mine(slices.Insert(mixedTransfers(), 1, ping(common.Address{1}), ping(common.Address{2}))...)
	chain.Mine(mixedTransfers()...)
	_, source := serve(t, chain, evmtest.Config{})
	transfers := func(label string) func(context.Context, pgx.Tx, chainsink.Scope, *typedTransfer) error {
		return func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, e *typedTransfer) error {
			return note(ctx, tx, e.Log, label, &e.Value)
		}
	}
	router := evm.Router{
		Addresses: []string{common.Address{1}.Hex()},
		Handlers: []evm.Handler{
			evm.On(erc721Signature, transfers("nft ")),
			evm.On(erc20Signature, transfers("erc20 ")),
			evm.On(erc20Signature, transfers("also ")).Where("value", "2"),
			evm.On("Ping()", func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, e *struct{ *evm.Log }) error {
				return note(ctx, tx, e.Log, "ping ", e.Address[0])
			}).At(common.Address{2}.Hex()),
		},
		OnMismatch: func(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, m evm.Mismatch) error {
			return note(ctx, tx, m.Log, "odd ", m.Log.Index)
		},
	}
	n := newNoted(t)
	lines, err := convergeNoted(t, n, source, router.Feed(), evm.Dispatch())
	require.NoError(t, err)
	assert.Len(t, lines, 15)

	chain.Fork(1, nil, []evmtest.Log{ping(common.Address{2})})
	lines, err = convergeNoted(t, n, source, router.Feed(), evm.Dispatch())
	require.NoError(t, err)
	assert.Equal(t, []string{"erc20 1", "ping 2", "nft 7", "odd 4", "odd 5", "odd 6", "erc20 2", "also 2", "ping 2"}, lines)
}

func TestCalldataAndResults(t *testing.T) {
	t.Parallel()
	geth, err := abi.JSON(strings.NewReader(devchain.TokenABI))
	require.NoError(t, err)
	type payment struct {
		To    common.Address
		Value *big.Int
	}
	signature, err := parseABI(t, devchain.TokenABI).Function("transfer")
	require.NoError(t, err)
	input, err := evm.NewInputDecoder[payment](signature)
	require.NoError(t, err)
	output, err := evm.NewOutputDecoder[bool](signature)
	require.NoError(t, err)

	want := payment{common.Address{7}, big.NewInt(5)}
	calldata, err := geth.Pack("transfer", want.To, want.Value)
	require.NoError(t, err)
	packed, err := output.Pack(want.To, want.Value)
	require.NoError(t, err)
	assert.Equal(t, calldata, packed)
	got, err := input.Decode(append(packed, "a tag"...))
	require.NoError(t, err)
	assert.Equal(t, want, got)
	for _, wrong := range [][]byte{nil, calldata[:67], append([]byte{0}, calldata...)} {
		_, err = input.Decode(wrong)
		assert.ErrorContains(t, err, "does not fit transfer(address,uint256)")
	}

	ok, err := output.Decode(abiWords(1))
	require.NoError(t, err)
	assert.True(t, ok)
	_, err = output.Decode(nil)
	assert.ErrorContains(t, err, "cut off")
	_, err = evm.NewOutputDecoder[uint8]("totalSupply() returns (uint256)")
	assert.ErrorContains(t, err, "uint8 cannot hold every uint256")
}

// BenchmarkDecodeTransfer shows why logs are not read with go-ethereum's abi.
func BenchmarkDecodeTransfer(b *testing.B) {
	log := &evm.Log{Topics: mixedTransfers()[0].Topics, Data: abiWords(5)}
	b.Run("EventDecoder", func(b *testing.B) {
		decoder, err := evm.NewEventDecoder[typedTransfer](evm.EventFilter{Event: erc20Signature})
		require.NoError(b, err)
		for b.Loop() {
			if _, ok, _ := decoder.Decode(log); !ok {
				b.Fatal("no match")
			}
		}
	})
	b.Run("abi", func(b *testing.B) {
		geth, err := abi.JSON(strings.NewReader(devchain.TokenABI))
		require.NoError(b, err)
		for b.Loop() {
			var event struct {
				From, To common.Address
				Value    *big.Int
			}
			if err := errors.Join(geth.UnpackIntoInterface(&event, "Transfer", log.Data),
				abi.ParseTopics(&event, geth.Events["Transfer"].Inputs[:2], log.Topics[1:])); err != nil {
				b.Fatal(err)
			}
		}
	})
}
