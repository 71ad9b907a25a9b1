//go:build linux

package manual

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/markdown"
)

var (
	codeSpan     = regexp.MustCompile("`([^`]+)`")
	link         = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)
)

// links returns where a page's relative links lead, as a path from the root and an anchor.
func links(page markdown.Page) (targets [][2]string) {
	for _, found := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(page.Prose, ""), -1) {
		switch file, anchor, _ := strings.Cut(found[1], "#"); {
		case file == "":
			targets = append(targets, [2]string{page.Path, anchor})
		case !strings.Contains(file, ":"):
			targets = append(targets, [2]string{path.Join(path.Dir(page.Path), file), anchor})
		}
	}
	return targets
}

// anchors names a page's headings as GitHub does.
func anchors(page markdown.Page) (names []string) {
	earlier := map[string]int{}
	for _, heading := range page.Headings {
		name := strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
		if earlier[name]++; earlier[name] > 1 {
			name = fmt.Sprint(name, "-", earlier[name]-1)
		}
		names = append(names, name)
	}
	return names
}

func TestLinksResolve(t *testing.T) {
	for _, page := range markdown.All(t) {
		for _, target := range links(page) {
			if file, anchor := target[0], target[1]; !exists(file) || strings.HasPrefix(file, "..") {
				t.Errorf("%s links to %s, which is not in the repository", page.Path, file)
			} else if anchor != "" && !slices.Contains(anchors(markdown.Read(t, file)), anchor) {
				t.Errorf("%s links to %s, which has no heading #%s", page.Path, file, anchor)
			}
		}
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	const index = "docs/README.md"
	listed := links(markdown.Read(t, index))
	for _, page := range markdown.Files(t, "docs", ".md") {
		if page != index && !slices.Contains(listed, [2]string{page, ""}) {
			t.Errorf("%s does not list %s", index, page)
		}
	}
}

func TestTheREADMEsAgree(t *testing.T) {
	english, chinese := markdown.Read(t, readme), markdown.Read(t, chineseReadme)
	if !slices.EqualFunc(english.Blocks, chinese.Blocks, func(a, b markdown.Block) bool { return a.Text == b.Text }) {
		t.Errorf("%s does not have the blocks of %s", chineseReadme, readme)
	}
	if !slices.Contains(links(english), [2]string{chineseReadme, ""}) || !slices.Contains(links(chinese), [2]string{readme, ""}) {
		t.Error("each README must link to the other")
	}
}
