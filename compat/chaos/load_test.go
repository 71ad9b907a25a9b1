//go:build unix

package chaos

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/jvm"
)

const (
	goClient = "go"
	logDir   = "logs/rocketmqlogs" // under a driver's directory
	// catchUp outlasts the clients' timers one after another: a pull's 30 s, a route's 30 s,
	// a heartbeat's 30 s and a rebalance's 20 s.
	catchUp = 2 * time.Minute
)

var javaClients = map[string]string{"java5": "5.5.1", "java4": "4.9.8"}

// A plan says what a load does. A driver's arguments are its client's name, the pause and the
// timeout in milliseconds, and KIND=KEYS for each kind. A line on its input ends its sends.
type plan struct {
	clients        []string
	keys           map[string]int // by kind; each is a thread
	pause, timeout time.Duration  // between a thread's sends, and for each
}

var (
	allClients = []string{"java5", "java4", goClient}
	allKinds   = map[string]int{plain: 2, ordered: 6, timer: 2, txn: 2}
)

const stockTimeout = 3 * time.Second

func (p plan) topics() (topics []string) {
	for _, client := range p.clients {
		for _, kind := range slices.Sorted(maps.Keys(p.keys)) {
			topics = append(topics, client+"-"+kind)
		}
	}
	return topics
}

// A load is a process for each client, and all that they have printed.
type load struct {
	plan
	t       *testing.T
	cluster *harness.Cluster
	dir     string
	inputs  []io.Writer

	mu     sync.Mutex
	events history
}

// Too many cold JVMs at once would starve each other past the clients' fixed 3 s timeouts.
var starting sync.Mutex

// startLoad returns once every topic has been written and read.
func startLoad(t *testing.T, c *harness.Cluster, p plan) *load {
	starting.Lock()
	defer starting.Unlock()
	l := &load{plan: p, t: t, cluster: c, dir: t.ArtifactDir()}
	createTopics(t, c, p.topics())
	t.Cleanup(func() { must(t, os.WriteFile(filepath.Join(l.dir, "history.txt"), l.text(), 0o600)) })
	for _, client := range p.clients {
		l.start(client)
	}
	l.awaitMore("got", 1)
	return l
}

func (l *load) command(client, home string) *exec.Cmd {
	args := []string{client, fmt.Sprint(l.pause.Milliseconds()), fmt.Sprint(l.timeout.Milliseconds())}
	for kind, keys := range l.keys {
		args = append(args, fmt.Sprint(kind, "=", keys))
	}
	if client != goClient {
		classpath, err := jvm.Classpath(javaClients[client], "driver")
		must(l.t, err)
		return jvm.Command(home, l.cluster.Namesrv(), append([]string{"-cp", classpath, "chaos.Driver"}, args...)...)
	}
	self, err := os.Executable()
	must(l.t, err)
	cmd := harness.Command(self, args...)
	cmd.Dir, cmd.Env = home, append(os.Environ(), goDriverVar+"="+l.cluster.Namesrv(), "HOME="+home)
	return cmd
}

func (l *load) start(client string) {
	home := filepath.Join(l.dir, client)
	must(l.t, os.MkdirAll(filepath.Join(home, logDir), 0o750))
	cmd, stderr := l.command(client, home), new(strings.Builder)
	cmd.Stderr = stderr
	input, err := cmd.StdinPipe()
	must(l.t, err)
	output, err := cmd.StdoutPipe()
	must(l.t, err)
	must(l.t, cmd.Start())
	l.inputs = append(l.inputs, input)
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if e, err := parseEvent(lines.Text()); err != nil {
				fmt.Fprintln(l.t.Output(), client, "printed:", lines.Text())
			} else {
				l.mu.Lock()
				l.events = append(l.events, e)
				l.mu.Unlock()
			}
		}
	})
	l.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		reading.Wait()
		if err := cmd.Wait(); cmd.ProcessState.Exited() {
			l.t.Errorf("%s exited unasked: %v\n%.8000s", client, err, stderr)
		}
	})
}

func (l *load) history() history {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.events)
}

func (l *load) text() (text []byte) {
	for _, e := range l.history() {
		text = fmt.Appendln(text, e)
	}
	return text
}

// awaitMore waits for that many new events with a verb, on every topic.
func (l *load) awaitMore(verb string, count int) {
	l.t.Helper()
	from := len(l.history())
	harness.Await(l.t, catchUp, func() error {
		seen := map[string]int{}
		for _, e := range l.history()[from:].of(verb) {
			seen[e.topic]++
		}
		for _, topic := range l.topics() {
			if seen[topic] < count {
				return fmt.Errorf("%s has %s %d more, want %d", topic, verb, seen[topic], count)
			}
		}
		return nil
	})
}

func (l *load) stopSending() {
	l.t.Helper()
	for _, input := range l.inputs {
		fmt.Fprintln(input, "stop")
	}
	l.inputs = nil // a second line would end the drivers
	harness.Await(l.t, catchUp, func() error {
		if stopped := l.history().of("stopped"); len(stopped) < len(l.clients) {
			return fmt.Errorf("of the drivers, only these have stopped: %v", stopped)
		}
		return nil
	})
}

// drain waits for consumers to get what has been acknowledged so far, and reports whether they have.
func (l *load) drain() bool {
	l.t.Helper()
	began, sent := time.Now(), l.history()
	for ; time.Since(began) < catchUp; time.Sleep(250 * time.Millisecond) {
		v := verdict{}
		if slices.Concat(sent, l.history()[len(sent):].of("got")).checkDelivery(v); len(v) == 0 {
			l.t.Logf("consumers caught up in %.1f s", time.Since(began).Seconds())
			return true
		}
	}
	return false
}

// finish waits for all that should follow the last send. What is missing by then, judge reports.
func (l *load) finish() {
	l.t.Helper()
	l.stopSending()
	l.drain()
	for began := time.Now(); time.Since(began) < harness.Patience; time.Sleep(250 * time.Millisecond) {
		v := verdict{}
		if l.history().checkOffsets(v); len(v) == 0 {
			return
		}
	}
}

// judge checks the history against what the present leaders hold, and returns both.
func (l *load) judge() history {
	l.t.Helper()
	h := l.history() // first, so that all which was consumed is there to be read
	h = append(h, readTopics(l.t, l.cluster, l.topics())...)
	if err := h.check().err(); err != nil {
		l.t.Error(err)
	}
	return h
}

// noHeartbeatYet refuses Go's pulls on any new connection, such as one to a node that has restarted.
// They carry no subscription, so they are tried again until a heartbeat has brought it.
const noHeartbeatYet = "unknown Response Code: 24,"

var failedPull = regexp.MustCompile("execute the pull request exception|pull message from broker error")

// failedPulls returns what push consumers, which tell the program nothing, have logged about
// them, apart from lines that are already known.
func (l *load) failedPulls(known []string) (lines []string) {
	for _, client := range l.clients {
		logs, _ := filepath.Glob(filepath.Join(l.dir, client, logDir, "*.log")) // the pattern is sound
		if len(logs) == 0 {
			l.t.Errorf("%s has left no log", client)
		}
		for _, log := range logs {
			text, err := os.ReadFile(log)
			must(l.t, err)
			for line := range strings.Lines(string(text)) {
				if failedPull.MatchString(line) && !strings.Contains(line, noHeartbeatYet) && !slices.Contains(known, line) {
					lines = append(lines, line)
				}
			}
		}
	}
	return lines
}
