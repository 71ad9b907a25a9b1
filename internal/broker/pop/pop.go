// Package pop serves consumers that take messages one by one, from any queue, and answer for each.
//
// A message that has been taken is leased: it is hidden from its group until it is acknowledged or
// the lease lapses. Nothing is copied for a retry. For each queue a group has a lane, which is how
// far it has looked and the messages before that which are not yet done. So one unacknowledged
// message holds up nothing, and what is done takes no room. The group's committed offset, which
// pull consumers, lag and retention go by, is the first message that is not done.
//
//	lane.go      the messages that are not done, and which of them are due
//	receive.go   waiting; round.go, choosing and leasing
//	settle.go    acknowledging, changing and giving up leases
//	client.go    renewing leases for as long as their client lives
//	rows.go      what is stored, and how it follows the group's offsets
//	lite*.go     lite topics, which are a lane each
package pop

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/retry"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/multimap"
	"github.com/apogee/apogee/internal/store"
)

// Limits. A receive always gets at least one message, if there is one.
const (
	MaxMessages  = 1024
	MaxBytes     = 4 << 20
	MaxWait      = time.Minute
	MaxInvisible = 12 * time.Hour
	// MaxLeases bounds the messages of all groups that are leased, lapsed or waiting their turn.
	MaxLeases = 4_000_000
	// MaxLookAhead bounds those of one lane that wait behind another of their message group.
	MaxLookAhead = 1 << 16
	MaxWaiting   = 100_000 // receives
)

// A Service serves POP for one tenure. Set every exported field, and call Open before the store
// starts. Start it after, if it leads, and close it before the store.
type Service struct {
	Store   *store.Store
	Topics  *topic.Registry
	Groups  *group.Registry
	Members *member.Registry
	Offsets *offset.Book
	Growth  *growth.Service
	Retries *retry.Service
	Filters *filter.Compiler
	Levels  timer.Levels
	Clock   clock.Clock
	Meter   *meter.Meter
	Log     *slog.Logger

	closed    chan struct{}
	tidying   *clock.Loop
	entries   atomic.Int64
	waiting   atomic.Int64
	inUse     atomic.Bool // there is a subscription
	clients   clients
	liteSwept int64

	// Locks are taken in this order: the store's transaction, a subscription's, this one.
	mu            sync.RWMutex
	subscriptions multimap.Map[message.TopicID, subscriptionKey, *subscription]
	byGroup       multimap.Map[string, *subscription, struct{}]
	unflushed     map[*lane]struct{} // whose first message that is not done has moved
	flushing      clock.Timer
}

type subscriptionKey struct {
	group string
	lite  bool
}

// A subscription is one group's reading of one topic: of its queues, or of its lite topics.
type subscription struct {
	subscriptionKey
	topic message.TopicID

	// reading is held from choosing messages until they are leased.
	reading guard.Turn
	turn    int   // the lane to look at first; reading guards it
	touched int64 // when the group was last noted as reading; likewise

	mu         guard.Mutex
	generation int // counts the times that its lanes were moved from outside
	forgotten  bool
	queues     []*lane // nil until a queue is first read
	lites      map[string]*lane
	interests  map[string]*interest // by filter, or for lite topics by client
}

// Open connects the service to a store that has not started.
func (s *Service) Open() {
	s.closed, s.tidying = make(chan struct{}), clock.NewLoop(s.Clock)
	s.clients.byKey = map[clientKey]*client{}
	s.Offsets.SetLeases(s)
	s.Store.Follow(store.LiteMessages, s.observeLite)
}

// Start takes up the leases that the log has.
func (s *Service) Start() error {
	err := s.load()
	if err == nil {
		s.liteSwept = s.now()
		s.tidying.Start(s.tidy)
	}
	return err
}

// Close ends the receives that are waiting, and logs the offsets.
func (s *Service) Close() {
	close(s.closed)
	s.tidying.Close()
	s.flush()
}

func (s *Service) now() int64 { return s.Clock.Now().UnixMilli() }

func (s *Service) find(id message.TopicID, key subscriptionKey) *subscription {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.subscriptions[id][key]
}

func (s *Service) subscription(id message.TopicID, key subscriptionKey) *subscription {
	if sub := s.find(id, key); sub != nil {
		return sub
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.subscriptions[id][key] == nil {
		sub := &subscription{subscriptionKey: key, topic: id, reading: guard.NewTurn(), lites: map[string]*lane{}, interests: map[string]*interest{}}
		s.subscriptions.Put(id, key, sub)
		s.byGroup.Put(key.group, sub, struct{}{})
		s.inUse.Store(true)
	}
	return s.subscriptions[id][key]
}

// where returns some of the subscriptions, to be used without the service's lock.
func (s *Service) where(wanted func(*subscription) bool) (found []*subscription) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, subs := range s.subscriptions {
		for _, sub := range subs {
			if wanted(sub) {
				found = append(found, sub)
			}
		}
	}
	return found
}

func (s *Service) ofTopic(id message.TopicID, into []*subscription) []*subscription {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, sub := range s.subscriptions[id] {
		into = append(into, sub)
	}
	return into
}

// Wake has the receives that wait on some queues look again.
func (s *Service) Wake(queues []message.QueueID) {
	if !s.inUse.Load() {
		return
	}
	var room [8]*subscription
	for i, q := range queues {
		if i > 0 && queues[i-1].Topic == q.Topic {
			continue
		}
		for _, sub := range s.ofTopic(q.Topic, room[:0]) {
			if !sub.lite {
				sub.wakeAll()
			}
		}
	}
}

func (sub *subscription) wakeAll() {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	for _, in := range sub.interests {
		in.wakeBy(0)
	}
}

// eachLane needs the subscription's lock.
func (sub *subscription) eachLane(yield func(*lane) bool) {
	for _, l := range sub.queues {
		if l != nil && !yield(l) {
			return
		}
	}
	for _, l := range sub.lites {
		if !yield(l) {
			return
		}
	}
}

// Frontier returns the offset up to which a group has taken a queue's messages, or offset.None.
func (s *Service) Frontier(group string, q message.QueueID) int64 {
	sub := s.find(q.Topic, subscriptionKey{group: group})
	if sub == nil {
		return offset.None
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if l := sub.queue(q.Number()); l != nil {
		return l.frontier
	}
	return offset.None
}

func (sub *subscription) queue(number int) *lane {
	if number < 0 || number >= len(sub.queues) {
		return nil
	}
	return sub.queues[number]
}
