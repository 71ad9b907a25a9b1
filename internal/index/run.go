package index

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/cespare/xxhash/v2"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
)

const (
	// crowdedBytes bounds a run's memory. Small messages reach it before their segment is full.
	crowdedBytes = 6 << 20
	// markInterval is how many records a look-up by log offset may have to step over.
	markInterval = 32
	// maxGap bounds the messages in a row that a kept file may lack.
	maxGap = 1 << 24
)

// Pairs are the index's tables, the same in memory and in a file. Each pair is a value and the
// position of a record in its segment, 4 bytes each. The value is a tag's hash for a queue's
// entries, a key's hash for keys, for marks a log offset less the header's MarkBase, and for times
// the epoch second of the first message in each. An entry with position 0 stands for a lost message.
type pairs []byte

const pairBytes = 8

func (p pairs) len() int              { return len(p) / pairBytes }
func (p pairs) value(i int) uint32    { return binary.LittleEndian.Uint32(p[i*pairBytes:]) }
func (p pairs) position(i int) uint32 { return binary.LittleEndian.Uint32(p[i*pairBytes+4:]) }

func appendPair(p []byte, value, position uint32) []byte {
	return binary.LittleEndian.AppendUint64(p, uint64(position)<<32|uint64(value))
}

// TagHash is what a queue's entry keeps of a message's tag, which may be empty.
func TagHash(tag []byte) uint32 { return uint32(xxhash.Sum64(tag)) }

func keyHash(topic message.TopicID, key []byte) uint32 {
	return uint32(xxhash.Sum64(key)) ^ uint32(topic)*0x9E3779B1
}

// A run is the index of one segment, in memory.
type run struct {
	segment      uint64
	header       fileHeader
	parts        map[message.QueueID]*part
	keys         *buffer.Buffer // pairs, in log order
	sieve        sieve
	marks, times pairs
	lastSecond   int64
	nextPosition uint32 // just past the start of the last message
	dropped      map[message.TopicID]bool
	entries      int
}

// A part is one queue's share of a run.
type part struct {
	segment uint64
	first   int64 // queue offset
	end     int64
	bytes   uint32
	entries pairs // of a hidden queue that has been rewritten, in order but not by offset
}

func newRun(segment uint64, firstLogOffset int64) *run {
	return &run{
		segment: segment,
		header:  fileHeader{Segment: segment, FirstLogOffset: firstLogOffset, MarkBase: firstLogOffset, MinTime: math.MaxInt64},
		parts:   map[message.QueueID]*part{},
		keys:    buffer.Get(0),
		dropped: map[message.TopicID]bool{},
	}
}

func (r *run) partOf(m *message.Stored) *part {
	if r.parts[m.Queue] == nil {
		r.parts[m.Queue] = &part{segment: r.segment, first: m.QueueOffset, end: m.QueueOffset}
	}
	return r.parts[m.Queue]
}

func outOfPlace(m *message.Stored, end int64) error {
	return fmt.Errorf("found offset %d of queue %v where %d belongs", m.QueueOffset, m.Queue, end)
}

func (r *run) addMessage(p *part, m *message.Stored, at uint32, size int) error {
	if gap := m.QueueOffset - p.end; gap != 0 && !m.Queue.IsHeld() {
		if gap < 0 || gap > maxGap || r.segment&disk.Kept == 0 {
			return outOfPlace(m, p.end)
		}
		p.entries, r.entries = append(p.entries, make([]byte, gap*pairBytes)...), r.entries+int(gap)
	}
	p.end, p.bytes = max(p.end, m.QueueOffset)+1, p.bytes+uint32(size)
	if second := m.StoreTime / 1000; second > r.lastSecond {
		r.times, r.lastSecond = appendPair(r.times, uint32(second), at), second
	}
	labels := m.Properties.Labels()
	p.entries = appendPair(p.entries, TagHash(labels.Tag), at)
	r.entries++
	if len(labels.UniqueID) > 0 {
		r.addKey(m.Queue.Topic, labels.UniqueID, at)
	}
	for key := range message.SplitKeys(labels.Keys) {
		r.addKey(m.Queue.Topic, key, at)
	}
	r.header.MinTime, r.header.MaxTime = min(r.header.MinTime, m.StoreTime), max(r.header.MaxTime, m.StoreTime)
	r.header.Latest, r.nextPosition = m.StoreTime, at+1
	return nil
}

func (r *run) addKey(topic message.TopicID, key []byte, at uint32) {
	r.keys.Grow(pairBytes)
	r.keys.B = appendPair(r.keys.B, keyHash(topic, key), at)
}

func (r *run) addMark(logOffset int64, at uint32) {
	r.marks = appendPair(r.marks, uint32(logOffset-r.header.MarkBase), at)
}

// share is a queue's span in the run.
func (p *part) share() Share {
	return Share{First: p.end - int64(p.entries.len()), End: p.end, Bytes: int64(p.bytes)}
}

func (r *run) crowded() bool {
	return r.entries*pairBytes+len(r.keys.B)+len(r.marks) >= crowdedBytes
}

// release frees the run's memory. Idle queues still point at their parts.
func (r *run) release() {
	r.keys.Release()
	for _, p := range r.parts {
		p.entries = nil
	}
}
