// Package guardtest checks that a panic stops the process.
package guardtest

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/guard"
)

const childVar = "GUARDTEST_CHILD"

// WantStop runs the test again in a process of its own. There f panics with cause and is
// recovered as a request would be, and that must stop the process.
func WantStop(t *testing.T, cause string, f func()) {
	t.Helper()
	if os.Getenv(childVar) == t.Name() {
		defer func() {
			t.Log(guard.Survive(recover()))
			os.Exit(3) // a cleanup would wait for the abandoned lock
		}()
		f()
	}
	t.Parallel()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	child.Env = append(os.Environ(), childVar+"="+t.Name())
	out, err := child.CombinedOutput()
	if child.ProcessState.ExitCode() != 2 || !strings.Contains(string(out), "panic: "+cause) || !strings.Contains(string(out), "Apogee stops") {
		t.Errorf("the process ended with %v, and said:\n%s", err, out)
	}
}
