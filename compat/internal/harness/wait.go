package harness

import (
	"testing"
	"time"
)

const (
	// Patience bounds a wait whose length is not what the test is about.
	Patience = 60 * time.Second
	// Promptly is well under the clients' own timers (20 s to rebalance, 30 s to refresh
	// routes), so what happens within it was the server's doing.
	Promptly = 10 * time.Second
)

// Await fails the test unless check returns nil within the limit.
func Await(t *testing.T, limit time.Duration, check func() error) {
	t.Helper()
	var err error
	if !poll(limit, func() bool { err = check(); return err == nil }) {
		t.Fatalf("after %v: %v", limit, err)
	}
}

func poll(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
