package offset

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/apogee/apogee/internal/message"
)

// A cursor is one group's place in one queue.
type cursor struct {
	group string
	queue message.QueueID
}

// ReaderKey is what the keys of a group's rows about a topic start with, in every feature's tables.
func ReaderKey(group string, topic message.TopicID) []byte {
	return binary.BigEndian.AppendUint32(append(append(make([]byte, 0, len(group)+9), group...), 0), uint32(topic))
}

// QueueKey is the key of a group's row about a queue.
func QueueKey(group string, q message.QueueID) []byte {
	return binary.BigEndian.AppendUint32(ReaderKey(group, q.Topic), q.Index)
}

// DecodeQueueKey reads such a key.
func DecodeQueueKey(key []byte) (group string, q message.QueueID, ok bool) {
	c, ok := decodeCursor(key)
	return c.group, c.queue, ok
}

func (c cursor) key() []byte { return QueueKey(c.group, c.queue) }

var errMalformedKey = errors.New("the key is malformed")

// cutGroup splits a key into its group and the given number of bytes after it.
func cutGroup(key []byte, rest int) (group string, numbers []byte, ok bool) {
	name, numbers, _ := bytes.Cut(key, []byte{0})
	return string(name), numbers, len(numbers) == rest
}

func decodeCursor(key []byte) (c cursor, ok bool) {
	group, numbers, ok := cutGroup(key, 8)
	if ok {
		c = cursor{group, message.QueueID{Topic: message.TopicID(binary.BigEndian.Uint32(numbers)), Index: binary.BigEndian.Uint32(numbers[4:])}}
	}
	return c, ok
}

func encodeOffset(offset int64) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(offset)) }

func decodeOffset(row []byte) int64 {
	if len(row) != 8 {
		return None
	}
	return int64(binary.LittleEndian.Uint64(row))
}

// DecodeRow reads a row of Offsets, or of another table that is laid out like it.
func DecodeRow(key, value []byte) (q message.QueueID, offset int64, ok bool) {
	c, ok := decodeCursor(key)
	return c.queue, decodeOffset(value), ok
}
