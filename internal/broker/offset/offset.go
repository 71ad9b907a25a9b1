// Package offset keeps how far each consumer group has got in each queue, and decides where a
// group starts.
//
// An offset that a client has been told of, in the answer to a commit or a query, is on disk.
// One that merely rides on a pull is logged a moment later, so that reading costs no sync.
package offset

import (
	"errors"
	"time"

	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/guard"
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

// A Book is the offsets of all groups. Close it before the store. It owns three tables:
//
//	Offsets  group | 0 | topic id (4) | queue (4) → the next offset to read (8)
//	Readers  group | 0 | topic id (4)             → see start.go
//	Resets   as Offsets                           → see reset.go
//
// Numbers in keys are big-endian, so that they sort.
type Book struct {
	store        *store.Store
	topics       *topic.Registry
	groups       *group.Registry
	members      *member.Registry
	clock        clock.Clock
	leases       Leases
	stopSweeps   func()
	latestStored int64 // as of the last sweep

	mu       guard.Mutex // taken after the store's, never before
	readings map[place]*Reading
	rewound  map[message.QueueID]int64 // see Rewound
	moves    map[cursor]int64          // see noteMove
	notes    map[cursor]int64
	flushing clock.Timer // set while there are notes
	failover

	readersMu guard.RWMutex
	topicsOf  multimap.Map[string, message.TopicID, struct{}]
	groupsOf  multimap.Map[message.TopicID, string, bool] // whether the group has locked the topic
}

// Open loads the offsets of a store that has not started.
func Open(s *store.Store, topics *topic.Registry, groups *group.Registry, members *member.Registry, c clock.Clock) (*Book, error) {
	b := &Book{store: s, topics: topics, groups: groups, members: members, clock: c, leases: noLeases{}, notes: map[cursor]int64{}, moves: map[cursor]int64{}, readings: map[place]*Reading{}}
	if err := s.Observe(store.Readers, b.observeReader); err != nil {
		return nil, err
	}
	s.KeepCachedFor(b.cursors)
	b.stopSweeps = clock.Every(c, sweepInterval, b.sweep)
	return b, nil
}

// Close logs the notes that are waiting.
func (b *Book) Close() {
	b.stopSweeps()
	b.touch(b.active(func(*Reading) bool { return true }), 0)
	b.flush()
}

// A Commit is the next offset that a group will read from a queue.
type Commit struct {
	Group  string
	Topic  *topic.Topic
	Queue  int
	Offset int64
	// ByTool says that it may come from a tool rather than from a consumer's routine.
	ByTool bool
}

// Commit records an offset, unless it is from before a reset, and tells the waiter when that is
// on disk. If it returns an error, the waiter is not told.
func (b *Book) Commit(c Commit, waiter store.Waiter) error {
	if err := c.Topic.CheckQueue(c.Queue); err != nil {
		return err
	}
	tx, err := b.store.Begin()
	if err != nil {
		b.noteMeanwhile(cursor{c.Group, c.Topic.Queue(c.Queue)}, c.Offset)
		return err
	}
	if c.Offset >= 0 { // the Go client commits -1 for a queue that it has not read
		if err = b.commitIn(tx, c); err != nil {
			waiter = nil
		}
	}
	tx.Commit(store.Committed, waiter)
	return err
}

func (b *Book) commitIn(tx *store.Tx, c Commit) error {
	at := cursor{c.Group, c.Topic.Queue(c.Queue)}
	b.mu.Lock()
	r := b.readingOf(c.Group, c.Topic, c.Queue, false)
	fresh := (c.ByTool || !b.doubtsCommits(r)) && r.accepts(c.Offset) && (c.ByTool || !b.beyondPromotion(r, at.queue, c.Offset))
	if fresh {
		delete(b.notes, at) // it is older
		b.noteCommit(r, c.Offset)
	}
	b.mu.Unlock()
	switch {
	case fresh:
		return b.write(tx, at, c.Offset, c.ByTool && len(b.members.Consumers(c.Group)) == 0)
	case c.ByTool && len(b.members.Consumers(c.Group)) == 0: // nobody is there to be stale
		return b.resetIn(tx, c.Group, c.Topic, c.Queue, min(c.Offset, tx.End(at.queue)))
	}
	return nil
}

func (b *Book) write(tx *store.Tx, c cursor, offset int64, reset bool) error {
	err := b.put(tx, c, offset)
	if err == nil {
		b.leases.Moved(tx, c.group, c.queue, min(offset, tx.End(c.queue)), reset)
	}
	return err
}

func (b *Book) put(tx *store.Tx, c cursor, offset int64) error {
	t := b.topics.Live(tx, c.queue.Topic)
	if t == nil {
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
	if old == None || offset < old {
		b.noteRewind(c.queue, offset)
	}
	if old != offset {
		if old != None && !b.noteMove(c, t, offset) {
			touchIn(tx, groupTopic{c.group, t.ID}, lastReadSlack)
		}
		tx.Put(store.Offsets, key, encodeOffset(offset))
	}
	return nil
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
		_ = b.write(tx, c, offset, false) // a group over the limit hears of it when it commits
	}
	return decodeOffset(tx.Get(store.Offsets, c.key()))
}

// Sync waits until every offset given so far is on disk.
func (b *Book) Sync() error {
	b.flush()
	b.leases.Flush()
	return b.store.Sync()
}

// Stored returns the offset that is on disk for a group and a queue, or None.
func (b *Book) Stored(group string, q message.QueueID) (int64, error) {
	row, err := b.store.Get(store.Offsets, cursor{group, q}.key())
	return decodeOffset(row), err
}

// cursors yields every committed offset, and where those who commit none have pulled to.
func (b *Book) cursors(yield func(message.QueueID, int64) bool) {
	more := true
	// The cost of an error is only that less stays cached.
	_ = b.store.Scan(store.Offsets, nil, nil, func(key, value []byte) bool {
		if q, offset, ok := DecodeRow(key, value); ok {
			more = yield(q, offset)
		}
		return more
	})
	b.mu.Lock()
	live := make([]Reading, 0, len(b.readings))
	for _, r := range b.readings {
		live = append(live, Reading{cursor: r.cursor, next: r.next})
	}
	b.mu.Unlock()
	for i := 0; more && i < len(live); i++ {
		more = yield(live[i].cursor.queue, live[i].next)
	}
}

// Committed returns a group's offset in each of the topic's queues, or None.
func (b *Book) Committed(group string, t *topic.Topic) ([]int64, error) {
	offsets := make([]int64, t.Queues())
	b.leases.Flush()
	return offsets, b.store.Update(func(tx *store.Tx) error {
		for i := range offsets {
			offsets[i] = b.current(tx, cursor{group, t.Queue(i)})
		}
		return nil
	})
}

// Forget removes what a group has done on a topic, which may have been deleted.
func (b *Book) Forget(group string, id message.TopicID) error {
	key := ReaderKey(group, id)
	// The reader goes last, so that a crash in between leaves it to be found by Tidy.
	if err := errors.Join(b.leases.Forget(group, id), b.Sync(), b.store.Purge(store.Offsets, key), b.store.Purge(store.Resets, key)); err != nil {
		return err
	}
	if t := b.topics.ByID(id); t != nil {
		b.mu.Lock()
		for queue := range t.Queues() {
			delete(b.readings, place{group, t.Name, queue})
		}
		b.mu.Unlock()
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
