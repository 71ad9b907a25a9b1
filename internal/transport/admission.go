package transport

import (
	"context"
	"time"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/secure"
)

// A stranger is a connection to a server with a gate that has yet to prove who it is. Strangers have a
// quarter of the connections and one large frame between them, and each has 10 to 20 s.
const strangerSweeps, strangersShare = 2, 4

// maxPause keeps a paused connection from seeming idle.
const maxPause = 30 * time.Second

// Protect has the server take TLS too. A gate, unless nil, stands before every session and must call
// [Conn.Admit]. Call this before the first Accept.
func (s *Server) Protect(ports *secure.Ports, gate func(*Conn, Session) Session) {
	s.ports, s.gate = ports, gate
}

// noteStranger needs s.mu. It is the oldest that makes room, so that those who only wait keep nobody out.
func (s *Server) noteStranger(c *Conn) {
	if s.gate == nil || c.Relayed() {
		return
	} else if oldest := s.strangers.Front(); oldest != nil && s.strangers.Len() >= s.limits.Connections/strangersShare {
		old, _ := oldest.Value.(*Conn)
		s.forgetStranger(old)
		old.Close()
	}
	c.stranger = s.strangers.PushBack(c)
}

// forgetStranger needs s.mu.
func (s *Server) forgetStranger(c *Conn) {
	if c.stranger != nil {
		s.strangers.Remove(c.stranger)
		c.stranger = nil
	}
}

// negotiate settles whether the connection has TLS, and reports false if it has ended.
func (c *Conn) negotiate() bool {
	if c.server.ports == nil || c.Relayed() {
		return true
	}
	conn, channel, err := c.server.ports.Accept(c.reading, &quickConn{Conn: c.socket, socket: c.io})
	if secure.IsHandshake(err) {
		c.server.log.Debug("closing a connection", "client", c.Remote(), "error", err)
	} else if secured, ok := conn.(*secure.Conn); ok {
		c.io = securedSocket{secured}
	}
	c.intake.source, c.channel = conn, channel
	return err == nil
}

type securedSocket struct{ *secure.Conn }

func (s securedSocket) writeAll(parts [][]byte) error { return s.WriteAll(parts) }

// Channel returns how the connection is protected.
func (c *Conn) Channel() secure.Channel { return c.channel }

// Caller returns who has been admitted, or nil.
func (c *Conn) Caller() *auth.Caller { return c.caller.Load() }

// Admit says whose connection this is, once. It is closed if that caller is revoked.
func (c *Conn) Admit(caller *auth.Caller) {
	c.caller.Store(caller)
	c.admitted.Store(true)
	if valid := caller.Valid(); valid.Done() != nil {
		c.unwatch = context.AfterFunc(valid, c.Close)
	}
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.server.forgetStranger(c)
}

// Pause holds back the next request, so that TCP slows the client.
func (c *Conn) Pause(d time.Duration) {
	if d > 0 {
		c.pause.Store(int64(min(d, maxPause)))
	}
}

func (c *Conn) sitOutPause() {
	if c.deferred.bytes > 0 {
		c.writeDeferred()
	}
	select {
	case <-time.After(time.Duration(c.pause.Swap(0))):
	case <-c.reading.Done():
	}
}
