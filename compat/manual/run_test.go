//go:build linux

package manual

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/markdown"
	"github.com/apogee/apogee/compat/internal/recipe"
)

// A trial runs the shell blocks under some headings, in order, on a machine of its own. Every command
// must succeed. One that starts a server takes the place of the last.
type trial struct {
	page     string
	headings []string
	given    []string // commands that come first
	then     []string // commands that come after, again and again until the output is right
	want     []string // patterns for the output of the blocks and of then, with blanks squeezed
}

const (
	// Steps for a trial's given and then.
	serve     = "apogee serve"
	stop      = "(stop the server)"
	failOrder = "(have billing make a dead letter of an order)"
	refused   = "! " // before a command that must fail

	// The pages' stand-in for a message's ref. It becomes the last one that was printed.
	someRef = "broker-a/1042"
)

var (
	// here keeps a page's commands to the trial's own address and directory.
	here = strings.NewReplacer(
		"127.0.0.1", recipe.Operator,
		"/var/lib/apogee", "apogee-data", "/mnt/backups/", "",
		"go run ./cmd/apogee", "apogee", // which the harness has built from there
		"seconds=10", "seconds=1",
	)
	// A path from the root or from home, a URL, or every interface in a form that the site does not replace.
	elsewhere = regexp.MustCompile(`[\s=@'"](/[a-z]|~)|://|=0\.0\.0\.0`)

	ref    = regexp.MustCompile(`broker-a/\d+`)
	number = regexp.MustCompile(`\d+`)
)

func TestShellBlocks(t *testing.T) {
	t.Parallel()
	for _, trial := range trials {
		t.Run(strings.TrimPrefix(trial.page, "docs/")+"#"+trial.headings[0], trial.run)
	}
}

func (tr trial) run(t *testing.T) {
	harness.ApogeeOnly(t, "has another manual")
	r := &reader{Site: recipe.NewSite(t), t: t}
	r.Variables = []string{r.Real("NAMESRV_ADDR=" + recipe.Operator + ":9876")}
	r.do(recipe.Commands(strings.Join(tr.given, "\n")))
	r.output = ""
	for _, heading := range tr.headings {
		for _, steps := range recipe.Read(t, "../"+tr.page, heading) {
			// Other suites have the examples and the tests.
			r.do(slices.DeleteFunc(steps, func(s recipe.Step) bool { return runsExample.MatchString(s.Text) || runsTests.MatchString(s.Text) }))
		}
	}
	for _, block := range markdown.Read(t, tr.page).Blocks {
		if slices.Contains(tr.headings, block.Heading) && !needsNoListing(block) && !strings.Contains(shape(r.output), shape(block.Prints)) {
			t.Errorf("the page shows:\n%s\nand its commands print:\n%s", block.Prints, r.output)
		}
	}

	if len(tr.want) == 0 {
		t.Fatal("the trial wants nothing")
	}
	ofBlocks := r.output
	harness.Await(t, harness.Patience, func() error {
		r.output = ofBlocks
		r.do(recipe.Commands(strings.Join(tr.then, "\n")))
		for i, command := range r.waiting {
			r.output += "$ " + command + "\n" + r.On(terminal(i)).Log()
		}
		for _, pattern := range tr.want {
			if !regexp.MustCompile(pattern).MatchString(squeeze(r.output)) {
				time.Sleep(200 * time.Millisecond) // each try starts processes
				return fmt.Errorf("nothing like %q is in:\n%s", pattern, r.output)
			}
		}
		return nil
	})
}

func shape(text string) string { return number.ReplaceAllString(squeeze(text), "0") }

// A reader types commands as the manual's would.
type reader struct {
	*recipe.Site
	t *testing.T

	server  *recipe.Server
	waiting []string // commands that go on, each in its terminal
	output  string
}

func (r *reader) do(steps []recipe.Step) {
	r.t.Helper()
	for _, step := range steps {
		step.Text = here.Replace(step.Text)
		if elsewhere.MatchString(strings.ReplaceAll(step.Text, "://"+recipe.Operator, "")) {
			r.t.Fatalf("%q may reach beyond the trial's directory or address; give it a stand-in in here", step.Text)
		}
		if refs := ref.FindAllString(r.output, -1); refs != nil {
			step.Text = strings.ReplaceAll(step.Text, someRef, refs[len(refs)-1])
		}
		switch {
		case step.Text == stop:
			r.stopServer()
		case step.Text == failOrder:
			r.failOrder()
		case strings.HasPrefix(step.Text, refused):
			out, err := r.Try(recipe.Operator, strings.TrimPrefix(step.Text, refused))
			if r.output += out; err == nil {
				r.t.Fatalf("%s has succeeded:\n%s", step.Text, out)
			}
		case step.StartsServer():
			r.stopServer()
			r.server = r.Start(recipe.Operator, step.Text)
			r.AwaitHealthy()
		case waitsForMessages(step.Text):
			r.Start(terminal(len(r.waiting)), step.Text)
			r.waiting = append(r.waiting, step.Text)
		default:
			r.output += strings.Join(r.Do(step), "") + "\n"
		}
	}
}

func (r *reader) stopServer() {
	if r.server != nil {
		r.server.Stop()
		r.server = nil
	}
}

func (r *reader) failOrder() {
	r.t.Helper()
	config := client.Config{NameServers: r.Variable("NAMESRV_ADDR"), Logger: slog.New(slog.DiscardHandler)}
	options := client.ConsumerOptions{Group: "billing", Subscriptions: []client.Subscription{{Topic: "orders"}}}
	consumer, err := client.NewConsumer(r.t.Context(), config, options,
		func(context.Context, *client.Delivery) error { return client.ErrDeadLetter })
	must(r.t, err)
	defer func() { must(r.t, consumer.Close()) }()
	harness.Await(r.t, harness.Patience, func() error {
		if letters := r.Run(recipe.Operator, "apogee dlq list billing"); !ref.MatchString(letters) {
			return errors.New(letters)
		}
		return nil
	})
}

// terminal returns a machine for a command that goes on, since a machine has room for one.
func terminal(i int) string { return fmt.Sprint("10.0.0.", 1+i) }

func waitsForMessages(command string) bool {
	return strings.HasPrefix(command, "apogee consume") && !strings.Contains(command, "--drain")
}
