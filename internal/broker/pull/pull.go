// Package pull serves consumers that read a queue from an offset of their choosing, and holds
// those that have read it all until there is more.
package pull

import (
	"cmp"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/multimap"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// Limits on one pull. It always gets at least one message, if there is one.
const (
	MaxMessages = 1024
	MaxBytes    = 1 << 20
	MaxHold     = time.Minute

	maxExamined = 16 << 10
)

// A Request asks for messages.
type Request struct {
	Client       member.Client
	Group, Topic string
	Queue        int
	Offset       int64
	MaxMessages  int
	MaxBytes     int           // 0 for the broker's limit
	Hold         time.Duration // how long it may wait for a message
	Commit       int64         // the group's progress, or offset.None

	// Expression, if set, is the filter. Otherwise the client's heartbeat has it.
	Expression *filter.Expression
	// Version is that of the subscription that the client means.
	Version int64
	// ChecksTags promises that the client filters by tag and does so again itself.
	ChecksTags bool
}

// A Status is how a pull turned out.
type Status uint8

// The outcomes.
const (
	Found       Status = iota
	NothingNew         // the offset is the queue's end
	NoMatch            // there were messages, and the filter wanted none
	OffsetMoved        // the offset is outside the queue
)

// A Result is the outcome of a pull, and where to go on from.
type Result struct {
	Status           Status
	Next, First, End int64
}

// A Service serves pulls.
type Service struct {
	store   *store.Store
	topics  *topic.Registry
	groups  *group.Registry
	members *member.Registry
	offsets *offset.Book
	filters *filter.Compiler
	clock   clock.Clock

	mu   sync.Mutex
	held multimap.Map[message.QueueID, *Pull, struct{}]
}

// New returns a service for a store that has not started.
func New(s *store.Store, topics *topic.Registry, groups *group.Registry, members *member.Registry,
	offsets *offset.Book, filters *filter.Compiler, c clock.Clock,
) *Service {
	service := &Service{store: s, topics: topics, groups: groups, members: members, offsets: offsets, filters: filters, clock: c}
	s.OnArrival(service.wakeQueues)
	return service
}

// A Pull is an accepted request. One goroutine uses it at a time.
type Pull struct {
	Topic *topic.Topic

	service     *Service
	queue       message.QueueID
	asked, next int64
	maxMessages int
	maxBytes    int
	filter      *filter.Filter
	hold        time.Duration
	deadline    time.Time // set when it is first held

	// Guarded by the service's lock while the pull is held.
	wake  func()
	timer clock.Timer
}

// Accept checks a request and notes its commit, once.
func (s *Service) Accept(r *Request) (*Pull, error) {
	settings := s.groups.Settings(r.Group)
	if settings.Name == "" {
		if err := message.CheckGroupName(r.Group); err != nil {
			return nil, err
		}
	}
	t, err := s.topics.Get(r.Topic)
	if err != nil {
		return nil, err
	}
	m := s.members.Find(r.Client, r.Group)
	switch {
	case !settings.Consume:
		return nil, refusal.Forbidden.Errorf("group %s may not consume; allow it with mqadmin updateSubGroup -s true", r.Group)
	case m != nil && m.Broadcast && !settings.Broadcast:
		return nil, refusal.Forbidden.Errorf("group %s may not broadcast; allow it with mqadmin updateSubGroup -d true", r.Group)
	case t.Perm&message.PermRead == 0:
		return nil, refusal.Forbidden.Errorf("topic %s may not be read; allow it with mqadmin updateTopicPerm -p 6", t.Name)
	}
	if err := t.CheckQueue(r.Queue); err != nil {
		return nil, err
	}
	p := &Pull{
		Topic: t, service: s, queue: t.Queue(r.Queue), asked: r.Offset, next: r.Offset, hold: min(r.Hold, MaxHold),
		maxMessages: min(max(r.MaxMessages, 1), MaxMessages), maxBytes: min(cmp.Or(max(r.MaxBytes, 0), MaxBytes), MaxBytes),
	}
	if p.filter, err = s.filterOf(r, m); err != nil {
		return nil, err
	}
	if r.Commit >= 0 {
		s.offsets.Note(r.Group, p.queue, r.Commit)
	}
	return p, nil
}

func (s *Service) filterOf(r *Request, m *member.Member) (*filter.Filter, error) {
	if r.Expression != nil {
		return s.filters.Compile(*r.Expression)
	}
	var (
		subscription member.Subscription
		known        bool
	)
	if m != nil {
		subscription, known = m.Subscriptions[r.Topic]
	}
	switch {
	case r.ChecksTags && (!known || subscription.Version < r.Version):
		// The heartbeat that would tell us may be 30 s away. Sending everything neither stalls
		// the client nor skips a tag that it has just added.
		return nil, nil
	case !known:
		return nil, refusal.NoSubscription.Errorf("no heartbeat has said what group %s wants of topic %s; the next one will", r.Group, r.Topic)
	}
	return subscription.Filter, subscription.Err
}

// Read shows visit the messages that the pull gets. With noWait, it may fail with store.ErrCold
// before showing any, and can then be called again without.
func (p *Pull) Read(noWait bool, visit func(*message.Stored)) (Result, error) {
	r := Result{Next: p.next}
	r.First, r.End = p.service.store.Bounds(p.queue)
	if r.Next < r.First || r.Next > r.End {
		r.Status, r.Next = OffsetMoved, min(max(r.Next, r.First), r.End)
		return r, nil
	}
	var (
		count, bytes int
		leftOut      bool
		err          error
	)
	until := min(r.End, r.Next+maxExamined)
	if p.filter == nil {
		until = min(until, r.Next+int64(p.maxMessages))
	}
	selection := store.Range{Queue: p.queue, From: r.Next, Until: until, Tags: p.filter.TagHashes(), NoWait: noWait}
	r.Next, err = p.service.store.Read(selection, func(m *message.Stored) bool {
		if !p.filter.Matches(m.Properties) {
			return true
		}
		if bytes += len(m.Body) + len(m.Properties); bytes > p.maxBytes && count > 0 {
			leftOut = true
			return false
		}
		visit(m)
		count++
		return count < p.maxMessages
	})
	if leftOut {
		r.Next--
	}
	switch p.next = r.Next; {
	case count > 0: // any error will come again on the next pull
		return r, nil
	case err != nil:
		return r, err
	case r.Next > p.asked:
		r.Status = NoMatch
	default:
		r.Status = NothingNew
	}
	return r, nil
}
