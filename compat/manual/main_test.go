//go:build linux

// Package manual holds every Markdown page to what it says: its commands run, its snippets
// compile and its links resolve. CONTRIBUTING.md has the rules; start reading at coverage_test.go.
package manual

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/markdown"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// A section is the text under one heading of a page, whose path is from the root.
type section struct{ page, heading string }

func (s section) String() string { return s.page + ", under " + s.heading }

func exists(path string) bool {
	_, err := os.Stat(filepath.Join(markdown.Root(), path))
	return err == nil
}

// sources returns the files under a directory that have an extension, end to end.
func sources(t *testing.T, dir, extension string) string {
	t.Helper()
	var all strings.Builder
	for _, path := range markdown.Files(t, dir, extension) {
		text, err := os.ReadFile(filepath.Join(markdown.Root(), path))
		must(t, err)
		all.Write(text)
	}
	return all.String()
}

// squeeze makes each run of blanks and line breaks one space.
func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
