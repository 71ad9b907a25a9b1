// Package explain has stock clients get stuck and fail, and checks what the HTTP API says of that.
package explain

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// The scenarios mostly wait for the clients' timers, so all run at once in one JVM.
func TestWithStockClients(t *testing.T) {
	harness.ApogeeOnly(t, "explains neither a group nor a message")
	server := harness.Own(t, harness.Options{DelayLevels: strings.TrimSpace(strings.Repeat("2s ", 18))})
	java := startJVM(t, server)
	for name, run := range map[string]func(*scenario){
		"blocked-handler": blockedHandler, "ordered-failure": orderedFailure, "no-member": noMember, "conflict": conflict,
		"duplicate-id": duplicateID, "killed-holder": killedHolder, "growth": growth, "paused": paused, "healthy": healthy,
		"failing-pop":        func(s *scenario) { failingPop(s, "pop") },
		"failing-grpc":       func(s *scenario) { failingPop(s, "grpc-push") },
		"unacknowledged-pop": unacknowledgedPop,
		"story-push":         func(s *scenario) { story(s, "push-thrice") },
		"story-ordered":      func(s *scenario) { story(s, "ordered-thrice") },
		"story-grpc":         func(s *scenario) { story(s, "grpc-push") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(&scenario{t, server, java, name, name})
		})
	}
}

// A scenario has a topic and a group of its own.
type scenario struct {
	*testing.T
	server       *harness.Server
	java         *process
	topic, group string
}

// as returns the scenario for another group on its topic.
func (s scenario) as(group string) *scenario { s.group += "-" + group; return &s }

// call returns the answer to a request such as "GET /topics".
func (s *scenario) call(request, body string) []byte {
	s.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(s.Context(), method, "http://"+s.server.HTTP+"/api/v1"+path, strings.NewReader(body))
	must(s.T, err)
	response, err := http.DefaultClient.Do(r)
	must(s.T, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if must(s.T, err); response.StatusCode != http.StatusOK {
		s.Fatalf("%s: %s %s", request, response.Status, text)
	}
	return text
}

func (s *scenario) get(path string, answer any) {
	s.Helper()
	must(s.T, json.Unmarshal(s.call("GET "+path, ""), answer))
}

func (s *scenario) setQueues(n int) { s.call("PUT /topics/"+s.topic, fmt.Sprintf(`{"queues":%d}`, n)) }

// send returns the message's id.
func (s *scenario) send(queue int, body string) string {
	s.Helper()
	return s.java.do(s.T, "send", s.topic, queue, body)
}

// join starts a consumer, and returns its client id.
func (s *scenario) join(style, tags, name string) string {
	s.Helper()
	return s.java.do(s.T, style, s.group, s.topic, tags, s.group+"-"+name)
}

// start is join for a group's one member, and returns once that is consuming.
func (s *scenario) start(style string) (client string) {
	s.Helper()
	client = s.join(style, "*", "one")
	s.send(0, "first")
	s.awaitTaken("first")
	return client
}

func (s *scenario) awaitTaken(bodies string) {
	s.Helper()
	harness.Await(s.T, harness.Patience, func() error { return differ("what "+s.group+" has taken", s.java.taken(s.group), bodies) })
}

func differ(what string, got, want any) error {
	if fmt.Sprint(got) != fmt.Sprint(want) {
		return fmt.Errorf("%s is %v, want %v", what, got, want)
	}
	return nil
}

func (s *scenario) want(what string, got, want any) {
	s.Helper()
	if err := differ(what, got, want); err != nil {
		s.Error(err)
	}
}
