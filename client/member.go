package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/placement"
	"github.com/apogee/apogee/internal/wire"
)

const (
	rebalanceInterval = routeLife
	// lockPoll is how often a queue that another member has yet to let go is asked for.
	lockPoll = 250 * time.Millisecond

	defaultMessages, defaultBytes = 8192, 64 << 20
	maxMessages                   = 1 << 20
)

// A member is what consumers and readers have in common: it decides which queues are its own, and
// keeps a feed going for each.
type member struct {
	*session
	group         string
	subscriptions map[string]*wire.Subscription
	start         Position
	maxMessages   int
	maxBytes      int

	shares, ordered, locks, manual bool
	offsets                        offsetStore
	commitsUnasked                 bool
	ready                          chan *item  // messages of every queue, unless ordered
	work                           func(*feed) // runs beside each feed, if ordered

	// active ends when it is to stop taking queues.
	active     context.Context
	deactivate context.CancelFunc
	balancing  turn // held while feeds are started or stopped; it guards the next two
	original   map[Queue]bool
	assigned   []Queue
	feeding    sync.WaitGroup
	feedCount  atomic.Int64

	mu         sync.Mutex
	feeds      map[Queue]*feed // until they have been let go
	unbalanced error           // why it lacks some of its queues
}

func newMember(config Config, group string, subscriptions []Subscription, start Position, messages, bytes int) (*member, error) {
	m := &member{
		group: group, subscriptions: map[string]*wire.Subscription{}, start: start,
		maxMessages: cmp.Or(messages, defaultMessages), maxBytes: cmp.Or(bytes, defaultBytes), feeds: map[Queue]*feed{}, balancing: newTurn(),
	}
	if err := message.CheckGroupName(group); err != nil {
		return nil, invalid("%w", err)
	} else if len(subscriptions) == 0 {
		return nil, invalid("there are no Subscriptions; name a topic")
	} else if messages < 0 || messages > maxMessages || bytes < 0 {
		return nil, invalid("MaxMessages must be 0 to %d, and MaxBytes not negative", maxMessages)
	}
	for _, s := range subscriptions {
		compiled, err := s.compile()
		if err != nil {
			return nil, err
		} else if m.subscriptions[s.Topic] != nil {
			return nil, invalid("there are two subscriptions to %s; join their filters in one", s.Topic)
		}
		m.subscriptions[s.Topic] = &compiled
	}
	var err error
	if m.session, err = newSession(config); err != nil {
		return nil, err
	}
	m.active, m.deactivate = context.WithCancel(m.alive)
	m.ready = make(chan *item, m.maxMessages)
	return m, nil
}

// announce has heartbeats list it in its group.
func (m *member) announce(style, model string) {
	data := wire.ConsumerData{Group: m.group, Style: style, Model: model, From: m.start.fromWhere()}
	for _, topic := range m.topics() {
		data.Subscriptions = append(data.Subscriptions, *m.subscriptions[topic])
	}
	started := time.Now()
	m.role.Consumers, m.describe = append(m.role.Consumers, data), func() wire.RunningInfo { return m.status(style, started) }
}

func (m *member) topics() []string { return slices.Sorted(maps.Keys(m.subscriptions)) }

// begin takes its first queues. It fails for what waiting cannot cure, or if no name server answers.
func (m *member) begin(ctx context.Context) error {
	m.original = map[Queue]bool{}
	for _, topic := range m.topics() {
		r, err := m.route(ctx, topic)
		if errors.Is(err, ErrNoTopic) {
			continue
		} else if err != nil {
			return err
		}
		for _, q := range r.readable {
			m.original[q] = true
		}
		if s := m.subscriptions[topic]; s.Language == "SQL92" && len(r.readable) > 0 {
			body := encode(map[string]any{"clientId": m.id, "group": m.group, "subscriptionData": s})
			check := &call{request: request{code: wire.CheckClientConfig, body: body}, topic: topic, broker: r.readable[0].Broker, anyCopy: true}
			if _, err := m.insist(ctx, check); err != nil && !errors.Is(err, ErrUnavailable) {
				return fmt.Errorf("the filter on %s: %w", topic, err)
			}
		}
	}
	wait, err := m.rebalance(ctx)
	if errors.Is(err, ErrDenied) || errors.Is(err, ErrInvalid) || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	m.spawn(func() { m.keepBalance(wait) })
	if m.locks {
		m.spawn(m.renewLocks)
	}
	if m.commitsUnasked {
		m.spawn(m.keepCommitting)
	}
	return nil
}

func (m *member) keepBalance(wait time.Duration) {
	for failures := 0; ; {
		select {
		case <-m.news:
		case <-time.After(wait):
		case <-m.active.Done():
			return
		}
		var err error
		if wait, err = m.rebalance(m.active); err == nil {
			failures = 0
		} else if failures++; failures == 3 && m.active.Err() == nil {
			m.warn("cannot take up all of this member's queues; it keeps trying", err, "group", m.group)
		}
	}
}

// rebalance returns how soon it should run again, without news.
func (m *member) rebalance(ctx context.Context) (wait time.Duration, err error) {
	m.balancing.Lock()
	defer m.balancing.Unlock()
	if m.active.Err() != nil {
		return rebalanceInterval, ErrClosed
	}
	var mu sync.Mutex
	wait = rebalanceInterval
	err = tryEach(m.topics(), func(topic string) error {
		soon, err := m.rebalanceTopic(ctx, topic)
		mu.Lock()
		defer mu.Unlock()
		if wait = min(wait, soon); errors.Is(err, ErrNoTopic) { // it may be about to be created
			return nil
		}
		return err
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unbalanced = err
	return wait, err
}

func (m *member) rebalanceTopic(ctx context.Context, topic string) (wait time.Duration, err error) {
	r, err := m.refresh(ctx, topic)
	if err != nil {
		return troublePause, err
	}
	own, wait := r.readable, rebalanceInterval
	if m.manual {
		own = slices.DeleteFunc(slices.Clone(m.assigned), func(q Queue) bool { return q.Topic != topic })
	} else if m.shares && len(own) > 0 {
		var reachedAll bool
		if own, reachedAll, err = m.shareOf(ctx, own); err != nil {
			return troublePause, err
		} else if !reachedAll {
			wait = troublePause
		}
	}
	wanted := map[Queue]bool{}
	for _, q := range own {
		wanted[q] = true
	}
	for _, f := range m.allFeeds() {
		if f.queue.Topic == topic && !wanted[f.queue] {
			f.stop()
		}
		delete(wanted, f.queue) // one that is being let go raises news once it has been
	}
	gained := slices.SortedFunc(maps.Keys(wanted), Queue.compare)
	lockedAt := time.Now()
	if m.locks {
		if gained, err = m.lock(wire.LockQueues, gained); len(gained) < len(wanted) {
			wait = lockPoll
		}
	}
	err = cmp.Or(err, tryEach(gained, func(q Queue) error {
		offset, err := m.startOf(ctx, q)
		if err == nil {
			m.startFeed(q, offset, offset, lockedAt)
		} else if m.locks {
			_, _ = m.lock(wire.UnlockQueues, []Queue{q}) // or it lapses
		}
		return err
	}))
	if err != nil {
		wait = min(wait, troublePause)
	}
	return wait, err
}

// shareOf returns its part of a topic's queues. Other members may ask any of the topic's brokers who
// is in the group, so all must know.
func (m *member) shareOf(ctx context.Context, queues []Queue) (own []Queue, reachedAll bool, err error) {
	var brokers []string
	for _, q := range queues {
		if q.ID == 0 {
			brokers = append(brokers, q.Broker)
		}
	}
	reaching, cancel := context.WithTimeout(ctx, troublePause)
	reachedAll = tryEach(brokers, func(broker string) error { return m.reach(reaching, broker) }) == nil
	cancel()
	for _, broker := range brokers {
		var ids []string
		if ids, err = m.members(ctx, queues[0].Topic, broker); err == nil {
			return placement.Share(queues, slices.Index(ids, m.id), len(ids)), reachedAll, nil
		}
	}
	return nil, false, err
}

// members returns the group's sorted ids, with its own among them.
func (m *member) members(ctx context.Context, topic, broker string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	c := &call{request: request{code: wire.GetConsumerList, fields: []string{"consumerGroup", m.group}}, topic: topic, broker: broker, anyCopy: true}
	for again := false; ; again = true {
		var list wire.ConsumerList
		answer, asked, err := m.try(ctx, c)
		if err == nil {
			err = wire.UnmarshalBody(answer.Body, &list)
		}
		switch {
		case err != nil && codeOf(err) != wire.SystemError: // which is RocketMQ's word for none
			return nil, err
		case slices.Contains(list.IDs, m.id):
			return slices.Compact(slices.Sorted(slices.Values(list.IDs))), nil
		case again:
			return nil, fmt.Errorf("%s does not list this member in the group %s; check that the group exists there", broker, m.group)
		}
		to, err := m.connect(ctx, asked, true)
		if err == nil {
			err = m.heartbeat(ctx, to)
		}
		if err != nil {
			return nil, err
		}
	}
}

// startOf returns where to go on in a queue. A place that it has had to choose is committed at once,
// or what arrives before the first commit could be skipped by the next member to choose.
func (m *member) startOf(ctx context.Context, q Queue) (int64, error) {
	offset, found, err := m.offsets.load(ctx, q)
	if err != nil {
		return 0, err
	} else if !found {
		start := m.start
		if !m.original[q] && start.by != wire.SearchOffsetByTime || q.Topic == message.RetryPrefix+m.group { // all that it has is new
			start = First()
		}
		if offset, err = m.find(ctx, q, start); err != nil {
			return 0, err
		} else if err := m.offsets.save(ctx, q, offset); err != nil && !errors.Is(err, ErrNoTopic) {
			return 0, err
		}
	}
	return offset, nil
}

func (m *member) allFeeds() []*feed {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.feeds))
}

// end lets every queue go, and returns the first error in committing them.
func (m *member) end() (err error) {
	m.deactivate()
	m.balancing.Lock()
	feeds := m.allFeeds()
	for _, f := range feeds {
		f.stop()
	}
	m.balancing.Unlock()
	m.feeding.Wait()
	for _, f := range feeds {
		err = cmp.Or(err, f.failure)
	}
	close(m.ready)
	m.close()
	return cmp.Or(err, m.offsets.flush())
}
