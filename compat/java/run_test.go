package java

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/jvm"
)

// A client is a profile of pom.xml with the scenarios that its API can run.
type client struct {
	profile   string
	classpath func() (string, error) // fetches and compiles on first use
}

func newClient(profile string, sourceDirs ...string) *client {
	return &client{profile: profile, classpath: sync.OnceValues(func() (string, error) {
		return jvm.Classpath(profile, append(sourceDirs, "src/support")...)
	})}
}

// Too many cold JVMs at once would starve each other past the clients' fixed 3 s timeouts.
var jvmSlots = make(chan struct{}, runtime.GOMAXPROCS(0)+1)

// A target is where a JVM's clients connect, and what its scenarios' start, stop and kill do.
type target struct {
	namesrv, broker, grpc string
	actions               map[string]func() error
}

func (c *client) run(t *testing.T, s *harness.Server, tags string, jvmFlags ...string) {
	actions := map[string]func() error{"start": s.Start, "stop": s.Stop, "kill": s.Kill}
	c.runAt(t, target{s.Namesrv, s.Broker, s.GRPC, actions}, tags, jvmFlags...)
}

// runAt starts one JVM for the scenarios that match a JUnit tag expression, and reports each
// as a subtest. Runner.java describes the lines that it exchanges with the JVM.
func (c *client) runAt(t *testing.T, server target, tags string, jvmFlags ...string) {
	classpath, err := c.classpath()
	if err != nil {
		t.Fatal(err)
	}
	jvmSlots <- struct{}{}
	defer func() { <-jvmSlots }()

	only := os.Getenv("COMPAT_SCENARIO")
	cmd := jvm.Command(t.ArtifactDir(), server.namesrv, append(jvmFlags,
		"-Dcompat.broker="+server.broker, "-Dcompat.grpc="+server.grpc, "-Dcompat.server="+harness.Kind(),
		"-cp", classpath, "compat.Runner", tags, only)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}

	scenarios := converse(t, server.actions, stdout, stdin)
	if err := cmd.Wait(); err != nil {
		t.Fatalf("java: %v\n%s", err, stderr.Bytes()[max(0, stderr.Len()-8000):])
	}
	if scenarios == 0 && only == "" {
		t.Errorf("no scenario is tagged %q", tags)
	}
}

// converse serves the JVM until it exits, and returns how many scenarios it reported.
func converse(t *testing.T, actions map[string]func() error, from io.Reader, to io.Writer) (scenarios int) {
	for lines := bufio.NewReader(from); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return scenarios
		}
		verb, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		switch verb {
		case "start", "stop", "kill":
			answer := "ok"
			if err := actions[verb](); err != nil {
				t.Errorf("%s the server: %v", verb, err)
				answer = "failed"
			}
			if _, err := fmt.Fprintln(to, answer); err != nil {
				t.Error(err)
			}
		case "pass", "skip", "fail":
			scenarios++
			name, detail, _ := strings.Cut(rest, " ")
			report(t, verb, name, strings.ReplaceAll(detail, "\x00", "\n"))
		default:
			t.Log("java:", line)
		}
	}
}

func report(t *testing.T, outcome, name, detail string) {
	ran := false
	t.Run(name, func(t *testing.T) {
		ran = true
		switch outcome {
		case "pass":
			t.Log(detail)
		case "skip":
			t.Skip(detail)
		default:
			t.Error(detail)
		}
	})
	if !ran && outcome == "fail" { // -run hides subtests but does not reach the JVM
		t.Errorf("%s: %s", name, detail)
	}
}
