package chainsink

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"regexp"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Config holds the settings of a [Chain]. Only Name and DB are required.
type Config struct {
	// Name keys the chain's stored state and starts its task ids. For an EVM chain it is usually
	// the chain id. It has up to 100 letters, digits and "_.:-".
	Name string

	// DB is the host's pool. The library never closes it, and leaves a connection free for the host.
	DB *pgxpool.Pool

	// Schema holds the library's own tables. Default: "chainsink".
	Schema string

	// VerifySchema makes the library check its tables and triggers instead of creating them, for a
	// host that applies [Chain.MigrationSQL] with its own tool.
	VerifySchema bool

	// MaxReorgDepth is how many blocks a reorg may replace. Default: 256.
	MaxReorgDepth uint64

	// MaxBatchBlocks caps the heights in one load and in one batch, except the batch that replaces
	// a pruned fork. Default: sized by bytes alone.
	MaxBatchBlocks uint64

	// MaxLoads caps the loads that one task has in flight. Default: 16.
	MaxLoads int

	// MaxBufferBytes bounds how far one task loads ahead of its writer, and a batch takes up to half
	// of it. Rows count with their own size or, if they hold pointers, strings or slices, with
	// [Span.Bytes]. Default: 24 MiB.
	MaxBufferBytes int

	// ManualBackfills stops this process from starting backfills. Something else must then run
	// [Chain.Backfill] for each destination that is behind.
	ManualBackfills bool

	// Logger gets one line for each batch, reorg and fault. Default: [slog.Default].
	Logger *slog.Logger

	// OnEvent is told what the tasks do. It is called concurrently, and must not block.
	OnEvent func(Event)

	// OnError decides what a destination's failure ends. If it returns nil, the others carry on and
	// the failed one is tried again later. Default: the error ends [Converge] or [Follow].
	OnError func(*DestinationError) error
}

const (
	defaultSchema      = "chainsink"
	defaultReorgDepth  = 256
	defaultLoads       = 16
	defaultBufferBytes = 24 << 20

	// maxHeight keeps every height, and the sum of any two, within a bigint.
	maxHeight = 1<<62 - 1
)

var (
	validName   = regexp.MustCompile(`^[A-Za-z0-9_.:-]{1,100}$`)
	validSchema = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,62}$`)

	errRequired = errors.New("it is required")
	errNegative = errors.New("it must not be negative")
	errTooLarge = fmt.Errorf("it must be at most %d", uint64(maxHeight))
)

func (c Config) withDefaults() Config {
	c.Schema = cmp.Or(c.Schema, defaultSchema)
	c.MaxReorgDepth = cmp.Or(c.MaxReorgDepth, defaultReorgDepth)
	c.MaxBatchBlocks = cmp.Or(c.MaxBatchBlocks, maxHeight)
	c.MaxLoads = cmp.Or(c.MaxLoads, defaultLoads)
	c.MaxBufferBytes = cmp.Or(c.MaxBufferBytes, defaultBufferBytes)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

func (c Config) validate() error {
	invalid := func(field string, err error) error { return &ConfigError{"Config." + field, err} }
	main := TaskID{Chain: c.Name, Kind: KindMain}
	parsed, _ := ParseTaskID(main.String())
	switch {
	case !validName.MatchString(c.Name):
		return invalid("Name", badName(c.Name))
	case parsed != main:
		return invalid("Name", fmt.Errorf("%q would make task ids ambiguous", c.Name))
	case c.DB == nil:
		return invalid("DB", errRequired)
	case !validSchema.MatchString(c.Schema):
		return invalid("Schema", fmt.Errorf("%q is not a lower-case SQL name of up to 63 bytes", c.Schema))
	case c.MaxReorgDepth > maxHeight:
		return invalid("MaxReorgDepth", errTooLarge)
	case c.MaxBatchBlocks > maxHeight:
		return invalid("MaxBatchBlocks", errTooLarge)
	case c.MaxLoads < 0:
		return invalid("MaxLoads", errNegative)
	case c.MaxBufferBytes < 0:
		return invalid("MaxBufferBytes", errNegative)
	}
	return nil
}

func badName(name string) error {
	return fmt.Errorf(`%q is not 1 to 100 letters, digits and "_.:-"`, name)
}
