// Package python drives the server with the stock Python SDK, rocketmq-python-client.
package python

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/sdksuite"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

var suite sdksuite.Runner = func(t *testing.T, directory string) *exec.Cmd { return sdksuite.Python(t, "run.py", directory) }

func TestFeatures(t *testing.T) { suite.Features(t) }
func TestRestart(t *testing.T)  { suite.Restart(t) }
func TestFailover(t *testing.T) { suite.Failover(t) }
func TestTLS(t *testing.T)      { suite.TLS(t) }

func TestFailoverOfTheDialledNode(t *testing.T) { suite.FailoverOfTheDialledNode(t) }

func TestTheREADMEsExample(t *testing.T) {
	harness.ApogeeOnly(t, "needs the topic and the group to be created first")
	server, readme := harness.Shared(t), read(t, "../../README.md")
	find := func(pattern string) string {
		found := regexp.MustCompile(pattern).FindStringSubmatch(readme)
		if found == nil {
			t.Fatalf("the README has nothing like %q", pattern)
		}
		return found[1]
	}
	if pin := find(`pip install (\S+)`); !slices.Contains(strings.Fields(read(t, "requirements.txt")), pin) {
		t.Errorf("the README installs %s, which is not in requirements.txt", pin)
	}
	program := strings.ReplaceAll(find("(?s)```python\n(.*?)```"), "127.0.0.1:8081", server.GRPC)
	if !strings.Contains(program, server.GRPC) {
		t.Fatal("the example does not dial 127.0.0.1:8081")
	}
	if got, want := sdksuite.Output(t, sdksuite.Python(t, "-c", program)), find("It prints `(.*?)`")+"\n"; got != want {
		t.Errorf("the example prints %q, want %q", got, want)
	}
}

func read(t *testing.T, file string) string {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
