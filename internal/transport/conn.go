package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/wire"
)

const (
	// maxHeldBytes bounds a connection's unanswered requests plus its unwritten replies.
	// At the bound its reader pauses, and TCP slows the client down.
	maxHeldBytes = 4 << 20
	// What a request and a goroutine hold beyond their bytes, so that counts are bounded too.
	requestOverhead   = 256
	goroutineOverhead = 8 << 10

	lingerTimeout = time.Second
)

// A Conn is one client's connection. It owns a reader and a writer goroutine.
type Conn struct {
	socket net.Conn
	io     socket
	server *Server

	reading    context.Context // ends when no more requests are wanted
	endReading context.CancelFunc
	idleSweeps atomic.Int32
	held       atomic.Int64
	wakeWriter chan struct{}

	mu struct {
		sync.Mutex
		changed sync.Cond // output was written, a hold ended or the connection closed
		queued  []*buffer.Buffer
		writing bool
		closed  bool
	}
	// deferred is what the reader has queued and not yet seen to: replies to requests of one code.
	deferred struct {
		code  wire.Code
		bytes int
	}
	// Owned by whoever set mu.writing.
	taken []*buffer.Buffer
	parts [][]byte
}

func newConn(socket net.Conn, server *Server) *Conn {
	c := &Conn{socket: socket, io: newSocket(socket), server: server, wakeWriter: make(chan struct{}, 1)}
	c.reading, c.endReading = context.WithCancel(context.Background())
	c.mu.changed.L = &c.mu
	return c
}

// Local returns the address on which the connection arrived.
func (c *Conn) Local() netip.AddrPort { return addrPort(c.socket.LocalAddr()) }

// Remote returns the client's address.
func (c *Conn) Remote() netip.AddrPort { return addrPort(c.socket.RemoteAddr()) }

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	a := tcp.AddrPort()
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}

func (c *Conn) run(session Session) {
	var writer sync.WaitGroup
	writer.Go(c.writeLoop)
	if err := c.readLoop(session); errors.Is(err, wire.ErrMalformed) {
		// The protocol has no way to report this: without a header there is no request to answer.
		c.server.log.Warn("closing a connection", "client", c.Remote(), "error", err)
	}
	session.Close()
	c.waitUntilHeldBelow(1)
	c.linger()
	c.Close()
	writer.Wait()
}

func (c *Conn) readLoop(session Session) error {
	reader := wire.NewReader(c.io, frameBudget{c})
	defer reader.Release()
	for {
		if c.deferred.bytes > 0 && (!reader.Ready() || c.deferred.bytes >= maxDeferredBytes || c.held.Load() >= maxHeldBytes) {
			c.writeDeferred()
		}
		if c.held.Load() >= maxHeldBytes && !c.waitUntilHeldBelow(maxHeldBytes) {
			return net.ErrClosed
		}
		command, err := reader.Next()
		if c.deferred.bytes > 0 && (err != nil || command.Code != c.deferred.code) {
			c.writeDeferred()
		}
		if err != nil {
			return err
		}
		if c.idleSweeps.Load() != 0 {
			c.idleSweeps.Store(0)
		}
		if !command.IsResponse() {
			session.Serve(command)
		}
	}
}

// waitUntilHeldBelow reports false if the connection closed first.
func (c *Conn) waitUntilHeldBelow(limit int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.held.Load() >= limit && !c.mu.closed {
		c.mu.changed.Wait()
	}
	return !c.mu.closed
}

// linger lets the client read the last replies: closing a socket that has unread input resets
// it, which discards them.
func (c *Conn) linger() {
	if half, ok := c.socket.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = c.socket.SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, c.socket)
	}
}

func (c *Conn) stopReading() {
	c.endReading()
	_ = c.socket.SetReadDeadline(time.Unix(1, 0))
}

// Close drops the connection at once, with any replies not yet written.
func (c *Conn) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.mu.closed {
		c.mu.closed, c.mu.queued = true, nil
		c.mu.changed.Broadcast()
		c.endReading()
		close(c.wakeWriter)
		_ = c.socket.Close()
	}
}

// A Hold stands for a request that will be answered after Serve has returned. It counts towards
// the connection's bound, and a shutdown waits for it.
type Hold int

// Hold starts a hold for a request of the given size. End it with [Frame.Post] or [Conn.Release].
func (c *Conn) Hold(bytes int) Hold {
	bytes += requestOverhead
	c.held.Add(int64(bytes))
	return Hold(bytes)
}

// Release ends a hold without a reply.
func (c *Conn) Release(h Hold) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held.Add(-int64(h))
	c.mu.changed.Broadcast()
}

// Go runs the slow part of a request of the given size while later requests are served.
func (c *Conn) Go(bytes int, f func()) {
	hold := c.Hold(bytes + goroutineOverhead)
	c.server.running.Go(func() {
		defer c.Release(hold)
		f()
	})
}

type frameBudget struct{ conn *Conn }

func (b frameBudget) Acquire(n int) error {
	return b.conn.server.budget.Acquire(b.conn.reading, int64(n))
}

func (b frameBudget) Release(n int) { b.conn.server.budget.Release(int64(n)) }

// Abort logs why a request cannot be answered safely, and closes the connection instead.
func (c *Conn) Abort(cause error) {
	c.server.log.Warn("closing a connection", "client", c.Remote(), "error", cause)
	c.Close()
}
