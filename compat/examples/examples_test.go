// Package examples runs the programs in ../../examples as their readers would.
package examples

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/markdown"
)

const root = "../../examples"

// outputs has a pattern for all that each example prints. A run of blanks counts as one space.
var outputs = map[string]string{
	"hello":       `sent: Hello, Apogee received: Hello, Apogee`,
	"client":      `received: order 1`,
	"order":       `order-1 \[created paid shipped\] order-2 \[created paid shipped\] order-3 \[created paid shipped\]`,
	"delay":       `[1-9]\d*\.\d s: at level 1 ([2-9]|\d\d)\.\d s: after 2000 ms ([3-9]|\d\d)\.\d s: at a time 3 s ahead`,
	"transaction": `received: paid the broker asks about: slow received: slow`,
	"retry":       `try 1 at \d+ s try 2 at \d\d s dead letter: a job that fails`,
	"filter":      `books \|\| music: novel TAGS = 'office' AND price > 100\.0: desk`,
	"request":     `request: anyone there\? reply: ANYONE THERE\?`,
	"duplicate":   `sent again on purpose: stored twice sent again after a closed connection: stored once`,
	"recall":      `recalled: cancel the unpaid order received: ask for a review`,
	"growth":      `queues: 4 queues: 8`,
	"lookup":      `sent \w+ found \w+ in queue \d at offset 0 Topic: parcels-\d+ Keys: \[parcel-7\] Queue ID: \d Queue Offset: 0`,
	"shop":        `order-1: invoiced order-1: shipped order-2: invoiced order-2: cancelled`,
	"tracing":     `send orders-\w+: trace \w{32}, span \w{16}, parent 0{16} process orders-\w+: trace \w{32}, span \w{16}, parent 0*[1-9a-f]\w*`,
	"reset":       `.* #offset broker-a 0 1 .* #offset broker-a 0 0`,
}

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func TestExamples(t *testing.T) {
	harness.ApogeeOnly(t, "needs topics made in advance, and lacks some of what the examples show")
	t.Parallel()
	binaries := t.TempDir()
	if out, err := harness.Command("go", "-C", root, "build", "-o", binaries, "./...").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	entries, err := os.ReadDir(root)
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		name := entry.Name()
		if !entry.IsDir() || name == "internal" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			program := filepath.Join(binaries, name)
			if _, err := os.Stat(program); err != nil {
				program = filepath.Join(root, name, "run")
			}
			out := run(t, program, harness.Shared(t))
			if !fits(name, out) {
				t.Errorf("it printed:\n%s\nwant: %s", out, outputs[name])
			}
		})
	}
}

func TestTheDocsShowWhatExamplesPrint(t *testing.T) {
	command, shown := regexp.MustCompile(`^(?:go -C examples run \./|examples/)(\w+)`), 0
	for _, page := range markdown.All(t) {
		for _, block := range page.Blocks {
			if found := command.FindStringSubmatch(block.Text); found != nil && block.Prints != "" {
				if shown++; !fits(found[1], block.Prints) {
					t.Errorf("%s shows:\n%swant: %s", page.Path, block.Prints, outputs[found[1]])
				}
			}
		}
	}
	if shown == 0 {
		t.Error("no page shows an example's output")
	}
}

func fits(example, out string) bool {
	want, ok := outputs[example]
	return ok && regexp.MustCompile("^"+want+"$").MatchString(strings.Join(strings.Fields(out), " "))
}

func run(t *testing.T, program string, server *harness.Server) string {
	t.Helper()
	var out strings.Builder
	cmd := harness.Command(program)
	cmd.Env = append(os.Environ(), "NAMESRV_ADDR="+server.Namesrv)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &out, time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer time.AfterFunc(3*harness.Patience, func() { _ = cmd.Process.Kill() }).Stop()
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	return out.String()
}
