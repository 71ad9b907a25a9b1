package sim

import (
	"net"
	"net/netip"
	"sync"
)

var clientAddress = netip.MustParseAddrPort("127.0.0.1:50000")

// A network joins listeners and callers in memory. It opens no socket.
type network struct {
	mu        sync.Mutex
	listeners map[netip.AddrPort]*listener // the latest for each address
}

func newNetwork() *network { return &network{listeners: map[netip.AddrPort]*listener{}} }

func (n *network) listen(_, address string) (net.Listener, error) {
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	l := &listener{address: at, backlog: make(chan net.Conn), closed: make(chan struct{})}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners[at] = l
	return l, nil
}

// dial needs a listener that is accepting.
func (n *network) dial(from, to netip.AddrPort) net.Conn {
	n.mu.Lock()
	l := n.listeners[to]
	n.mu.Unlock()
	near, far := net.Pipe()
	l.backlog <- conn{far, to, from}
	return conn{near, from, to}
}

type listener struct {
	address netip.AddrPort
	backlog chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.address) }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.backlog:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

type conn struct {
	net.Conn
	local, remote netip.AddrPort
}

func (c conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }
