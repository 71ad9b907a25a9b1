//go:build linux

package install

import (
	"path"
	"strings"
	"testing"
	"time"
)

func TestUnitAsShipped(t *testing.T) {
	n := unitNode(t, read(t, "deploy/systemd/apogee.env"))
	n.env = append(n.env, "APOGEE_HOST=127.0.0.1") // the default, named so that it moves to the test's address
	deploy(t, newSite(t), "", n)
}

func TestUnitWithEveryVariable(t *testing.T) {
	filledIn := strings.NewReplacer("#APOGEE_", "APOGEE_", "_PASSWORD=", "_PASSWORD="+password, "_SECRET=", "_SECRET="+clusterSecret)
	n := unitNode(t, filledIn.Replace(read(t, "deploy/systemd/apogee.env")))
	deploy(t, newSite(t), password, n, n, n)
}

func unitNode(t *testing.T, environmentFile string) (n node) {
	t.Helper()
	for line := range strings.Lines(read(t, "deploy/systemd/apogee.service")) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "ExecStart":
			n.command = strings.Fields(value)
			n.command[0] = path.Base(n.command[0])
		case "StateDirectory":
			n.volume = "/var/lib/" + value
		case "TimeoutStopSec":
			n.grace = time.Duration(number(t, value)) * time.Second
		}
	}
	for line := range strings.Lines(environmentFile) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			n.env = append(n.env, line)
		}
	}
	return n
}
