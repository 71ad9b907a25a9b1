//go:build linux

package manual

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/markdown"
	"github.com/apogee/apogee/compat/internal/recipe"
)

const readme, chineseReadme = "README.md", "README.zh-CN.md"

// otherSuites have the shell blocks that another suite reads from the page and runs: how many
// under each heading, since those suites choose blocks by their position.
var otherSuites = []struct {
	suite, page string
	blocks      map[string]int
}{
	{"compat/deploy", "docs/clusters.md", map[string]int{
		"Try one": 2, "Credentials": 1, "Name servers": 1, "Master alone": 1, "Async master with slaves": 1,
		"Sync master with slaves": 1, "Voters": 1, "Several masters": 2, "Mutual backup": 1,
	}},
	{"compat/deploy", "docs/clusters-operations.md", map[string]int{
		"Status": 1, "Moving the leader": 1, "Adding a voter": 1, "Removing a node": 1, "Replacing a node": 1,
		"From a lone broker to a cluster": 1, "Promoting a slave": 1, "Backups": 1, "Restoring a backup": 1,
	}},
	{"compat/deploy", "docs/guides/order.md", map[string]int{"Across broker groups": 2}},
	// Only with -tags migration, since it takes 10 minutes.
	{"compat/migration", "docs/migration.md", map[string]int{
		"1. Join": 1, "2. Create the topics and groups": 1, "3. Move the writes": 2, "4. Drain": 1,
		"5. Open ordered topics to consumers": 1, "7. Replace the name servers": 1, "The way back": 4,
	}},
}

// notRun has the shell blocks that no test runs: how many, and why.
var notRun = map[section]struct {
	blocks int
	reason string
}{
	{readme, "With RocketMQ 5's SDKs"}:   {1, "compat/python installs the same release once for all its tests, and runs the program"},
	{"docs/format.md", "Versions"}:       {1, "it writes the fixtures of a format that does not exist yet"},
	{"docs/deploying.md", "The binary"}:  {2, "compat/install installs it from a clone, and scripts/check-release runs GoReleaser, which takes minutes"},
	{"docs/deploying.md", "systemd"}:     {1, "it changes the machine; compat/install starts the unit's command"},
	{"docs/deploying.md", "A container"}: {2, "it needs a container engine; compat/install starts the files' commands"},
	{"docs/deploying.md", "Kubernetes"}:  {1, "it needs a cluster; compat/install starts the pods' commands"},
}

var (
	// compat/examples runs each example, and compares what the pages say that it prints.
	runsExample = regexp.MustCompile(`^(?:go -C examples run \./(\w+)|examples/(\w+)/run)$`)
	// These start tests or benchmarks, which a test cannot wait for, or read their profiles. What they name must exist.
	runsTests = regexp.MustCompile(`^(?:\w+=\S+ )*(?:go (?:-C \S+ )?(?:test|tool pprof)\b|((?:scripts|bench|\.ci)/[\w-]+))`)

	// Go and Java are in snippets_test.go. A properties block is a file of the shell block that follows it.
	languages = []string{"sh", "go", "java", "properties", "python", "sql", "yaml", "text"}
)

// needsNoListing reports whether each command of a block runs an example, a test or a benchmark.
func needsNoListing(block markdown.Block) bool {
	return !slices.ContainsFunc(recipe.Commands(block.Text), func(step recipe.Step) bool {
		if example := runsExample.FindStringSubmatch(step.Text); example != nil {
			return !exists("examples/" + example[1] + example[2])
		}
		script := runsTests.FindStringSubmatch(step.Text)
		return script == nil || !exists(script[1])
	})
}

func TestEveryShellBlockIsCovered(t *testing.T) {
	found := map[section]int{}
	for _, page := range markdown.All(t) {
		for _, block := range page.Blocks {
			if at := (section{page.Path, block.Heading}); !slices.Contains(languages, block.Language) {
				t.Errorf("%v: a block is marked %q; use one of %v", at, block.Language, languages)
			} else if block.Language == "sh" && page.Path != chineseReadme && !needsNoListing(block) {
				found[at]++
			}
		}
	}
	cover := func(at section, blocks int) {
		if found[at] != blocks {
			t.Errorf("%v: %d shell blocks are listed, and the page has %d", at, blocks, found[at])
		}
		delete(found, at)
	}
	for _, other := range otherSuites {
		source := sources(t, other.suite, ".go")
		for heading, blocks := range other.blocks {
			if cover(section{other.page, heading}, blocks); !strings.Contains(source, strconv.Quote(heading)) {
				t.Errorf("%s does not follow %v", other.suite, section{other.page, heading})
			}
		}
	}
	for at, excuse := range notRun {
		cover(at, excuse.blocks)
	}
	for _, trial := range trials {
		for _, heading := range trial.headings {
			delete(found, section{trial.page, heading})
		}
	}
	for at := range found {
		t.Errorf("%v: nothing runs a shell block; add a trial to trials_test.go, or list it in coverage_test.go", at)
	}
}
