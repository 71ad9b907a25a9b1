package admin

import (
	"errors"
	"slices"

	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// A TopicProgress is how far a group has got in each queue of a topic.
type TopicProgress struct {
	Group, Topic string
	Rate         float64 // messages given to it a second, over the last minute
	Queues       []Progress
}

// Progress is how far a group has got in one queue.
type Progress struct {
	Committed, Pulled, End int64
	LastConsumed           int64 // the store time of the last message consumed, or 0
}

// GroupProgress reports on the given topics, or on all that the group has read.
func (s *Service) GroupProgress(groupName string, topics []string) (report []TopicProgress, err error) {
	if err := s.Offsets.Sync(); err != nil {
		return nil, err
	} else if len(topics) == 0 {
		topics = s.TopicsOfGroup(groupName)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		if t := s.Topics.Find(name); t != nil {
			p, err := s.progress(groupName, t)
			if err != nil {
				return nil, err
			}
			report = append(report, p)
		}
	}
	return report, nil
}

func (s *Service) progress(groupName string, t *topic.Topic) (TopicProgress, error) {
	report := TopicProgress{groupName, t.Name, s.Meter.Read(meter.Key{Kind: meter.Out, Topic: t.ID, Group: groupName}).Rate(), make([]Progress, t.ReadQueues)}
	for i := range report.Queues {
		p, q := &report.Queues[i], t.Queue(i)
		var err error
		if p.Committed, p.End, err = s.head(groupName, q); err == nil {
			p.LastConsumed, err = s.Store.TimeAt(q, p.Committed-1)
		}
		if err != nil {
			return report, err
		}
		p.Pulled = max(p.Committed, s.Offsets.Pulled(groupName, t, i), s.Pops.Frontier(groupName, q))
	}
	return report, nil
}

// maxPlaces bounds the queues of a report on all groups. Each costs a read of the disk, and about
// this many fill the largest answer that a client accepts.
const maxPlaces = 80_000

// AllProgress reports on every group but tools, in every topic that it has read or in the ordered ones.
func (s *Service) AllProgress(orderedOnly bool) ([]TopicProgress, error) {
	if err := s.Offsets.Sync(); err != nil {
		return nil, err
	}
	var pairs []offset.Lag
	places := 0
	for _, c := range s.Groups.All() {
		for _, id := range s.Offsets.TopicsOf(c.Name) {
			if t := s.Topics.ByID(id); t != nil && !group.IsTool(c.Name) && (t.Order || !orderedOnly) {
				pairs, places = append(pairs, offset.Lag{Group: c.Name, Topic: t}), places+t.ReadQueues
			}
		}
		if places > maxPlaces {
			return nil, refusal.Invalid.Errorf("this broker's groups read more than %d queues, too many for one answer; ask about one group at a time", maxPlaces)
		}
	}
	report := make([]TopicProgress, len(pairs))
	for i, pair := range pairs {
		var err error
		if report[i], err = s.progress(pair.Group, pair.Topic); err != nil {
			return nil, err
		}
	}
	return report, nil
}

// A Span is a group's place in a queue, in store times. A time is 0 if there is no such message.
type Span struct {
	Oldest, Newest, LastConsumed int64
	Delay                        int64 // the age of the first message that it has yet to commit
}

// Spans returns a group's in each queue of a topic.
func (s *Service) Spans(groupName, topicName string) ([]Span, error) {
	t, err := s.Topics.Get(topicName)
	if err != nil {
		return nil, err
	} else if err := s.Offsets.Sync(); err != nil {
		return nil, err
	}
	spans := make([]Span, t.ReadQueues)
	for i := 0; i < len(spans) && err == nil; i++ {
		timeAt := func(offset int64) int64 {
			stored, failure := s.Store.TimeAt(t.Queue(i), offset)
			err = errors.Join(err, failure)
			return stored
		}
		var at, end int64
		first, _ := s.Store.Bounds(t.Queue(i))
		at, end, err = s.head(groupName, t.Queue(i))
		spans[i] = Span{Oldest: timeAt(first), Newest: timeAt(end - 1), LastConsumed: timeAt(at - 1)}
		if waiting := timeAt(at); waiting != 0 {
			spans[i].Delay = max(s.Clock.Now().UnixMilli()-waiting, 0)
		}
	}
	return spans, err
}

// A Cloning moves one group to where another has committed.
type Cloning struct {
	From, To string
	Topic    string // empty: all that From has read, but for its retries
	// Subscribed leaves out the topics that From no longer subscribes to, if it is online.
	Subscribed bool
	// Allowed, unless nil, may refuse the whole for one of its topics.
	Allowed func(topic string) error
}

// Clone is a reset, so it also moves a group that is online.
func (s *Service) Clone(c Cloning) error {
	if err := message.CheckGroupName(c.To); err != nil {
		return err
	} else if err := s.Offsets.Sync(); err != nil {
		return err
	}
	var chosen []*topic.Topic
	members, topics := s.Members.Consumers(c.From), s.TopicsOfGroup(c.From)
	for _, name := range topics {
		subscribes := func(m *member.Member) bool { _, ok := m.Subscriptions[name]; return ok }
		t := s.Topics.Find(name)
		if t == nil || name != c.Topic && (c.Topic != "" || topic.IsRetry(name)) || c.Subscribed && len(members) > 0 && !slices.ContainsFunc(members, subscribes) {
			continue
		} else if c.Allowed != nil {
			if err := c.Allowed(name); err != nil {
				return err
			}
		}
		chosen = append(chosen, t)
	}
	for _, t := range chosen {
		committed, err := s.Offsets.Committed(c.From, t)
		if err != nil {
			return err
		}
		targets := map[int]int64{}
		for queue, at := range committed {
			if at != offset.None {
				targets[queue] = at
			}
		}
		if _, err := s.resetTo(c.To, t, targets, false); err != nil {
			return err
		}
	}
	return nil
}
