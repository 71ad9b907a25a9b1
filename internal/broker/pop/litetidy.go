package pop

import (
	"bytes"
	"errors"
	"time"

	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

const (
	tidyInterval = int64(30 * time.Second / time.Millisecond)
	// However many lite topics there are, tidying takes no more than one part in restFactor of the time.
	restFactor = 50
	tidyRows   = 4096 // in one transaction
)

// tidy forgets clients that have gone, and keeps lite topics and their parents' queues in step.
func (s *Service) tidy() (next int64) {
	now, began := s.now(), time.Now()
	if now < s.liteSwept+tidyInterval && now >= s.liteSwept {
		return s.liteSwept + tidyInterval
	}
	s.liteSwept = now
	s.clients.sweep(now)
	for _, sub := range s.where(func(sub *subscription) bool { return sub.lite }) {
		s.dropLiteClients(sub, func(in *interest) bool { return in.users == 0 && now-in.seenAt > liteClientLife })
	}
	if err := errors.Join(s.expireLite(now), s.commitLite()); err != nil && !Ended(err) && !s.tidying.Stopped() {
		s.Log.Error("cannot tidy lite topics", "error", err)
	}
	return now + max(tidyInterval, restFactor*time.Since(began).Milliseconds())
}

// expireLite deletes the rows of messages that retention has taken, and of lite topics that have
// been idle for too long. It reads one row of each lite topic that has nothing to delete.
func (s *Service) expireLite(now int64) error {
	for from := []byte{}; from != nil && !s.tidying.Stopped(); {
		var (
			name []byte // the prefix of the lite topic that is being looked at
			keys [][]byte
			t    *topic.Topic
			kept bool
			last int64
		)
		start := from
		from = nil
		err := s.Store.Scan(store.LiteMessages, nil, start, func(key, row []byte) bool {
			m, ok := decodeListed(key, row)
			if name == nil && ok {
				name, t = bytes.Clone(key[:len(key)-8]), s.Topics.ByID(m.Queue.Topic)
				from = append(bytes.Clone(name), liteMark)
			} else if !ok || !bytes.HasPrefix(key, name) {
				return name == nil
			}
			if first, _ := s.Store.Bounds(m.Queue); t == nil || m.QueueOffset < first {
				if keys = append(keys, bytes.Clone(key)); len(keys) == tidyRows {
					from = start
				}
				return len(keys) < tidyRows
			}
			kept, last = true, m.storeTime
			return now-last > t.LiteIdleTime().Milliseconds()
		})
		if err == nil && len(keys) > 0 {
			err = s.deleteAll(store.LiteMessages, keys)
		}
		if err == nil && kept && now-last > t.LiteIdleTime().Milliseconds() {
			err = s.expireIdle(t, name, now)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// expireIdle deletes what a lite topic had when it was found idle, and nothing sent since.
func (s *Service) expireIdle(t *topic.Topic, prefix []byte, now int64) error {
	return s.Store.PurgeIf(store.LiteMessages, prefix, func(row []byte) bool {
		return len(row) != 20 || now-int64(le.Uint64(row[12:])) > t.LiteIdleTime().Milliseconds()
	})
}

func (s *Service) deleteAll(table store.Table, keys [][]byte) error {
	return s.Store.Update(func(tx *store.Tx) error {
		for _, key := range keys {
			tx.Delete(table, key)
		}
		return nil
	})
}

// A liteCursor is a row of LiteLanes.
type liteCursor struct {
	name     string
	frontier int64
}

// eachLiteGroup shows visit the lite topics that each group has ever subscribed to, in each topic.
func (s *Service) eachLiteGroup(prefix []byte, visit func(sub *subscription, t *topic.Topic, some []liteCursor, last bool) error) error {
	for from := prefix; from != nil; {
		var (
			sub  *subscription
			some []liteCursor
		)
		start, last := from, true
		from = nil
		err := s.Store.Scan(store.LiteLanes, prefix, start, func(key, row []byte) bool {
			group, id, rest, ok := cutSubscription(key)
			if !ok || len(rest) < 3 || len(row) != 8 {
				return true
			} else if sub == nil {
				sub = s.subscription(id, subscriptionKey{group, true})
			} else if same := sub.group == group && sub.topic == id; !same || len(some) == tidyRows {
				from, last = bytes.Clone(key), !same
				return false
			}
			some = append(some, liteCursor{string(rest[1 : len(rest)-1]), int64(le.Uint64(row))})
			return true
		})
		if err == nil && sub != nil {
			if t := s.Topics.ByID(sub.topic); t != nil {
				err = visit(sub, t, some, last)
			}
		}
		if err != nil || s.tidying.Stopped() {
			return err
		}
	}
	return nil
}

// commitLite gives each group of lite topics a committed offset in the parent's queues: that of
// the first message which it has yet to finish. So its lag and its hold on retention are as any group's.
func (s *Service) commitLite() error {
	var (
		of     *subscription
		floors []int64
	)
	return s.eachLiteGroup([]byte{}, func(sub *subscription, t *topic.Topic, some []liteCursor, last bool) error {
		if sub != of {
			of, floors = sub, make([]int64, t.Queues())
			for queue := range floors {
				_, floors[queue] = s.Store.Bounds(t.Queue(queue))
			}
		}
		var spent []liteCursor
		for _, c := range some {
			// One that has no subscriber must not hold the parent's queue for as long as the group reads others.
			from, oldest := c.frontier, s.now()-offset.HoldLapse.Milliseconds()
			sub.mu.Lock()
			if l := sub.lites[c.name]; l != nil {
				if from = min(from, l.floor()); len(l.subscribers) > 0 {
					oldest = 0
				}
			}
			sub.mu.Unlock()
			empty := true
			err := s.eachListed(t.ID, c.name, from, func(m listed) bool {
				if empty = false; m.Queue.Number() < len(floors) && m.storeTime >= oldest {
					floors[m.Queue.Number()] = min(floors[m.Queue.Number()], m.QueueOffset)
				}
				return true // the rest may be in other queues
			})
			if err == nil && empty {
				err = s.eachListed(t.ID, c.name, 0, func(listed) bool { empty = false; return false })
			}
			if err != nil {
				return err
			} else if empty {
				spent = append(spent, c)
			}
		}
		return s.Store.Update(func(tx *store.Tx) (err error) {
			sub.mu.Lock()
			forgotten := sub.forgotten
			for _, c := range spent {
				// With no message and no subscriber, there is nothing to remember.
				if row := tx.Get(store.LiteLanes, sub.liteKey(c.name)); sub.lites[c.name] == nil && len(row) == 8 && int64(le.Uint64(row)) == c.frontier {
					tx.Delete(store.LiteLanes, sub.liteKey(c.name))
				}
			}
			sub.mu.Unlock()
			for queue := 0; last && !forgotten && queue < len(floors) && err == nil; queue++ {
				err = s.Offsets.Advance(tx, sub.group, t.Queue(queue), floors[queue])
			}
			return err
		})
	})
}

// ResetLite moves a group in each lite topic to where a reset has put it in the parent's queues.
func (s *Service) ResetLite(group string, id message.TopicID, offsets map[int]int64) error {
	return s.eachLiteGroup(offset.ReaderKey(group, id), func(sub *subscription, _ *topic.Topic, some []liteCursor, _ bool) error {
		starts := map[string]int64{}
		for _, c := range some {
			err := s.eachListed(id, c.name, 0, func(m listed) bool {
				target, moved := offsets[m.Queue.Number()]
				if moved {
					if starts[c.name] = m.LogOffset; m.QueueOffset < target {
						starts[c.name]++
					}
				}
				return !moved || m.QueueOffset < target
			})
			if err != nil {
				return err
			}
		}
		return s.Store.Update(func(tx *store.Tx) error {
			sub.mu.Lock()
			defer sub.mu.Unlock()
			for name, start := range starts {
				l := sub.liteLane(name, nil)
				s.moveLane(tx, l, start)
				l.dropIfIdle()
			}
			return nil
		})
	})
}
