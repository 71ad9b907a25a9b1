// Package relay stands before the classic clients' door on a broker that has copies. Stock clients poll
// routes every 30 s and cannot be redirected, so each connection outlives changes of leader: its
// requests go to this copy's door while it leads, and otherwise through a tunnel to the leader's.
package relay

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire"
)

const (
	// Patience is how long requests wait for a leader before this copy answers what it can. It
	// outlasts an election, and leaves a producer a third of its 3 s to try another broker.
	Patience = 2 * time.Second
	// A change of route waits this long for connections whose clients are slow to read.
	changeTimeout = 500 * time.Millisecond
	leasePoll     = 5 * time.Millisecond
)

// A Door is one tenure of a broker, as classic clients reach it.
type Door interface {
	Open(*transport.Conn) Session
}

// A Session is a connection as one Door serves it.
type Session interface {
	transport.Session
	// ServeAside is Serve for a caller other than the connection's reader.
	ServeAside(request *wire.Command)
	// Steered reports whether a request is one that a follower should answer itself.
	Steered(request *wire.Command) bool
	// Finish answers the pulls that are waiting, and returns once no request is under way but
	// those that wait for the log. None may follow.
	Finish()
}

// A Route says who serves requests. With no door, they are refused.
type Route struct {
	Door Door
	// Leased is set if the door is the leader's. It reports whether no other copy can be leading.
	Leased func() bool
	// Leader is the address of another copy that leads, if one is known.
	Leader string
}

// A route is a Route while it holds.
type route struct {
	Route
	since  time.Time
	ctx    context.Context // ends with it
	end    context.CancelFunc
	opened chan struct{} // closed once it takes requests; never, for a pause
	isOpen atomic.Bool
	lapsed atomic.Pointer[time.Time] // when its lease was first missed, unless it has been seen since
}

func (r *route) leads() bool { return r.Leased != nil }

// A Switch serves a broker's ports. One goroutine at a time changes its route.
type Switch struct {
	dial  func(ctx context.Context, leader string, client *transport.Conn) (net.Conn, error)
	route atomic.Pointer[route]

	mu      sync.Mutex
	fronts  map[*front]struct{}
	tunnels map[string]*front // that end here, by follower and client
}

// NewSwitch returns a switch that holds requests until it is given a route. dial opens a tunnel.
func NewSwitch(dial func(ctx context.Context, leader string, client *transport.Conn) (net.Conn, error)) *Switch {
	s := &Switch{dial: dial, fronts: map[*front]struct{}{}, tunnels: map[string]*front{}}
	s.replace(Route{})
	return s
}

func (s *Switch) replace(to Route) *route {
	next := &route{Route: to, since: time.Now(), opened: make(chan struct{})}
	next.ctx, next.end = context.WithCancel(context.Background())
	if old := s.route.Swap(next); old != nil {
		old.end()
	}
	return next
}

// Pause holds further requests until the next Set, and waits for the door to finish those it has.
func (s *Switch) Pause() {
	s.replace(Route{})
	s.bindAll()
}

// Set changes the route. Every client's last heartbeat reaches a new door before any request does,
// so that groups find all their members there.
func (s *Switch) Set(to Route) {
	next := s.replace(to)
	s.bindAll()
	next.isOpen.Store(true)
	close(next.opened)
}

func (s *Switch) bindAll() {
	s.mu.Lock()
	done := make(chan struct{}, len(s.fronts))
	for f := range s.fronts {
		go func() {
			f.rebind()
			done <- struct{}{}
		}()
	}
	s.mu.Unlock()
	timeout := time.NewTimer(changeTimeout)
	defer timeout.Stop()
	for range cap(done) {
		select {
		case <-done:
		case <-timeout.C:
			return
		}
	}
}

// await returns the route once it takes requests, or nil if stop closes first. It also gives up on a
// leader that has no lease and does not step down, as when a write to its disk hangs.
func (s *Switch) await(stop <-chan struct{}) *route {
	for {
		r := s.route.Load()
		opened, poll := r.opened, (<-chan time.Time)(nil)
		if r.isOpen.Load() {
			if !r.leads() || r.Leased() {
				if r.lapsed.Load() != nil {
					r.lapsed.Store(nil)
				}
				return r
			} else if lapsed := r.lapsed.Load(); lapsed == nil {
				r.lapsed.Store(new(time.Now()))
			} else if time.Since(*lapsed) >= Patience {
				return nil
			}
			opened, poll = nil, time.After(leasePoll)
		}
		select {
		case <-opened:
		case <-poll:
		case <-r.ctx.Done():
		case <-stop:
			return nil
		}
	}
}

// HasClients reports whether any client is connected. Other nodes need no time to learn of a new route.
func (s *Switch) HasClients() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for f := range s.fronts {
		if f.client.Load() {
			return true
		}
	}
	return false
}

// Open starts serving a client's connection.
func (s *Switch) Open(conn *transport.Conn) transport.Session {
	return &front{relay: s, conn: conn, mu: guard.NewTurn(), closed: make(chan struct{})}
}

// Admit waits until this copy leads, and returns what serves a follower's tunnel for one client.
// Whatever that client's last tunnel still has in it must not overtake the new one, so it is ended first.
func (s *Switch) Admit(ctx context.Context, name string) (func(*transport.Conn) transport.Session, error) {
	r := s.await(ctx.Done())
	if r == nil || !r.leads() {
		return nil, errors.New("this copy does not lead")
	}
	s.mu.Lock()
	earlier := s.tunnels[name]
	s.mu.Unlock()
	if earlier != nil {
		earlier.conn.Close()
		select {
		case <-earlier.closed:
		case <-ctx.Done():
			return nil, errors.New("the client's last tunnel is still busy")
		}
	}
	return func(conn *transport.Conn) transport.Session {
		f := &front{relay: s, conn: conn, mu: guard.NewTurn(), closed: make(chan struct{}), tunnelName: name, only: r}
		f.enrol()
		f.rebind()
		return f
	}, nil
}
