package recipe

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/markdown"
)

// appClasspath compiles App.java on first use.
var appClasspath = sync.OnceValues(func() (string, error) {
	jars, err := harness.RocketMQScript(nil, "classpath")
	if err != nil {
		return "", err
	}
	classes, err := harness.Tools() // a directory that lasts as long as the suite
	if err != nil {
		return "", err
	}
	javac := harness.Command("javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none", "-cp", jars, "-d", classes, filepath.Join(markdown.Root(), "compat", "internal", "recipe", "App.java"))
	if out, err := javac.CombinedOutput(); err != nil {
		return "", fmt.Errorf("javac (these tests need JDK 17 or later): %w\n%s", err, out)
	}
	return classes + string(os.PathListSeparator) + jars, nil
})

// An App is a JVM with the stock Java client 5.5.1, at its default settings but for its flags: see App.java.
type App struct {
	t        *testing.T
	commands io.Writer
	done     chan struct{} // closed when the JVM exits
	stderr   string        // a file

	mu        sync.Mutex
	sent, got []Event
	failures  []string
	queues    int
}

// An Event is a message that was acknowledged or consumed.
type Event struct{ Body, Broker string }

// Kind is what [App.Produce] was given.
func (e Event) Kind() string { kind, _, _ := strings.Cut(e.Body, "/"); return kind }

// Flags for an [App], in tests that are not about the client's timers.
var (
	// Patient gives a send 20 s.
	Patient = []string{"-Dapp.timeout=20000"}
	// Eager also polls routes and rebalances every second.
	Eager = append([]string{"-Dapp.poll=1000", "-Drocketmq.client.rebalance.waitInterval=1000"}, Patient...)
)

// NewApp starts a JVM that lives as long as the test. If the site has a password, it is the user admin.
func (s *Site) NewApp(nameServers string, jvmFlags ...string) *App {
	s.t.Helper()
	classpath, err := appClasspath()
	s.must(err)
	home := s.t.TempDir()
	cmd := harness.Command("java", slices.Concat(jvmFlags, []string{
		"-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Duser.home=" + home,
		// A client that is given no name server looks for one on the internet.
		"-Drocketmq.namesrv.addr=" + s.Real(nameServers),
		"-Dapp.password=" + s.Variable("APOGEE_ADMIN_PASSWORD"),
		"-cp", classpath, "App",
	})...)
	a := &App{t: s.t, done: make(chan struct{}, 1), stderr: filepath.Join(home, "stderr")}
	stderr, err := os.Create(a.stderr)
	s.must(err)
	defer func() { _ = stderr.Close() }()
	cmd.Stderr = stderr
	a.commands, err = cmd.StdinPipe()
	s.must(err)
	events, err := cmd.StdoutPipe()
	s.must(err)
	s.must(cmd.Start())
	go a.listen(events)
	s.t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have exited
		_ = cmd.Wait()
	})
	return a
}

func (a *App) listen(events io.Reader) {
	defer close(a.done)
	for lines := bufio.NewScanner(events); lines.Scan(); {
		verb, rest, _ := strings.Cut(lines.Text(), " ")
		body, broker, _ := strings.Cut(rest, " ")
		a.mu.Lock()
		switch verb {
		case "sent":
			a.sent = append(a.sent, Event{body, broker})
		case "got":
			a.got = append(a.got, Event{body, broker})
		case "failed":
			a.failures = append(a.failures, time.Now().Format("15:04:05 ")+rest)
		case "queues":
			a.queues, _ = strconv.Atoi(rest) // the JVM prints a number
		case "done":
			a.done <- struct{}{}
		}
		a.mu.Unlock()
	}
}

func (a *App) do(words ...any) {
	a.t.Helper()
	_, _ = fmt.Fprintln(a.commands, words...) // a JVM that has gone closes done
	select {
	case _, alive := <-a.done:
		if alive {
			return
		}
	case <-time.After(3 * harness.Patience): // the first includes the JVM's start
	}
	stderr, _ := os.ReadFile(a.stderr)
	a.t.Fatalf("the JVM did not %v:\n%s", words, stderr)
}

// Produce sends messages one after another until [App.Finish]. The kinds are plain, ordered (by a
// hash of a key), level (30 s), timer (45 s), transaction (left to the check) and retry (which
// the consumer fails once).
func (a *App) Produce(topic, kind string, pause time.Duration) {
	a.t.Helper()
	a.do("produce", topic, kind, pause.Milliseconds())
}

// Consume starts a push consumer, "orderly" or "concurrently".
func (a *App) Consume(topic, group, how string) { a.t.Helper(); a.do("consume", topic, group, how) }

// Hold has orderly consumers put off the messages of one broker group until [App.Release].
func (a *App) Hold(broker string) { a.t.Helper(); a.do("hold", broker) }

// Release ends [App.Hold].
func (a *App) Release() { a.t.Helper(); a.do("release") }

// Suspend stops the consumers' pulls, after those that are under way, until [App.Resume].
func (a *App) Suspend() { a.t.Helper(); a.do("suspend") }

// Resume ends [App.Suspend].
func (a *App) Resume() { a.t.Helper(); a.do("resume") }

// Finish returns once the last send has been answered.
func (a *App) Finish() { a.t.Helper(); a.do("finish") }

// AwaitQueues waits until the consumers hold that many queues of a topic.
func (a *App) AwaitQueues(topic string, count int) {
	a.t.Helper()
	harness.Await(a.t, harness.Patience, func() error {
		a.do("queues", topic)
		if a.queues != count { // written before done
			return fmt.Errorf("the consumers hold %d queues of %s, not %d", a.queues, topic, count)
		}
		return nil
	})
}

// Events returns what has been acknowledged and what has been consumed, each in its order.
func (a *App) Events() (sent, got []Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clip(a.sent), slices.Clip(a.got)
}

// AwaitSends waits for that many more sends to be acknowledged by a broker group.
func (a *App) AwaitSends(broker string, count int) {
	a.t.Helper()
	before, _ := a.Events()
	harness.Await(a.t, harness.Patience, func() error {
		sent, _ := a.Events()
		if n := Count(sent[len(before):], broker); n < count {
			return fmt.Errorf("%s has acknowledged %d more sends, not %d; the failures are %.1000s", broker, n, count, fmt.Sprint(a.failed()))
		}
		return nil
	})
}

// Count returns how many of the events are a broker group's.
func Count(events []Event, broker string) (n int) {
	for _, e := range events {
		if e.Broker == broker {
			n++
		}
	}
	return n
}

func (a *App) failed() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clip(a.failures)
}

// WantNoFailure fails the test if any send has.
func (a *App) WantNoFailure() {
	a.t.Helper()
	if failures := a.failed(); len(failures) > 0 {
		a.t.Fatalf("%d sends failed, the first at %s", len(failures), failures[0])
	}
}

// Unconsumed returns the messages that have been acknowledged and not consumed.
func (a *App) Unconsumed() []Event {
	sent, got := a.Events()
	seen := map[string]bool{}
	for _, e := range got {
		seen[e.Body] = true
	}
	return slices.DeleteFunc(slices.Clone(sent), func(e Event) bool { return seen[e.Body] })
}

// AwaitAll waits until every acknowledged message has been consumed.
func (a *App) AwaitAll() {
	a.t.Helper()
	harness.Await(a.t, 2*harness.Patience, func() error {
		if left := a.Unconsumed(); len(left) > 0 {
			return fmt.Errorf("%d messages were not consumed, such as %v", len(left), left[0])
		}
		return nil
	})
}

// WantOrder fails the test unless each key's ordered messages were first consumed in the order of their sends.
func (a *App) WantOrder() {
	a.t.Helper()
	_, got := a.Events()
	last, seen := map[int]int{}, map[string]bool{}
	for _, e := range got {
		var key, number int
		if _, err := fmt.Sscanf(e.Body, "ordered/%d/%d", &key, &number); err != nil || seen[e.Body] {
			continue
		} else if number < last[key] {
			a.t.Fatalf("%v was consumed after number %d of its key", e, last[key])
		}
		last[key], seen[e.Body] = number, true
	}
	if len(seen) == 0 {
		a.t.Fatal("no ordered message was consumed")
	}
}
