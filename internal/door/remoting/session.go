package remoting

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/broker/pull"
	"github.com/apogee/apogee/internal/broker/repeat"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/relay"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire"
)

// maxBackground bounds the answers that one connection has in the making, each of which may be
// megabytes.
const maxBackground = 8

// A session is one connection's state.
type session struct {
	*Door
	conn      *transport.Conn
	remote    netip.AddrPort
	storeHost netip.AddrPort
	extra     message.Properties // what every delivered message says about this broker
	alive     context.Context    // until it is closed
	end       context.CancelFunc
	hurry     chan struct{} // closed when it is finishing
	slots     chan struct{} // of maxBackground

	messages   []message.Message // reused by each send
	origin     repeat.Origin
	aside      bool
	promptedAt time.Time

	mu        sync.Mutex
	held      map[*pull.Pull]wire.Header
	heldBytes int64
	finishing bool // pulls may not wait
	closed    bool
	pending   int // background work
	idle      sync.Cond
}

// Open starts serving a connection.
func (d *Door) Open(conn *transport.Conn) relay.Session {
	s := &session{
		Door: d, conn: conn, remote: conn.Remote(),
		storeHost: netip.AddrPortFrom(cmp.Or(d.Advertised.Addr(), conn.Local().Addr()), d.Advertised.Port()),
		extra:     message.Properties{}.Append(message.Region, region).Append(message.Cluster, d.Cluster).Append(message.TraceOn, "true"),
		slots:     make(chan struct{}, maxBackground),
		held:      map[*pull.Pull]wire.Header{},
	}
	s.idle.L, s.hurry = &s.mu, make(chan struct{})
	s.alive, s.end = context.WithCancel(context.Background())
	return s
}

func (s *session) ServeAside(request *wire.Command) {
	s.aside = true
	defer func() { s.aside = false }()
	s.Serve(request)
}

func (s *session) Serve(request *wire.Command) {
	if handle := handlers[request.Code]; handle == nil {
		s.conn.Unsupported(request.Header)
	} else if err := handle(s, request); err != nil {
		s.conn.Refuse(request.Header, err).Send()
	}
}

func (s *session) Close() {
	s.end()
	s.Repeats.Closed(&s.origin)
	s.Members.Disconnect(s)
	s.cancelHeldPulls()
}

// leading keeps a copy that may be far behind from saying that a write's topic, message or
// transaction does not exist.
func leading(handle handler) handler {
	return func(s *session, request *wire.Command) error {
		if err := s.Tenure.CheckLeads(); err != nil {
			return err
		}
		return handle(s, request)
	}
}

func background(handle handler) handler {
	return func(s *session, request *wire.Command) error {
		request = request.Clone()
		s.later(request.Header, request.Size(), func() error { return handle(s, request) })
		return nil
	}
}

// later finishes a request of the given size while the connection's next ones are served.
func (s *session) later(request wire.Header, size int, finish func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.laterLocked(request, size, finish)
}

func (s *session) laterLocked(request wire.Header, size int, finish func() error) {
	s.start(request, size, func() error {
		s.slots <- struct{}{}
		defer func() { <-s.slots }()
		return finish()
	})
}

// meanwhile is later for a request that mostly waits, and so takes no slot.
func (s *session) meanwhile(request wire.Header, size int, finish func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.start(request, size, finish)
}

func (s *session) start(request wire.Header, size int, finish func() error) {
	s.pending++
	s.conn.Go(size, func() {
		defer s.endPending()
		if err := finish(); err != nil {
			s.conn.Refuse(request, err).Send()
		}
	})
}

func (s *session) endPending() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending--; s.pending == 0 && s.finishing {
		s.idle.Broadcast()
	}
}

// done answers a request that has no result, unless err says that it failed.
func (s *session) done(request wire.Header, err error) error {
	if err == nil {
		s.conn.Reply(request, wire.Success).Send()
	}
	return err
}

// answer sends a body, unless err says that the request failed.
func (s *session) answer(request *wire.Command, body any, err error) error {
	if err == nil {
		s.conn.Reply(request.Header, wire.Success).SendJSON(body)
	}
	return err
}

// answerNumber sends one field, unless err says that the request failed.
func (s *session) answerNumber(request *wire.Command, name string, n int64, err error) error {
	if err == nil {
		reply := s.conn.Reply(request.Header, wire.Success)
		reply.Int(name, n)
		reply.Send()
	}
	return err
}

func (s *session) queueKey(topic string, queue int) wire.QueueKey {
	return wire.QueueKey{BrokerName: s.BrokerName, QueueID: queue, Topic: topic}
}
