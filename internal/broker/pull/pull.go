// Package pull serves consumers that read a queue from an offset of their choosing, and holds
// those that have read it all until there is more.
package pull

import (
	"cmp"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/guard"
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
)

// heldBytes is what a held pull takes, with its timer and its places in maps.
const heldBytes = 768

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
	// Mislabels says that the client may call an Expression in SQL92 a list of tags.
	Mislabels bool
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

// A Service serves pulls. Set every exported field, and have the store call Wake on arrivals.
type Service struct {
	Store   *store.Store
	Topics  *topic.Registry
	Groups  *group.Registry
	Members *member.Registry
	Offsets *offset.Book
	Growth  *growth.Service
	Filters *filter.Compiler
	Clock   clock.Clock
	Meter   *meter.Meter

	mu   guard.Mutex
	held multimap.Map[message.QueueID, *Pull, struct{}]
}

// A Pull is an accepted request. One goroutine uses it at a time.
type Pull struct {
	Topic *topic.Topic
	Bytes int64 // roughly what it takes while it is held

	service     *Service
	client      member.Client
	group       string
	broadcast   bool
	reading     *offset.Reading
	queue       message.QueueID
	asked, next int64
	maxMessages int
	maxBytes    int
	filter      *filter.Filter
	lenient     bool           // the filter may be out of date, and the client filters again
	sharer      *member.Member // the puller, if it filters as its heartbeat told its group
	blocked     bool           // the last read stopped at a message that it may not pass yet
	hold        time.Duration
	deadline    time.Time // set when it is first held

	// Guarded by the service's lock while the pull is held.
	wake  func()
	timer clock.Timer
}

// Accept checks a request and notes its commit, once.
func (s *Service) Accept(r *Request) (*Pull, error) {
	settings := s.Groups.Settings(r.Group)
	if settings.Name == "" {
		if err := message.CheckGroupName(r.Group); err != nil {
			return nil, err
		}
	}
	m := s.Members.Find(r.Client, r.Group)
	t, err := s.Topics.Get(r.Topic)
	if err != nil {
		if m != nil && r.Offset > 0 {
			s.Offsets.PullingMissing(m, r.Topic, r.Queue)
		}
		return nil, err
	}
	switch {
	case !settings.Consume:
		return nil, refusal.Forbidden.Errorf("group %s may not consume; allow it with mqadmin updateSubGroup -s true", r.Group)
	case m != nil && m.Broadcast && !settings.Broadcast:
		return nil, refusal.Forbidden.Errorf("group %s may not broadcast; allow it with mqadmin updateSubGroup -d true", r.Group)
	case t.Perm&message.PermRead == 0:
		return nil, refusal.Forbidden.Errorf("topic %s may not be read; allow it with apogee topic update --readable", t.Name)
	}
	if err := t.CheckQueue(r.Queue); err != nil {
		return nil, err
	}
	p := &Pull{
		Topic: t, Bytes: heldBytes, service: s, client: r.Client, group: r.Group, broadcast: m != nil && m.Broadcast,
		queue: t.Queue(r.Queue), asked: r.Offset, next: r.Offset, hold: min(r.Hold, MaxHold),
		maxMessages: min(max(r.MaxMessages, 1), MaxMessages), maxBytes: min(cmp.Or(max(r.MaxBytes, 0), MaxBytes), MaxBytes),
	}
	if err := s.setFilter(p, r, m); err != nil {
		return nil, err
	}
	p.reading = s.Offsets.Pulling(r.Client, r.Group, t, r.Queue, r.Commit)
	s.Offsets.PullsWith(p.reading, p.filter)
	return p, nil
}

func (s *Service) setFilter(p *Pull, r *Request, m *member.Member) (err error) {
	var (
		subscription member.Subscription
		known        bool
	)
	if m != nil {
		subscription, known = m.Subscriptions[r.Topic]
	}
	switch mislabels := r.Mislabels && r.Expression != nil; {
	case mislabels && known && r.Expression.Text == subscription.Text:
		p.filter, err = subscription.Filter, subscription.Err
	case mislabels && m == nil && s.mayBeSQL(r.Expression.Text):
		// Taken for a tag, it would match nothing, and the client would commit past every message.
		return errNoHeartbeat(r)
	case r.Expression != nil:
		p.filter, err = s.Filters.Compile(*r.Expression)
		p.Bytes += r.Expression.Bytes()
	case known:
		// The heartbeat that announces a new version may be 30 s away. Sending everything until
		// then neither stalls the client nor skips a tag that it has just added.
		p.filter, p.lenient, err = subscription.Filter, r.ChecksTags && subscription.Version < r.Version, subscription.Err
	case !r.ChecksTags || s.Members.AnyFilters(r.Group, r.Topic):
		// Were it sent everything, it might drop what another member wants.
		return errNoHeartbeat(r)
	}
	if known && p.filter != nil && p.filter.Same(subscription.Filter) {
		p.sharer = m
	}
	return err
}

func errNoHeartbeat(r *Request) error {
	return refusal.NoSubscription.Errorf("no heartbeat has said what group %s wants of topic %s; the next one will", r.Group, r.Topic)
}

// mayBeSQL takes a lone word for a tag, since as a condition it is never true.
func (s *Service) mayBeSQL(text string) bool {
	if !strings.ContainsAny(text, "=<>( \t\n") {
		return false
	}
	f, err := s.Filters.Compile(filter.Expression{Language: filter.SQL92, Text: text})
	return err == nil && f != nil
}
