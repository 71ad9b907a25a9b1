//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
)

// clients is the host that connections come from, unless a node makes them.
const clients = "127.0.0.1"

// A network relays every connection to a node. Nodes listen on and dial from 127.0.0.2 upwards,
// and advertise 127.0.0.12 upwards, where the relay listens. A cut holds bytes back, closes
// included, and healing delivers them late, as TCP does.
type network struct {
	t       *testing.T
	running sync.WaitGroup
	ports   map[*harness.Node][]net.Listener

	mu     sync.Mutex
	healed *sync.Cond
	cuts   map[[2]string]bool // from, to
}

func newNetwork(t *testing.T) *network {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127.0.0.0/8 without setting it up")
	}
	n := &network{t: t, ports: map[*harness.Node][]net.Listener{}, cuts: map[[2]string]bool{}}
	n.healed = sync.NewCond(&n.mu)
	t.Cleanup(func() { // after those of the processes, whose ends close the connections
		n.heal()
		for node := range n.ports {
			n.unplug(node)
		}
		n.running.Wait()
	})
	return n
}

func (n *network) add(node *harness.Node) {
	node.Host, node.Advertise = fmt.Sprint("127.0.0.", 2+len(n.ports)), fmt.Sprint("127.0.0.", 12+len(n.ports))
	n.plug(node)
}

func (n *network) plug(node *harness.Node) {
	ports := []int{node.NamesrvPort()}
	for group := range 3 {
		port := node.BrokerPort() + 10*group
		ports = append(ports, port-2, port, port+1)
	}
	for _, port := range ports {
		l, err := net.Listen("tcp", fmt.Sprint(node.Advertise, ":", port))
		must(n.t, err)
		n.ports[node] = append(n.ports[node], l)
		n.running.Go(func() {
			for caller, err := l.Accept(); err == nil; caller, err = l.Accept() {
				n.running.Go(func() { n.relay(caller, node.Host, port) })
			}
		})
	}
}

// unplug has connections to a dead node refused, as they would be with no relay.
func (n *network) unplug(node *harness.Node) {
	for _, l := range n.ports[node] {
		_ = l.Close()
	}
	n.ports[node] = nil
}

func (n *network) relay(caller net.Conn, host string, port int) {
	defer caller.Close()
	from := caller.RemoteAddr().(*net.TCPAddr).IP.String()
	n.awaitPath(from, host)
	callee, err := net.Dial("tcp", fmt.Sprint(host, ":", port))
	if err != nil {
		return
	}
	defer callee.Close()
	var copying sync.WaitGroup
	copying.Go(func() { n.copy(callee, caller, from, host) })
	n.copy(caller, callee, host, from)
	copying.Wait()
}

func (n *network) copy(dst, src net.Conn, from, to string) {
	defer dst.Close()
	for buffer := make([]byte, 16<<10); ; {
		size, err := src.Read(buffer)
		n.awaitPath(from, to)
		if err != nil {
			if errors.Is(err, syscall.ECONNRESET) { // clients tell a reset from a close
				_ = dst.(*net.TCPConn).SetLinger(0)
			}
			return
		} else if _, err := dst.Write(buffer[:size]); err != nil {
			return
		}
	}
}

func (n *network) awaitPath(from, to string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.cuts[[2]string{from, to}] {
		n.healed.Wait()
	}
}

// cut stops the bytes that go one way between two hosts.
func (n *network) cut(from, to string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cuts[[2]string{from, to}] = true
}

func (n *network) sever(a, b string) {
	n.cut(a, b)
	n.cut(b, a)
}

func (n *network) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cuts)
	n.healed.Broadcast()
}
