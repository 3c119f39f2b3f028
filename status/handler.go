package status

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// ServeHTTP goes by the last segment of the path, so it can be mounted under any prefix:
//
//	/         a page that updates itself
//	/status   the [Report] as JSON
//	/healthz  200, or 503 with the problems
//	/readyz   200, or 503 with what is not ready
//
// It changes nothing, and asks for no login.
func (m *Monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the status is read-only", http.StatusMethodNotAllowed)
		return
	}
	// An error in writing means that the reader has gone.
	switch r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:] {
	case "":
		servePage(w, m.Report(r.Context()))
	case "status":
		header.Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(m.Report(r.Context()))
	case "healthz":
		serveCheck(w, m.Report(r.Context()).Problems)
	case "readyz":
		report := m.Report(r.Context())
		serveCheck(w, slices.Concat(report.Problems, report.Waiting))
	default:
		http.NotFound(w, r)
	}
}

func serveCheck(w http.ResponseWriter, objections []string) {
	if len(objections) > 0 {
		http.Error(w, strings.Join(objections, "\n"), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, "ok")
}
