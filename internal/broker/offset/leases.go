package offset

import (
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// Leases is what keeps, for groups that pop, the messages beyond their committed offsets that they
// have taken or finished.
type Leases interface {
	// Moved is told, in the transaction, of each offset that something else commits.
	Moved(tx *store.Tx, group string, q message.QueueID, to int64, reset bool)
	// Flush has it Advance the offsets that lag behind what it knows.
	Flush()
	Forget(group string, id message.TopicID) error
}

type noLeases struct{}

func (noLeases) Moved(*store.Tx, string, message.QueueID, int64, bool) {}
func (noLeases) Flush()                                                {}
func (noLeases) Forget(string, message.TopicID) error                  { return nil }

// SetLeases must be called before the store starts.
func (b *Book) SetLeases(l Leases) { b.leases = l }

// Advance commits an offset for the leases. They have heeded any reset.
func (b *Book) Advance(tx *store.Tx, group string, q message.QueueID, offset int64) error {
	t, c := b.topics.Live(tx, q.Topic), cursor{group, q}
	if t == nil || decodeOffset(tx.Get(store.Offsets, c.key())) == offset {
		return nil
	}
	b.mu.Lock()
	if r := b.readingOf(group, t, q.Number(), false); r != nil && r.reset != nil && r.reset.stored && r.client == nil {
		r.reset = nil
		tx.Delete(store.Resets, c.key())
	}
	b.mu.Unlock()
	return b.put(tx, c, offset)
}

// CommittedIn returns a group's offset in a queue, or None.
func (b *Book) CommittedIn(tx *store.Tx, group string, q message.QueueID) int64 {
	return b.current(tx, cursor{group, q})
}

// Visit notes that a group has come to a topic.
func (b *Book) Visit(tx *store.Tx, group string, t *topic.Topic) error {
	_, err := b.ensureReader(tx, group, t)
	return err
}

// Touch notes that a group is reading a topic, though its offsets may stand still.
func (b *Book) Touch(tx *store.Tx, group string, id message.TopicID) {
	touchIn(tx, groupTopic{group, id}, lastReadSlack)
}
