// Package docs checks the manual against the code.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")
	code    = regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	link    = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notSlug = regexp.MustCompile(`[^a-z0-9_ -]`)
)

// readAll returns the repository's files that have the extension, by path.
func readAll(t *testing.T, extension string) map[string]string {
	root, files := os.DirFS(".."), map[string]string{}
	require.NoError(t, fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && path.Ext(name) == extension {
			var content []byte
			content, err = fs.ReadFile(root, name)
			files[name] = string(content)
		}
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// TestCodeInTheManualCompiles requires each block to be part of a Go file, which the build checks.
func TestCodeInTheManualCompiles(t *testing.T) {
	var sources []string
	for _, source := range readAll(t, ".go") {
		sources = append(sources, squeeze(source))
	}
	for name, page := range readAll(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(page, -1) {
			code := squeeze(block[1])
			assert.True(t, slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, code) }),
				"%s has code that is in no Go file:\n%s", name, block[1])
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := readAll(t, ".md")
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(page, ""), -1) {
			target := name
			if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
			}
			_, err := os.Stat(path.Join("..", target))
			if !assert.NoError(t, err, name) || match[2] == "" {
				continue
			}
			var anchors []string
			for _, title := range heading.FindAllStringSubmatch(pages[target], -1) {
				anchors = append(anchors, strings.ReplaceAll(notSlug.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, match[2], "%s links to %s", name, target)
		}
	}
}
