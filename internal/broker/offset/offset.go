// Package offset keeps how far each consumer group has got in each queue, and decides where a
// group starts.
//
// An offset that a client has been told of, in the answer to a commit or a query, is on disk.
// One that merely rides on a pull is logged a moment later, so that reading costs no sync.
package offset

import (
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/multimap"
	"github.com/apogee/apogee/internal/store"
)

const (
	noteDelay           = 200 * time.Millisecond
	notesPerTransaction = 256
)

// None stands for no offset.
const None = -1

// A Book is the offsets of all groups. Close it before the store. It owns two tables:
//
//	Offsets  group | 0 | topic id (4) | queue (4) → the next offset to read (8)
//	Readers  group | 0 | topic id (4)             → see start.go
//
// Numbers in keys are big-endian, so that they sort.
type Book struct {
	store  *store.Store
	topics *topic.Registry
	groups *group.Registry
	clock  clock.Clock

	mu       sync.Mutex // taken after the store's, never before
	notes    map[cursor]int64
	flushing clock.Timer // set while there are notes

	readersMu sync.RWMutex
	topicsOf  multimap.Map[string, message.TopicID, struct{}]
	groupsOf  multimap.Map[message.TopicID, string, struct{}]
}

// A cursor is one group's place in one queue.
type cursor struct {
	group string
	queue message.QueueID
}

func readerKey(group string, topic message.TopicID) []byte {
	return binary.BigEndian.AppendUint32(append(append(make([]byte, 0, len(group)+9), group...), 0), uint32(topic))
}

func (c cursor) key() []byte {
	return binary.BigEndian.AppendUint32(readerKey(c.group, c.queue.Topic), c.queue.Index)
}

func decodeOffset(row []byte) int64 {
	if len(row) != 8 {
		return None
	}
	return int64(binary.LittleEndian.Uint64(row))
}

// Open loads the offsets of a store that has not started.
func Open(s *store.Store, topics *topic.Registry, groups *group.Registry, c clock.Clock) (*Book, error) {
	b := &Book{store: s, topics: topics, groups: groups, clock: c, notes: map[cursor]int64{}}
	return b, s.Observe(store.Readers, b.observeReader)
}

// Close logs the notes that are waiting.
func (b *Book) Close() { b.flush() }

// Commit records the next offset that a group will read from a queue, and tells the waiter when
// that is on disk. If it returns an error, the waiter is not told.
func (b *Book) Commit(groupName string, t *topic.Topic, queue int, offset int64, waiter store.Waiter) error {
	if err := t.CheckQueue(queue); err != nil {
		return err
	}
	tx, err := b.store.Begin()
	if err != nil {
		return err
	}
	if offset >= 0 { // the Go client commits -1 for a queue that it has not read
		c := cursor{groupName, t.Queue(queue)}
		b.takeNote(c) // it is older
		if err = b.write(tx, c, offset); err != nil {
			waiter = nil
		}
	}
	tx.Commit(store.Committed, waiter)
	return err
}

func (b *Book) write(tx *store.Tx, c cursor, offset int64) error {
	t := b.topics.ByID(c.queue.Topic)
	if t == nil || tx.Dropped(t.ID) {
		return nil
	}
	// Past the end it would, in time, come to skip messages.
	key, offset := c.key(), min(offset, tx.End(c.queue))
	old := decodeOffset(tx.Get(store.Offsets, key))
	if old == None {
		if _, err := b.ensureReader(tx, c.group, t); err != nil {
			return err
		}
	}
	if old != offset {
		tx.Put(store.Offsets, key, binary.LittleEndian.AppendUint64(nil, uint64(offset)))
	}
	return nil
}

// Note is Commit for an offset that nobody waits for. It is logged within a moment.
func (b *Book) Note(group string, q message.QueueID, offset int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.notes[cursor{group, q}] = offset; b.flushing == nil {
		b.flushing = b.clock.AfterFunc(noteDelay, b.flush)
	}
}

func (b *Book) takeNote(c cursor) (offset int64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	offset, ok = b.notes[c]
	delete(b.notes, c)
	return offset, ok
}

// flush logs the notes that there are now. Each is taken inside its transaction, so that it
// cannot overtake a later commit.
func (b *Book) flush() {
	b.mu.Lock()
	waiting := make([]cursor, 0, len(b.notes))
	for c := range b.notes {
		waiting = append(waiting, c)
	}
	if b.flushing != nil {
		b.flushing.Stop()
		b.flushing = nil
	}
	b.mu.Unlock()
	for len(waiting) > 0 {
		tx, err := b.store.Begin()
		if err != nil {
			return // the store has stopped, and the consumers will commit again
		}
		n := min(len(waiting), notesPerTransaction)
		for _, c := range waiting[:n] {
			b.current(tx, c)
		}
		tx.Commit(store.Committed, nil)
		waiting = waiting[n:]
	}
}

// current logs any note of a cursor, and returns its offset or None.
func (b *Book) current(tx *store.Tx, c cursor) int64 {
	if offset, ok := b.takeNote(c); ok {
		_ = b.write(tx, c, offset) // a group over the limit hears of it when it commits
	}
	return decodeOffset(tx.Get(store.Offsets, c.key()))
}

// Sync waits until every offset given so far is on disk.
func (b *Book) Sync() error {
	b.flush()
	return b.store.Update(func(*store.Tx) error { return nil })
}

// Committed returns a group's offset in each of the topic's queues, or None.
func (b *Book) Committed(group string, t *topic.Topic) ([]int64, error) {
	offsets := make([]int64, t.Queues())
	return offsets, b.store.Update(func(tx *store.Tx) error {
		for i := range offsets {
			offsets[i] = b.current(tx, cursor{group, t.Queue(i)})
		}
		return nil
	})
}

// Forget removes what a group has done on a topic, which may have been deleted.
func (b *Book) Forget(group string, id message.TopicID) error {
	key := readerKey(group, id)
	// The reader goes last, so that a crash in between leaves it to be found by Tidy.
	if err := errors.Join(b.Sync(), b.store.Purge(store.Offsets, key)); err != nil {
		return err
	}
	return b.store.Purge(store.Readers, key)
}

// Tidy removes the offsets of topics that have been deleted.
func (b *Book) Tidy(ids ...message.TopicID) error {
	for _, id := range ids {
		if b.topics.ByID(id) != nil {
			continue
		}
		for _, group := range b.GroupsOf(id) {
			if err := b.Forget(group, id); err != nil {
				return err
			}
		}
	}
	return nil
}
