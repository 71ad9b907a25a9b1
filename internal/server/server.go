// Package server is the one place where Apogee's parts are configured, wired, started and stopped.
package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/announce"
	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/door/gate"
	grpcdoor "github.com/apogee/apogee/internal/door/grpc"
	"github.com/apogee/apogee/internal/door/nameserver"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/operate"
	"github.com/apogee/apogee/internal/store"
	"github.com/apogee/apogee/internal/transport"
)

const (
	// drainTimeout bounds how long a stop waits for clients to take their replies.
	drainTimeout               = 5 * time.Second
	httpTimeout, headerTimeout = 30 * time.Second, 10 * time.Second
	// warmUpTime is how long brokers take to find a name server that has just started.
	warmUpTime = 1250 * time.Millisecond
)

// Addresses are where a server listens. Those of parts that it does not run are empty.
type Addresses struct{ Namesrv, Broker, GRPC, HTTP string }

// A Server is a running name server, broker or both.
type Server struct {
	Addresses

	registry    *namesrv.Registry
	connections *transport.Server
	edge        *grpcdoor.Edge // nil for a name server
	cluster     *operate.Cluster
	copies      []*cluster.Copy
	stopUsers   func()
	announcers  []*announce.Announcer

	started atomic.Bool
	failed  chan struct{}
	failing sync.Once
	stops
}

// stops undo what has been started, the latest first.
type stops []func()

func (s *stops) onStop(stop func()) { *s = append(*s, stop) }

func (s *stops) stop() {
	for _, stop := range slices.Backward(*s) {
		stop()
	}
}

// Start starts a server. A lone broker can serve clients once it returns, and one in a cluster
// when it is Ready. Close the server after use.
func Start(c Config) (*Server, error) {
	s, err := start(c)
	if errors.Is(err, store.ErrStateDamaged) { // it has been marked for rebuilding
		return start(c)
	}
	return s, err
}

func start(c Config) (_ *Server, err error) {
	c.ClientClock = cmp.Or(c.ClientClock, c.Clock)
	r, err := c.resolve()
	if err != nil {
		return nil, err
	}
	seats, err := c.seats(&r)
	if err != nil {
		return nil, err
	}
	// The ports come first, so that a mistake in them leaves no data directory behind.
	// Clients that connect early wait in the backlog.
	l, err := listenAll(r.listenIP, &c, seats)
	if err != nil {
		return nil, err
	}
	s := &Server{Addresses: l.addresses(r.listenIP), failed: make(chan struct{})}
	s.connections = transport.NewServer(r.limits.transport, c.ClientClock, c.Log)
	var operated atomic.Pointer[operate.Cluster]
	if s.connections.Protect(r.ports, nil); c.Closed() || r.ports.Required() {
		s.connections.Protect(r.ports, (&gate.Gate{Ports: r.ports, Guard: r.guard, Cluster: operated.Load}).Before)
	}
	s.onStop(l.close)
	defer func() {
		if err != nil {
			_ = s.Close() // it can only repeat err
		}
	}()
	var web atomic.Pointer[http.Handler] // probes are answered while the stores open
	s.serveHTTP(r.ports.Listener(l.http, false), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handler := web.Load(); handler != nil {
			(*handler).ServeHTTP(w, r)
		} else {
			http.Error(w, "starting", http.StatusServiceUnavailable)
		}
	}), r.limits.httpConnections, c.Log)
	if l.namesrv != nil {
		s.registry = namesrv.New(c.ClientClock, c.Log)
		s.onStop(s.registry.Close)
		for i := 0; len(seats) > 1 && i < len(seats); i++ {
			s.registry.Expect(seats[i].name)
		}
	}
	groups := &directory{cluster: c.Cluster, copies: map[string]*cluster.Copy{}, listening: map[string]string{}, dial: c.asNode(r.ports, c.dialer(&r))}
	if err := s.startGroups(&c, &r, seats, l.groups, groups); err != nil {
		return nil, err
	}
	web.Store(new(s.operating(&c, &r, &l, groups)))
	if operated.Store(s.cluster); c.Closed() && (c.Role != Serve || len(c.Peers) > 0) {
		s.followUsers()
	}
	if l.grpc != nil {
		s.edge.Serve(l.grpc)
	}
	if l.namesrv != nil {
		if len(seats) != 1 { // not sooner: no broker can register while the stores open
			s.registry.WarmUp(warmUpTime)
		}
		s.connections.Accept(l.namesrv, nameserver.New(s.registry).Open)
	}
	s.started.Store(true)
	return s, nil
}

// Ready reports whether clients can be served.
func (s *Server) Ready() bool {
	return s.started.Load() && (s.registry == nil || s.registry.WarmsIn() == 0) &&
		!slices.ContainsFunc(s.copies, func(c *cluster.Copy) bool { return !c.Ready() })
}

// NextTimer returns when the first timer or retry of a lone broker is due, in epoch milliseconds, or clock.Never.
func (s *Server) NextTimer() (int64, error) {
	here, _ := s.copies[0].Leader()
	t, leads := here.(*tenure)
	if !leads {
		return 0, errors.New("the broker has stopped")
	}
	return t.Timers.NextDue()
}

func (s *Server) followUsers() {
	ctx, stop := context.WithCancel(context.Background())
	var following sync.WaitGroup
	following.Go(func() { s.cluster.FollowUsers(ctx) })
	s.stopUsers = func() {
		stop()
		following.Wait()
	}
}

// Failed is closed if a broker has stopped by itself. Close then says why.
func (s *Server) Failed() <-chan struct{} { return s.failed }

// Close hands over what other copies can take, answers the requests that have been taken, and stops.
func (s *Server) Close() error {
	s.started.Store(false)
	var leaving sync.WaitGroup
	for _, c := range s.copies {
		leaving.Go(c.Leave)
	}
	leaving.Wait()
	return s.Halt()
}

// Halt is Close with no hand-over, for when the whole cluster stops.
func (s *Server) Halt() (err error) {
	if s.started.Store(false); s.cluster != nil {
		s.cluster.Close()
	}
	if s.stopUsers != nil {
		s.stopUsers()
	}
	var unlisting sync.WaitGroup
	for _, a := range s.announcers {
		unlisting.Go(a.Close)
	}
	unlisting.Wait()
	for _, c := range s.copies {
		c.Draining()
	}
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	var doors sync.WaitGroup
	if s.edge != nil {
		doors.Go(func() { s.edge.Shutdown(ctx) })
	}
	s.connections.Shutdown(ctx)
	doors.Wait()
	for _, c := range s.copies {
		err = errors.Join(err, c.Close())
	}
	s.stop()
	return err
}
