package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A Cluster is a set of apogee processes that lives as long as a test. Whatever fails in its
// methods or a [Node]'s ends the test, so they are for the test's own goroutine.
type Cluster struct {
	Nodes []*Node
	// NameServers is what brokers and commands are given. [Cluster.NameServer] and
	// [Cluster.MutualBackup] add to it, and a test may add others.
	NameServers []string
	// RunFlags are added to every operator's command.
	RunFlags []string

	t *testing.T
}

// NewCluster returns an empty cluster. It does not make the test parallel.
func NewCluster(t *testing.T) *Cluster {
	t.Helper()
	ApogeeOnly(t, "has other commands for its clusters")
	return &Cluster{t: t}
}

// Namesrv lists the name servers as Java clients and -n take them.
func (c *Cluster) Namesrv() string { return strings.Join(c.NameServers, ";") }

// NameServer starts `apogee namesrv`, and returns once it is healthy.
func (c *Cluster) NameServer(flags ...string) *Node {
	c.t.Helper()
	n := c.NewNode()
	n.Launch("namesrv", flags...)
	n.AwaitHealthy()
	c.NameServers = append(c.NameServers, n.Namesrv())
	return n
}

// Broker starts `apogee broker` with the cluster's name servers. It does not wait, because a
// slave is healthy only once it has a master.
func (c *Cluster) Broker(flags ...string) *Node {
	c.t.Helper()
	n := c.NewNode()
	n.Launch("broker", append([]string{"-n", c.Namesrv()}, flags...)...)
	return n
}

// BrokerFromConf is [Cluster.Broker] for the text of a broker.conf. It adds brokerIP1, listenPort,
// namesrvAddr and storePathRootDir to the file.
func (c *Cluster) BrokerFromConf(conf string, flags ...string) *Node {
	c.t.Helper()
	n := c.NewNode()
	file := filepath.Join(n.process.dir, "broker.conf")
	conf = fmt.Sprintf("%s\nbrokerIP1=%s\nlistenPort=%d\nnamesrvAddr=%s\nstorePathRootDir=%s\n",
		conf, n.Host, n.BrokerPort(), c.Namesrv(), filepath.ToSlash(n.DataDir))
	n.must("write the file of", os.WriteFile(file, []byte(conf), 0o600))
	n.LaunchExactly(slices.Concat([]string{"broker", "-c", file, "--host", n.Host}, n.sidePorts(), flags)...)
	return n
}

// Voters starts one broker group that elects its master, and returns once all are healthy.
func (c *Cluster) Voters(count int, flags ...string) []*Node {
	c.t.Helper()
	nodes := c.NewNodes(count)
	launchPeers(nodes, (*Node).Broker, "broker", append([]string{"-n", c.Namesrv()}, flags...))
	return nodes
}

// Trio starts three nodes in mutual backup, and returns once all are healthy.
func (c *Cluster) Trio(flags ...string) []*Node {
	c.t.Helper()
	nodes := c.NewNodes(3)
	c.MutualBackup(nodes, flags...)
	return nodes
}

// MutualBackup is [Cluster.Trio] for nodes whose addresses the test has set.
func (c *Cluster) MutualBackup(nodes []*Node, flags ...string) {
	c.t.Helper()
	for _, n := range nodes {
		c.NameServers = append(c.NameServers, n.Namesrv())
	}
	launchPeers(nodes, (*Node).Namesrv, "serve", flags)
}

func launchPeers(nodes []*Node, address func(*Node) string, command string, flags []string) {
	var peers []string
	for _, n := range nodes {
		peers = append(peers, address(n))
	}
	for _, n := range nodes {
		n.Launch(command, append([]string{"--peers", strings.Join(peers, ",")}, flags...)...)
	}
	for _, n := range nodes {
		n.AwaitHealthy()
	}
}

// TryRun runs an operator's command, such as "cluster", "transfer", NODE, against the cluster's
// name servers, and returns its standard output. Any goroutine may call it.
func (c *Cluster) TryRun(args ...string) (string, error) {
	binary, err := apogeeBinary()
	if err != nil {
		return "", err
	}
	var stderr bytes.Buffer
	cmd := Command(binary, slices.Concat(args, c.RunFlags, []string{"-n", c.Namesrv(), "--timeout", Patience.String()})...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("apogee %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(out), err
}

// Run is [Cluster.TryRun] for a command that must succeed.
func (c *Cluster) Run(args ...string) string {
	c.t.Helper()
	out, err := c.TryRun(args...)
	if err != nil {
		c.t.Fatal(err)
	}
	return out
}

// A Group is an entry of `apogee cluster status --json`.
type Group struct {
	Name   string
	Copies []Copy
}

// A Copy is one node's place in a [Group].
type Copy struct {
	Node, Address, Role, State, Problem string
	Term                                uint64
	Home                                bool
}

// Leader returns the copy that takes writes, or a zero one.
func (g Group) Leader() Copy {
	for _, c := range g.Copies {
		if (c.Role == "leader" || c.Role == "master") && c.State == "ok" {
			return c
		}
	}
	return Copy{}
}

// Status runs `apogee cluster status`. Any goroutine may call it.
func (c *Cluster) Status() (groups []Group, err error) {
	out, err := c.TryRun("cluster", "status", "--json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &groups)
	}
	return groups, err
}

// AwaitSettled waits for that many groups of that many copies each: all caught up, none waiting
// for its vote, and each group led from its home if it has one.
func (c *Cluster) AwaitSettled(groups, copies int) (status []Group) {
	c.t.Helper()
	Await(c.t, Patience, func() (err error) {
		if status, err = c.Status(); err != nil {
			return err
		}
		unsettled := func(g Group) bool {
			return len(g.Copies) != copies || g.Leader() == Copy{} || slices.ContainsFunc(g.Copies, func(c Copy) bool {
				return c.State != "ok" || c.Role == "learner" || c.Home && c != g.Leader()
			})
		}
		if len(status) != groups || slices.ContainsFunc(status, unsettled) {
			return fmt.Errorf("the cluster has not settled as %d groups of %d: %+v", groups, copies, status)
		}
		return nil
	})
	return status
}

// NodeOf returns the node that has the copy.
func (c *Cluster) NodeOf(of Copy) *Node {
	c.t.Helper()
	for _, n := range c.Nodes {
		if of.Node == n.Namesrv() || of.Node == n.Broker() {
			return n
		}
	}
	c.t.Fatalf("no node has the copy %+v", of)
	return nil
}
