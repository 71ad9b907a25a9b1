package offset

import (
	"maps"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
)

const (
	// A reading is forgotten after this many sweeps without a pull.
	sweepInterval = time.Minute
	idleSweeps    = 3
	maxReadings   = 1 << 20
)

// A place is a cursor by the topic's name, so it outlives the topic.
type place struct {
	group, topic string
	queue        int
}

// A Reading is what recent pulls show of a group's progress in a queue. It is not stored.
// The book's lock guards it.
type Reading struct {
	cursor  cursor // its topic id is 0 while the topic is missing
	client  member.Client
	next    int64 // where the last pull ended
	idle    int
	reset   *reset
	aligned bool // a pull has been checked against a promotion

	committed, movedAt int64 // the group's latest word on its offset, and when that changed or a new client came
	pulledAt           int64
	began              int64                  // where the client's first pull did, or None
	member             bool                   // the client is one, or was
	filter             atomic.Pointer[string] // that has been noted; not under the lock
}

// readingOf returns the reading of a queue. It creates one if asked, and within the limit keeps it.
func (b *Book) readingOf(group string, t *topic.Topic, queue int, create bool) *Reading {
	at, c := place{group, t.Name, queue}, cursor{group, t.Queue(queue)}
	r := b.readings[at]
	switch {
	case r == nil && create:
		if r = (&Reading{cursor: c}); len(b.readings) < maxReadings {
			b.readings[at] = r
		}
	case r != nil && r.cursor != c:
		// The topic was deleted and created again, and a live client still has the old one's offset.
		if r.cursor, r.next, r.reset = c, 0, nil; t.ID != 0 && b.members.Online(r.client) {
			r.reset = b.newReset(group, 0)
		}
	}
	return r
}

// Pulling notes that a client pulls a queue, and the progress that rides on its pull, or None.
// That is logged within a moment.
func (b *Book) Pulling(client member.Client, group string, t *topic.Topic, queue int, progress int64) *Reading {
	if progress >= 0 && !b.store.Leads() {
		b.noteMeanwhile(cursor{group, t.Queue(queue)}, progress)
		progress = None
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.readingOf(group, t, queue, true)
	if r.pulledAt = b.clock.Now().UnixMilli(); r.client != client {
		r.movedAt, r.began, r.member = r.pulledAt, None, false
	}
	r.member = r.member || b.members.Find(client, group) != nil
	if r.client, r.idle = client, 0; progress >= 0 && r.accepts(progress) && !b.beyondPromotion(r, r.cursor.queue, progress) {
		b.noteCommit(r, progress)
		if b.notes[r.cursor] = progress; b.flushing == nil {
			b.flushing = b.clock.AfterFunc(noteDelay, b.flush)
		}
	}
	return r
}

// noteCommit needs the book's lock, and takes a nil reading.
func (b *Book) noteCommit(r *Reading, offset int64) {
	if r != nil && r.committed != offset {
		r.committed, r.movedAt = offset, b.clock.Now().UnixMilli()
	}
}

// noteMove covers the offsets that change with no pull here: those of groups that pop or that
// read from a slave, and resets. It reports whether the group pulls the queue.
func (b *Book) noteMove(c cursor, t *topic.Topic, offset int64) (pulling bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.readings[place{c.group, t.Name, c.queue.Number()}]
	if pulling = r != nil && r.client != nil; pulling {
		b.noteCommit(r, offset)
	} else if len(b.moves) < maxReadings {
		b.moves[c] = b.clock.Now().UnixMilli()
	}
	return pulling
}

// PullingMissing notes that a member is part of the way through a topic that does not exist.
func (b *Book) PullingMissing(m *member.Member, topicName string, queue int) {
	if len(topicName) <= message.MaxTopicName {
		b.Pulling(m.Client, m.Group, &topic.Topic{Name: topicName}, queue, None)
	}
}

// Served notes where a pull began and ended.
func (b *Book) Served(r *Reading, from, next int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.next = next; r.began == None {
		r.began = from
	}
}

// Pulled returns where a group's last pull of a queue ended, or None.
func (b *Book) Pulled(group string, t *topic.Topic, queue int) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if r := b.readingOf(group, t, queue, false); r != nil {
		return r.next
	}
	return None
}

// QueuesReadBy returns the queues of a topic that a member was the last of its group to pull.
func (b *Book) QueuesReadBy(m *member.Member, t *topic.Topic) (queues []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for queue := range t.ReadQueues {
		if r := b.readings[place{m.Group, t.Name, queue}]; r != nil && r.client == m.Client {
			queues = append(queues, queue)
		}
	}
	return queues
}

func (b *Book) sweep() {
	b.noteReads()
	b.agePromotion()
	b.mu.Lock()
	defer b.mu.Unlock()
	forgotten := b.clock.Now().Add(-idleSweeps * sweepInterval).UnixMilli()
	maps.DeleteFunc(b.moves, func(_ cursor, at int64) bool { return at < forgotten })
	maps.DeleteFunc(b.readings, func(_ place, r *Reading) bool {
		if r.reset != nil && r.reset.heeded {
			if r.reset.age++; r.reset.age > idleSweeps {
				r.reset = nil
			}
		}
		// A member that is stuck stops pulling, and still has the queue.
		if r.next <= r.committed || r.client == nil || b.members.Find(r.client, r.cursor.group) == nil {
			r.idle++
		}
		return r.idle > idleSweeps && (r.reset == nil || !r.reset.stored || b.topics.ByID(r.cursor.queue.Topic) == nil)
	})
}
