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
	PreparedOffset int64 // log offset of the half message that this one commits
}

// A TopicID names one life of a topic: a topic that is deleted and created again gets a new one.
type TopicID uint32

// A QueueID names one queue of a topic.
type QueueID struct {
	Topic TopicID
	Index uint32
}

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
