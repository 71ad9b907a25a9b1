package offset

import (
	"encoding/binary"
	"slices"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// promotionSweeps is how long after a promotion consumers may still come from the old master.
const promotionSweeps = 5

// failover is what the book keeps while its group has no master, and just after it has a new one.
// The book's lock guards it.
type failover struct {
	// meanwhile is how far groups have read on this follower. It keeps a rebalance from sending
	// them back. They tell the master themselves when there is one again.
	meanwhile map[cursor]interim

	// promotedAt is where each queue ended when this copy was promoted by force.
	promotedAt   map[message.TopicID][]int64
	promotionAge int
	alignedAlone map[ownPlace]bool // as Reading.aligned
}

// An ownPlace is a broadcasting member's, which no other's pull says anything about.
type ownPlace struct {
	cursor
	member string
}

// An interim offset counts for as long as the stored one that it followed.
type interim struct{ offset, stored int64 }

func (b *Book) noteMeanwhile(c cursor, offset int64) {
	stored, err := b.Stored(c.group, c.queue)
	if err != nil || offset < 0 || b.store.Leads() || message.CheckGroupName(c.group) != nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.meanwhile == nil || len(b.meanwhile) >= maxReadings {
		b.meanwhile = map[cursor]interim{}
	}
	b.meanwhile[c] = interim{offset, stored}
}

// queryCopy is Query on a follower, which can store nothing.
func (b *Book) queryCopy(q Query, t *topic.Topic, fromTime bool) (int64, error) {
	c := cursor{q.Group, t.Queue(q.Queue)}
	stored, err := b.Stored(c.group, c.queue)
	b.mu.Lock()
	noted, ok := b.meanwhile[c]
	b.mu.Unlock()
	if ok && noted.stored == stored {
		return noted.offset, err
	} else if err != nil || stored != None || q.CommittedOnly {
		return stored, err
	}
	row, err := b.store.Get(store.Readers, ReaderKey(q.Group, t.ID))
	r, known := decodeReader(row)
	if !known {
		r.queues = t.ReadQueues
	}
	if r.age == notAsked && err == nil {
		r.age, err = b.ageOf(t)
	}
	if first, _ := b.store.Bounds(c.queue); r.startsAtFirst(t, q.Queue, fromTime) {
		return first, err
	}
	return None, err
}

// Resetting reports whether a group has been moved in a queue, and may not have followed yet.
func (b *Book) Resetting(group string, t *topic.Topic, queue int) bool {
	if !b.store.Leads() {
		row, err := b.store.Get(store.Resets, cursor{group, t.Queue(queue)}.key())
		return row != nil || err != nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.readingOf(group, t, queue, false)
	return r != nil && r.reset != nil
}

// Promoted says, before any client is served, that the old master, or this log before a repair
// or after its backup, may have had more messages.
// Their offsets will be given again, so a consumer that has read them would skip the new ones.
// The ends are stored, since this copy may restart before such a consumer comes:
//
//	Promotion  topic id (4) → each queue's end (8)
func (b *Book) Promoted() error {
	for some := range slices.Chunk(b.topics.All(), 256) {
		err := b.store.Update(func(tx *store.Tx) error {
			for _, t := range some {
				key := binary.BigEndian.AppendUint32(nil, uint32(t.ID))
				if t.ID == 0 || tx.Get(store.Promotion, key) != nil {
					continue
				}
				var row []byte
				for queue := range t.Queues() {
					_, end := b.store.Bounds(t.Queue(queue))
					row = binary.LittleEndian.AppendUint64(row, uint64(end))
				}
				tx.Put(store.Promotion, key, row)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return b.loadPromotion()
}

func (b *Book) loadPromotion() error {
	ends := map[message.TopicID][]int64{}
	err := b.store.Scan(store.Promotion, nil, nil, func(key, row []byte) bool {
		for ; len(key) == 4 && len(row) >= 8; row = row[8:] {
			id := message.TopicID(binary.BigEndian.Uint32(key))
			ends[id] = append(ends[id], decodeOffset(row[:8]))
		}
		return true
	})
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(ends) > 0 {
		b.promotedAt, b.alignedAlone = ends, map[ownPlace]bool{}
	}
	return err
}

// beyondPromotion reports whether an offset can only have come from the old master.
func (b *Book) beyondPromotion(r *Reading, q message.QueueID, offset int64) bool {
	if b.promotedAt == nil || r != nil && r.aligned {
		return false
	}
	ends := b.promotedAt[q.Topic]
	return q.Number() < len(ends) && offset > ends[q.Number()]
}

// align returns where a pull has to go back to because of a promotion, or None.
func (b *Book) align(r *Reading, client member.Client, from int64) int64 {
	q := r.cursor.queue
	beyond := b.beyondPromotion(r, q, from)
	if b.promotedAt != nil && len(b.alignedAlone) < maxReadings {
		if m := b.members.Find(client, r.cursor.group); m != nil && m.Broadcast {
			own := ownPlace{r.cursor, m.ID}
			beyond, b.alignedAlone[own] = !b.alignedAlone[own] && b.beyondPromotion(nil, q, from), true
		}
	}
	if r.aligned = true; beyond {
		return b.promotedAt[q.Topic][q.Number()]
	}
	return None
}

func (b *Book) agePromotion() {
	b.mu.Lock()
	b.promotionAge++
	over := b.promotedAt != nil && b.promotionAge > promotionSweeps
	if over {
		b.promotedAt, b.alignedAlone = nil, nil
	}
	b.mu.Unlock()
	if over {
		_ = b.store.Purge(store.Promotion, nil) // or the next tenure does
	}
}
