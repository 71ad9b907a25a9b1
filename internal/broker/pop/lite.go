package pop

import (
	"bytes"
	"regexp"

	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// A lite topic is a named sequence within a topic, such as one for each conversation. There may be
// millions, so one costs memory only while it is subscribed to. Its messages are in the topic's
// queues like any other, and a table lists them:
//
//	LiteMessages  topic id (4) | lite topic | 0 | log offset (8) → queue (4) | queue offset (8) | store time (8)

// MaxLiteName bounds a lite topic's name.
const MaxLiteName = 64

var liteName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// CheckLiteName refuses what cannot name a lite topic.
func CheckLiteName(name string) error {
	if len(name) > MaxLiteName || !liteName.MatchString(name) {
		return refusal.IllegalMessage.Errorf("%.80q cannot name a lite topic; use 1 to %d letters, digits, _ and -", name, MaxLiteName)
	}
	return nil
}

func litePrefix(id message.TopicID, name string) []byte {
	return append(append(be.AppendUint32(make([]byte, 0, len(name)+13), uint32(id)), name...), 0)
}

// ListLite lists a message that has just been appended under a lite topic.
func ListLite(tx *store.Tx, name string, at message.Position) {
	row := le.AppendUint64(le.AppendUint64(le.AppendUint32(make([]byte, 0, 20), at.Queue.Index), uint64(at.QueueOffset)), uint64(tx.Now()))
	tx.Put(store.LiteMessages, be.AppendUint64(litePrefix(at.Queue.Topic, name), uint64(at.LogOffset)), row)
}

// ListReleased lists a message of a lite topic that was held when it was sent. A retry is no such message.
func ListReleased(tx *store.Tx, t *topic.Topic, m *message.Message, at message.Position) {
	if name := m.Properties.Get(message.LiteTopic); len(name) > 0 && t.Type().Takes(topic.Lite) && !topic.IsGroupsOwn(t.Name) {
		ListLite(tx, string(name), at)
	}
}

// A listed message is a row of LiteMessages.
type listed struct {
	message.Position
	name      []byte
	storeTime int64
}

func decodeListed(key, row []byte) (m listed, ok bool) {
	if len(key) < 14 || len(row) != 20 {
		return m, false
	}
	m.Queue = message.QueueID{Topic: message.TopicID(be.Uint32(key)), Index: le.Uint32(row)}
	m.name, m.LogOffset = key[4:len(key)-9], int64(be.Uint64(key[len(key)-8:]))
	m.QueueOffset, m.storeTime = int64(le.Uint64(row[4:])), int64(le.Uint64(row[12:]))
	return m, true
}

// eachListed shows visit a lite topic's messages from a log offset on, but for those that have expired.
func (s *Service) eachListed(id message.TopicID, name string, from int64, visit func(listed) bool) error {
	prefix := litePrefix(id, name)
	return s.Store.Scan(store.LiteMessages, prefix, be.AppendUint64(bytes.Clone(prefix), uint64(from)), func(key, row []byte) bool {
		m, ok := decodeListed(key, row)
		first, _ := s.Store.Bounds(m.Queue)
		return !ok || m.QueueOffset < first || visit(m)
	})
}

func (s *Service) observeLite(key, row []byte) error {
	m, ok := decodeListed(key, row)
	if !ok || !s.inUse.Load() {
		return nil
	}
	var room [8]*subscription
	for _, sub := range s.ofTopic(m.Queue.Topic, room[:0]) {
		if sub.lite {
			sub.mu.Lock()
			if l := sub.lites[string(m.name)]; l != nil {
				l.stirSubscribers(0)
			}
			sub.mu.Unlock()
		}
	}
	return nil
}

// readsLite reports whether a group reads a topic by its lite topics.
func (s *Service) readsLite(groupName string, t *topic.Topic) bool {
	return s.Groups.Settings(groupName).Attributes[group.LiteTopic] == t.Name
}

// The methods of subscriptions and lanes below need the subscription's lock.

// liteLane returns a lane, making it from its row, which may be nil, if it is not in memory.
func (sub *subscription) liteLane(name string, row []byte) *lane {
	if sub.lites[name] == nil {
		l := &lane{sub: sub, lite: name, key: sub.liteKey(name), earliest: clock.Never, subscribers: map[*interest]struct{}{}}
		if len(row) == 8 {
			l.frontier = int64(le.Uint64(row))
		}
		sub.lites[name] = l
	}
	return sub.lites[name]
}

func (sub *subscription) liteKey(name string) []byte {
	return append(append(append(offset.ReaderKey(sub.group, sub.topic), liteMark), name...), 0)
}

func (l *lane) stirSubscribers(at int64) {
	for in := range l.subscribers {
		in.stirred[l] = struct{}{}
		in.wakeBy(at)
	}
}

func (l *lane) dropIfIdle() {
	if len(l.subscribers)+len(l.blocks) == 0 && l.sub.lites[l.lite] == l {
		delete(l.sub.lites, l.lite)
		l.sub.generation++ // a round may be reading it
	}
}

// readLite picks messages of a lite topic that has none under way.
func (r *round) readLite(l *lane, from int64) {
	key, next := chainKey{l, wholeLane}, from
	if r.excludes(key) {
		r.stirAgain(l)
		return
	}
	err := r.eachListed(r.topic.ID, l.lite, from, func(m listed) bool {
		p := pick{entry: entry{offset: m.LogOffset, chain: wholeLane}, lane: l, fresh: true, action: drop}
		r.examined++
		if err := r.read(l, m.LogOffset, func(found *message.Stored) { p.action = r.judge(found); r.keep(&p, found) }); err != nil {
			r.failure = err
			return false
		}
		if next = m.LogOffset + 1; p.action == deliver {
			r.note(p)
		}
		return !r.full()
	})
	if err != nil {
		r.failure = err
	}
	if next > from {
		r.frontiers = append(r.frontiers, frontier{l, next})
	}
	if next > from || r.failure != nil {
		r.stirAgain(l)
	}
}

func (r *round) stirAgain(l *lane) {
	r.sub.mu.Lock()
	defer r.sub.mu.Unlock()
	if _, subscribed := r.interest.lanes[l]; subscribed {
		r.interest.stirred[l], r.more = struct{}{}, r.more || r.failure == nil
	}
}
