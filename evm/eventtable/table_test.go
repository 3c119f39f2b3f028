package eventtable_test

import (
	"fmt"
	"log/slog"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/holiman/uint256"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
	"github.com/chainsink/chainsink/evm"
	"github.com/chainsink/chainsink/evm/eventtable"
	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/evm/internal/codec"
	"github.com/chainsink/chainsink/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const erc20 = "Transfer(address indexed from, address indexed to, uint256 value)"

var token, alice, bob = common.Address{1}, common.Address{0xa}, common.Address{0xb}

type rig struct {
	*testing.T
	*evmtest.Chain
	db      *pgtest.DB
	source  *evm.Source
	name    string
	skipped atomic.Int64
}

func newRig(t *testing.T, node evmtest.Config) *rig {
	t.Parallel()
	r := &rig{T: t, Chain: evmtest.NewChain(evmtest.ChainConfig{}), db: pgtest.New(t), name: "1"}
	r.source = evm.NewSource(chainsink.RPC{URLs: []string{evmtest.Start(t, r.Chain, node).URL}})
	t.Cleanup(r.source.Close)
	return r
}

func of(event string) eventtable.Config {
	return eventtable.Config{EventFilter: evm.EventFilter{Event: event, Addresses: []string{token.Hex()}}}
}

func newTable(t *testing.T, config eventtable.Config) *eventtable.Table {
	t.Helper()
	table, err := eventtable.New(config)
	require.NoError(t, err)
	return table
}

func (r *rig) converge(indexes ...chainsink.Registration) error {
	config := chainsink.Config{Name: r.name, DB: r.db.Pool, Schema: r.db.Schema, Logger: slog.New(slog.DiscardHandler)}
	config.OnEvent = func(event chainsink.Event) {
		if e, ok := event.(chainsink.Inserted); ok {
			r.skipped.Add(int64(e.Skipped["transfer"]))
		}
	}
	return chainsink.Converge(r.Context(), chainsink.NewChain(config, r.source, indexes...))
}

func (r *rig) create(table *eventtable.Table) error {
	_, err := table.Create(r.Context(), r.db.Pool)
	return err
}

// index creates the tables and fills them.
func (r *rig) index(configs ...eventtable.Config) (tables []*eventtable.Table) {
	r.Helper()
	var indexes []chainsink.Registration
	for _, config := range configs {
		table := newTable(r.T, config)
		require.NoError(r, r.create(table))
		tables, indexes = append(tables, table), append(indexes, table.Index())
	}
	require.NoError(r, r.converge(indexes...))
	return tables
}

// rows returns the columns of each row in chain order, joined by spaces.
func (r *rig) rows(table, columns string) []string {
	r.Helper()
	return r.query("SELECT concat_ws(' ', " + columns + ") FROM " + table + " ORDER BY block_number, log_index, log_repeat")
}

func (r *rig) query(sql string) []string {
	r.Helper()
	return pgtest.Column(r, r.db.Pool, sql)
}

// emit returns a log of the event, with the given topics after its own.
func (r *rig) emit(signature string, data []byte, topics ...common.Hash) evmtest.Log {
	event, err := codec.ParseEvent(signature)
	require.NoError(r, err)
	if !event.Anonymous {
		topics = slices.Insert(topics, 0, event.ID)
	}
	return evmtest.Log{Address: token, Topics: topics, Data: data}
}

// pack encodes values with go-ethereum.
func (r *rig) pack(types string, values ...any) []byte {
	packer, err := evm.NewOutputDecoder[struct{}]("f(" + types + ")")
	require.NoError(r, err)
	calldata, err := packer.Pack(values...)
	require.NoError(r, err)
	return calldata[4:]
}

func words(values ...int64) (data []byte) {
	for _, v := range values {
		word := uint256.MustFromBig(big.NewInt(v)).Bytes32()
		data = append(data, word[:]...)
	}
	return data
}

func transfer(to common.Address, amount int64) evmtest.Log {
	return evmtest.Transfer(token, alice, to, big.NewInt(amount))
}

func TestOtherLayoutsAreCountedAndNeverMisread(t *testing.T) {
	r := newRig(t, evmtest.Config{})
	nft, cutOff := transfer(bob, 7), transfer(bob, 8)
	nft.Topics, nft.Data, cutOff.Data = append(nft.Topics, common.Hash(nft.Data)), nil, cutOff.Data[:20]
	block := r.Mine(transfer(bob, 1), nft, cutOff, transfer(bob, 2))
	r.index(of(erc20))
	assert.EqualValues(t, 2, r.skipped.Load())
	assert.Equal(t, []string{"0 1", "3 2"}, r.rows("transfer", "log_index, value"))
	assert.Equal(t, fmt.Sprintf(`1 %d \x%x \x%x \x%x \x%x`, block.Time.Unix(), block.Logs()[3].TxHash, token, alice, bob),
		r.rows("transfer", `block_number, extract(epoch FROM block_time)::bigint, tx_hash, log_address, "from", "to"`)[1])
}

func TestHashedArguments(t *testing.T) {
	r := newRig(t, evmtest.Config{})
	const event = "E(string indexed s, uint8[2] indexed a, (bool ok) indexed t)"
	s, a, tuple := crypto.Keccak256Hash([]byte("hi")), crypto.Keccak256Hash(words(1, 2)), crypto.Keccak256Hash(words(1))
	r.Mine(r.emit(event, nil, s, a, tuple), r.emit(event, nil, a, a, tuple), r.emit(event, nil, s, s, tuple))
	config := of(event)
	config.Where = map[string][]string{"s": {"hi"}, "a": {a.Hex()}}
	r.index(config)
	assert.Equal(t, []string{fmt.Sprintf(`\x%x \x%x \x%x`, s, a, tuple)}, r.rows("e", "s, a, t"))
}

func TestValuesAtTheEdges(t *testing.T) {
	r := newRig(t, evmtest.Config{})
	const (
		numbers = "Numbers(int8 indexed a, int64 b, int256 c, uint64 d, uint256 e, fixed168x10 f, (ufixed8x1 g, int24) t)"
		lists   = "Lists(address[] owners, (int16 n, bytes2[] tags)[][1] nested, bytes tail)"
	)
	least, most := new(big.Int).Lsh(big.NewInt(-1), 255), common.MaxHash.Big()
	type item = struct {
		N    int16
		Tags [][2]byte
	}
	listTypes := "address[], (int16 n, bytes2[] tags)[][1], bytes"
	r.Mine(
		r.emit(numbers, append(r.pack("int64, int256, uint64, uint256", int64(math.MinInt64), least, uint64(math.MaxUint64), most),
			words(-15e9, 255, -2)...), common.MaxHash),
		r.emit(lists, r.pack(listTypes, []common.Address{alice, bob}, [1][]item{{{-3, [][2]byte{{1, 2}}}, {}}}, []byte{0xff})),
		r.emit(lists, r.pack(listTypes, []common.Address{}, [1][]item{}, []byte{})),
		r.emit("Paused()", nil),
		r.emit("Note(uint8 indexed n) anonymous", nil, common.Hash{31: 5}),
	)
	r.index(of(numbers), of(lists), of("Paused()"), of("Note(uint8 indexed n) anonymous"))
	assert.Equal(t, []string{fmt.Sprint("-1 ", math.MinInt64, least, uint64(math.MaxUint64), most, ` -1.5000000000 {"g": "25.5", "arg1": "-2"}`)},
		r.rows("numbers", "a, b, c, d, e, f, t"))
	assert.Equal(t, []string{
		fmt.Sprintf(`{"\\x%x","\\x%x"} [[{"n": "-3", "tags": ["0x0102"]}, {"n": "0", "tags": []}]] \xff`, alice, bob),
		`{} [[]] \x`,
	}, r.rows("lists", "owners, nested, tail"))
	assert.Equal(t, []string{"3"}, r.rows("paused", "log_index"))
	assert.Equal(t, []string{"4 5"}, r.rows("note", "log_index, n"))
}

func TestStringsThatTextCannotHold(t *testing.T) {
	r := newRig(t, evmtest.Config{})
	const types, plain, broken = "string s, string[] list, (string s) tuple", `\u0000'); DROP TABLE e; -- "é"`, "a\x00b\xff\xed\xa0\x80"
	var logs []evmtest.Log
	for _, texts := range [][3]string{{broken, "", ""}, {"", broken, ""}, {"", "", broken}, {plain, plain, plain}} {
		logs = append(logs, r.emit("E("+types+")", r.pack(types, texts[0], []string{texts[1]}, struct{ S string }{texts[2]})))
	}
	r.Mine(logs...)
	r.index(of("E(" + types + ")"))
	var want []string
	for _, log := range logs[:3] {
		want = append(want, fmt.Sprintf("a\uFFFDb\uFFFD \\x%x", log.Data))
	}
	assert.Equal(t, append(want, plain+plain+plain), r.rows("e", "s || list[1] || (tuple->>'s'), raw_data"))
}

func TestNames(t *testing.T) {
	r := newRig(t, evmtest.Config{})
	long := strings.Repeat("x", 63)
	var declared, want []string
	for _, names := range [][2]string{
		{"URI", "uri"}, {"amount0", "amount0"}, {"amount0In", "amount0_in"}, {"tokenURI", "token_uri"}, {"tokenIDs", "token_ids"},
		{"ERC20Token", "erc20_token"}, {"USDCAsset", "usdc_asset"}, {"", "arg7"}, {"_", "arg8"}, {"_select", "select"}, {"select", "select_3"},
		{"select2", "select2"}, {"select_2", "select_2"}, {"blockNumber", "block_number_2"}, {"xmin", "xmin_2"}, {"rawData", "raw_data_2"},
		{`"a\"; DROP TABLE e; --\x00"`, "a_drop_table_e"}, {long, long},
	} {
		declared, want = append(declared, "uint8 "+names[0]), append(want, names[1])
	}
	event := "E(" + strings.Join(declared, ", ") + ", uint8 " + long + "a, uint8 " + long + "b)"
	values := make([]int64, len(want)+2)
	for i := range values {
		values[i] = int64(i)
	}
	r.Mine(r.emit(event, words(values...)))
	config := of(event)
	config.Name = `Odd "name"; é`
	table := r.index(config)[0]
	columns := table.Columns()[6:]
	assert.Equal(t, want, columns[:len(want)])
	assert.Equal(t, []string{strings.Trim(fmt.Sprint(values), "[]")}, r.rows(table.Identifier(), `"`+strings.Join(columns, `", "`)+`"`))
}

func TestTablesOfAnABIStayApartOverARestart(t *testing.T) {
	r := newRig(t, evmtest.Config{})
	long := strings.Repeat("x", 63)
	events := []string{long + "a(uint8 n)", long + "b(uint8 n)", "Order(uint8 n)", "Order(uint16 n)", "OrderPkey(uint8 n)", "PgClass(uint8 n)"}
	contract, err := evm.ParseABI([]byte(`["event ` + strings.Join(events, `", "event `) + `"]`))
	require.NoError(t, err)
	common := eventtable.Config{EventFilter: evm.EventFilter{ABI: contract}, Indexes: []string{"n", "tx_hash"}}
	configs, err := eventtable.ForABI(common)
	require.NoError(t, err)
	var tables []*eventtable.Table
	for range 2 {
		for i, event := range events {
			r.Mine(r.emit(event, words(int64(i))))
		}
		tables = r.index(configs...)
	}
	for i, table := range tables {
		assert.Equal(t, []string{fmt.Sprint(i), fmt.Sprint(i)}, r.rows(table.Identifier(), "n"))
	}
	assert.Len(t, r.query("SELECT indexname::text FROM pg_indexes WHERE schemaname = current_schema() AND indexdef LIKE '%, block_number)'"), 2*len(events))

	chosen, err := eventtable.ForABI(common, "Order(uint16)")
	require.NoError(t, err)
	require.Len(t, chosen, 1)
	assert.Equal(t, "order_2", chosen[0].Name)
}

func TestRepeatedAndLargeLogIndexes(t *testing.T) {
	r := newRig(t, evmtest.Config{LogIndexPerTx: true})
	largest := evmtest.Transfer(token, alice, bob, common.MaxHash.Big())
	r.Mine(largest, largest, largest)
	table := r.index(of(erc20))[0]
	assert.Equal(t, []string{"0 0", "0 1", "0 2"}, r.rows("transfer", "log_index, log_repeat"))
	assert.Equal(t, []string{new(big.Int).Mul(common.MaxHash.Big(), big.NewInt(3)).String()}, r.query("SELECT sum(value)::text FROM transfer"))

	row := &evm.Log{Topics: largest.Topics, Data: largest.Data, BlockNumber: 1 << 31, Index: math.MaxUint32}
	require.NoError(t, pgx.BeginFunc(t.Context(), r.db.Pool, func(tx pgx.Tx) error {
		return table.Index().Destination.Insert(t.Context(), tx, chainsink.Batch[*evm.Log]{Rows: []*evm.Log{row}})
	}))
	assert.Equal(t, "2147483648 4294967295", r.rows("transfer", "block_number, log_index")[3])
}

func TestMoreValuesInABlockThanAStatementTakes(t *testing.T) {
	r := newRig(t, evmtest.Config{})
	r.Mine(slices.Repeat([]evmtest.Log{transfer(bob, 2)}, 20_000)...)
	config := of(erc20)
	config.Extra = []eventtable.Extra{eventtable.TxIndex}
	assert.Len(t, r.index(config)[0].Columns(), 10)
	assert.Equal(t, []string{"40000 19999"}, r.query("SELECT sum(value) || ' ' || max(tx_index) FROM transfer"))
}

func TestValueTooLargeForABTree(t *testing.T) {
	r := newRig(t, evmtest.Config{})
	random := rand.New(rand.NewPCG(1, 2))
	text := make([]byte, 24<<10)
	for i := range text {
		text[i] = byte('0' + random.IntN(75))
	}
	r.Mine(r.emit("E(string)", r.pack("string", string(text))))
	config := of("E(string memo)")
	config.Indexes = []string{"memo"}
	index := r.index(config)[0].Index()
	assert.Equal(t, []string{"e__memo", "e_pkey"}, r.query("SELECT indexname::text FROM pg_indexes WHERE schemaname = current_schema() AND tablename = 'e' ORDER BY indexname COLLATE \"C\""))

	index.Deferred = []chainsink.DeferredIndex{{Name: "by_memo", Table: "e", Definition: "(memo)"}}
	assert.ErrorContains(t, r.converge(index), `build index "by_memo" on e: ERROR: index row requires 24`)
	assert.Equal(t, []string{string(text)}, r.rows("e", "memo"))
}

func TestChangesUnderAnOldCursorAreRefused(t *testing.T) {
	r := newRig(t, evmtest.Config{})
	const event = "E(uint8 indexed a, uint8 b, (uint8 x) c)"
	r.Mine(r.emit(event, words(2, 3), common.Hash{31: 1}))
	r.index(of(event))
	for name, change := range map[string]func(*eventtable.Config){
		"indexing":  func(c *eventtable.Config) { c.Event = "E(uint8 a, uint8 indexed b, (uint8 x) c)" },
		"swapped":   func(c *eventtable.Config) { c.Event = "E(uint8 indexed b, uint8 a, (uint8 x) c)" },
		"member":    func(c *eventtable.Config) { c.Event = "E(uint8 indexed a, uint8 b, (uint8 y) c)" },
		"arguments": func(c *eventtable.Config) { c.Arguments = []string{"a"} },
		"extra":     func(c *eventtable.Config) { c.Extra = []eventtable.Extra{eventtable.BlockHash} },
		"where":     func(c *eventtable.Config) { c.Where = map[string][]string{"b": {"2"}} },
	} {
		config := of(event)
		change(&config)
		assert.ErrorAs(t, r.converge(newTable(t, config).Index()), new(*chainsink.MismatchError), name)
	}
	assert.ErrorContains(t, r.create(newTable(t, of("E(bool a)"))), `stored "a" bigint, given "a" boolean`)
	assert.ErrorContains(t, r.create(newTable(t, of("E(bool d)"))), `no column "d"`)

	fewer := of(event)
	fewer.Arguments = []string{"a", "c"}
	assert.ErrorContains(t, r.create(newTable(t, fewer)), `stored "b" bigint NOT NULL, given no column "b"`, "every insert would fail")
	_, err := r.db.Pool.Exec(t.Context(), `ALTER TABLE e ADD note text, ADD seen boolean NOT NULL DEFAULT false, ADD id bigint GENERATED ALWAYS AS IDENTITY`)
	require.NoError(t, err)

	same := of(event)
	same.Arguments = []string{"c", "b", "a"}
	r.index(same)
	assert.Equal(t, []string{`1 2 {"x": "3"}`}, r.rows("e", "a, b, c"))
}

func TestChainsShareATableThroughAFork(t *testing.T) {
	r := newRig(t, evmtest.Config{})
	config := of(erc20)
	config.Arguments, config.Extra = []string{"value"}, []eventtable.Extra{eventtable.Chain, eventtable.BlockHash}
	config.Where = map[string][]string{"to": {bob.Hex()}, "value": {"1", "3", "4"}}
	var creating errgroup.Group
	for range 4 {
		table := newTable(t, config)
		creating.Go(func() error { return r.create(table) })
	}
	require.NoError(t, creating.Wait())

	old := r.Mine(transfer(bob, 1), transfer(bob, 2), transfer(alice, 3))
	r.index(config)
	r.name = "2"
	r.index(config)
	fork := r.Fork(1, nil, []evmtest.Log{transfer(bob, 4)})
	assert.NotContains(t, r.index(config)[0].Columns(), "to")
	assert.Equal(t, []string{fmt.Sprintf(`1 1 \x%x`, old.Hash), fmt.Sprintf(`2 4 \x%x`, fork.Hash)}, r.rows("transfer", "chain, value, block_hash"))
}

func TestEqualsAFreshIndex(t *testing.T) {
	r := newRig(t, evmtest.Config{LogIndexPerTx: true})
	const event = "Said(uint8 indexed who, string[] words)"
	table := newTable(t, of(event))
	chainsinktest.CheckDestination(t, chainsinktest.DestinationTest{
		Tables: table.SQL(),
		NewChain: func(config chainsink.Config) *chainsink.Chain {
			return chainsink.NewChain(config, r.source, table.Index())
		},
		Mine: func(random *rand.Rand) {
			logs := make([]evmtest.Log, random.IntN(4))
			for i := range logs {
				logs[i] = r.emit(event, r.pack("string[]", []string{string([]byte{byte(random.Int())})}), common.Hash{31: byte(i)})
			}
			r.Mine(logs...)
		},
		Fork: func(depth int) { r.Fork(depth) },
	})
}

func TestBadConfigs(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*eventtable.Config){
		"up to 63 bytes":                 func(c *eventtable.Config) { c.Name = strings.Repeat("é", 32) },
		`"amount" is none of`:            func(c *eventtable.Config) { c.Arguments = []string{"amount"} },
		`"gas" is not an extra column`:   func(c *eventtable.Config) { c.Extra = []eventtable.Extra{"gas"} },
		`index on "sender": the columns`: func(c *eventtable.Config) { c.Indexes = []string{"sender"} },
		"PostgreSQL allows 1600":         func(c *eventtable.Config) { c.Event = "E(bool" + strings.Repeat(", bool", 1600) + ")" },
	} {
		config := of(erc20)
		change(&config)
		_, err := eventtable.New(config)
		assert.ErrorContains(t, err, want)
	}
}
