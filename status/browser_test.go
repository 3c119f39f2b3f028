package status

import (
	"context"
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/internal/programs"
)

// browse returns the document as it is after five seconds of the browser's own time.
func browse(t *testing.T, url string) string {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + t.TempDir(), "--virtual-time-budget=5000", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	document, err := exec.CommandContext(ctx, programs.Find(t, "chromium"), append(args, url)...).Output()
	require.NoError(t, err)
	return string(document)
}

func TestPageUpdatesItselfAndKeepsTextAsText(t *testing.T) {
	const hostile = `</td></table></main><img src=x onerror=document.title=1><script>document.title=2</script>&amp;`
	s := newScripted(t)
	s.poll(mainTask, "a", 1000, 1000)

	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/admin/indexer/", r.URL.Path, "the page needs no assets")
		switch n := requests.Add(1); {
		case n == 2:
			s.insert(mainTask, "a", 1000, 7654)
			s.poll(mainTask, hostile, 1, 2)
			s.OnEvent(chainsink.Pruned{Task: mainTask, Destinations: []string{hostile}})
			s.OnEvent(chainsink.Fault{Task: mainTask, Err: errors.New(hostile), Fatal: true})
		case n > 2:
			http.Error(w, "<main>a proxy's page</main>", http.StatusBadGateway)
			return
		}
		s.ServeHTTP(w, r)
	}))
	defer server.Close()

	document := browse(t, server.URL+"/admin/indexer/")
	assert.Contains(t, document, ">7,654<", "the height from after the page was loaded")
	assert.Contains(t, document, ">unhealthy<")
	assert.Contains(t, document, "1-main has failed: "+html.EscapeString(hostile))
	assert.NotContains(t, document, "<img")
	assert.Contains(t, document, "<title>chainsink</title>")
	assert.Contains(t, document, `<p id="offline" role="alert">`, "the notice that the server is gone")
}
