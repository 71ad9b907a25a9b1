// Package java runs the JUnit scenarios under src with each stock Java client.
package java

import (
	"os"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
)

var versions = []*client{
	newClient("5.5.1", "shim/5", "src/all", "src/since49", "src/since5"),
	newClient("4.9.8", "shim/4.9", "src/all", "src/since49"),
	newClient("4.1.0", "shim/4.1", "src/all"),
}

var spring = newClient("spring", "shim/5", "src/spring")

// untagged selects the scenarios that need nothing special of their server.
const untagged = "none()"

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func TestDefaults(t *testing.T) { onSharedServer(t, untagged) }

// Both settings hold for a whole JVM, so the scenarios run a second time.
func TestBinaryHeadersOverVIPChannel(t *testing.T) {
	onSharedServer(t, untagged+" | binary-headers",
		"-Drocketmq.serialize.type=ROCKETMQ", "-Dcom.rocketmq.sendMessageWithVIPChannel=true")
}

func TestSpring(t *testing.T) { spring.run(t, harness.Shared(t), untagged) }

func TestAsyncFlush(t *testing.T) { onOwnServers(t, harness.Options{AsyncFlush: true}, "async-flush") }

func TestNoAutoCreate(t *testing.T) {
	onOwnServers(t, harness.Options{NoAutoCreate: true}, "no-auto-create")
}

func TestRestarts(t *testing.T) { onOwnServers(t, harness.Options{}, "restarts") }

// These scenarios mostly wait for delays and for the clients' timers, so more of them run at once.
func TestFeatures(t *testing.T) {
	levels := "1s 5s " + strings.Repeat("1s ", 15) + "2s"
	onOwnServers(t, harness.Options{DelayLevels: levels}, "features", "-Dcompat.parallelism=16")
}

// It waits over a minute for the broker, so one client runs it.
func TestGrowth(t *testing.T) {
	harness.ApogeeOnly(t, "reorders keys when a topic gains queues")
	versions[0].run(t, harness.Own(t, harness.Options{}), "growth")
}

func onSharedServer(t *testing.T, tags string, jvmFlags ...string) {
	t.Parallel()
	for _, c := range versions {
		t.Run(c.profile, func(t *testing.T) { c.run(t, harness.Shared(t), tags, jvmFlags...) })
	}
}

func onOwnServers(t *testing.T, opts harness.Options, tags string, jvmFlags ...string) {
	if harness.Kind() == harness.Apogee {
		t.Parallel()
	}
	for _, c := range versions {
		t.Run(c.profile, func(t *testing.T) { c.run(t, harness.Own(t, opts), tags, jvmFlags...) })
	}
}
