//go:build linux

// Package install runs Apogee as its users get it: from a clone, from an archive, and with the
// command lines and variables that it reads out of the files in deploy/.
package install

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/apogee/apogee/compat/internal/harness"
)

const root = "../.."

// What an operator would choose.
const password, clusterSecret = "a+password/for=tests", "a+secret/of=sixteen+bytes"

// The loopback addresses that stand for machines, containers and pods, as package recipe names them.
var machines = []string{"10.0.0.21", "10.0.0.22", "10.0.0.23"}

func TestMain(m *testing.M) {
	rlog.SetLogLevel("fatal")
	os.Exit(harness.Main(m))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// read returns a file of the repository.
func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, path))
	must(t, err)
	return string(text)
}
