package announce_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/announce"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/door/nameserver"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

var (
	four  = namesrv.Queues{Read: 4, Write: 4, Perm: 6}
	quiet = slog.New(slog.DiscardHandler)
)

func role(id int64, term uint64) announce.Role {
	return announce.Role{Listed: true, ID: id, Term: term}
}

// A network leads from the names of a test's name servers to their present listeners, so that one
// can restart without competing for its old port.
type network struct {
	t        *testing.T
	inMemory bool // for a synctest bubble; otherwise loopback
	servers  sync.Map
	dials    atomic.Int64
	written  atomic.Int64 // bytes, by brokers
	writes   atomic.Int64
}

func (n *network) dial(ctx context.Context, kind, name string) (socket net.Conn, err error) {
	n.dials.Add(1)
	switch listener, _ := n.servers.Load(name); l := listener.(type) {
	case *pipes:
		var far net.Conn
		socket, far = net.Pipe()
		l.arrived <- far
	case net.Listener:
		socket, err = new(net.Dialer).DialContext(ctx, kind, l.Addr().String())
	default:
		err = errors.New("connection refused")
	}
	if err != nil {
		return nil, err
	}
	return metered{socket, n}, nil
}

type metered struct {
	net.Conn
	network *network
}

func (m metered) Write(b []byte) (int, error) {
	m.network.written.Add(int64(len(b)))
	m.network.writes.Add(1)
	return m.Conn.Write(b)
}

// pipes is a listener in memory.
type pipes struct {
	arrived chan net.Conn
	closed  chan struct{}
}

func (p *pipes) Addr() net.Addr { return &net.TCPAddr{} }
func (p *pipes) Close() error   { close(p.closed); return nil }
func (p *pipes) Accept() (net.Conn, error) {
	select {
	case socket := <-p.arrived:
		return socket, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// listen takes connections and leaves them unanswered, as a hung process does.
func (n *network) listen(name string) net.Listener {
	var listener net.Listener = &pipes{make(chan net.Conn, 100), make(chan struct{})}
	if !n.inMemory {
		var err error
		if listener, err = new(net.ListenConfig).Listen(n.t.Context(), "tcp", "127.0.0.1:0"); err != nil {
			n.t.Fatal(err)
		}
		n.t.Cleanup(func() { listener.Close() })
	}
	n.servers.Store(name, listener)
	return listener
}

func (n *network) serve(name string, open func(*transport.Conn) transport.Session) (stop func()) {
	connections := transport.NewServer(transport.DefaultLimits, clock.Real, quiet)
	connections.Accept(n.listen(name), open)
	stop = sync.OnceFunc(func() {
		n.servers.Delete(name)
		now, cancel := context.WithCancel(context.Background())
		cancel()
		connections.Shutdown(now)
	})
	n.t.Cleanup(stop)
	return stop
}

type nameServer struct {
	*namesrv.Registry
	t    *testing.T
	stop func()
}

func (n *network) nameServer(name string) nameServer {
	registry := namesrv.New(clock.Real, quiet)
	n.t.Cleanup(registry.Close)
	return nameServer{registry, n.t, n.serve(name, nameserver.New(registry).Open)}
}

// route spells a topic's copies by id, and no route as "".
func (s nameServer) route(topic string) string {
	route, _ := s.Route(topic, namesrv.LendRetry)
	if len(route) == 0 {
		return ""
	}
	return strings.Trim(fmt.Sprint(route[0].Addresses), "map[]")
}

func (s nameServer) want(topic, want string) {
	s.t.Helper()
	if got := s.route(topic); got != want {
		s.t.Errorf("the route of %s is %q, want %q", topic, got, want)
	}
}

func (s nameServer) await(topic, want string) {
	s.t.Helper()
	await(s.t, fmt.Sprintf("the route of %s to be %q", topic, want), func() bool { return s.route(topic) == want })
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(wiretest.Patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// A broker is an announcer of one copy of broker-a, with the topic T, and what it has logged.
type broker struct {
	*announce.Announcer
	t   *testing.T
	mu  sync.Mutex
	log strings.Builder
}

func (n *network) broker(host string, r announce.Role, servers ...string) *broker {
	b := &broker{t: n.t}
	b.Announcer = announce.New(announce.Options{
		Cluster: "east", Name: "broker-a", Address: host + ":1", Dial: n.dial, Log: slog.New(slog.NewTextHandler(b, nil)),
	})
	n.t.Cleanup(b.Close)
	b.PutTopic("T", four)
	b.SetRole(r)
	b.SetServers(servers)
	return b
}

func (b *broker) flush() *broker {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), 4*wiretest.Patience)
	defer cancel()
	if b.Flush(ctx); ctx.Err() != nil {
		b.t.Fatal("Flush did not return")
	}
	return b
}

func (b *broker) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.Write(line)
}

func (b *broker) wantLogged(phrase string, times int) {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if got := strings.Count(b.log.String(), phrase); got != times {
		b.t.Errorf("logged %q %d times, want %d:\n%s", phrase, got, times, &b.log)
	}
}
