// Package markdown reads this repository's pages, for the suites that hold them to what they say.
package markdown

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// A Page is one file.
type Page struct {
	Path     string // from the root, with slashes
	Headings []string
	Blocks   []Block
	Prose    string // all that is not in a block
}

// A Block is fenced text.
type Block struct {
	Heading, Language, Text string
	Prints                  string // the text block that comes straight after it, if there is one
}

var headingOrBlock = regexp.MustCompile("(?m)^#+ (.*)$|^ *```(.*)\n((?s:.*?))^ *```$")

// Root returns the checkout that this file was compiled from.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Read returns the page at a path from the root.
func Read(t *testing.T, path string) Page {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(Root(), path))
	if err != nil {
		t.Fatal(err)
	}
	page, text := Page{Path: path}, string(content)
	heading, end := "", 0
	for _, at := range headingOrBlock.FindAllStringSubmatchIndex(text, -1) {
		if at[2] >= 0 {
			heading = text[at[2]:at[3]]
			page.Headings = append(page.Headings, heading)
			continue
		}
		block, between := Block{Heading: heading, Language: text[at[4]:at[5]], Text: text[at[6]:at[7]]}, text[end:at[0]]
		if block.Language == "text" && end > 0 && strings.TrimSpace(between) == "" {
			page.Blocks[len(page.Blocks)-1].Prints = block.Text
		}
		page.Blocks, page.Prose, end = append(page.Blocks, block), page.Prose+between, at[1]
	}
	page.Prose += text[end:]
	return page
}

// All returns every page of the repository.
func All(t *testing.T) (pages []Page) {
	t.Helper()
	for _, path := range Files(t, ".", ".md") {
		pages = append(pages, Read(t, path))
	}
	return pages
}

// Files returns the paths, from the root, of the sources under a directory that have an extension.
func Files(t *testing.T, dir, extension string) (paths []string) {
	t.Helper()
	err := fs.WalkDir(os.DirFS(Root()), dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != dir && (entry.Name()[0] == '.' || slices.Contains([]string{"node_modules", "target", "dist"}, entry.Name())):
			return fs.SkipDir
		case filepath.Ext(path) == extension:
			paths = append(paths, path)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return paths
}
