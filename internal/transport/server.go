// Package transport serves remoting connections: it reads frames, hands them to a door, and
// writes the replies. It bounds the memory that a connection can hold by pausing its reader, and
// what all hold together by closing those that have stalled.
package transport

import (
	"container/list"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/secure"
	"github.com/apogee/apogee/internal/wire"
)

const (
	// A connection that completes no frame for idleTimeout is closed. That ends the silent,
	// the trickling, and those paused because they never read. Clients speak every 30 s.
	idleTimeout   = 120 * time.Second
	sweepInterval = 10 * time.Second

	acceptBackoff = 50 * time.Millisecond
)

// A Session serves one connection.
type Session interface {
	// Serve handles a request, which is valid only during the call. Calls come one at a time,
	// in order, so whatever may take long belongs in [Conn.Go].
	Serve(request *wire.Command)
	// Close is called once, after the last Serve.
	Close()
}

// A Server accepts connections and gives each a session.
type Server struct {
	limits Limits
	log    *slog.Logger

	ports *secure.Ports
	gate  func(*Conn, Session) Session

	sendFrames, hugeFrames lane
	strangerFrames         lane
	held                   atomic.Int64 // beyond the connections' allowances
	pressure               chan struct{}

	stopRelief func()
	relieving  sync.WaitGroup
	stopSweeps func()
	running    sync.WaitGroup

	mu        sync.Mutex
	listeners []net.Listener
	conns     map[*Conn]struct{}
	strangers list.List // of *Conn, the oldest first
	draining  bool
	surplus   int  // connections that are being turned away
	warned    bool // of that, since the last sweep
}

// NewServer returns a server with no listeners. Shut it down after use.
func NewServer(limits Limits, c clock.Clock, log *slog.Logger) *Server {
	s := &Server{limits: limits, log: log, pressure: make(chan struct{}, 1), conns: map[*Conn]struct{}{}}
	sends, huge := limits.lanes()
	s.sendFrames.Weighted, s.hugeFrames.Weighted = semaphore.NewWeighted(sends), semaphore.NewWeighted(huge)
	s.strangerFrames.Weighted = semaphore.NewWeighted(wire.MaxFrameBytes)
	s.stopSweeps = clock.Every(c, sweepInterval, s.closeIdle)
	ctx, stop := context.WithCancel(context.Background())
	s.stopRelief = stop
	s.relieving.Go(func() { s.relieveLoop(ctx) })
	return s
}

// Accept serves the listener in the background until Shutdown, which closes it. It calls open for
// each new connection.
func (s *Server) Accept(listener net.Listener, open func(*Conn) Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, listener)
	s.running.Go(func() {
		for failing := false; ; {
			socket, err := listener.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err == nil:
				s.Adopt(socket, Relay{}, open)
			case !failing:
				s.log.Warn("cannot accept connections; if files ran out, raise ulimit -n", "error", err)
			}
			if failing = err != nil; failing {
				time.Sleep(acceptBackoff)
			}
		}
	})
}

// A Relay says whose requests another server passes along a connection. The zero value is nobody's.
type Relay struct {
	Client netip.AddrPort
	ByNode bool // the client has proved to that server that it is a node
}

// Adopt serves a connection that was accepted elsewhere.
func (s *Server) Adopt(socket net.Conn, relay Relay, open func(*Conn) Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	crowded := len(s.conns)-s.surplus >= s.limits.Connections
	if crowded && !s.warned {
		s.warned = true
		s.log.Warn("refusing connections", "reason", s.errCrowded())
	}
	if s.draining || crowded && s.surplus >= maxTurnedAway {
		_ = socket.Close()
		return
	}
	if crowded {
		s.surplus, open = s.surplus+1, nil
		_ = socket.SetDeadline(time.Now().Add(turnAwayTimeout))
	}
	c := newConn(socket, s)
	if relay.ByNode {
		c.channel = secure.Node
	} else if relay.Client.IsValid() { // the server that passes it on has judged the client's own
		c.channel = secure.TLS
	}
	if c.client, s.conns[c] = relay.Client, struct{}{}; !crowded {
		s.noteStranger(c)
	}
	s.running.Go(func() {
		c.run(open)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.forgetStranger(c)
		if delete(s.conns, c); crowded {
			s.surplus--
		}
	})
}

func (s *Server) eachConn(f func(*Conn)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		f(c)
	}
}

func (s *Server) closeIdle() {
	s.mu.Lock()
	s.warned = false
	s.mu.Unlock()
	s.eachConn(func(c *Conn) {
		if c.sweeps++; c.idleSweeps.Add(1) > int32(idleTimeout/sweepInterval) || c.stranger != nil && c.sweeps >= strangerSweeps {
			c.Close()
		}
	})
}

// Shutdown stops reading requests and answers those already taken. When ctx ends, it closes
// the connections that remain. It returns once every session has been closed.
func (s *Server) Shutdown(ctx context.Context) {
	s.stopSweeps()
	s.mu.Lock()
	s.draining = true
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
	s.mu.Unlock()
	s.eachConn((*Conn).StopReading)
	defer context.AfterFunc(ctx, func() { s.eachConn((*Conn).Close) })()
	s.running.Wait()
	s.stopRelief()
	s.relieving.Wait()
}
