package app

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/chainsinktest"
)

func TestListen(t *testing.T) {
	t.Parallel()
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	require.NoError(t, err)
	defer out.Close()
	source, a := &chainsinktest.Chain[int]{Final: true}, New("demo")
	source.Mine(1)

	args := []string{"-db", chainsinktest.Postgres(t).URL, "-to", "1", "-listen", "127.0.0.1:0"}
	require.Zero(t, a.main(t.Context(), args, out, func(ctx context.Context) error {
		log, err := os.ReadFile(out.Name())
		require.NoError(t, err)
		url := regexp.MustCompile(`http://127\.0\.0\.1:\d+`).Find(log)
		require.NotEmpty(t, url)
		get := func(path string) string {
			reply, err := http.Get(string(url) + path)
			require.NoError(t, err)
			defer reply.Body.Close()
			body, err := io.ReadAll(reply.Body)
			require.NoError(t, err)
			return reply.Status + " " + string(body)
		}
		assert.Equal(t, "200 OK ok\n", get("/healthz"))
		assert.Contains(t, get("/readyz"), "503")

		a.Nodes().OnRequest(chainsink.RequestStats{Endpoint: 1, Calls: map[string]int{"ping": 2}})
		require.NoError(t, a.Run(ctx, chainsink.NewChain(a.Config("dev"), source, chainsink.Index[int]{
			Name: "numbers", Stop: a.To, Feed: chainsinktest.Feed(source, nil, func(_ chainsink.Header, n int) int { return n }),
			Destination: chainsink.InsertFunc[int](func(context.Context, pgx.Tx, chainsink.Batch[int]) error { return nil }),
		})))
		assert.Equal(t, "200 OK ok\n", get("/readyz"))
		assert.Contains(t, get("/"), ">numbers<")
		assert.Contains(t, get("/status"), `"height":1,`)
		assert.Contains(t, get("/metrics"), `chainsink_rows_total{chain="dev",destination="numbers"} 1`)
		assert.Contains(t, get("/metrics"), `chainsink_rpc_calls_total{endpoint="1",method="ping",source="rpc"} 2`)
		return nil
	}))
}
