package status

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

var page = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"style":   func() template.CSS { return template.CSS(style) },
		"script":  func() template.JS { return template.JS(script) },
		"words":   func(s State) string { return strings.ReplaceAll(string(s), "_", " ") },
		"ago":     func(now, then time.Time) string { return duration(now.Sub(then).Seconds()) + " ago" },
		"percent": func(part float64) string { return fmt.Sprintf("%.1f%%", float64(int(part*1000))/10) },
		"join":    strings.Join, "count": count, "rate": rate, "duration": duration, "line": line,
	}).Parse(markup))
})

func servePage(w http.ResponseWriter, report Report) {
	var body bytes.Buffer
	if err := page().Execute(&body, report); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", fmt.Sprintf(
		"default-src 'none'; base-uri 'none'; connect-src 'self'; img-src data:; style-src %s; script-src %s", digest(style), digest(script)))
	_, _ = body.WriteTo(w)
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// count groups the digits by thousands.
func count(n uint64) string {
	if n < 1000 {
		return strconv.FormatUint(n, 10)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}

func rate(perSecond float64) string {
	if perSecond < 10 {
		return fmt.Sprintf("%.2f", perSecond)
	}
	return count(uint64(perSecond + 0.5))
}

// duration gives the two largest units.
func duration(seconds float64) string {
	const minute, hour, day = 60, 3600, 86400
	switch s := int64(max(0, seconds) + 0.5); {
	case s < minute:
		return fmt.Sprintf("%ds", s)
	case s < hour:
		return fmt.Sprintf("%dm %02ds", s/minute, s%minute)
	case s < day:
		return fmt.Sprintf("%dh %02dm", s/hour, s%hour/minute)
	default:
		return fmt.Sprintf("%dd %dh", s/day, s%day/hour)
	}
}

// line returns the points of the area under rates, in a box of 118 by 28 with the newest at the right.
func line(rates []float64) string {
	if len(rates) == 0 {
		return ""
	}
	top, left := max(slices.Max(rates), 1e-9), 2*(plotPoints-len(rates))
	points := []string{fmt.Sprintf("%d,30", left)}
	for i, r := range rates {
		points = append(points, fmt.Sprintf("%d,%.1f", left+2*i, 27-25*r/top))
	}
	return strings.Join(append(points, "122,30"), " ")
}
