package ownclient

import (
	"bufio"
	"fmt"
	"strings"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/jvm"
)

// java starts testdata/Peer.java, whose deliveries go in the journal. It returns a function that
// gives it a command and returns the result.
func (s *scenario) java(j *journal) func(words ...string) string {
	s.Helper()
	classpath, err := jvm.Classpath("5.5.1", "testdata")
	s.must(err)
	cmd := jvm.Command(s.ArtifactDir(), s.server.Namesrv, "-cp", classpath, "Peer", s.topic, s.group)
	cmd.Stderr = s.Output()
	in, err := cmd.StdinPipe()
	s.must(err)
	out, err := cmd.StdoutPipe()
	s.must(err)
	s.must(cmd.Start())
	results := make(chan string, 1)
	go func() {
		defer close(results)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var e entry
			if result, ok := strings.CutPrefix(lines.Text(), "ok "); ok {
				results <- result
			} else if _, err := fmt.Sscanf(lines.Text(), "got %s %d %d %s", &e.member, &e.micros, &e.storedBytes, &e.body); err == nil {
				j.add(e)
			}
		}
	}()
	s.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have failed already
		for range results {
		}
		_ = cmd.Wait()
	})
	return func(words ...string) string {
		s.Helper()
		_, err := fmt.Fprintln(in, strings.Join(words, " "))
		s.must(err)
		select {
		case result, ok := <-results:
			if ok {
				return result
			}
		case <-time.After(2 * harness.Patience):
		}
		s.Fatalf("Java did not answer %q", words[0])
		return ""
	}
}
