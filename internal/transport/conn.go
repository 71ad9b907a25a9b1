package transport

import (
	"container/list"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/secure"
	"github.com/apogee/apogee/internal/wire"
)

const (
	// maxHeldBytes bounds a connection's unanswered requests plus its unwritten replies.
	// At the bound its reader pauses, and TCP slows the client down.
	maxHeldBytes = 4 << 20
	// What a request and a goroutine hold beyond their bytes, so that counts are bounded too.
	requestOverhead   = 256
	goroutineOverhead = 8 << 10

	// A reader that always finds another request lets other goroutines run after this many.
	requestsPerTurn = 512

	lingerTimeout = time.Second
)

// A Conn is one client's connection. It owns a reader and a writer goroutine.
type Conn struct {
	socket net.Conn
	client netip.AddrPort // if another server passes its requests on
	io     socket
	intake intake
	server *Server

	channel  secure.Channel
	caller   atomic.Pointer[auth.Caller]
	admitted atomic.Bool
	unwatch  func() bool   // stops watching for the caller's revocation
	pause    atomic.Int64  // before the next request, in nanoseconds
	stranger *list.Element // under the server's lock, as is sweeps
	sweeps   int

	reading    context.Context // ends when no more requests are wanted
	endReading context.CancelFunc
	idleSweeps atomic.Int32
	held       atomic.Int64
	charged    atomic.Int64 // the part of held that counts towards the server's limit
	wakeWriter chan struct{}

	mu struct {
		sync.Mutex
		changed sync.Cond // output was written, a hold ended or the connection closed
		queued  []*buffer.Buffer
		writing bool
		closed  bool

		queuedBytes, takenBytes int64 // of memory, waiting and being written
		writes                  int64 // finished
	}
	// deferred is what the reader has queued and not yet seen to: replies to requests of one code.
	deferred struct {
		code  wire.Code
		bytes int
	}
	// Owned by whoever set mu.writing.
	taken []*buffer.Buffer
	parts [][]byte

	questions questions
}

func newConn(socket net.Conn, server *Server) *Conn {
	c := &Conn{socket: socket, io: newSocket(socket), server: server, wakeWriter: make(chan struct{}, 1)}
	c.reading, c.endReading = context.WithCancel(context.Background())
	c.mu.changed.L, c.intake.conn, c.intake.source = &c.mu, c, c.io
	c.resetOnClose(true)
	return c
}

// resetOnClose is on until an orderly close, so that the death of the process resets the connection.
// After a reset Java clients retry their unanswered requests at once. After a plain close 4.9 waits
// out each timeout, which fails a send and stalls a queue's consumer for 30 s.
func (c *Conn) resetOnClose(reset bool) {
	if tcp, ok := c.socket.(*net.TCPConn); ok {
		seconds := -1
		if reset {
			seconds = 0
		}
		_ = tcp.SetLinger(seconds) // it fails only if the connection has ended
	}
}

// Local returns the address on which the connection arrived.
func (c *Conn) Local() netip.AddrPort { return addrPort(c.socket.LocalAddr()) }

// Remote returns the client's address.
func (c *Conn) Remote() netip.AddrPort {
	if c.Relayed() {
		return c.client
	}
	return addrPort(c.socket.RemoteAddr())
}

// Relayed reports whether the client's requests come through another server.
func (c *Conn) Relayed() bool { return c.client.IsValid() }

// Ending is closed once no more requests will be read.
func (c *Conn) Ending() <-chan struct{} { return c.reading.Done() }

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	a := tcp.AddrPort()
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}

// run turns the client away if open is nil.
func (c *Conn) run(open func(*Conn) Session) {
	if !c.negotiate() {
		c.Close()
		return
	}
	var writer sync.WaitGroup
	writer.Go(c.writeLoop)
	c.serve(open)
	c.waitUntilHeldBelow(1)
	c.linger()
	c.Close()
	if writer.Wait(); c.unwatch != nil {
		c.unwatch()
	}
}

func (c *Conn) serve(open func(*Conn) Session) {
	defer c.contain() // in opening or closing the session
	var session Session = turnedAway{c}
	if open != nil {
		if session = open(c); c.server.gate != nil {
			session = c.server.gate(c, session)
		}
	}
	if err := c.readLoop(session); errors.Is(err, wire.ErrMalformed) {
		// The protocol has no way to report this: without a header there is no request to answer.
		c.server.log.Warn("closing a connection", "client", c.Remote(), "error", err)
	}
	session.Close()
}

// contain, when deferred, ends a panic and with it the connection. That releases whatever the
// request held, and tells the client no more than is known: it may or may not have taken effect.
func (c *Conn) contain() {
	if cause := recover(); cause != nil {
		c.server.log.Error("closing a connection", "client", c.Remote(), "error", guard.Survive(cause))
		c.Close()
	}
}

func (c *Conn) readLoop(session Session) error {
	reader := wire.NewReader(&c.intake, &c.intake)
	defer reader.Release()
	defer c.contain()
	for served := 1; ; served++ {
		if c.pause.Load() != 0 {
			c.sitOutPause()
		}
		limit := c.heldLimit()
		if c.deferred.bytes > 0 && (!reader.Ready() || c.deferred.bytes >= maxDeferredBytes || c.held.Load() >= limit) {
			c.writeDeferred()
		}
		if c.held.Load() >= limit && !c.waitUntilHeldBelow(limit) {
			return net.ErrClosed
		}
		if served%requestsPerTurn == 0 && reader.Buffered() > 0 {
			runtime.Gosched()
		}
		command, err := reader.Next()
		if c.deferred.bytes > 0 && (err != nil || command.Code != c.deferred.code) {
			c.writeDeferred()
		}
		if err != nil {
			return err
		}
		if c.intake.arriving.Load() {
			c.intake.arriving.Store(false)
		}
		if c.idleSweeps.Load() != 0 {
			c.idleSweeps.Store(0)
		}
		if !command.IsResponse() {
			session.Serve(command)
		} else if answered := c.questions.take(command.Opaque); answered != nil {
			answered(command)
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

// StopReading ends the connection once the requests that have been taken are answered.
func (c *Conn) StopReading() {
	c.endReading()
	_ = c.socket.SetReadDeadline(time.Unix(1, 0))
}

// Close drops the connection at once, with any replies not yet written.
func (c *Conn) Close() { c.close() }

func (c *Conn) close() (wasOpen bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if wasOpen = !c.mu.closed; wasOpen {
		c.mu.closed, c.mu.queued = true, nil
		c.server.held.Add(-c.charged.Swap(writtenOff))
		c.mu.changed.Broadcast()
		c.endReading()
		close(c.wakeWriter)
		c.resetOnClose(false)
		_ = c.socket.Close()
	}
	return wasOpen
}

// A Hold stands for a request that will be answered after Serve has returned. It counts towards
// the connection's bound, and a shutdown waits for it.
type Hold int

// Hold starts a hold for a request of the given size. End it with [Frame.Post] or [Conn.Release].
func (c *Conn) Hold(bytes int) Hold {
	bytes += requestOverhead
	c.addHeld(int64(bytes))
	return Hold(bytes)
}

// Release ends a hold without a reply.
func (c *Conn) Release(h Hold) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addHeld(-int64(h))
	c.mu.changed.Broadcast()
}

// Go runs the slow part of a request of the given size while later requests are served.
func (c *Conn) Go(bytes int, f func()) {
	hold := c.Hold(bytes + goroutineOverhead)
	c.server.running.Go(func() {
		defer c.Release(hold)
		defer c.contain()
		f()
	})
}

// Abort logs why a request cannot be answered safely, and closes the connection instead.
func (c *Conn) Abort(cause error) {
	if c.close() {
		c.server.log.Warn("closing a connection", "client", c.Remote(), "error", cause)
	}
}
