// Package record is the codec of what the commit log holds. A Raft entry's data is records end
// to end, and they take effect together or not at all. Integers are little-endian.
//
//	CRC-32C of the rest (4) | size of the whole (3) | kind (1) | log offset (8) | payload
//
// A log offset counts records from 1. It names one record for life, on every copy of the log.
package record

import (
	"encoding/binary"
	"errors"

	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
)

// Sizes of a record.
const (
	HeaderBytes = 16
	MaxBytes    = 1<<24 - 1
)

// FirstLogOffset is that of a log's first record. Clients use 0 to mean "none".
const FirstLogOffset = 1

// A Kind says what a record's payload is.
type Kind uint8

// The kinds, with their payloads.
const (
	Message     Kind = 1 // see message.go
	Put         Kind = 2 // key length (varint) | key | value
	Delete      Kind = 3 // key
	DropQueues  Kind = 4 // topic id (4)
	DeleteRange Kind = 5 // as Put, with the first key to go and the first to stay
)

// ErrInvalid means that bytes are not a record.
var ErrInvalid = errors.New("the record is invalid")

// A Record is one whole encoded record.
type Record []byte

// Size reads a record's size from its first HeaderBytes.
func Size(header []byte) int { return int(binary.LittleEndian.Uint32(header[4:]) & MaxBytes) }

// Cut splits the first record from data. It does not check the checksum.
func Cut(data []byte) (first Record, rest []byte, err error) {
	if len(data) < HeaderBytes {
		return nil, nil, ErrInvalid
	}
	size := Size(data)
	if size < HeaderBytes || size > len(data) {
		return nil, nil, ErrInvalid
	}
	return data[:size:size], data[size:], nil
}

// Intact reports whether r passes its checksum.
func (r Record) Intact() bool {
	return len(r) >= HeaderBytes && binary.LittleEndian.Uint32(r) == disk.Checksum(0, r[4:])
}

// Kind returns the record's kind.
func (r Record) Kind() Kind { return Kind(r[7]) }

// LogOffset returns the record's log offset.
func (r Record) LogOffset() int64 { return int64(binary.LittleEndian.Uint64(r[8:])) }

func begin(dst []byte, kind Kind, logOffset int64) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(dst, uint64(kind)<<56), uint64(logOffset))
}

// finish sets the size and checksum of the record that starts at dst[start].
func finish(dst []byte, start int) []byte {
	r := dst[start:]
	if len(r) > MaxBytes {
		panic("record: a caller failed to bound a record's size")
	}
	r[4], r[5], r[6] = byte(len(r)), byte(len(r)>>8), byte(len(r)>>16)
	binary.LittleEndian.PutUint32(r, disk.Checksum(0, r[4:]))
	return dst
}

// AppendRow adds a Put, or a Delete if value is nil.
func AppendRow(dst []byte, logOffset int64, key, value []byte) []byte {
	if value == nil {
		return finish(append(begin(dst, Delete, logOffset), key...), len(dst))
	}
	return appendPair(dst, Put, logOffset, key, value)
}

// AppendDeleteRange adds the deletion of the rows from one key up to another.
func AppendDeleteRange(dst []byte, logOffset int64, from, until []byte) []byte {
	return appendPair(dst, DeleteRange, logOffset, from, until)
}

func appendPair(dst []byte, kind Kind, logOffset int64, key, value []byte) []byte {
	b := binary.AppendUvarint(begin(dst, kind, logOffset), uint64(len(key)))
	return finish(append(append(b, key...), value...), len(dst))
}

// ChangesRows reports whether r is a Put, a Delete or a DeleteRange.
func (r Record) ChangesRows() bool {
	return r.Kind() == Put || r.Kind() == Delete || r.Kind() == DeleteRange
}

// Row decodes a record that changes rows. The value is nil only for a Delete.
func (r Record) Row() (key, value []byte, err error) {
	key = r[HeaderBytes:]
	if r.Kind() != Delete {
		length, n := binary.Uvarint(key)
		if n <= 0 || length > uint64(len(key)-n) {
			return nil, nil, ErrInvalid
		}
		key, value = key[n:][:length], key[n:][length:]
	}
	if len(key) == 0 {
		return nil, nil, ErrInvalid
	}
	return key, value, nil
}

// AppendDropQueues adds the record that ends a topic's queues.
func AppendDropQueues(dst []byte, logOffset int64, topic message.TopicID) []byte {
	return finish(binary.LittleEndian.AppendUint32(begin(dst, DropQueues, logOffset), uint32(topic)), len(dst))
}

// DroppedTopic decodes a DropQueues.
func (r Record) DroppedTopic() (message.TopicID, error) {
	if len(r) != HeaderBytes+4 {
		return 0, ErrInvalid
	}
	return message.TopicID(binary.LittleEndian.Uint32(r[HeaderBytes:])), nil
}
