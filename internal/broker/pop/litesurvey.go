package pop

import (
	"bytes"
	"slices"

	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// What follows is for operators. No count of lite topics is kept, so it scans their rows.

// maxSurveyed bounds the rows that one question reads.
const maxSurveyed = 500_000

var errTooManyRows = refusal.Invalid.Errorf("counting would read more than %d rows of lite topics; ask about one lite topic, or about the parent with mqadmin consumerProgress", maxSurveyed)

// CountLite returns how many lite topics have messages, in each parent.
func (s *Service) CountLite() (map[message.TopicID]int, error) {
	var counted []byte
	counts, rows := map[message.TopicID]int{}, 0
	err := s.Store.Scan(store.LiteMessages, nil, nil, func(key, row []byte) bool {
		if m, ok := decodeListed(key, row); ok && !bytes.Equal(counted, key[:len(key)-8]) {
			if first, _ := s.Store.Bounds(m.Queue); m.QueueOffset >= first && s.Topics.ByID(m.Queue.Topic) != nil {
				counted = append(counted[:0], key[:len(key)-8]...)
				counts[m.Queue.Topic]++
			}
		}
		rows++
		return rows <= maxSurveyed
	})
	if rows > maxSurveyed {
		return nil, errTooManyRows
	}
	return counts, err
}

// A LiteStretch is some of a lite topic's messages in a row.
type LiteStretch struct {
	Name           string
	Messages       int64
	Oldest, Newest int64 // store times, or 0
}

func (s *Service) stretch(id message.TopicID, name string, from, until int64, rows *int) (LiteStretch, error) {
	found := LiteStretch{Name: name}
	err := s.eachListed(id, name, from, func(m listed) bool {
		if m.LogOffset >= until {
			return false
		} else if found.Messages++; found.Messages == 1 {
			found.Oldest = m.storeTime
		}
		found.Newest = m.storeTime
		*rows++
		return *rows <= maxSurveyed
	})
	if *rows > maxSurveyed {
		return found, errTooManyRows
	}
	return found, err
}

// LiteKept returns all that a lite topic has.
func (s *Service) LiteKept(id message.TopicID, name string) (LiteStretch, error) {
	return s.stretch(id, name, 0, s.Store.NextLogOffset(), new(int))
}

// liteFloor returns the log offset of the first message that a group has not finished.
func (s *Service) liteFloor(group string, id message.TopicID, name string, frontier int64) int64 {
	if sub := s.find(id, subscriptionKey{group, true}); sub != nil {
		sub.mu.Lock()
		defer sub.mu.Unlock()
		if l := sub.lites[name]; l != nil {
			return l.floor()
		}
	}
	return frontier
}

// LiteProgress returns what a group has finished of a lite topic and what it has not. With no
// subscription to it, now or before, subscribed is false.
func (s *Service) LiteProgress(group string, id message.TopicID, name string) (done, waiting LiteStretch, subscribed bool, err error) {
	row, err := s.Store.Get(store.LiteLanes, (&subscription{subscriptionKey: subscriptionKey{group, true}, topic: id}).liteKey(name))
	if len(row) != 8 {
		return done, waiting, false, err
	}
	floor, rows := s.liteFloor(group, id, name, int64(le.Uint64(row))), 0
	if done, err = s.stretch(id, name, 0, floor, &rows); err == nil {
		waiting, err = s.stretch(id, name, floor, s.Store.NextLogOffset(), &rows)
	}
	return done, waiting, true, err
}

// LiteLags returns what a group has not finished, in each lite topic in which there is any.
func (s *Service) LiteLags(group string, id message.TopicID) (lags []LiteStretch, err error) {
	const seekRows = 10 // that a look at one lite topic costs
	rows := 0
	err = s.eachLiteGroup(offset.ReaderKey(group, id), func(_ *subscription, _ *topic.Topic, some []liteCursor, _ bool) error {
		for _, c := range some {
			rows += seekRows
			lag, err := s.stretch(id, c.name, s.liteFloor(group, id, c.name, c.frontier), s.Store.NextLogOffset(), &rows)
			if err != nil {
				return err
			} else if lag.Messages > 0 {
				lags = append(lags, lag)
			}
		}
		return nil
	})
	return lags, err
}

// A LiteClient is one that has a set of lite topics.
type LiteClient struct{ Group, ID string }

// LiteSubscribers returns the clients that subscribe to a lite topic.
func (s *Service) LiteSubscribers(id message.TopicID, name string) (clients []LiteClient) {
	for _, sub := range s.ofTopic(id, nil) {
		sub.mu.Lock()
		if l := sub.lites[name]; l != nil {
			for in := range l.subscribers {
				clients = append(clients, LiteClient{sub.group, in.client})
			}
		}
		sub.mu.Unlock()
	}
	return clients
}

// LiteSet returns a client's lite topics in order, and when it was last heard from, or 0.
func (s *Service) LiteSet(c LiteClient, id message.TopicID) (names []string, seenAt int64) {
	if sub := s.find(id, subscriptionKey{c.Group, true}); sub != nil {
		sub.mu.Lock()
		defer sub.mu.Unlock()
		if in := sub.interests[c.ID]; in != nil {
			for l := range in.lanes {
				names = append(names, l.lite)
			}
			seenAt = in.seenAt
		}
	}
	slices.Sort(names)
	return names, seenAt
}

// LiteSubscriptions adds up the sizes of all clients' sets.
func (s *Service) LiteSubscriptions() (count int) {
	for _, sub := range s.where(func(sub *subscription) bool { return sub.lite }) {
		sub.mu.Lock()
		for _, in := range sub.interests {
			count += len(in.lanes)
		}
		sub.mu.Unlock()
	}
	return count
}
