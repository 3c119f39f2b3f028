package eventtable

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

// maxName is the bytes of a name that PostgreSQL keeps.
const maxName = 63

var (
	// A word starts at a capital after a small letter or a digit, and at the last of several capitals
	// if a small letter follows that is not just a plural's "s".
	afterSmall    = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	afterCapitals = regexp.MustCompile(`([A-Z])([A-Z](?:[a-rt-z]|s[a-z]))`)
	separators    = regexp.MustCompile(`[^A-Za-z0-9]+`)

	notInIndexName = regexp.MustCompile(`[^\w.-]`)
)

// snakeCase returns small letters, digits and inner underscores, or else fallback.
func snakeCase(name, fallback string) string {
	name = afterCapitals.ReplaceAllString(afterSmall.ReplaceAllString(name, "${1}_$2"), "${1}_$2")
	if name = strings.Trim(separators.ReplaceAllString(name, "_"), "_"); name == "" {
		return fallback
	}
	return strings.ToLower(name)
}

// shorten ends a name that is too long with a hash of it, so that it stays apart from its like.
func shorten(name string) string {
	if len(name) <= maxName {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s_%x", strings.ToValidUTF8(name[:maxName-9], ""), sum[:4])
}

// distinct gives "_2", "_3" and so on to each name that is reserved or came before. A name that
// collides with nothing stays as it is.
func distinct(names, reserved []string, fit func(string) string) []string {
	taken := map[string]bool{}
	for _, name := range reserved {
		taken[name] = true
	}
	result := make([]string, len(names))
	for i, name := range names {
		if name = fit(name); !taken[name] {
			result[i], taken[name] = name, true
		}
	}
	tried := map[string]int{}
	for i, name := range names {
		for result[i] == "" {
			tried[name]++
			if numbered := fit(fmt.Sprint(name, "_", tried[name]+1)); !taken[numbered] {
				result[i], taken[numbered] = numbered, true
			}
		}
	}
	return result
}

// tableName avoids the names of the catalog's tables, which hide others, and of primary keys.
func tableName(event string) string {
	name := snakeCase(event, "event")
	if strings.HasPrefix(name, "pg_") || strings.HasSuffix(name, "_pkey") {
		return "event_" + name + "_log"
	}
	return name
}
