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
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

var (
	headingOrBlock = regexp.MustCompile("(?m)^#+ (.*)$|^```(\\w*)\n((?s:.*?))^```$")
	docAddress     = regexp.MustCompile(`\b10\.0\.0\.(\d+)\b`)
)

// A step is one command or one file.
type step struct {
	text     string
	file     string // its name, if text is a file's content
	machines []string
}

func sourceDir() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Dir(file)
}

// read returns the steps of each sh block under a heading, with the files that come before it.
func read(t *testing.T, page, heading string) (blocks [][]step) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(sourceDir(), "..", "..", "..", "docs", page))
	if err != nil {
		t.Fatal(err)
	}
	var under string
	var steps []step
	for _, match := range headingOrBlock.FindAllStringSubmatch(string(text), -1) {
		switch language, body := match[2], match[3]; {
		case match[1] != "":
			under = match[1]
		case under == heading && language == "properties":
			first, _, _ := strings.Cut(body, "\n")
			steps = append(steps, step{text: body, file: strings.Fields(first)[1], machines: machinesIn(first)})
		case under == heading && language == "sh":
			for line := range strings.Lines(body) {
				if command, comment, _ := strings.Cut(line, "#"); strings.TrimSpace(command) != "" {
					steps = append(steps, step{text: strings.TrimSpace(command), machines: machinesIn(comment)})
				}
			}
			blocks, steps = append(blocks, steps), nil
		}
	}
	if len(blocks) == 0 {
		t.Fatalf("docs/%s has no commands under the heading %q", page, heading)
	}
	return blocks
}

func machinesIn(comment string) []string {
	if named := docAddress.FindAllString(comment, -1); named != nil {
		return named
	}
	return []string{Operator}
}
