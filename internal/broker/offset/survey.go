package offset

import (
	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// What follows is for operators. It takes no transaction, so it holds up no send.

// A Lag is how many of a topic's messages lie beyond a group's committed offsets.
type Lag struct {
	Group    string
	Topic    *topic.Topic
	Messages int64
	// Committed has an offset for each of the topic's first queues. The group has none in the others.
	Committed []int64
}

// Lags returns those of every group but tools, or of the one that is named.
func (b *Book) Lags(only string) (lags []Lag, err error) {
	var (
		prefix    []byte
		at        groupTopic
		offsets   []int64
		committed = map[groupTopic][]int64{}
	)
	if only != "" {
		prefix = append([]byte(only), 0)
	}
	err = b.store.Scan(store.Offsets, prefix, nil, func(key, value []byte) bool {
		if c, ok := decodeCursor(key); ok {
			if c.group != at.group || c.queue.Topic != at.topic {
				committed[at], at, offsets = offsets, groupTopic{c.group, c.queue.Topic}, make([]int64, 0, message.DefaultQueues)
			}
			offsets = append(offsets, make([]int64, max(c.queue.Number()+1-len(offsets), 0))...)
			offsets[c.queue.Number()] = decodeOffset(value)
		}
		return true
	})
	committed[at] = offsets
	for _, pair := range b.pairs(only) {
		if t := b.topics.ByID(pair.topic); t != nil && !group.IsTool(pair.group) {
			lag := Lag{Group: pair.group, Topic: t, Committed: committed[pair]}
			for queue := range t.Queues() {
				head, end := b.Head(lag, queue)
				lag.Messages += end - head
			}
			lags = append(lags, lag)
		}
	}
	return lags, err
}

// Head returns the first offset of a queue that was not committed when a lag was taken, and the queue's end.
func (b *Book) Head(lag Lag, queue int) (head, end int64) {
	if head, end = b.store.Bounds(lag.Topic.Queue(queue)); queue < len(lag.Committed) {
		head = min(max(lag.Committed[queue], head), end)
	}
	return head, end
}

func (b *Book) pairs(only string) (pairs []groupTopic) {
	b.readersMu.RLock()
	defer b.readersMu.RUnlock()
	topicsOf := b.topicsOf
	if only != "" {
		topicsOf = map[string]map[message.TopicID]struct{}{only: b.topicsOf[only]}
	}
	for name, topics := range topicsOf {
		for id := range topics {
			pairs = append(pairs, groupTopic{name, id})
		}
	}
	return pairs
}

// An Activity is what recent pulls show of a queue. With none, Client is nil.
type Activity struct {
	Client        member.Client
	Member        bool  // the client is one, or was
	Began, Pulled int64 // where its first pull began, and the last ended
	PulledAt      int64
	MovedAt       int64 // when the group's offset last changed, or that client took the queue; 0 if long ago
}

// Activity returns a group's in a queue.
func (b *Book) Activity(group string, t *topic.Topic, queue int) Activity {
	b.mu.Lock()
	defer b.mu.Unlock()
	moved := b.moves[cursor{group, t.Queue(queue)}]
	if r := b.readingOf(group, t, queue, false); r != nil {
		return Activity{r.client, r.member, r.began, r.next, r.pulledAt, max(r.movedAt, moved)}
	}
	return Activity{MovedAt: moved}
}

// maxKeptFilter bounds the filters that are remembered.
const maxKeptFilter = 1 << 10

// NoteFilter remembers what a group last read a topic with, for when it is offline.
func (b *Book) NoteFilter(tx *store.Tx, group string, id message.TopicID, f *filter.Filter) {
	key, text := ReaderKey(group, id), f.Key()
	if len(text) > maxKeptFilter {
		text = unknownFilter
	}
	if r, ok := decodeReader(tx.Get(store.Readers, key)); ok && r.filter != text {
		r.filter = text
		tx.Put(store.Readers, key, r.encode())
	}
}

const unknownFilter = "?"

// PullsWith is NoteFilter for a pull, and costs nothing unless the filter has changed.
func (b *Book) PullsWith(r *Reading, f *filter.Filter) {
	if noted := r.filter.Load(); noted != nil && *noted == f.Key() || !b.store.Leads() {
		return
	}
	r.filter.Store(new(f.Key()))
	b.mu.Lock()
	c := r.cursor
	b.mu.Unlock()
	if tx, err := b.store.Begin(); err == nil {
		b.NoteFilter(tx, c.group, c.queue.Topic, f)
		tx.Commit(store.Committed, nil)
	}
}

// LastFilter returns what NoteFilter has, and when the group last read the topic, roughly.
func (b *Book) LastFilter(group string, id message.TopicID) (e filter.Expression, known bool, lastRead int64) {
	row, _ := b.store.Get(store.Readers, ReaderKey(group, id)) // without it, nothing is known
	r, ok := decodeReader(row)
	return filter.OfKey(r.filter), ok && r.filter != unknownFilter, r.lastRead
}
