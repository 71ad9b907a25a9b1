// Package harness runs the server that the stock-client suites talk to: the real apogee
// binary or, with COMPAT_SERVER=rocketmq, Apache RocketMQ. A suite calls [Main] from its
// TestMain, and each test begins with [Shared] or [Own].
package harness

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
)

// Kinds of server, as COMPAT_SERVER names them.
const (
	Apogee   = "apogee"
	RocketMQ = "rocketmq"
)

// Kind says which server is under test.
func Kind() string {
	if kind := os.Getenv("COMPAT_SERVER"); kind != "" {
		return kind
	}
	return Apogee
}

// ApogeeOnly marks a test of something that RocketMQ does not do, and leaves it out there.
func ApogeeOnly(t *testing.T, rocketMQDoes string) {
	t.Helper()
	if Kind() != Apogee {
		t.Skip("RocketMQ " + rocketMQDoes)
	}
}

var (
	scratch string // holds the binary and the servers' data until Main returns
	shared  *Server
)

var startShared = sync.OnceValue(func() (err error) {
	shared, err = launch(Options{})
	return err
})

// Main runs a suite, stops the shared server and returns the exit code.
func Main(m *testing.M) int {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func run(m *testing.M) (err error) {
	if kind := Kind(); kind != Apogee && kind != RocketMQ {
		return fmt.Errorf("COMPAT_SERVER is %q; want %s or %s", kind, Apogee, RocketMQ)
	}
	// Scenarios mostly wait, so far more of them than there are cores can run at once.
	if err := flag.Set("test.parallel", "32"); err != nil {
		return err
	}
	flag.Parse()
	// The test cache cannot see the server's sources. It keeps no result without this log.
	if err := flag.Set("test.testlogfile", ""); err != nil {
		return err
	}
	if scratch, err = os.MkdirTemp("", "compat-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	code := m.Run()
	if shared != nil {
		if code != 0 {
			fmt.Fprintln(os.Stderr, shared.logTail())
		}
		if err := shared.close(); err != nil {
			return err
		}
	}
	if code != 0 {
		return fmt.Errorf("the suite failed against %s", Kind())
	}
	return nil
}

// Shared makes the test parallel and returns the suite's server with default options.
// The test must use topics and groups of its own, and must not stop the server. Its parents
// should be parallel too, so that this server starts after RocketMQ's [Own] ones have ended.
func Shared(t *testing.T) *Server {
	t.Helper()
	t.Parallel()
	if err := startShared(); err != nil {
		t.Fatal(err)
	}
	return shared
}

// Own returns a server that lives as long as the test. The test is made parallel, except
// against RocketMQ, which is too heavy to run several at once.
func Own(t *testing.T, opts Options) *Server {
	t.Helper()
	if Kind() == Apogee {
		t.Parallel()
	}
	s, err := launch(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.logTail())
		}
		if err := s.close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// repoRoot is the checkout that this file was compiled from.
func repoRoot() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}
