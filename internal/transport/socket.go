package transport

import (
	"io"
	"net"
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
