package offset

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// A new group reads a young topic from its start, whatever its clients' default says: programs
// that send and then start a consumer rely on that. A topic is young while it has all its
// messages, fewer than youngMessages of them, and none older than youngAge.
const (
	youngMessages = 1_000_000
	youngAge      = 72 * time.Hour
)

// A reader row records how a topic stood when a group first came to it:
//
//	its read queues (4) | whether it was young (1) | whether the group has ever locked it (1) |
//	when it last read it (8), roughly | the key of the filter that it last read it with
type reader struct {
	queues   int
	age      topicAge
	locked   byte
	lastRead int64
	filter   string
}

type topicAge byte

const (
	notAsked topicAge = iota
	young
	old
)

func (r reader) encode() []byte {
	le := binary.LittleEndian
	return append(le.AppendUint64(append(le.AppendUint32(nil, uint32(r.queues)), byte(r.age), r.locked), uint64(r.lastRead)), r.filter...)
}

func decodeReader(row []byte) (r reader, ok bool) {
	if len(row) < 14 {
		return r, false
	}
	return reader{int(binary.LittleEndian.Uint32(row)), topicAge(row[4]), row[5], int64(binary.LittleEndian.Uint64(row[6:])), string(row[14:])}, true
}

func (b *Book) ensureReader(tx *store.Tx, group string, t *topic.Topic) (reader, error) {
	key := ReaderKey(group, t.ID)
	r, ok := decodeReader(tx.Get(store.Readers, key))
	if !ok {
		if err := b.groups.EnsureIn(tx, group); err != nil {
			return r, err
		}
		r.queues, r.lastRead = t.ReadQueues, tx.Now()
		tx.Put(store.Readers, key, r.encode())
	}
	return r, nil
}

// MarkLocked records that a group reads a topic in order.
func (b *Book) MarkLocked(tx *store.Tx, group string, t *topic.Topic) error {
	r, err := b.ensureReader(tx, group, t)
	if err == nil && r.locked == 0 {
		r.locked = 1
		tx.Put(store.Readers, ReaderKey(group, t.ID), r.encode())
	}
	return err
}

// Ordered reports whether a group reads a topic in order: it is set to, or has ever locked it.
func (b *Book) Ordered(group string, id message.TopicID) bool {
	b.readersMu.RLock()
	defer b.readersMu.RUnlock()
	return b.groupsOf[id][group] || b.groups.Settings(group).Orderly
}

// AnyOrdered returns a group that reads a topic in order, or "".
func (b *Book) AnyOrdered(id message.TopicID) string {
	b.readersMu.RLock()
	defer b.readersMu.RUnlock()
	for group, locked := range b.groupsOf[id] {
		if locked || b.groups.Settings(group).Orderly {
			return group
		}
	}
	return ""
}

// A Query asks where a group should read a queue from.
type Query struct {
	Group, Topic  string
	Queue         int
	Client        member.Client
	CommittedOnly bool
}

// Query returns the group's committed offset. Failing that it returns the queue's first offset
// if the group should start there, or None to leave the choice to the client.
func (b *Book) Query(q Query) (offset int64, err error) {
	if err := message.CheckGroupName(q.Group); err != nil {
		return None, err
	}
	t := b.topics.Find(q.Topic)
	if t == nil || t.ID == 0 || t.CheckQueue(q.Queue) != nil {
		if q.CommittedOnly {
			return None, nil
		}
		return 0, nil // if the queue comes to exist, all of it will be new
	}
	c, age, fromTime := cursor{q.Group, t.Queue(q.Queue)}, notAsked, b.members.StartsFromTime(q.Group)
	if !b.store.Leads() {
		return b.queryCopy(q, t, fromTime)
	}
	decide := func(tx *store.Tx) error {
		b.mu.Lock()
		if r := b.readingOf(q.Group, t, q.Queue, false); r != nil && r.reset != nil && !r.reset.broadcasters[q.Client] {
			r.reset.told[q.Client] = true // by this answer
		}
		b.mu.Unlock()
		if offset = b.current(tx, c); offset != None || q.CommittedOnly || tx.Dropped(t.ID) {
			return nil
		}
		r, err := b.ensureReader(tx, q.Group, t)
		if err != nil {
			return err
		}
		if r.age == notAsked {
			if r.age = age; age == notAsked {
				return errAgeNeeded
			}
			tx.Put(store.Readers, ReaderKey(q.Group, t.ID), r.encode())
		}
		first, end := b.store.Bounds(c.queue)
		if r.startsAtFirst(t, q.Queue, fromTime) {
			offset = first
		} else if !fromTime && first == end {
			// The queue may not be empty when it is next asked about, perhaps before any commit.
			offset = first
			return b.put(tx, c, first)
		}
		return nil
	}
	if err = b.store.Update(decide); errors.Is(err, errAgeNeeded) {
		if age, err = b.ageOf(t); err == nil {
			err = b.store.Update(decide)
		}
	}
	return offset, err
}

func (r reader) startsAtFirst(t *topic.Topic, queue int, fromTime bool) bool {
	addedSince := queue >= r.queues
	return addedSince || topic.IsRetry(t.Name) || !fromTime && r.age == young
}

// errAgeNeeded ends a transaction so that the log can be read outside it.
var errAgeNeeded = errors.New("the topic's age is needed")

func (b *Book) ageOf(t *topic.Topic) (topicAge, error) {
	var messages int64
	limit := b.clock.Now().Add(-youngAge).UnixMilli()
	for i := range t.Queues() {
		first, end := b.store.Bounds(t.Queue(i))
		oldest, err := b.store.TimeAt(t.Queue(i), first)
		if messages += end; err != nil || first > 0 || messages >= youngMessages || end > 0 && oldest < limit {
			return old, err
		}
	}
	return young, nil
}

func (b *Book) observeReader(key, value []byte) error {
	group, id, ok := cutGroup(key, 4)
	if !ok {
		return errMalformedKey
	}
	r, _ := decodeReader(value)
	topic := message.TopicID(binary.BigEndian.Uint32(id))
	b.readersMu.Lock()
	defer b.readersMu.Unlock()
	if value == nil {
		b.topicsOf.Remove(group, topic)
		b.groupsOf.Remove(topic, group)
	} else {
		b.topicsOf.Put(group, topic, struct{}{})
		b.groupsOf.Put(topic, group, r.locked != 0)
	}
	return nil
}

// TopicsOf returns the topics that a group has read.
func (b *Book) TopicsOf(group string) []message.TopicID {
	b.readersMu.RLock()
	defer b.readersMu.RUnlock()
	return slices.Sorted(maps.Keys(b.topicsOf[group]))
}

// GroupsOf returns the groups that have read a topic.
func (b *Book) GroupsOf(id message.TopicID) []string {
	b.readersMu.RLock()
	defer b.readersMu.RUnlock()
	return slices.Sorted(maps.Keys(b.groupsOf[id]))
}

// readTopics returns the topics that any group has read.
func (b *Book) readTopics() []message.TopicID {
	b.readersMu.RLock()
	defer b.readersMu.RUnlock()
	return slices.Sorted(maps.Keys(b.groupsOf))
}
