// Package console drives the console in headless Chromium. Go brings about what an operator would
// find, and the scenarios, in JavaScript, look at it and act on it.
package console

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/sdksuite"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func TestConsole(t *testing.T) {
	s := openShop(t)
	s.addMarkup()
	s.addTenants()
	// The last waits for groups to have been stuck for long enough.
	browse(t, s.site, "pages", "changes", "messages", "keyboard", "origins", "stuck")
}

func TestOutage(t *testing.T) {
	c := harness.NewCluster(t)
	t.Parallel()
	c.NameServer()
	a, b := c.Broker("--broker-name", "broker-a"), c.Broker("--broker-name", "broker-b")
	c.AwaitSettled(2, 1)
	s := site{t, "http://" + a.HTTP()}
	s.api("PUT /topics/orders", "")
	b.Kill()
	browse(t, s, "outage")
}

func TestUsers(t *testing.T) {
	c := harness.NewCluster(t)
	t.Parallel()
	node := c.NewNode()
	node.Launch("serve", "--admin-password", "the-admin-password")
	node.AwaitHealthy()
	browse(t, site{t, "http://" + node.HTTP()}, "users")
}

var tool = sdksuite.Tool{Needs: "Node.js 18.19 or later and npm"}

var packages = sync.OnceValues(func() (string, error) {
	return sdksuite.Install("console", "node", []string{"package.json", "package-lock.json"}, func(dir string) error {
		_, err := tool.Run(dir, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
		return err
	})
})

func chromium() (string, error) {
	if name := os.Getenv("COMPAT_CHROMIUM"); name != "" {
		return exec.LookPath(name)
	}
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("these tests need Chromium; install it (Debian: chromium), or name it in COMPAT_CHROMIUM")
}

// browse runs some files of scenarios/, in turn and in one browser.
func browse(t *testing.T, s site, files ...string) {
	t.Helper()
	dir, err := packages()
	browser, missing := chromium()
	if err := errors.Join(err, missing); err != nil {
		t.Fatal(err)
	}
	cmd := harness.Command("node", append([]string{"--test-reporter=spec", "run.js"}, files...)...)
	cmd.Env = append(os.Environ(), "NODE_PATH="+filepath.Join(dir, "node_modules"), "CHROMIUM="+browser, "SITE="+s.address, "MARKUP="+markup, "ARTIFACTS="+t.ArtifactDir())
	out, err := cmd.CombinedOutput()
	if t.Logf("%s", out); err != nil {
		t.Fatalf("node: %v", err)
	}
}
