package memnet

import (
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"
)

// windowBytes is what a connection holds in one direction before its writer waits.
const windowBytes = 256 << 10

// A conn is one end of a connection. The network's lock guards it.
type conn struct {
	owner   *Process
	address netip.AddrPort
	other   *conn
	changed sync.Cond

	unread           []byte // sent by the other end
	travelling       int    // of those, at the end
	broken           bool
	closed, silent   bool // silent: it will write no more
	reading, writing deadline
}

type deadline struct {
	timer  *time.Timer
	passed bool
}

func newConn(p *Process, address netip.AddrPort) *conn {
	c := &conn{owner: p, address: address}
	c.changed.L, p.network.conns[c] = &p.network.mu, struct{}{}
	return c
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.address) }
func (c *conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.other.address) }

func (c *conn) hears() bool { return c.owner.network.passes(c.other.owner.host, c.owner.host) }

func (c *conn) receive(b []byte) {
	c.unread = append(c.unread, b...)
	if delay, n := c.owner.network.delay, len(b); delay == 0 {
		c.changed.Broadcast()
	} else {
		c.travelling += n
		time.AfterFunc(delay, func() {
			c.changed.L.Lock()
			defer c.changed.L.Unlock()
			c.travelling -= n
			c.changed.Broadcast()
		})
	}
}

func (c *conn) wakeBoth() {
	c.changed.Broadcast()
	c.other.changed.Broadcast()
}

func (c *conn) Read(b []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for ; ; c.changed.Wait() {
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.owner.paused:
		case c.broken:
			return 0, syscall.ECONNRESET
		case c.reading.passed:
			return 0, os.ErrDeadlineExceeded
		case !c.hears():
		case len(c.unread) > c.travelling:
			n := copy(b, c.unread[:len(c.unread)-c.travelling])
			c.unread = c.unread[n:]
			if len(c.unread)+n >= windowBytes {
				c.other.changed.Broadcast()
			}
			return n, nil
		case c.other.silent && len(c.unread) == 0:
			return 0, io.EOF
		}
	}
}

func (c *conn) Write(b []byte) (written int, err error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for written < len(b) {
		switch {
		case c.silent:
			return written, net.ErrClosed
		case c.owner.paused:
			c.changed.Wait()
		case c.broken:
			return written, syscall.ECONNRESET
		case c.writing.passed:
			return written, os.ErrDeadlineExceeded
		case c.other.closed && c.hears():
			return written, syscall.EPIPE
		case len(c.other.unread) >= windowBytes:
			c.changed.Wait()
		default:
			n := min(len(b)-written, windowBytes-len(c.other.unread))
			c.other.receive(b[written : written+n])
			written += n
		}
	}
	return written, nil
}

func (c *conn) Close() error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	c.close()
	return nil
}

func (c *conn) close() {
	c.closed, c.silent = true, true
	c.setDeadline(&c.reading, time.Time{})
	c.setDeadline(&c.writing, time.Time{})
	delete(c.owner.network.conns, c)
	c.wakeBoth()
}

// CloseWrite is that of a TCP connection.
func (c *conn) CloseWrite() error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	c.silent = true
	c.wakeBoth()
	return nil
}

func (c *conn) SetDeadline(at time.Time) error      { return c.set(at, &c.reading, &c.writing) }
func (c *conn) SetReadDeadline(at time.Time) error  { return c.set(at, &c.reading) }
func (c *conn) SetWriteDeadline(at time.Time) error { return c.set(at, &c.writing) }

func (c *conn) set(at time.Time, deadlines ...*deadline) error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	for _, d := range deadlines {
		c.setDeadline(d, at)
	}
	return nil
}

func (c *conn) setDeadline(d *deadline, at time.Time) {
	if d.timer != nil {
		d.timer.Stop()
	}
	if *d = (deadline{passed: !at.IsZero() && !at.After(time.Now())}); d.passed {
		c.changed.Broadcast()
	} else if !at.IsZero() {
		var timer *time.Timer
		timer = time.AfterFunc(time.Until(at), func() {
			c.changed.L.Lock()
			defer c.changed.L.Unlock()
			if d.timer == timer {
				d.passed = true
				c.changed.Broadcast()
			}
		})
		d.timer = timer
	}
}
