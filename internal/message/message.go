// Package message defines a message as the broker sees it, whichever door it came through.
package message

import "net/netip"

// Limits on one message. They are RocketMQ's.
const (
	MaxBodyBytes       = 4 << 20
	MaxPropertiesBytes = 1<<15 - 1
)

// A Message is what a producer sends. Its slices usually borrow from a network buffer or
// from the log, so they are valid only during the call that passes them.
type Message struct {
	Body           []byte // as sent, so possibly compressed
	Properties     Properties
	Flag           int32 // the application's own
	SysFlag        int32 // compression and transaction bits
	ReconsumeTimes int32
	BornTime       int64 // epoch milliseconds, by the producer's clock
	BornHost       netip.AddrPort

	// The broker sets the rest.
	PreparedOffset int64 // log offset of the half message that this one commits
	Due            int64 // when a held message is to be delivered, or 0
	// Audience, if set, is the one consumer group that may see this copy of a message.
	// Hops counts the copies made for it so far.
	Audience []byte
	Hops     uint8
}

// Size returns how many bytes m's slices hold.
func (m *Message) Size() int { return len(m.Body) + len(m.Properties) + len(m.Audience) }

// MoveTo appends m's slices to storage and makes m refer to those copies.
func (m *Message) MoveTo(storage []byte) []byte {
	for _, b := range [...]*[]byte{&m.Body, (*[]byte)(&m.Properties), &m.Audience} {
		storage = append(storage, *b...)
		*b = storage[len(storage)-len(*b) : len(storage) : len(storage)]
	}
	return storage
}

// A TopicID names one life of a topic: a topic that is deleted and created again gets a new one.
type TopicID uint32

// A QueueID names one queue of a topic.
type QueueID struct {
	Topic TopicID
	Index uint32
}

// Beside each queue is a hidden one, for the messages that wait for a timer or a commit before
// they are copied to it. Its Index has this bit set.
const heldBit = 1 << 31

// Held returns the hidden queue beside q.
func (q QueueID) Held() QueueID { return QueueID{q.Topic, q.Index | heldBit} }

// IsHeld reports whether q is a hidden queue.
func (q QueueID) IsHeld() bool { return q.Index&heldBit != 0 }

// Number returns the number by which clients know q, or the queue that it is beside.
func (q QueueID) Number() int { return int(q.Index &^ heldBit) }

// A Position says where a message is stored. It never changes.
type Position struct {
	Queue       QueueID
	QueueOffset int64 // counts the messages of the queue
	LogOffset   int64 // counts the records of the whole log
}

// Stored is a message as the log holds it.
type Stored struct {
	Message
	Position
	StoreTime int64  // epoch milliseconds
	BodyCRC   uint32 // IEEE
}
