// Package node drives the server with the stock Node.js SDK, rocketmq-client-nodejs.
package node

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/sdksuite"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func TestFeatures(t *testing.T) { suite.Features(t) }
func TestRestart(t *testing.T)  { suite.Restart(t) }
func TestFailover(t *testing.T) { suite.Failover(t) }
func TestTLS(t *testing.T)      { suite.TLS(t) }

var tool = sdksuite.Tool{Needs: "Node.js 18.19 or later and npm"}

// A version manager's stand-in for node would look for it under the home directory, which tests replace.
var interpreter = sync.OnceValues(func() (string, error) { return tool.Run("", "node", "-p", "process.execPath") })

var packages = sync.OnceValues(func() (string, error) {
	node, err := interpreter()
	if err != nil {
		return "", err
	}
	return sdksuite.Install("node", node, []string{"package.json", "package-lock.json"}, func(dir string) error {
		_, err := tool.Run(dir, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
		return err
	})
})

var suite sdksuite.Runner = func(t *testing.T, directory string) *exec.Cmd {
	dir, err := packages()
	if err != nil {
		t.Fatal(err)
	}
	node, _ := interpreter() // packages has checked it
	cmd := harness.Command(node, "--test-reporter=spec", "run.js", directory)
	cmd.Env = []string{"NODE_PATH=" + filepath.Join(dir, "node_modules")}
	return cmd
}
