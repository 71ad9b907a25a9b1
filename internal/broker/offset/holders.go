package offset

import (
	"math"
	"time"

	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// HoldLapse is how long what nobody reads is still kept for those who might.
const HoldLapse = 14 * 24 * time.Hour

// lastReadSlack is how far the stored time of a group's last read may lag while it goes on reading.
const lastReadSlack = int64(time.Hour / time.Millisecond)

type groupTopic struct {
	group string
	topic message.TopicID
}

// A Reader is a group that has come to a topic.
type Reader struct {
	Group    string
	LastRead int64
	Offsets  map[int]int64 // committed, by queue
}

// Readers returns a function that lists a topic's readers as of about now. Tools are left out.
func (b *Book) Readers() func(message.TopicID) ([]Reader, error) {
	b.mu.Lock()
	b.rewound = map[message.QueueID]int64{}
	b.mu.Unlock()
	_ = b.store.Sync() // if the store has stopped, nothing can be trimmed
	now, active := b.clock.Now().UnixMilli(), b.active(func(*Reading) bool { return true })
	return func(id message.TopicID) (readers []Reader, err error) {
		for _, name := range b.GroupsOf(id) {
			row, err := b.store.Get(store.Readers, ReaderKey(name, id))
			stored, exists := decodeReader(row)
			if err != nil {
				return nil, err
			} else if !exists || group.IsTool(name) {
				continue
			}
			r := Reader{Group: name, LastRead: stored.lastRead, Offsets: map[int]int64{}}
			if active[groupTopic{name, id}] {
				r.LastRead = now
			}
			err = b.store.Scan(store.Offsets, ReaderKey(name, id), ReaderKey(name, id), func(key, value []byte) bool {
				if c, ok := decodeCursor(key); ok {
					r.Offsets[c.queue.Number()] = decodeOffset(value)
				}
				return true
			})
			if err != nil {
				return nil, err
			}
			readers = append(readers, r)
		}
		return readers, nil
	}
}

// Rewound returns the lowest offset to which any group has gone back in a queue, or at which it
// has first committed there, since Readers was last called. Ask within a transaction.
func (b *Book) Rewound(q message.QueueID) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if offset, ok := b.rewound[q]; ok {
		return offset
	}
	return math.MaxInt64
}

func (b *Book) noteRewind(q message.QueueID, offset int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if lowest, ok := b.rewound[q]; b.rewound != nil && (!ok || offset < lowest) {
		b.rewound[q] = offset
	}
}

func (b *Book) active(wanted func(*Reading) bool) map[groupTopic]bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	pairs := map[groupTopic]bool{}
	for _, r := range b.readings {
		if r.client != nil && r.idle <= idleSweeps && wanted(r) {
			pairs[groupTopic{r.cursor.group, r.cursor.queue.Topic}] = true
		}
	}
	return pairs
}

// touch stores that groups have just read topics, where the stored time lags by more than slack.
func (b *Book) touch(pairs map[groupTopic]bool, slack int64) {
	for pair := range pairs {
		tx, err := b.store.Begin()
		if err != nil {
			return
		}
		touchIn(tx, pair, slack)
		tx.Commit(store.Committed, nil)
	}
}

func touchIn(tx *store.Tx, pair groupTopic, slack int64) {
	key := ReaderKey(pair.group, pair.topic)
	if r, ok := decodeReader(tx.Get(store.Readers, key)); ok && tx.Now()-r.lastRead > slack {
		r.lastRead = tx.Now()
		tx.Put(store.Readers, key, r.encode())
	}
}

// noteReads stores the time of reading for groups that are leaving, and now and then for those
// that stay, unless the broker is idle: then nothing new can come to depend on it.
func (b *Book) noteReads() {
	b.touch(b.active(func(r *Reading) bool { return r.idle == idleSweeps }), 0)
	if stored := b.store.LatestTime(); stored != b.latestStored {
		b.latestStored = stored
		b.touch(b.active(func(*Reading) bool { return true }), lastReadSlack)
	}
}
