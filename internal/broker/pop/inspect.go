package pop

import (
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// A Standing is where a message is for a group that pops.
type Standing struct {
	Pops       bool // or else the rest means nothing
	Seen       bool // the group has looked at it
	Unfinished bool
	Attempts   int
	PoppedAt   int64
	VisibleAt  int64
	GivenBack  bool   // a push consumer has failed at it
	Client     string // that received it last, if that is one of those asked about
}

// Inspect returns the standing of a queue's message, among some clients.
func (s *Service) Inspect(group string, at message.Position, clients []string) Standing {
	sub := s.find(at.Queue.Topic, subscriptionKey{group: group})
	if sub == nil {
		return Standing{}
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	l := sub.queue(at.Queue.Number())
	if l == nil {
		return Standing{}
	}
	return s.standing(l, at.QueueOffset, clients)
}

// InspectLite is Inspect for a group that reads lite topics.
func (s *Service) InspectLite(group, name string, at message.Position, clients []string) (Standing, error) {
	if sub := s.find(at.Queue.Topic, subscriptionKey{group, true}); sub != nil {
		sub.mu.Lock()
		defer sub.mu.Unlock()
		if l := sub.lites[name]; l != nil {
			return s.standing(l, at.LogOffset, clients), nil
		}
		row, err := s.Store.Get(store.LiteLanes, sub.liteKey(name))
		return Standing{Pops: true, Seen: len(row) == 8 && at.LogOffset < int64(le.Uint64(row))}, err
	}
	return Standing{Pops: true}, nil
}

func (s *Service) standing(l *lane, offset int64, clients []string) Standing {
	found := Standing{Pops: true, Seen: offset < l.frontier}
	e := l.find(offset)
	if e == nil {
		return found
	} else if now := s.now(); e.owner != 0 && e.visibleAt <= now {
		s.renewer(l.sub.group, now)(e)
	}
	found.Unfinished, found.Attempts, found.PoppedAt, found.VisibleAt = true, int(e.attempts), e.poppedAt, e.visibleAt
	found.GivenBack = e.givenBack
	for _, id := range clients {
		if ownerOf(id) == e.taker {
			found.Client = id
		}
	}
	return found
}

// AskedAt returns when a group last had a receive open on a topic's queues, or 0.
func (s *Service) AskedAt(group string, id message.TopicID) (at int64) {
	sub := s.find(id, subscriptionKey{group: group})
	if sub == nil {
		return 0
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	for _, in := range sub.interests {
		if at = max(at, in.seenAt); in.users > 0 {
			return s.now()
		}
	}
	return at
}

// Leases returns how many messages groups have looked at and not finished.
func (s *Service) Leases() int64 { return s.entries.Load() }
