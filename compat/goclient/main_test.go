// Package goclient drives the server with the stock Go client, rocketmq-client-go.
package goclient

import (
	"log"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/apogee/apogee/compat/internal/harness"
)

const (
	offsetDirVar = "rocketmq.client.localOffsetStoreDir"
	clientDirVar = "COMPAT_GO_CLIENT_DIR"
)

func TestMain(m *testing.M) {
	dir := os.Getenv(clientDirVar)
	if dir == "" {
		log.Fatal(restartWithClientDir())
	}
	if err := rlog.SetOutputPath(filepath.Join(dir, "client.log")); err != nil {
		log.Fatal(err)
	}
	code := harness.Main(m)
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// restartWithClientDir keeps broadcast offsets out of the home directory. The client reads
// their place from the environment before TestMain runs, so the process must start again.
func restartWithClientDir() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "compat-go-client-")
	if err != nil {
		return err
	}
	env := append([]string{clientDirVar + "=" + dir, offsetDirVar + "=" + dir}, os.Environ()...)
	return syscall.Exec(self, os.Args, env)
}
