//go:build unix

// Package chaos keeps stock clients busy while the nodes of a real cluster fail, stop and hand over.
package chaos

import (
	"flag"
	"log"
	"os"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/apogee/apogee/compat/internal/harness"
)

var (
	seed     = flag.Uint64("seed", 0, "chooses the faults and their victims; 0 for a new one")
	rounds   = flag.Int("rounds", 0, "faults in TestChaos; 0 for one of each kind")
	restarts = flag.Int("restarts", 1, "nodes that TestPlannedChanges restarts, at 35 s each")
	kills    = flag.Int("kills", 1, "nodes that TestSendsOutliveAKill and TestFailoverTime kill")
)

func TestMain(m *testing.M) {
	if namesrv := os.Getenv(goDriverVar); namesrv != "" {
		if err := driveGoClient(namesrv, os.Args[1:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	rlog.SetLogLevel("fatal") // this process's own clients return their errors
	os.Exit(harness.Main(m))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
