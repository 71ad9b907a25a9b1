package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Admin runs a command of the stock mqadmin against the server.
func (s *Server) Admin(t *testing.T, args ...string) {
	t.Helper()
	cmd := Command(filepath.Join(repoRoot(), "scripts", "rocketmq"), append([]string{"admin"}, args...)...)
	cmd.Env = append(os.Environ(), fmt.Sprint("NAMESRV_PORT=", s.ports.namesrv()))
	// It exits with 0 even after printing a stack trace.
	if out, err := cmd.CombinedOutput(); err != nil || strings.Contains(string(out), "Exception") {
		t.Fatalf("mqadmin %s: %v\n%s", args[0], err, out)
	}
}
