package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

const (
	// A route that is in use is fetched again after routeLife. One as old as routeLimit is not used
	// at all, since brokers count on clients to learn of added queues by then.
	routeLife, routeLimit = 10 * time.Second, 30 * time.Second
	// refreshPause paces the refreshes of one topic, and so every loop that waits for a failover.
	refreshPause = 100 * time.Millisecond
	// One name server gets this long. One that has just started holds its answers for 1.25 s.
	nameServerTimeout = 1500 * time.Millisecond
	// Keys stay with a broker group that has no master for this long, which outlasts a failover.
	absenceLimit = time.Minute
)

// A Queue is one of a topic's sequences of messages.
type Queue struct {
	Topic  string `json:"topic"`
	Broker string `json:"broker"` // the broker group's name
	ID     int    `json:"queue"`
}

func (q Queue) String() string { return fmt.Sprintf("%s/%s/%d", q.Topic, q.Broker, q.ID) }

func (q Queue) compare(other Queue) int {
	return cmp.Or(cmp.Compare(q.Topic, other.Topic), cmp.Compare(q.Broker, other.Broker), cmp.Compare(q.ID, other.ID))
}

// A route never changes. Its lists are in the Java client's order.
type route struct {
	readable []Queue
	writable []Queue // on groups that have a master
	keyed    []Queue // that keys are spread over
	shares   map[string]share
	borrowed bool // from the template, for a producer of a topic that its first send will create
}

// A share is a group's write queues, and when it last had a master.
type share struct {
	queues int
	seenAt time.Time
}

// A topicRoute is the latest route of a topic.
type topicRoute struct {
	current   atomic.Pointer[route]
	checkedAt atomic.Int64 // nanoseconds
	fetching  atomic.Bool  // in the background

	turn    turn // guards the rest
	askedAt time.Time
	failure error
}

func (s *session) topic(name string) *topicRoute {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[name] == nil {
		s.topics[name] = &topicRoute{turn: newTurn()}
	}
	return s.topics[name]
}

// recent returns a route that is fit for use, or nil. It starts a refresh if one is due.
func (s *session) recent(name string, t *topicRoute, now time.Time) *route {
	r, age := t.current.Load(), time.Duration(now.UnixNano()-t.checkedAt.Load())
	if r == nil || age > routeLimit {
		return nil
	} else if age > routeLife || age < -time.Second {
		s.refreshSoon(name, t)
	}
	return r
}

func (s *session) refreshSoon(name string, t *topicRoute) {
	if !t.fetching.Swap(true) {
		s.spawn(func() {
			defer t.fetching.Store(false)
			_, _ = s.refresh(s.alive, name) // what there is stays in use
		})
	}
}

// route returns a topic's route, fetching it if need be.
func (s *session) route(ctx context.Context, name string) (*route, error) {
	if r := s.recent(name, s.topic(name), time.Now()); r != nil {
		return r, nil
	}
	return s.refresh(ctx, name)
}

// refresh returns the route as a name server has given it since this call began. If none will, the
// last one stays in use: brokers can be up while name servers are down or have yet to hear of them.
func (s *session) refresh(ctx context.Context, name string) (*route, error) {
	t, began := s.topic(name), time.Now()
	outcome := make(chan error, 1)
	// It outlasts its caller, or hasty ones would never get past a name server that is silent.
	fetch := func() {
		defer t.turn.Unlock()
		if !t.askedAt.After(began) {
			sleep(s.alive, refreshPause-time.Since(t.askedAt))
			t.askedAt = time.Now()
			t.failure = s.fetch(s.alive, name, t)
			t.checkedAt.Store(time.Now().UnixNano())
		}
		outcome <- t.failure
	}
	select {
	case t.turn <- struct{}{}:
		if !s.spawn(fetch) {
			t.turn.Unlock()
			outcome <- ErrClosed
		}
	case <-ctx.Done():
	}
	var failure error
	select {
	case failure = <-outcome:
	case <-ctx.Done():
		failure = unavailable("no name server gave the route of %s in time; check Config.NameServers", name)
	}
	if r := t.current.Load(); r != nil {
		return r, nil
	}
	return nil, failure
}

func (s *session) fetch(ctx context.Context, name string, t *topicRoute) error {
	var answer wire.Route
	before, borrowed := t.current.Load(), false
	err := s.askNameServers(ctx, &answer, wire.GetRoute, "topic", name)
	if errors.Is(err, ErrNoTopic) && len(s.role.Producers) > 0 && (before == nil || before.borrowed) {
		borrowed = true
		if err = s.askNameServers(ctx, &answer, wire.GetRoute, "topic", message.TemplateTopic); errors.Is(err, ErrNoTopic) {
			return fmt.Errorf("%w: %s; create it, or let the brokers create topics", ErrNoTopic, name)
		}
	}
	if err != nil {
		return err
	}
	r, moved := newRoute(name, &answer, borrowed, cmp.Or(before, &route{})), s.learn(answer.Brokers)
	if t.current.Store(r); before != nil && (moved || !slices.Equal(r.readable, before.readable)) {
		s.news.raise()
	}
	return nil
}

// learn reports whether any broker group's copies have changed.
func (s *session) learn(groups []wire.BrokerData) (changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range groups {
		changed = changed || !maps.Equal(s.brokers[g.Name], g.Addresses)
		s.brokers[g.Name] = g.Addresses
	}
	return changed
}

func newRoute(topic string, answer *wire.Route, borrowed bool, before *route) *route {
	r, now, masters := &route{shares: map[string]share{}, borrowed: borrowed}, time.Now(), map[string]bool{}
	queues := func(list []Queue, broker string, count int) []Queue {
		for id := range min(count, message.MaxQueues) {
			list = append(list, Queue{topic, broker, id})
		}
		return list
	}
	for _, b := range answer.Brokers {
		masters[b.Name] = b.Addresses[0] != ""
	}
	for broker, old := range before.shares {
		if now.Sub(old.seenAt) < absenceLimit {
			r.shares[broker] = old
		}
	}
	slices.SortFunc(answer.Queues, func(a, b wire.QueueData) int { return cmp.Compare(a.BrokerName, b.BrokerName) })
	for _, q := range answer.Queues {
		if borrowed {
			q.WriteQueues = min(q.WriteQueues, message.DefaultQueues)
		} else if q.Perm&message.PermRead != 0 {
			r.readable = queues(r.readable, q.BrokerName, q.ReadQueues)
		}
		if q.Perm&message.PermWrite == 0 { // an operator is draining it
			delete(r.shares, q.BrokerName)
		} else if masters[q.BrokerName] {
			r.writable, r.shares[q.BrokerName] = queues(r.writable, q.BrokerName, q.WriteQueues), share{q.WriteQueues, now}
		}
	}
	for part := range strings.SplitSeq(answer.OrderConf, ";") {
		broker, count, _ := strings.Cut(part, ":")
		n, _ := strconv.Atoi(count) // an empty part has no queues
		r.keyed = queues(r.keyed, broker, n)
	}
	if r.keyed == nil || borrowed {
		r.keyed = nil
		for _, broker := range slices.Sorted(maps.Keys(r.shares)) {
			r.keyed = queues(r.keyed, broker, r.shares[broker].queues)
		}
	}
	return r
}

// askNameServers keeps to one, since two may briefly disagree, and moves on when it fails.
func (s *session) askNameServers(ctx context.Context, answer any, code wire.Code, fields ...string) (failure error) {
	s.mu.Lock()
	first := s.nameServer
	s.mu.Unlock()
	for i := 0; i < len(s.nameServers) && ctx.Err() == nil; i++ {
		at := (first + i) % len(s.nameServers)
		err := s.askNameServer(ctx, s.nameServers[at], answer, &request{code: code, fields: fields})
		if err == nil || errors.Is(err, ErrNoTopic) && errors.Is(failure, ErrUnavailable) {
			s.mu.Lock()
			s.nameServer = at
			s.mu.Unlock()
		}
		if err == nil {
			return nil
		} else if !errors.Is(failure, ErrNoTopic) { // one that has just started may not know the topic
			failure = err
		}
	}
	return cmp.Or(failure, unavailable("no name server was asked in time: %w", ctx.Err()))
}

func (s *session) askNameServer(ctx context.Context, address string, answer any, r *request) error {
	ctx, cancel := context.WithTimeout(ctx, nameServerTimeout)
	defer cancel()
	for attempt := 0; ; attempt++ {
		c, err := s.connect(ctx, address, false)
		if err != nil {
			return fmt.Errorf("%w; check Config.NameServers", err)
		}
		reply, err := c.call(ctx, r, nil)
		if err == nil {
			return wire.UnmarshalBody(reply.Body, answer)
		} else if attempt > 0 || !isClosed(c.ended) || ctx.Err() != nil { // or it had only been idle
			return err
		}
	}
}
