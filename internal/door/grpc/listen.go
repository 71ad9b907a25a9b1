package grpc

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/secure"
	"github.com/apogee/apogee/internal/transport"
)

const (
	acceptBackoff = 50 * time.Millisecond
	// strangerTimeout is how long a connection to a closed server may take to make a call with credentials.
	strangerTimeout = 20 * time.Second
)

// eitherWay takes TLS and cleartext on one port, since SDKs differ in their defaults.
type eitherWay struct {
	credentials.TransportCredentials
	edge *Edge
}

func newEitherWay(e *Edge) eitherWay { return eitherWay{insecure.NewCredentials(), e} }

func (c eitherWay) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, channel, err := c.edge.Ports.Accept(context.Background(), raw, "h2")
	info := &connection{channel: channel}
	if err == nil && c.edge.Guard != nil {
		info.eviction = time.AfterFunc(strangerTimeout, func() { _ = raw.Close() })
	}
	return conn, info, err
}

// A connection is what its calls know of one.
type connection struct {
	channel secure.Channel
	user    atomic.Pointer[auth.Caller] // of its last call

	mu       sync.Mutex
	eviction *time.Timer // runs while it has no user
}

// note takes nil for a call that was not admitted, which makes the connection a stranger's again.
func (c *connection) note(user *auth.Caller) {
	if c.user.Load() == user {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if before := c.user.Swap(user); user != nil {
		c.eviction.Stop()
	} else if before != nil {
		c.eviction.Reset(strangerTimeout)
	}
}

func (*connection) AuthType() string { return "apogee" }

// A limited listener closes the connections that it has no slot for.
type limited struct {
	net.Listener
	slots chan struct{}
}

func (l *limited) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		select {
		case l.slots <- struct{}{}:
			return &slotConn{transport.Quick(conn), sync.OnceFunc(func() { <-l.slots })}, nil
		default:
			_ = conn.Close()
		}
	}
}

type slotConn struct {
	net.Conn
	release func()
}

func (c *slotConn) Close() error {
	c.release()
	return c.Conn.Close()
}

func acceptFirst(listener net.Listener) (net.Conn, error) {
	for {
		if conn, err := listener.Accept(); err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		time.Sleep(acceptBackoff)
	}
}

// A resumed listener first gives a connection that has been accepted already.
type resumed struct {
	net.Listener
	first net.Conn
}

func (l *resumed) Accept() (conn net.Conn, err error) {
	if conn, l.first = l.first, nil; conn != nil {
		return conn, nil
	}
	return l.Listener.Accept()
}

// handedConns is a listener for connections that were accepted elsewhere.
type handedConns struct {
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (l *handedConns) Addr() net.Addr { return &net.TCPAddr{} }

func (l *handedConns) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *handedConns) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

// Adopt serves a connection on which another node's edge calls this one's leaders.
func (e *Edge) Adopt(conn net.Conn) {
	select {
	case e.adopted.conns <- transport.Quick(conn):
	case <-e.adopted.closed:
		_ = conn.Close()
	}
}
