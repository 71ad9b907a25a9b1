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
	Client     string // for which its lease renews itself, if that is one of those asked about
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
	for _, id := range clients {
		if ownerOf(id) == e.owner {
			found.Client = id
		}
	}
	return found
}

// Leases returns how many messages groups have looked at and not finished.
func (s *Service) Leases() int64 { return s.entries.Load() }
