package harness

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

// nodeGroups is how many broker groups a node has ports for.
const nodeGroups = 3

// A Node is one process of a [Cluster]. It keeps its addresses and data across restarts.
type Node struct {
	// These may be set before Launch. Advertise is a host, at which the test relays the same ports.
	Host, Advertise, DataDir string

	cluster *Cluster
	name    string
	ports   *portBlock
	process apogee
}

// NewNode reserves ports and a directory, and starts nothing. The test's end kills the process.
// Its log is among the test's artifacts.
func (c *Cluster) NewNode() *Node {
	t := c.t
	t.Helper()
	n := &Node{Host: "127.0.0.1", DataDir: filepath.Join(t.TempDir(), "data"), cluster: c, name: fmt.Sprint("node", len(c.Nodes)+1)}
	n.process.dir = filepath.Join(t.ArtifactDir(), n.name)
	n.must("make a directory for", os.MkdirAll(n.process.dir, 0o750))
	ports, err := reservePorts(nodeGroups)
	n.must("reserve ports for", err)
	n.ports, c.Nodes = ports, append(c.Nodes, n)
	t.Cleanup(func() {
		defer ports.release()
		if n.Running() {
			if err := n.process.Kill(); err != nil {
				t.Errorf("%s: %v", n, err)
			}
		}
		if t.Failed() {
			t.Logf("%s: %s", n, logTail(n.process.logFile()))
		}
	})
	return n
}

// NewNodes calls [Cluster.NewNode] that many times.
func (c *Cluster) NewNodes(count int) (nodes []*Node) {
	c.t.Helper()
	for range count {
		nodes = append(nodes, c.NewNode())
	}
	return nodes
}

func (n *Node) String() string { return n.name }

// NamesrvPort is the port of its name server, if it runs one.
func (n *Node) NamesrvPort() int { return n.ports.namesrv() }

// BrokerPort is the port of its first broker group. The others follow 10 apart.
func (n *Node) BrokerPort() int { return n.ports.broker() }

// Namesrv is the address at which others reach its name server.
func (n *Node) Namesrv() string { return n.address(n.NamesrvPort()) }

// Broker is the address at which others reach its first broker group.
func (n *Node) Broker() string { return n.address(n.BrokerPort()) }

// GRPC is the address at which it listens for RocketMQ 5's SDKs.
func (n *Node) GRPC() string { return fmt.Sprintf("%s:%d", n.Host, n.ports.grpc()) }

// HTTP is the address of its console and its API.
func (n *Node) HTTP() string { return fmt.Sprintf("%s:%d", n.Host, n.ports.http()) }

func (n *Node) address(port int) string {
	return fmt.Sprintf("%s:%d", cmp.Or(n.Advertise, n.Host), port)
}

func (n *Node) sidePorts() []string {
	return []string{"--http-port", strconv.Itoa(n.ports.http()), "--grpc-port", strconv.Itoa(n.ports.grpc())}
}

// Launch starts "namesrv", "broker" or "serve" with the node's addresses and directory, and does
// not wait. A stopped node may be launched again as something else.
func (n *Node) Launch(command string, flags ...string) {
	n.cluster.t.Helper()
	args := []string{command, "--host", n.Host}
	if command != "broker" {
		args = append(args, "--namesrv-port", strconv.Itoa(n.NamesrvPort()))
	}
	if command == "namesrv" {
		args = append(args, "--http-port", strconv.Itoa(n.ports.http()))
	} else {
		args = slices.Concat(args, []string{"--data-dir", n.DataDir, "--broker-port", strconv.Itoa(n.BrokerPort())}, n.sidePorts())
	}
	if n.Advertise != "" {
		args = append(args, "--advertise", n.Advertise)
	}
	n.LaunchExactly(append(args, flags...)...)
}

// LaunchExactly is [Node.Launch] with nothing added.
func (n *Node) LaunchExactly(args ...string) {
	n.cluster.t.Helper()
	n.process.args, n.process.http = args, n.HTTP()
	n.Start()
}

// Start runs the last command again, and does not wait: health may depend on other nodes.
func (n *Node) Start() { n.cluster.t.Helper(); n.must("start", n.process.launch()) }

// Healthy says whether /healthz answers 200.
func (n *Node) Healthy() bool { return n.process.healthy() }

// AwaitHealthy waits until the node can serve.
func (n *Node) AwaitHealthy() { n.cluster.t.Helper(); n.must("wait for", n.process.awaitHealthy()) }

// Running says that the node has been started, and not since stopped or killed.
func (n *Node) Running() bool { return n.process.running != nil }

// Kill sends SIGKILL and waits for the exit.
func (n *Node) Kill() { n.cluster.t.Helper(); n.must("kill", n.process.Kill()) }

// Stop sends SIGTERM and waits for a clean exit, which takes 35 s while clients stay connected.
func (n *Node) Stop() { n.cluster.t.Helper(); n.must("stop", n.process.Stop()) }

// Terminate sends SIGTERM and does not wait. Follow it with [Node.AwaitExit].
func (n *Node) Terminate() { n.cluster.t.Helper(); n.must("stop", n.process.signal(syscall.SIGTERM)) }

// AwaitExit waits for a clean exit.
func (n *Node) AwaitExit() { n.cluster.t.Helper(); n.must("stop", n.process.awaitExit()) }

// Wipe deletes the data of a node that is not running.
func (n *Node) Wipe() {
	n.cluster.t.Helper()
	if n.Running() {
		n.cluster.t.Fatalf("%s is running; stop it before wiping it", n)
	}
	n.must("wipe", os.RemoveAll(n.DataDir))
}

// Log returns all that the node has printed, in every run.
func (n *Node) Log() string {
	n.cluster.t.Helper()
	text, err := os.ReadFile(n.process.logFile())
	n.must("read the log of", err)
	return string(text)
}

func (n *Node) must(verb string, err error) {
	n.cluster.t.Helper()
	if err != nil {
		n.cluster.t.Fatalf("%s %s: %v", verb, n, err)
	}
}
