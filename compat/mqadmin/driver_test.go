// Package mqadmin runs every command of the stock mqadmin 5.5.1, and the calls of RocketMQ's dashboard.
package mqadmin

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/jvm"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

const patience = 90 * time.Second

// A driver is one JVM, since starting one for each command would take minutes.
type driver struct {
	t     *testing.T
	dir   string // in which it runs
	words *strings.Replacer
	in    io.Writer
	out   *bufio.Reader
	kill  func()

	worked, declined map[string]bool // by command
}

// newDriver takes the addresses that stand for NAMESRV and BROKER in commands and in patterns.
func newDriver(t *testing.T, namesrv, broker string) *driver {
	d := &driver{t: t, dir: t.TempDir(), words: strings.NewReplacer("NAMESRV", namesrv, "BROKER", broker), worked: map[string]bool{}, declined: map[string]bool{}}
	classpath, err := jvm.Classpath("5.5.1", "driver")
	d.must(err)
	cmd := jvm.Command(d.dir, namesrv, "-Duser.language=en", "-cp", classpath, "Driver")
	cmd.Stderr = t.Output()
	d.in, err = cmd.StdinPipe()
	d.must(err)
	out, err := cmd.StdoutPipe()
	d.must(err)
	d.must(cmd.Start())
	d.out, d.kill = bufio.NewReader(out), func() { _ = cmd.Process.Kill() }
	t.Cleanup(func() {
		d.kill()
		_ = cmd.Wait()
	})
	return d
}

func (d *driver) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

var spaces = regexp.MustCompile(`[ \t]+`)

// run returns what a command prints, with one space between columns.
func (d *driver) run(command string) string {
	d.t.Helper()
	defer time.AfterFunc(patience, d.kill).Stop()
	began := time.Now()
	_, err := fmt.Fprintln(d.in, d.words.Replace(command))
	d.must(err)
	printed, err := d.out.ReadString(0)
	if err != nil {
		d.t.Fatalf("the JVM ended during %s:\n%s", command, printed)
	}
	printed = spaces.ReplaceAllString(strings.TrimSuffix(printed, "\x00"), " ")
	if testing.Verbose() {
		d.t.Logf("%s (%s)\n%.3000s", command, time.Since(began).Round(time.Millisecond), printed)
	}
	return printed
}

// check wants each pattern to match, or with a leading ! not to.
func (d *driver) check(what, text string, patterns []string) error {
	for _, pattern := range patterns {
		expression, unwanted := strings.CutPrefix(d.words.Replace(pattern), "!")
		if regexp.MustCompile("(?m)"+expression).MatchString(text) == unwanted {
			return fmt.Errorf("%s does not satisfy %s:\n%.3000s", what, pattern, text)
		}
	}
	return nil
}

func nameOf(command string) string { return strings.Fields(command)[0] }

// mqadmin exits with 0 whatever happens.
const noTrouble = `!\.\w+Exception\b`

// want runs a command that must work, and returns what it prints.
func (d *driver) want(command string, patterns ...string) string {
	d.t.Helper()
	printed := d.run(command)
	if err := d.check(command, printed, append(patterns, noTrouble)); err != nil {
		d.t.Error(err)
	}
	d.worked[nameOf(command)] = true
	return strings.TrimSpace(printed)
}

// await is want for what comes true in the background.
func (d *driver) await(command string, patterns ...string) {
	d.t.Helper()
	harness.Await(d.t, patience, func() error { return d.check(command, d.run(command), append(patterns, noTrouble)) })
	d.worked[nameOf(command)] = true
}

// refused runs a command that must fail for a reason, and claim no success.
func (d *driver) refused(command, reason string) {
	d.t.Helper()
	if err := d.check(command, d.run(command), []string{reason, "!(?i)success"}); err != nil {
		d.t.Error(err)
	}
	d.declined[nameOf(command)] = true
}

func (d *driver) write(name, text string) {
	d.t.Helper()
	d.must(os.WriteFile(filepath.Join(d.dir, name), []byte(text), 0o600))
}

// wantFile ignores white space.
func (d *driver) wantFile(name string, patterns ...string) {
	d.t.Helper()
	text, err := os.ReadFile(filepath.Join(d.dir, name))
	if err == nil {
		err = d.check(name, strings.Join(strings.Fields(string(text)), ""), patterns)
	}
	if err != nil {
		d.t.Error(err)
	}
}
