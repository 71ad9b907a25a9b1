// Package recipe follows the recipes of a page of the docs, so that what is tested is what is read.
//
// A recipe is a fenced block under a heading. A properties block is a file, and its first line says
// which and where: "# broker.conf on 10.0.0.11". A line of an sh block runs on each machine that
// its comment names, or else on the operator's.
//
// Each machine 10.0.0.N becomes a directory and a loopback address of the test's own, so the
// default ports stand. That takes Linux, where all of 127/8 is local.
package recipe

import (
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/markdown"
)

var (
	docAddress = regexp.MustCompile(`\b10\.0\.0\.(\d+)\b`)
	comment    = regexp.MustCompile(`(^|\s)#.*`)
)

// A Step is one command or one file.
type Step struct {
	Text     string
	File     string // its name, if Text is a file's content
	Machines []string
}

// Read returns the steps of each sh block under a heading, with the files that come before it.
// The page's path is from docs/.
func Read(t *testing.T, page, heading string) (blocks [][]Step) {
	t.Helper()
	var steps []Step
	for _, block := range markdown.Read(t, path.Join("docs", page)).Blocks {
		switch {
		case block.Heading == heading && block.Language == "properties":
			first, _, _ := strings.Cut(block.Text, "\n")
			steps = append(steps, Step{Text: block.Text, File: strings.Fields(first)[1], Machines: machinesIn(first)})
		case block.Heading == heading && block.Language == "sh":
			blocks, steps = append(blocks, append(steps, Commands(block.Text)...)), nil
		}
	}
	if len(blocks) == 0 {
		t.Fatalf("docs/%s has no commands under the heading %q", page, heading)
	}
	return blocks
}

// Commands returns a step for each command of an sh block.
func Commands(block string) (steps []Step) {
	for line := range strings.Lines(strings.ReplaceAll(block, "\\\n", "")) {
		if command := strings.TrimSpace(comment.ReplaceAllString(line, "")); command != "" {
			steps = append(steps, Step{Text: command, Machines: machinesIn(comment.FindString(line))})
		}
	}
	return steps
}

func machinesIn(comment string) []string {
	if named := docAddress.FindAllString(comment, -1); named != nil {
		return named
	}
	return []string{Operator}
}
