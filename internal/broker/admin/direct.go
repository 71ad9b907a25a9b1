package admin

import (
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// Reachable returns each client of a group once, or the one with an id, by its direct connection if it has one.
func (s *Service) Reachable(groupName, id string) (members []*member.Member, err error) {
	for _, m := range s.Members.Consumers(groupName) {
		switch last := len(members) - 1; {
		case id != "" && m.ID != id:
		case last < 0 || members[last].ID != m.ID:
			members = append(members, m)
		case members[last].Relayed:
			members[last] = m
		}
	}
	if len(members) == 0 && id != "" {
		return nil, refusal.NotOnline.Errorf("no client %.200q of group %.200q is online; mqadmin consumerConnection lists those that are", id, groupName)
	} else if len(members) == 0 {
		return nil, refusal.NotOnline.Errorf("no client of group %.200q is online", groupName)
	}
	return members, nil
}

// Deliverable shows a message that an operator wants to hand to a consumer, unless its producer has not committed it.
func (s *Service) Deliverable(logOffset int64, visit func(*topic.Topic, *message.Stored)) error {
	_ = s.Store.Sync() // for one that was acknowledged early; a store that has stopped has none to come
	return s.load(logOffset, func(t *topic.Topic, m *message.Stored) error {
		if m.Queue.IsHeld() && m.Due == 0 && !s.Queries.Committed(logOffset) {
			return refusal.Forbidden.Errorf("the message at log offset %d is of a transaction that has not been committed, so no consumer may see it", logOffset)
		}
		visit(t, m)
		return nil
	})
}

// Entries shows up to count messages of a queue from an offset on, at most MaxRows, and returns the queue's bounds.
func (s *Service) Entries(topicName string, queue int, from int64, count int, visit func(*message.Stored)) (first, end int64, err error) {
	t, err := s.Topics.Get(topicName)
	if err == nil {
		err = t.CheckQueue(queue)
	}
	if err != nil {
		return 0, 0, err
	}
	if first, end = s.Store.Bounds(t.Queue(queue)); from < first || from > end {
		return 0, 0, refusal.Invalid.Errorf("queue %d of %s has no offset %d; give one from %d to %d", queue, t.Name, from, first, end)
	}
	until := min(end, from+int64(min(max(count, 0), MaxRows)))
	_, err = s.Store.Read(store.Range{Queue: t.Queue(queue), From: from, Until: until}, func(m *message.Stored) bool {
		visit(m)
		return true
	})
	return first, end, err
}
