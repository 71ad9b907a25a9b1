package remote_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire"
)

// Requests that the test's server knows, besides the one for its brokers.
const (
	echo wire.Code = iota + 1000
	refuse
	ignore
)

type server struct {
	address string
	brokers map[int64]string
	ignored chan struct{}
}

type session struct {
	*server
	conn *transport.Conn
}

func (session) Close() {}

func (s session) Serve(request *wire.Command) {
	switch request.Code {
	case refuse:
		s.conn.Refuse(request.Header, refusal.NoTopic.Errorf("no such topic")).Send()
	case ignore:
		s.ignored <- struct{}{}
	case wire.GetClusterInfo:
		s.conn.Reply(request.Header, wire.Success).SendJSON(wire.ClusterInfo{Brokers: map[string]wire.BrokerData{"a": {Addresses: s.brokers}}})
	default:
		// Neither a request of the server's own nor another request's answer is the answer.
		s.conn.Notify(echo).Send()
		s.conn.Reply(wire.Header{Opaque: -1}, wire.SystemError).Send()
		reply := s.conn.Reply(request.Header, wire.Success)
		reply.String("word", string(request.Field("word")))
		reply.PostBody(request.Body, 0)
	}
}

func serve(t *testing.T, brokers map[int64]string) *server {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &server{address: listener.Addr().String(), brokers: brokers, ignored: make(chan struct{}, 1)}
	connections := transport.NewServer(transport.DefaultLimits, clock.Real, slog.New(slog.DiscardHandler))
	t.Cleanup(func() { connections.Shutdown(context.Background()) })
	connections.Accept(listener, func(c *transport.Conn) transport.Session { return session{s, c} })
	return s
}

// A network counts connections, and reaches nothing under the name "down".
type network struct {
	dialled, open atomic.Int32
	last          atomic.Pointer[net.TCPConn]
}

type counted struct {
	net.Conn
	open *atomic.Int32
}

func (c counted) Close() error {
	c.open.Add(-1)
	return c.Conn.Close()
}

func (n *network) dial(ctx context.Context, kind, address string) (net.Conn, error) {
	if address == "down" {
		return nil, errors.New("it is down")
	}
	socket, err := new(net.Dialer).DialContext(ctx, kind, address)
	if err != nil {
		return nil, err
	}
	n.dialled.Add(1)
	n.open.Add(1)
	n.last.Store(socket.(*net.TCPConn))
	return counted{socket, &n.open}, nil
}

func newPool(t *testing.T) (*remote.Pool, *network) {
	n := new(network)
	p := remote.NewPool(n.dial)
	t.Cleanup(func() {
		if p.Close(); n.open.Load() != 0 {
			t.Errorf("a closed pool left %d connections", n.open.Load())
		}
	})
	return p, n
}

func TestConnCarriesAnswersAndRefusals(t *testing.T) {
	s := serve(t, nil)
	c, err := remote.Dial(t.Context(), new(network).dial, s.address)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	first, err := c.Call(t.Context(), remote.Request{Code: echo, Fields: []string{"word", "one"}, Body: []byte("raw")})
	if err != nil {
		t.Fatal(err)
	}
	_, err = c.Call(t.Context(), remote.Request{Code: refuse})
	if !remote.Refused(err, wire.TopicNotExist) || remote.Refused(err, wire.SystemError) || err.Error() != s.address+" says: no such topic" {
		t.Errorf("a refusal came as %v", err)
	}
	second, err := c.Call(t.Context(), remote.Request{Code: echo, Body: []string{"JSON"}})
	if err != nil || string(second.Body) != `["JSON"]` {
		t.Errorf("after a refusal: got %v, %v", second, err)
	}
	if string(first.Field("word")) != "one" || string(first.Body) != "raw" {
		t.Errorf("later calls left the first answer as %q and %q", first.Field("word"), first.Body)
	}
}

func TestCallEndsWithItsContext(t *testing.T) {
	s := serve(t, nil)
	p, n := newPool(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-s.ignored; cancel() }()
	if _, err := p.Call(ctx, s.address, remote.Request{Code: ignore}); !errors.Is(err, context.Canceled) || n.open.Load() != 0 {
		t.Errorf("got %v and kept %d connections, want the context's error and none", err, n.open.Load())
	}

	c, err := remote.Dial(t.Context(), n.dial, s.address)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if _, err := c.Call(ctx, remote.Request{Code: echo}); !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "not asked") {
		t.Errorf("with a context that had ended: got %v", err)
	}
}

func TestPoolReusesAndReplacesConnections(t *testing.T) {
	s := serve(t, nil)
	p, n := newPool(t)
	ask := func() {
		if got, err := remote.Ask[int](t.Context(), p, s.address, remote.Request{Code: echo, Body: 7}); got != 7 || err != nil {
			t.Errorf("got %d, %v", got, err)
		}
	}
	ask()
	if _, err := p.Call(t.Context(), s.address, remote.Request{Code: refuse}); !remote.Refused(err, wire.TopicNotExist) {
		t.Errorf("got %v, want a refusal", err)
	}
	if ask(); n.dialled.Load() != 1 {
		t.Errorf("three calls in turn took %d connections", n.dialled.Load())
	}
	_ = n.last.Load().Close()
	if ask(); n.dialled.Load() != 2 {
		t.Errorf("a broken connection was replaced by %d", n.dialled.Load()-1)
	}
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(ask)
	}
	if callers.Wait(); n.open.Load() > 2 {
		t.Errorf("a burst left %d idle connections", n.open.Load())
	}
}

func TestBrokersJoinsWhatNameServersKnow(t *testing.T) {
	stale, fresh := serve(t, map[int64]string{0: "y:1", 1: "z:1", 2: "a:1"}), serve(t, map[int64]string{0: "z:1"})
	p, _ := newPool(t)
	brokers, err := p.Brokers(t.Context(), []string{stale.address, "down", fresh.address})
	if got := remote.Addresses(brokers["a"]); err != nil || !slices.Equal(got, []string{"y:1", "z:1", "a:1"}) {
		t.Errorf("got %v, %v; want both masters, then the slave", got, err)
	}
	for want, nameServers := range map[string][]string{"check their addresses: it is down": {"down"}, "give the address of one": nil} {
		if _, err := p.Brokers(t.Context(), nameServers); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("asking %v: got %v, want an error that says %q", nameServers, err, want)
		}
	}
}
