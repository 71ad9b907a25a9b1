package explain

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/jvm"
)

// A process is a JVM that runs testdata/Clients.java.
type process struct {
	commands io.Writer
	stderr   string // a file
	kill     func()

	mu      sync.Mutex
	asked   int
	answers map[string]chan string
	got     map[string][]string // by group
}

func startJVM(t *testing.T, s *harness.Server) *process {
	t.Helper()
	classpath, err := jvm.Classpath("sdk", "testdata")
	must(t, err)
	home := t.ArtifactDir()
	cmd := jvm.Command(home, s.Namesrv, "-Dcompat.broker="+s.Broker, "-Dcompat.grpc="+s.GRPC, "-cp", classpath, "Clients")
	p := &process{stderr: filepath.Join(home, "stderr"), answers: map[string]chan string{}, got: map[string][]string{}}
	stderr, err := os.Create(p.stderr)
	must(t, err)
	defer func() { _ = stderr.Close() }()
	cmd.Stderr = stderr
	p.commands, err = cmd.StdinPipe()
	must(t, err)
	lines, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	go p.listen(lines)
	p.kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // it may have exited
		_ = cmd.Wait()
	})
	t.Cleanup(p.kill)
	return p
}

func (p *process) listen(from io.Reader) {
	for lines := bufio.NewScanner(from); lines.Scan(); {
		name, rest, _ := strings.Cut(lines.Text(), " ")
		p.mu.Lock()
		if body, ok := strings.CutPrefix(rest, "got "); ok {
			p.got[name] = append(p.got[name], body)
		} else if answer := p.answers[name]; answer != nil {
			answer <- rest
		}
		p.mu.Unlock()
	}
}

// do runs a command, and returns its result.
func (p *process) do(t *testing.T, words ...any) string {
	t.Helper()
	answer := make(chan string, 1)
	p.mu.Lock()
	p.asked++
	p.answers[fmt.Sprint(p.asked)] = answer
	_, _ = fmt.Fprintln(p.commands, append([]any{p.asked}, words...)...) // a JVM that has gone does not answer
	p.mu.Unlock()
	line := "no answer"
	select {
	case line = <-answer:
	case <-time.After(harness.Patience):
	}
	result, ok := strings.CutPrefix(line, "ok ")
	if !ok {
		stderr, _ := os.ReadFile(p.stderr)
		t.Fatalf("%v: %s\n%s", words, line, stderr[max(len(stderr)-4000, 0):])
	}
	return result
}

// taken returns the bodies that a group's handlers have succeeded with.
func (p *process) taken(group string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.got[group], " ")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
