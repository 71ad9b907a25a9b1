// Package node drives the server with the stock Node.js SDK, rocketmq-client-nodejs.
package node

import (
	"os"
	"os/exec"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/sdksuite"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func TestFeatures(t *testing.T) { suite.Features(t) }
func TestRestart(t *testing.T)  { suite.Restart(t) }
func TestFailover(t *testing.T) { suite.Failover(t) }
func TestTLS(t *testing.T)      { suite.TLS(t) }

var suite sdksuite.Runner = func(t *testing.T, directory string) *exec.Cmd {
	return sdksuite.Node(t, "--test-reporter=spec", "run.js", directory)
}
