package secure

import (
	"context"
	"errors"
	"net"
	"sync"
)

// Listener returns one whose connections are each a [*Late]. With nodesOnly, any other fails to read.
func (p *Ports) Listener(l net.Listener, nodesOnly bool) net.Listener {
	return &listener{l, p, nodesOnly}
}

type listener struct {
	net.Listener
	ports     *Ports
	nodesOnly bool
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &Late{Conn: conn}
	c.accept = sync.OnceValues(func() (inner net.Conn, err error) {
		if inner, c.channel, err = l.ports.Accept(context.Background(), conn); err == nil && l.nodesOnly && c.channel != Node {
			err = errors.New("this port is for the cluster's nodes")
		}
		return inner, err
	})
	return c, nil
}

// A Late connection finds out at its first use whether it has TLS.
type Late struct {
	net.Conn
	accept  func() (net.Conn, error)
	channel Channel
}

// Channel is known once something has been read.
func (c *Late) Channel() Channel { return c.channel }

func (c *Late) Read(b []byte) (int, error) {
	inner, err := c.accept()
	if err != nil {
		return 0, err
	}
	return inner.Read(b)
}

func (c *Late) Write(b []byte) (int, error) {
	inner, err := c.accept()
	if err != nil {
		return 0, err
	}
	return inner.Write(b)
}

// CloseWrite lets the other end read what has been written, though its own writes are left unread.
func (c *Late) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
