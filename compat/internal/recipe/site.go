package recipe

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
)

// Operator is the machine that runs the commands which name no other.
const Operator = "10.0.0.254"

var (
	startsServer = regexp.MustCompile(`^apogee (serve|namesrv|broker|cluster local)\b`)
	// Any other server stays on 127.0.0.1, which the site's APOGEE_HOST would hide.
	listensWidely = regexp.MustCompile(`^apogee broker\b| --(host|peers|advertise) `)
)

// A Site is the machines of one test. Its methods take the docs' addresses, and end the test if they fail.
type Site struct {
	// Variables are added to the environment of each command. The recipes' exports go here too.
	Variables []string

	t       *testing.T
	subnet  string // stands for "10.0.0."
	root    string
	servers map[string]*Server
}

// NewSite makes the test parallel, and returns machines on which nothing runs yet.
func NewSite(t *testing.T) *Site {
	t.Helper()
	t.Parallel()
	s := &Site{t: t, root: t.TempDir(), servers: map[string]*Server{}}
	for range 100 {
		// Listening claims the subnet against other tests, in this process or another.
		s.subnet = fmt.Sprintf("127.%d.%d.", 100+rand.N(100), rand.N(256))
		if claim, err := net.Listen("tcp", s.subnet+"253:9876"); err == nil {
			t.Cleanup(func() { _ = claim.Close() })
			t.Cleanup(s.close)
			return s
		}
	}
	t.Fatal("cannot listen on port 9876 of any loopback address; this takes Linux, and no server on 0.0.0.0:9876")
	return nil
}

func (s *Site) close() {
	for machine, server := range s.servers {
		server.end()
		if s.t.Failed() {
			lines := strings.SplitAfter(s.InDocs(server.Log()), "\n")
			s.t.Logf("the log on %s ends:\n%s", machine, strings.Join(lines[max(0, len(lines)-25):], ""))
		}
	}
}

// Real replaces the docs' addresses in a text with the site's.
func (s *Site) Real(text string) string { return docAddress.ReplaceAllString(text, s.subnet+"$1") }

// InDocs is the reverse of [Site.Real].
func (s *Site) InDocs(text string) string { return strings.ReplaceAll(text, s.subnet, "10.0.0.") }

// Path returns where a machine has a file. Its commands run in the directory Path(machine, "").
func (s *Site) Path(machine, name string) string {
	s.t.Helper()
	dir := filepath.Join(s.root, machine)
	s.must(os.MkdirAll(dir, 0o750))
	return filepath.Join(dir, name)
}

// Follow carries out the sh blocks under a heading that have these positions, or all of them. It
// returns what each command printed, servers aside. It does not wait for those to be healthy.
func (s *Site) Follow(page, heading string, positions ...int) (printed []string) {
	s.t.Helper()
	blocks := Read(s.t, page, heading)
	steps := slices.Concat(blocks...)
	if positions != nil {
		steps = nil
		for _, position := range positions {
			steps = append(steps, blocks[position]...)
		}
	}
	for _, step := range steps {
		printed = append(printed, s.Do(step)...)
	}
	return printed
}

// Do is [Site.Follow] for one step.
func (s *Site) Do(step Step) (printed []string) {
	s.t.Helper()
	for _, machine := range step.Machines {
		if variable, ok := strings.CutPrefix(step.Text, "export "); ok {
			// The shell takes off the quotes, and runs what is in $(...).
			s.Variables = append(s.Variables, s.Real(s.Run(machine, "printf %s "+variable)))
		} else if step.File != "" {
			s.must(os.WriteFile(s.Path(machine, step.File), []byte(s.Real(step.Text)), 0o600))
		} else if step.StartsServer() {
			if !listensWidely.MatchString(step.Text) {
				s.t.Fatalf("no other machine could reach %q on %s; add --host 0.0.0.0", step.Text, machine)
			}
			s.Start(machine, step.Text)
		} else {
			printed = append(printed, s.Run(machine, step.Text))
		}
	}
	return printed
}

// StartsServer reports whether the step runs until it is stopped.
func (step Step) StartsServer() bool { return startsServer.MatchString(step.Text) }

// Variable returns the last value that a variable was given, or "".
func (s *Site) Variable(name string) (last string) {
	for _, variable := range s.Variables {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			last = value
		}
	}
	return last
}

// Command returns the first command of an sh block, for a test that must add to it.
func (s *Site) Command(page, heading string, position int) string {
	s.t.Helper()
	return Read(s.t, page, heading)[position][0].Text
}

// Run runs a command that must succeed, and returns what it printed.
func (s *Site) Run(machine, command string) string {
	s.t.Helper()
	out, err := s.Try(machine, command)
	// mqadmin exits with 0 even after printing a stack trace. On a busy machine that can be for
	// no more than its own slow start, and all its commands here can be repeated.
	for tries := 1; tries < 4 && strings.Contains(out, "Exception"); tries++ {
		out, err = s.Try(machine, command)
	}
	if err != nil || strings.Contains(out, "Exception") {
		s.t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return out
}

// Try is [Site.Run] for a command that may fail.
func (s *Site) Try(machine, command string) (string, error) {
	s.t.Helper()
	out, err := s.command(machine, command).CombinedOutput()
	return s.InDocs(string(out)), err
}

func (s *Site) command(machine, line string) *exec.Cmd {
	s.t.Helper()
	tools, err := harness.Tools()
	s.must(err)
	line = strings.ReplaceAll(line, "--host 0.0.0.0", "--host "+machine)
	cmd := harness.Command("bash", "-o", "pipefail", "-c", "exec "+s.Real(line))
	cmd.Dir = s.Path(machine, "")
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "APOGEE_") || strings.HasPrefix(v, "NAMESRV_ADDR=")
	})
	cmd.Env = slices.Concat(inherited, []string{
		"PATH=" + tools + string(os.PathListSeparator) + os.Getenv("PATH"),
		"APOGEE_HOST=" + s.Real(machine), // where a real machine would listen on 0.0.0.0
		"APOGEE_GRPC_PORT=0",             // other programs often have 8081
	}, s.Variables)
	return cmd
}

func (s *Site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}
