package pop

import (
	"context"
	"errors"
	"math/bits"
	"time"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const (
	// AnyQueue asks for messages of every queue.
	AnyQueue = -1
	// MaxFilters bounds the different filters with which one group reads one topic at a time.
	MaxFilters = 16
	// A filter counts as wanted for this long after its last receive.
	filterLife = int64(time.Minute / time.Millisecond)
)

// A Request asks for messages.
type Request struct {
	Group, Topic string
	Queue        int
	Filter       filter.Expression
	MaxMessages  int
	Invisible    time.Duration
	// AutoRenew keeps the leases for as long as Client is heard from, whatever Invisible says.
	AutoRenew bool
	Client    string
	// Attempt, if set, names the request. One that is repeated did not get its answer.
	Attempt string
	// Arrived, unless 0, is when the client's node took the request. It tells a repeat from a late
	// original, which are a client's timeout apart, so nodes' clocks need agree only that well.
	Arrived int64
	// FromFirst has a new group start at the oldest message, whatever the topic's age.
	FromFirst bool

	Wait time.Duration
	Stop <-chan struct{} // ends the wait early

	gone <-chan struct{} // closed once Client has said goodbye
}

// A Handle names one delivery of a message to a group.
type Handle struct {
	Topic    message.TopicID
	Queue    int
	Lite     string
	Offset   int64
	PoppedAt int64
}

// A Leased message is the receiver's own copy.
type Leased struct {
	message.Stored
	Handle  Handle
	Attempt int // from 1
}

// An interest is the receivers that want the same messages. They queue for its turn, and only the
// first waits for news, so one message wakes one receiver.
type interest struct {
	turn guard.Turn
	news chan struct{}

	// The subscription's lock guards the rest.
	filter *filter.Filter
	noted  bool // as the group's latest filter
	bit    uint16
	wakeAt int64 // when the first will look again by itself
	users  int
	seenAt int64

	// Of a client of lite topics.
	client  string
	lanes   map[*lane]int64    // those it subscribes to, and since when
	stirred map[*lane]struct{} // those that may have work
}

func newInterest() *interest {
	return &interest{turn: guard.NewTurn(), news: make(chan struct{}, 1)}
}

func (in *interest) wakeBy(at int64) {
	if at < in.wakeAt {
		in.wakeAt = 0
		select {
		case in.news <- struct{}{}:
		default:
		}
	}
}

func (in *interest) live(now int64) bool { return in.users > 0 || now-in.seenAt < filterLife }

var errClosed = refusal.Unavailable.Errorf("this broker is stopping or handing over; try again")

// Ended reports whether an error says only that the tenure does not lead, or no longer does.
func Ended(err error) bool {
	return errors.Is(err, errClosed) || errors.Is(err, store.ErrGone) || store.Deposed(err)
}

// Receive leases messages, and returns them once that is on disk. It returns none if the wait ends first.
func (s *Service) Receive(ctx context.Context, r *Request) ([]Leased, error) {
	sub, in, err := s.accept(r)
	if err != nil {
		return nil, err
	}
	defer s.leave(sub, in)
	if overtaken := s.redo(r); overtaken {
		return nil, nil
	}
	taken, err := s.await(ctx, r, sub, in)
	if err != nil || taken == nil {
		return nil, err
	} else if err := <-taken.committed; err != nil {
		return nil, err
	} else if ctx.Err() != nil || r.abandoned() {
		s.Release(r.Group, handlesOf(taken.leased))
		return nil, ctx.Err()
	}
	s.noteAttempt(r, taken.leased)
	return taken.leased, nil
}

func (r *Request) abandoned() bool {
	select {
	case <-r.gone:
		return true
	default:
		return false
	}
}

func handlesOf(leased []Leased) []Handle {
	handles := make([]Handle, len(leased))
	for i := range leased {
		handles[i] = leased[i].Handle
	}
	return handles
}

// readable returns a topic if a group may read it.
func (s *Service) readable(groupName, topicName string) (*topic.Topic, error) {
	settings := s.Groups.Settings(groupName)
	if settings.Name == "" {
		if err := message.CheckGroupName(groupName); err != nil {
			return nil, err
		}
	}
	t := s.Topics.Find(topicName)
	switch {
	case !s.Store.Leads():
		return nil, errClosed
	case t == nil || t.ID == 0:
		return nil, topic.Missing(topicName)
	case !settings.Consume:
		return nil, refusal.Forbidden.Errorf("group %s may not consume; allow it with mqadmin updateSubGroup -s true", groupName)
	case t.Perm&message.PermRead == 0:
		return nil, refusal.Forbidden.Errorf("topic %s may not be read; allow it with apogee topic update --readable", t.Name)
	}
	return t, nil
}

func (s *Service) accept(r *Request) (sub *subscription, in *interest, err error) {
	t, err := s.readable(r.Group, r.Topic)
	if err != nil {
		return nil, nil, err
	} else if r.Queue != AnyQueue && t.CheckQueue(r.Queue) != nil {
		return nil, nil, t.CheckQueue(r.Queue)
	} else if !r.AutoRenew && (r.Invisible <= 0 || r.Invisible > MaxInvisible) {
		return nil, nil, refusal.Invalid.Errorf("a message cannot be invisible for %s; use up to %s", r.Invisible, MaxInvisible)
	}
	r.MaxMessages, r.Wait = min(max(r.MaxMessages, 1), MaxMessages), min(r.Wait, MaxWait)
	r.gone = s.Seen(r.Group, r.Client)
	if s.readsLite(r.Group, t) {
		sub = s.subscription(t.ID, subscriptionKey{r.Group, true})
		return sub, s.liteInterest(sub, r.Client), nil
	}
	f, err := s.Filters.Compile(r.Filter)
	if err == nil {
		err = s.EnsureGroup(r.Group, t)
	}
	if err != nil {
		return nil, nil, err
	}
	sub = s.subscription(t.ID, subscriptionKey{group: r.Group})
	in, err = s.interest(sub, f)
	return sub, in, err
}

// EnsureGroup creates a group if need be. One that begins by reading a FIFO topic is FIFO.
func (s *Service) EnsureGroup(name string, reads ...*topic.Topic) error {
	if s.Groups.Find(name) != nil {
		return nil
	}
	config := group.Default(name)
	for _, t := range reads {
		config.Orderly = config.Orderly || t.Type() == topic.FIFO
	}
	return s.Store.Update(func(tx *store.Tx) error { return s.Groups.EnsureAs(tx, config) })
}

func (s *Service) interest(sub *subscription, f *filter.Filter) (*interest, error) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	key, now := f.Key(), s.now()
	if sub.interests[key] == nil {
		var taken uint16
		for name, other := range sub.interests {
			if other.live(now) {
				taken |= other.bit
			} else {
				delete(sub.interests, name)
			}
		}
		if bits.OnesCount16(taken) == MaxFilters {
			return nil, refusal.Forbidden.Errorf("group %s reads this topic with its limit of %d different filters; give each filter a group of its own", sub.group, MaxFilters)
		}
		in := newInterest()
		in.filter, in.bit, sub.interests[key] = f, 1<<bits.TrailingZeros16(^taken), in
		for l := range sub.eachLane { // the bit may have been another filter's
			for e := range l.all {
				e.refusedBy &^= in.bit
			}
		}
	}
	sub.interests[key].users++
	return sub.interests[key], nil
}

func (s *Service) leave(sub *subscription, in *interest) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	in.users, in.seenAt = in.users-1, s.now()
}

// await returns a round that has leased something, or nil.
func (s *Service) await(ctx context.Context, r *Request, sub *subscription, in *interest) (*round, error) {
	taken, err := s.take(ctx, r, sub, in)
	if err != nil || len(taken.leased) > 0 {
		return taken, err
	} else if r.Wait <= 0 {
		return nil, nil
	}
	defer s.waiting.Add(-1)
	if s.waiting.Add(1) > MaxWaiting {
		return nil, refusal.Crowded.Errorf("this broker has its limit of %d waiting receives; use fewer consumers or threads", MaxWaiting)
	}
	over := make(chan struct{})
	defer s.Clock.AfterFunc(r.Wait, func() { close(over) }).Stop()
	turn, news, stopAlarm := in.turn, (<-chan struct{})(nil), func() bool { return false }
	defer func() { stopAlarm() }()
	for {
		select {
		case turn <- struct{}{}:
			defer in.turn.Unlock()
			turn, news = nil, in.news
		case <-news:
		case <-over:
			return nil, nil
		case <-r.Stop:
			return nil, nil
		case <-r.gone:
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-s.closed:
			return nil, errClosed
		}
		stopAlarm()
		sub.expect(in, clock.Never, true)
		if taken, err = s.take(ctx, r, sub, in); err != nil || len(taken.leased) > 0 {
			return taken, err
		} else if taken.next != clock.Never {
			sub.expect(in, taken.next, false)
			stopAlarm = s.Clock.AfterFunc(time.UnixMilli(taken.next).Sub(s.Clock.Now()), func() { sub.wake(in) }).Stop
		}
	}
}

func (sub *subscription) wake(in *interest) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	in.wakeBy(0)
}

// expect has an interest told of whatever falls due before a time, unless it has been told already.
func (sub *subscription) expect(in *interest, before int64, afresh bool) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if afresh || in.wakeAt != 0 {
		in.wakeAt = before
	}
}

// take runs rounds until one has leased something or there is nothing more to look at.
func (s *Service) take(ctx context.Context, r *Request, sub *subscription, in *interest) (*round, error) {
	for {
		t, err := s.readable(r.Group, r.Topic)
		if err == nil && t.ID != sub.topic {
			err = topic.Missing(r.Topic)
		}
		if err != nil {
			return nil, err
		}
		taken := s.newRound(r, t, sub, in)
		if err := taken.run(); err != nil || len(taken.leased) > 0 || !taken.more || ctx.Err() != nil {
			return taken, err
		}
		select {
		case <-r.Stop:
			return taken, nil
		default:
		}
	}
}

// Prepare settles where a group starts in a topic, so that it misses nothing sent from now on.
func (s *Service) Prepare(groupName, topicName string) error {
	t, err := s.readable(groupName, topicName)
	if err != nil || s.readsLite(groupName, t) {
		return err
	}
	sub := s.subscription(t.ID, subscriptionKey{group: groupName})
	sub.reading.Lock()
	defer sub.reading.Unlock()
	return s.openLanes(sub, t, false)
}

// openLanes gives a subscription a lane for each read queue. The caller has its turn to read.
func (s *Service) openLanes(sub *subscription, t *topic.Topic, fromFirst bool) error {
	for queue := range t.ReadQueues {
		sub.mu.Lock()
		open := sub.queue(queue) != nil
		sub.mu.Unlock()
		if open {
			continue
		}
		first, end := s.Store.Bounds(t.Queue(queue))
		start, err := s.Offsets.Query(offset.Query{Group: sub.group, Topic: t.Name, Queue: queue})
		if err != nil {
			return err
		} else if start == offset.None && fromFirst {
			start = first
		} else if start == offset.None {
			start = end
		}
		if err := s.startLane(sub, t.Queue(queue), start); err != nil {
			return err
		}
	}
	return nil
}
