// Package memnet is a network in memory, for use inside testing/synctest. It opens no socket.
// Like TCP, a connection keeps its bytes in order, and stalls while its way is cut.
package memnet

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

// A Network joins hosts.
type Network struct {
	mu        sync.Mutex
	changed   sync.Cond
	listeners map[netip.AddrPort]*listener
	conns     map[*conn]struct{}
	cut       map[[2]netip.Addr]bool // from, to
	dark      map[netip.Addr]bool    // hosts with no power
	delay     time.Duration
	lastPort  uint16
}

// New returns a network on which every host reaches every other.
func New() *Network {
	n := &Network{listeners: map[netip.AddrPort]*listener{}, conns: map[*conn]struct{}{}, cut: map[[2]netip.Addr]bool{}}
	n.changed.L, n.dark = &n.mu, map[netip.Addr]bool{}
	return n
}

func (n *Network) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
	n.changed.Broadcast()
}

// Cut stops what one host sends another.
func (n *Network) Cut(from, to netip.Addr) {
	n.change(func() { n.cut[[2]netip.Addr{from, to}] = true })
}

// Heal undoes every cut.
func (n *Network) Heal() { n.unblock(func() { clear(n.cut) }) }

// unblock makes a change that may let any connection go on.
func (n *Network) unblock(f func()) {
	n.change(func() {
		f()
		for c := range n.conns {
			c.wakeBoth()
		}
	})
}

func (n *Network) passes(from, to netip.Addr) bool {
	return !n.cut[[2]netip.Addr{from, to}] && !n.dark[from]
}

// Delay sets how long bytes take to arrive, from now on.
func (n *Network) Delay(d time.Duration) { n.change(func() { n.delay = d }) }

// Reset breaks every connection of a host. What has not been read is lost.
func (n *Network) Reset(host netip.Addr) {
	n.unblock(func() {
		for c := range n.conns {
			if c.owner.host == host {
				c.broken, c.other.broken = true, true
			}
		}
	})
}

// A Process is one life of a program on a host.
type Process struct {
	network *Network
	host    netip.Addr
	dead    bool
	paused  bool
}

// Process returns a new process on a host.
func (n *Network) Process(host netip.Addr) *Process {
	n.unblock(func() { delete(n.dark, host) })
	return &Process{network: n, host: host}
}

// Pause keeps the process from reading, writing and dialling, or lets it again. As for a stopped
// process, others can still connect to it and fill its buffers.
func (p *Process) Pause(paused bool) { p.network.unblock(func() { p.paused = paused }) }

// Vanish is Kill by a power cut: others hear nothing of it until the host has a new process.
func (p *Process) Vanish() {
	p.network.change(func() { p.network.dark[p.host] = true })
	p.Kill()
}

// Kill closes the process's connections and listeners, and lets it open no more.
func (p *Process) Kill() {
	n := p.network
	n.change(func() {
		p.dead = true
		for c := range n.conns {
			if c.owner == p {
				c.close()
			}
		}
		for _, l := range n.listeners {
			if l.owner == p {
				l.close()
			}
		}
	})
}

// Listen is net.Listen for a fixed port.
func (p *Process) Listen(_, address string) (net.Listener, error) {
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners[at] != nil || p.dead {
		return nil, syscall.EADDRINUSE
	}
	n.listeners[at] = &listener{owner: p, address: at}
	return n.listeners[at], nil
}

// Dial is net.Dialer's DialContext.
func (p *Process) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	n := p.network
	defer context.AfterFunc(ctx, func() { n.change(func() {}) })()
	n.mu.Lock()
	defer n.mu.Unlock()
	for ctx.Err() == nil && !p.dead && (p.paused || !n.passes(p.host, to.Addr()) || !n.passes(to.Addr(), p.host)) {
		n.changed.Wait()
	}
	l := n.listeners[to]
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if l == nil || p.dead {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(to), Err: syscall.ECONNREFUSED}
	}
	n.lastPort = n.lastPort%20000 + 1
	near, far := newConn(p, netip.AddrPortFrom(p.host, 40000+n.lastPort)), newConn(l.owner, to)
	near.other, far.other = far, near
	l.backlog = append(l.backlog, far)
	n.changed.Broadcast()
	return near, nil
}

type listener struct {
	owner   *Process
	address netip.AddrPort
	backlog []*conn
	closed  bool
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.address) }

func (l *listener) Accept() (net.Conn, error) {
	n := l.owner.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for !l.closed && len(l.backlog) == 0 {
		n.changed.Wait()
	}
	if l.closed {
		return nil, net.ErrClosed
	}
	c := l.backlog[0]
	l.backlog = l.backlog[1:]
	return c, nil
}

func (l *listener) Close() error {
	l.owner.network.change(l.close)
	return nil
}

func (l *listener) close() {
	if !l.closed {
		l.closed = true
		delete(l.owner.network.listeners, l.address)
	}
	for _, c := range l.backlog {
		c.close()
	}
}
