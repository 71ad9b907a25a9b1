package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// Admin runs a command of the stock mqadmin against the server.
func (s *Server) Admin(t *testing.T, args ...string) {
	t.Helper()
	cmd := Command(rocketMQScript(), append([]string{"admin"}, args...)...)
	cmd.Env = append(os.Environ(), fmt.Sprint("NAMESRV_PORT=", s.ports.namesrv()))
	// It exits with 0 even after printing a stack trace.
	if out, err := cmd.CombinedOutput(); err != nil || strings.Contains(string(out), "Exception") {
		t.Fatalf("mqadmin %s: %v\n%s", args[0], err, out)
	}
}

// Tools returns a directory for PATH that has the commands which the docs use: apogee, and
// mqadmin, which refuses to run without NAMESRV_ADDR.
var Tools = sync.OnceValues(func() (string, error) {
	binary, err := apogeeBinary()
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(scratch, "tools-")
	if err != nil {
		return "", err
	} else if err := os.Symlink(binary, filepath.Join(dir, "apogee")); err != nil {
		return "", err
	}
	// A file written from this process could be open in another test's child, and so be too busy to run.
	write := Command("sh", "-c", `printf '#!/bin/sh\nexec "%s" admin "$@" -n "${NAMESRV_ADDR:?}"\n' "$1" >mqadmin && chmod +x mqadmin`, "sh", rocketMQScript())
	write.Dir = dir
	return dir, write.Run()
})
