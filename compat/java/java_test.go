// Package java runs the JUnit scenarios under src with each stock Java client.
package java

import (
	"os"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
)

var (
	java551 = newClient("5.5.1", "shim/5", "src/all", "src/since49")
	java498 = newClient("4.9.8", "shim/4.9", "src/all", "src/since49")
	java410 = newClient("4.1.0", "shim/4.1", "src/all")
	spring  = newClient("spring", "shim/5", "src/spring")
)

// untagged selects the scenarios that need nothing special of their server.
const untagged = "none()"

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func TestDefaults(t *testing.T) {
	eachClient(t, func(t *testing.T, c *client) { c.run(t, harness.Shared(t), untagged) })
}

func TestSpring(t *testing.T) {
	spring.run(t, harness.Shared(t), untagged)
}

// Both settings hold for a whole JVM, so the scenarios run a second time.
func TestBinaryHeadersOverVIPChannel(t *testing.T) {
	eachClient(t, func(t *testing.T, c *client) {
		c.run(t, harness.Shared(t), untagged+" | binary-headers",
			"-Drocketmq.serialize.type=ROCKETMQ", "-Dcom.rocketmq.sendMessageWithVIPChannel=true")
	})
}

func TestAsyncFlush(t *testing.T) {
	eachClient(t, func(t *testing.T, c *client) {
		c.run(t, harness.Own(t, harness.Options{AsyncFlush: true}), "async-flush")
	})
}

func TestNoAutoCreate(t *testing.T) {
	eachClient(t, func(t *testing.T, c *client) {
		c.run(t, harness.Own(t, harness.Options{NoAutoCreate: true}), "no-auto-create")
	})
}

func TestRestarts(t *testing.T) {
	eachClient(t, func(t *testing.T, c *client) { c.run(t, harness.Own(t, harness.Options{}), "restarts") })
}

func eachClient(t *testing.T, test func(*testing.T, *client)) {
	if harness.Kind() == harness.Apogee {
		t.Parallel()
	}
	for _, c := range []*client{java551, java498, java410} {
		t.Run(c.profile, func(t *testing.T) { test(t, c) })
	}
}
