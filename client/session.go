package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/address"
	"github.com/apogee/apogee/internal/wire"
)

const (
	// patience bounds a request, with its retries. It outlasts an election.
	patience          = 3 * time.Second
	heartbeatInterval = 30 * time.Second
	probeInterval     = 1500 * time.Millisecond
	// troublePause is the wait before what has failed in the background is tried again.
	troublePause = time.Second
	// atOnce bounds the requests that one task has in flight.
	atOnce = 32
)

// A session is one client as the cluster knows it: an id, connections and routes.
type session struct {
	Config
	id          string
	nameServers []string
	role        wire.HeartbeatBody // set before the first request
	// serve, if set, is given brokers' requests. It reports whether it knows one, and must not block.
	serve func(from *conn, request *wire.Command) bool
	// describe, if set, answers a tool's question about a consumer.
	describe func() wire.RunningInfo
	// news says that a connection has ended, or that a route or a group's members have changed.
	news signal

	alive   context.Context
	kill    context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	links      map[string]*link
	topics     map[string]*topicRoute
	brokers    map[string]map[int64]string // addresses by broker name and id
	nameServer int                         // the one in use
}

// A link is a connection, or the attempt to make one.
type link struct {
	ready  chan struct{}
	broker bool
	conn   *conn
	err    error
}

// A signal wakes one goroutine, and is not lost if that is busy.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A turn is a lock that is held across requests. Unlike a mutex, it lets testing/synctest's time pass.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) Lock()   { t <- struct{}{} }
func (t turn) Unlock() { <-t }

func (t turn) TryLock() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}

func newSession(c Config) (*session, error) {
	nameServers, err := address.List(c.NameServers)
	switch {
	case err != nil:
		return nil, invalid("Config.NameServers: %w", err)
	case len(nameServers) == 0:
		return nil, invalid("Config.NameServers is empty; give it an address such as 127.0.0.1:9876")
	case (c.AccessKey == "") != (c.SecretKey == ""):
		return nil, invalid("Config needs both an AccessKey and a SecretKey, or neither")
	}
	if c.Logger = cmp.Or(c.Logger, slog.Default()); c.Dial == nil {
		// A machine that has gone, and that no other replaces, is left to the kernel to notice.
		c.Dial = (&net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3}}).DialContext
	}
	host, _ := os.Hostname() // it is only for people
	s := &session{
		Config: c, id: fmt.Sprintf("%s@%d#%.12s", host, os.Getpid(), rand.Text()), news: newSignal(),
		links: map[string]*link{}, topics: map[string]*topicRoute{}, brokers: map[string]map[int64]string{},
	}
	s.nameServers, _ = address.WithPorts(nameServers, address.NameServerPort)
	s.role = wire.HeartbeatBody{ClientID: s.id, Consumers: []wire.ConsumerData{}, Producers: []wire.ProducerData{}}
	s.alive, s.kill = context.WithCancel(context.Background())
	s.spawn(func() {
		for sleep(s.alive, heartbeatInterval) {
			each(s.brokerConns(), func(c *conn) { s.warn("a heartbeat failed", s.heartbeat(s.alive, c)) })
		}
	})
	return s, nil
}

// spawn runs f in a goroutine that close waits for, unless the session has been closed.
func (s *session) spawn(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.alive.Err() != nil {
		return false
	}
	s.running.Go(f)
	return true
}

func (s *session) warn(what string, err error, attributes ...any) {
	if err != nil && s.alive.Err() == nil {
		s.Logger.Warn(what, append(attributes, "error", err)...)
	}
}

// close says goodbye, so that others take over at once. That also shows that one-way requests have been read.
func (s *session) close() {
	goodbye := &request{code: wire.UnregisterClient, fields: []string{"clientID", s.id}}
	for _, c := range s.role.Consumers {
		goodbye.fields = append(goodbye.fields, "consumerGroup", c.Group)
	}
	for _, p := range s.role.Producers {
		goodbye.fields = append(goodbye.fields, "producerGroup", p.Group)
	}
	ctx, cancel := context.WithTimeout(s.alive, patience)
	defer cancel()
	each(s.brokerConns(), func(c *conn) { _, _ = c.call(ctx, goodbye, nil) }) // hanging up says it too
	s.mu.Lock()
	s.kill()
	s.mu.Unlock()
	s.running.Wait()
}

func (s *session) brokerConns() (conns []*conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.links {
		if l.broker && l.conn != nil {
			conns = append(conns, l.conn)
		}
	}
	return conns
}

func (s *session) heartbeat(ctx context.Context, c *conn) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := c.call(ctx, &request{code: wire.Heartbeat, body: encode(s.role)}, nil)
	return err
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

// A call is a request for a broker group, whose whereabouts a topic's route tells.
type call struct {
	request
	topic, broker string
	anyCopy       bool  // a slave will do, if there is no master
	prefer        int64 // the id of a slave to ask, if it is there
	probe         *call // for one that is held: a question that the same copy answers at once
}

func (s *session) addressFor(c *call) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	copies := s.brokers[c.broker]
	if address := cmp.Or(copies[c.prefer], copies[0]); address != "" || !c.anyCopy || len(copies) == 0 {
		return address
	}
	return copies[slices.Min(slices.Collect(maps.Keys(copies)))]
}

// try makes one attempt. asked is the address to which the request may have got, or "".
func (s *session) try(ctx context.Context, c *call) (reply *wire.Command, asked string, err error) {
	address := s.addressFor(c)
	if address == "" {
		return nil, "", unavailable("%s has no master now", c.broker)
	}
	to, err := s.connect(ctx, address, true)
	if err != nil {
		return nil, "", err
	}
	if c.probe != nil {
		to.probe.Store(c.probe)
	}
	reply, err = s.callOn(ctx, to, c)
	return reply, address, err
}

// callOn gives the connection up if the answer is overdue and the route names another copy.
func (s *session) callOn(ctx context.Context, to *conn, c *call) (*wire.Command, error) {
	return to.call(ctx, &c.request, func() bool {
		_, _ = s.refresh(ctx, c.topic) // if it fails, nothing has changed
		return s.addressFor(c) != to.address
	})
}

// insist is try through a failover, for a request that is safe to repeat.
func (s *session) insist(ctx context.Context, c *call) (*wire.Command, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		reply, _, err := s.try(ctx, c)
		if !errors.Is(err, ErrUnavailable) {
			return reply, err
		} else if _, _ = s.refresh(ctx, c.topic); ctx.Err() != nil {
			return nil, err
		}
	}
}

// encode is for bodies that are text and numbers, which cannot fail.
func encode(body any) []byte {
	b, _ := wire.MarshalBody(body)
	return b
}

func number[N int | int32 | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// each runs f for all items, several at a time.
func each[T any](items []T, f func(T)) {
	var running sync.WaitGroup
	slots := make(chan struct{}, atOnce)
	for _, item := range items {
		slots <- struct{}{}
		running.Go(func() {
			f(item)
			<-slots
		})
	}
	running.Wait()
}

// tryEach is each for an f that can fail. It returns one of the errors.
func tryEach[T any](items []T, f func(T) error) error {
	failure := make(chan error, 1)
	each(items, func(item T) {
		if err := f(item); err != nil {
			select {
			case failure <- err:
			default:
			}
		}
	})
	close(failure)
	return <-failure
}

// reach makes sure that a group's master, or failing that a slave, knows this client.
func (s *session) reach(ctx context.Context, broker string) error {
	address := s.addressFor(&call{broker: broker, anyCopy: true})
	if address == "" {
		return unavailable("%s has no copy now", broker)
	}
	_, err := s.connect(ctx, address, true)
	return err
}
