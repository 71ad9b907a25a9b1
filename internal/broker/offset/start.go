package offset

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"time"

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
//	its read queues (4) | whether it was young (1)
type reader struct {
	queues int
	age    topicAge
}

type topicAge byte

const (
	notAsked topicAge = iota
	young
	old
)

func (r reader) encode() []byte {
	return append(binary.LittleEndian.AppendUint32(nil, uint32(r.queues)), byte(r.age))
}

func decodeReader(row []byte) (r reader, ok bool) {
	if len(row) != 5 {
		return r, false
	}
	return reader{int(binary.LittleEndian.Uint32(row)), topicAge(row[4])}, true
}

func (b *Book) ensureReader(tx *store.Tx, group string, t *topic.Topic) (reader, error) {
	key := readerKey(group, t.ID)
	r, ok := decodeReader(tx.Get(store.Readers, key))
	if !ok {
		if err := b.groups.EnsureIn(tx, group); err != nil {
			return r, err
		}
		r.queues = t.ReadQueues
		tx.Put(store.Readers, key, r.encode())
	}
	return r, nil
}

// A Query asks where a group should read a queue from.
type Query struct {
	Group, Topic  string
	Queue         int
	FromTime      bool // the group wants to start from a time
	CommittedOnly bool
}

// Start returns the group's committed offset. Failing that it returns the queue's first offset
// if the group should start there, or None to leave the choice to the client.
func (b *Book) Start(q Query) (offset int64, err error) {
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
	c, age := cursor{q.Group, t.Queue(q.Queue)}, notAsked
	decide := func(tx *store.Tx) error {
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
			tx.Put(store.Readers, readerKey(q.Group, t.ID), r.encode())
		}
		first, end := b.store.Bounds(c.queue)
		if addedSince := q.Queue >= r.queues; addedSince || topic.IsRetry(t.Name) || !q.FromTime && (r.age == young || first == end) {
			offset = first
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
	name, id, _ := bytes.Cut(key, []byte{0})
	if len(id) != 4 {
		return errors.New("the key is malformed")
	}
	group, topic := string(name), message.TopicID(binary.BigEndian.Uint32(id))
	b.readersMu.Lock()
	defer b.readersMu.Unlock()
	if value == nil {
		b.topicsOf.Remove(group, topic)
		b.groupsOf.Remove(topic, group)
	} else {
		b.topicsOf.Put(group, topic, struct{}{})
		b.groupsOf.Put(topic, group, struct{}{})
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

// ReadTopics returns the topics that any group has read.
func (b *Book) ReadTopics() []message.TopicID {
	b.readersMu.RLock()
	defer b.readersMu.RUnlock()
	return slices.Sorted(maps.Keys(b.groupsOf))
}
