// Package transport serves remoting connections: it reads frames, hands them to a door, and
// writes the replies. It bounds the memory that a connection can hold by pausing its reader.
package transport

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/wire"
)

const (
	// A connection that completes no frame for idleTimeout is closed. That ends the silent,
	// the trickling, and those paused because they never read. Clients speak every 30 s.
	idleTimeout   = 120 * time.Second
	sweepInterval = 10 * time.Second

	// largeFrameBudget bounds the memory of all large frames that are being read or served.
	largeFrameBudget = 128 << 20

	maxConnections = 100_000
	acceptBackoff  = 50 * time.Millisecond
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
	open   func(*Conn) Session
	log    *slog.Logger
	budget *semaphore.Weighted

	stopSweeps func()
	running    sync.WaitGroup

	mu        sync.Mutex
	listeners []net.Listener
	conns     map[*Conn]struct{}
	draining  bool
}

// NewServer returns a server that calls open for each new connection. Shut it down after use.
func NewServer(open func(*Conn) Session, c clock.Clock, log *slog.Logger) *Server {
	s := &Server{open: open, log: log, budget: semaphore.NewWeighted(largeFrameBudget), conns: map[*Conn]struct{}{}}
	s.stopSweeps = clock.Every(c, sweepInterval, s.closeIdle)
	return s
}

// Accept serves the listener in the background until Shutdown, which closes it.
func (s *Server) Accept(listener net.Listener) {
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
				s.adopt(socket)
			case !failing:
				s.log.Warn("cannot accept connections; if files ran out, raise ulimit -n", "error", err)
			}
			if failing = err != nil; failing {
				time.Sleep(acceptBackoff)
			}
		}
	})
}

func (s *Server) adopt(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining || len(s.conns) >= maxConnections {
		_ = socket.Close()
		return
	}
	c := newConn(socket, s)
	s.conns[c] = struct{}{}
	s.running.Go(func() {
		c.run(s.open(c))
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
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
	s.eachConn(func(c *Conn) {
		if c.idleSweeps.Add(1) > int32(idleTimeout/sweepInterval) {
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
	s.eachConn((*Conn).stopReading)
	defer context.AfterFunc(ctx, func() { s.eachConn((*Conn).Close) })()
	s.running.Wait()
}
