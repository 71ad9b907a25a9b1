package client

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// A link is a connection, or the attempt to make one.
type link struct {
	ready  chan struct{}
	broker bool
	conn   *conn
	err    error
}

// connect returns the connection to a server. A broker has had a heartbeat on it.
func (s *session) connect(ctx context.Context, address string, broker bool) (*conn, error) {
	s.mu.Lock()
	if s.alive.Err() != nil {
		s.mu.Unlock()
		return nil, ErrClosed
	}
	l := s.links[address]
	if l == nil || l.conn != nil && isClosed(l.conn.ended) {
		l = &link{ready: make(chan struct{}), broker: broker}
		s.links[address] = l
		s.running.Go(func() { s.keep(address, l) })
	}
	s.mu.Unlock()
	select {
	case <-l.ready:
		return l.conn, l.err
	case <-ctx.Done():
		return nil, unavailable("cannot connect to %s: %w", address, ctx.Err())
	}
}

// keep makes a link, and returns when it has ended.
func (s *session) keep(address string, l *link) {
	drop := func() {
		if s.links[address] == l {
			delete(s.links, address)
		}
	}
	c, err := s.dial(address)
	if err == nil {
		defer context.AfterFunc(s.alive, func() { c.end(ErrClosed) })()
		s.running.Go(func() { c.read(func(request *wire.Command) { s.answer(c, request) }) })
		if l.broker {
			if err = s.heartbeat(s.alive, c); codeOf(err) != wire.Success {
				s.warn("a heartbeat was refused", err)
				err = nil // each request will get its own answer
			} else if err != nil {
				c.end(err)
			}
		}
	}
	s.mu.Lock()
	if l.err = err; err == nil {
		l.conn = c
	} else {
		drop()
	}
	s.mu.Unlock()
	if close(l.ready); err != nil {
		return
	}
	s.watch(c)
	s.mu.Lock()
	drop()
	s.mu.Unlock()
	if l.broker {
		s.news.raise()
	}
}

// watch returns when a connection has ended. A broker that has frozen is as silent as one that holds
// pulls, and its kernel still answers. So it is asked something, which ends in a failover if that is overdue.
func (s *session) watch(c *conn) {
	for {
		heard := c.heard.Load()
		select {
		case <-c.ended:
			return
		case <-time.After(probeInterval):
		}
		if probe := c.probe.Load(); probe != nil && c.heard.Load() == heard && c.isAwaited() {
			ctx, cancel := context.WithTimeout(s.alive, pullTimeout)
			_, _ = s.callOn(ctx, c, probe) // any answer will do
			cancel()
		}
	}
}

func (s *session) dial(address string) (*conn, error) {
	ctx, cancel := context.WithTimeout(s.alive, patience)
	defer cancel()
	socket, err := s.Dial(ctx, "tcp", address)
	if err == nil && s.TLS != nil {
		config := s.TLS.Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(address) // it has just been dialled
		}
		secure := tls.Client(socket, config)
		if socket, err = secure, secure.HandshakeContext(ctx); err != nil {
			_ = secure.Close()
		}
	}
	if err != nil {
		return nil, unavailable("cannot connect to %s: %w", address, err)
	}
	return newConn(address, &s.Config, socket), nil
}

func (s *session) answer(c *conn, asked *wire.Command) {
	code, reply := wire.Success, new(request)
	if asked.Code == wire.GetRunningInfo && s.describe != nil {
		reply.body = encode(s.describe())
	} else if asked.Code == wire.NotifyMembersChanged {
		s.news.raise()
	} else if s.serve == nil || !s.serve(c, asked) {
		code = wire.NotSupported
	}
	if !asked.IsOneWay() {
		s.spawn(func() {
			ctx, cancel := context.WithTimeout(s.alive, patience)
			defer cancel()
			_ = c.write(ctx, asked.Response(code), reply) // the broker gives up by itself
		})
	}
}
