//go:build linux

package install

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/recipe"
)

// handOver is what docs/clusters-operations.md says to allow between SIGTERM and SIGKILL.
const handOver = 45 * time.Second

// A node is one server, as a deployment file describes it.
type node struct {
	name    string   // by which its peers know it
	command []string // with the program
	env     []string // all that it has; the last of a name counts
	volume  string   // the one directory that it can write to, and that outlives it
	ports   []int    // that the file says it has
	health  string   // the port and path that the file probes
	grace   time.Duration
}

var (
	absolutePath = regexp.MustCompile(`[ =]/\S*`)
	peerList     = regexp.MustCompile(`(?i)peers[ =](\S+)`)
)

// commandLine moves the nodes' names to loopback and the volume to the working directory, and changes nothing else.
func commandLine(t *testing.T, nodes []node, i int) string {
	t.Helper()
	n := nodes[i]
	moves := []string{n.volume, "volume", "0.0.0.0", machines[i], "127.0.0.1", machines[i]}
	for j, peer := range nodes {
		if peer.name != "" {
			moves = append(moves, peer.name, machines[j])
		}
	}
	move := strings.NewReplacer(moves...).Replace
	// Found by running, these two mistakes would reach outside the test.
	settings := move(strings.Join(slices.Concat(n.command[1:], n.env), " "))
	if path := absolutePath.FindString(settings); path != "" {
		t.Fatalf("%s is not on the volume, %s", path[1:], n.volume)
	} else if peers := peerList.FindStringSubmatch(settings); peers != nil && peers[1] != strings.Join(machines, ",") {
		t.Fatalf("the peers are not the nodes' names, in order: %s", peers[1])
	}
	line := `env -i PATH="$PATH"`
	for _, word := range slices.Concat(n.env, n.command) {
		line += " '" + move(word) + "'"
	}
	return line
}

// deploy starts the nodes, and passes a message through them. With a password, they must refuse strangers.
func deploy(t *testing.T, site *recipe.Site, adminPassword string, nodes ...node) {
	t.Helper()
	var nameServers []string
	for i := range nodes {
		site.Start(machines[i], commandLine(t, nodes, i))
		nameServers = append(nameServers, site.Real(machines[i]+":9876"))
	}
	site.AwaitHealthy()
	for i, n := range nodes {
		host := site.Real(machines[i])
		for _, port := range n.ports {
			conn, err := net.Dial("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
			must(t, err)
			must(t, conn.Close())
		}
		if n.health != "" {
			awaitStatus(t, host+n.health, http.StatusOK)
		}
		if adminPassword != "" {
			awaitStatus(t, host+":9875/metrics", http.StatusUnauthorized)
		} else {
			awaitStatus(t, host+":9875/", http.StatusOK) // the console is in the binary
		}
		if _, err := os.Stat(site.Path(machines[i], "volume/log")); err != nil {
			t.Errorf("the log is not on the volume: %v", err)
		}
		if len(nodes) > 1 && n.grace < handOver {
			t.Errorf("%s is killed %v after SIGTERM, and may need %v", n.name, n.grace, handOver)
		}
	}

	send(t, nameServers, adminPassword)
	if len(nodes) == 1 { // one with peers takes 35 s to stop, which package deploy waits for
		site.On(machines[0]).Stop()
		site.On(machines[0]).Restart()
		site.AwaitHealthy()
	}
	receive(t, nameServers, adminPassword)
}

func awaitStatus(t *testing.T, target string, want int) {
	t.Helper()
	client := http.Client{Timeout: harness.Promptly, Transport: &http.Transport{DisableKeepAlives: true}}
	harness.Await(t, harness.Patience, func() error {
		response, err := client.Get("http://" + target)
		if err != nil {
			return err
		} else if _ = response.Body.Close(); response.StatusCode != want {
			return fmt.Errorf("%s answers %s, want %d", target, response.Status, want)
		}
		return nil
	})
}

func newSite(t *testing.T) *recipe.Site {
	t.Helper()
	harness.ApogeeOnly(t, "has other files to deploy it")
	return recipe.NewSite(t)
}

func number(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	must(t, err)
	return n
}
