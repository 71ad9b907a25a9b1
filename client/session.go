package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"os"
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
