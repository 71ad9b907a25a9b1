package transport

import (
	"io"
	"net"
	"sync"
)

// A socket moves a connection's bytes. One goroutine may read while another writes.
type socket interface {
	io.Reader
	// writeAll may change parts, but not the bytes that they refer to.
	writeAll(parts [][]byte) error
}

type plainSocket struct{ net.Conn }

func (s plainSocket) writeAll(parts [][]byte) error {
	_, err := (*net.Buffers)(&parts).WriteTo(s.Conn)
	return err
}

// Quick returns a connection that reads and writes as this package's own do, which on few cores
// costs less. One goroutine may read it while another writes.
func Quick(conn net.Conn) net.Conn { return &quickConn{Conn: conn, socket: newSocket(conn)} }

type quickConn struct {
	net.Conn
	socket  socket
	writing sync.Mutex // TLS also writes when it closes
	parts   [1][]byte
}

func (c *quickConn) Read(b []byte) (int, error) { return c.socket.Read(b) }

func (c *quickConn) Write(b []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.parts[0] = b
	err := c.socket.writeAll(c.parts[:])
	if c.parts[0] = nil; err != nil {
		return 0, err
	}
	return len(b), nil
}
