//go:build linux

package manual

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/markdown"
	"github.com/apogee/apogee/compat/internal/recipe"
)

var (
	quoted = regexp.MustCompile(`'[^']*'|"[^"]*"`)
	// The binary where a shell takes a command, and its words up to the next operator.
	invocation = regexp.MustCompile(`(?:^|[|;&(] *| -- )(?:(?:\w+=\S+|sudo|go run) )*(?:\S*/)?apogee ([^|;&<>)]+)`)

	helpFlag       = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)`)
	helpCommands   = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
	helpSubcommand = regexp.MustCompile(`(?m)^  (\S+)`)
)

// A command is what the binary's --help says of one.
type command struct{ subcommands, flags []string }

// A tree asks the binary about each command once.
type tree struct {
	t     *testing.T
	known map[string]command
}

func newTree(t *testing.T) tree { return tree{t, map[string]command{}} }

func (tr tree) at(path ...string) command {
	key := strings.Join(path, " ")
	c, ok := tr.known[key]
	if ok {
		return c
	}
	tools, err := harness.Tools()
	must(tr.t, err)
	help, err := harness.Command(filepath.Join(tools, "apogee"), append(path, "--help")...).Output()
	must(tr.t, err)
	for _, found := range helpSubcommand.FindAllSubmatch(helpCommands.Find(help), -1) {
		c.subcommands = append(c.subcommands, string(found[1]))
	}
	_, flags, _ := strings.Cut(string(help), "\nFlags:\n")
	for _, found := range helpFlag.FindAllStringSubmatch(flags, -1) {
		c.flags = append(c.flags, found[1:]...)
	}
	tr.known[key] = c
	return c
}

// check finds the first subcommand or flag in a line of shell that the binary does not have.
func (tr tree) check(line string) error {
	for _, found := range invocation.FindAllStringSubmatch(quoted.ReplaceAllString(line, "X"), -1) {
		var path []string
		for word := range strings.FieldsSeq(found[1]) {
			switch name, _, _ := strings.Cut(word, "="); {
			case strings.HasPrefix(word, "-") && word != "-":
				if !slices.Contains(tr.at(path...).flags, name) {
					return fmt.Errorf("apogee %s has no flag %s", strings.Join(path, " "), name)
				}
			case slices.Contains(tr.at(path...).subcommands, word):
				path = append(path, word)
			case tr.at(path...).subcommands != nil && word != "…":
				return fmt.Errorf("apogee %s has no subcommand %s", strings.Join(path, " "), word)
			}
		}
	}
	return nil
}

func TestEveryApogeeCommandIsReal(t *testing.T) {
	t.Parallel()
	binary := newTree(t)
	for _, page := range markdown.All(t) {
		var lines []string
		for _, span := range codeSpan.FindAllStringSubmatch(page.Prose, -1) {
			lines = append(lines, squeeze(span[1]))
		}
		for _, block := range page.Blocks {
			if block.Language == "sh" {
				for _, step := range recipe.Commands(block.Text) {
					lines = append(lines, step.Text)
				}
			}
		}
		for _, line := range lines {
			if err := binary.check(line); err != nil {
				t.Errorf("%s has %q, but %v", page.Path, line, err)
			}
		}
	}
}

func TestAWrongCommandIsFound(t *testing.T) {
	t.Parallel()
	binary := newTree(t)
	for line, want := range map[string]string{
		"kubectl exec a -- apogee cluster state":      "no subcommand state",
		"apogee topics list":                          "no subcommand topics",
		"apogee topic make orders":                    "no subcommand make",
		"go run ./cmd/apogee serve --port=1":          "no flag --port",
		"seq 9 | A=b apogee produce 'a|b' --drain":    "no flag --drain",
		"apogee consume a -g b | apogee produce -g b": "produce has no flag -g",
	} {
		if err := binary.check(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", line, err, want)
		}
	}
}

func TestEveryFlagOfAServerIsDocumented(t *testing.T) {
	t.Parallel()
	binary, page := newTree(t), markdown.Read(t, "docs/configuration.md")
	for _, server := range []string{"serve", "namesrv", "broker"} {
		for _, flag := range binary.at(server).flags {
			if strings.HasPrefix(flag, "--") && flag != "--help" && !strings.Contains(page.Prose, "`"+flag+"`") {
				t.Errorf("%s lacks apogee %s %s", page.Path, server, flag)
			}
		}
	}
}
