package store

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/index"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/refusal"
)

// ErrCold means that a read was asked not to wait, and would have had to wait for the disk.
var ErrCold = errors.New("the messages are not in memory")

// A Visitor is shown a message, which is valid only during the call. It returns false to stop.
type Visitor func(*message.Stored) bool

// TagHash is the form in which a [Range] takes tags.
func TagHash(tag string) uint32 { return index.TagHash([]byte(tag)) }

// Bounds returns the offset of a queue's oldest message, and that which its next will have.
func (s *Store) Bounds(q message.QueueID) (first, end int64) { return s.index.Bounds(q) }

// NextLogOffset returns the log offset after the last that is committed.
func (s *Store) NextLogOffset() int64 { return s.index.NextLogOffset() }

// EarliestTime returns the store time of the oldest message in the log's files, or 0.
func (s *Store) EarliestTime() (int64, error) { return s.index.EarliestTime() }

// LatestTime returns the store time of the last message, or 0.
func (s *Store) LatestTime() int64 { return s.index.LatestTime() }

// A Range selects messages of a queue.
type Range struct {
	Queue       message.QueueID
	From, Until int64
	// Tags, unless nil, are sorted hashes; messages with other tags are skipped unread.
	// Hashes collide, so the visitor still checks.
	Tags   []uint32
	One    bool // the visitor wants only the first
	NoWait bool // stop with ErrCold rather than wait for the disk
}

// Read visits messages in order, and returns the offset after the last one examined. A message
// whose visit returns false counts as examined. After an error, next is where it arose.
func (s *Store) Read(r Range, visit Visitor) (next int64, err error) {
	var (
		hits [32]index.Hit
		m    message.Stored
	)
	room := hits[:0]
	if r.One {
		room = hits[:0:1]
	}
	defer s.readers.enter().RUnlock()
	for next = r.From; next < r.Until; {
		stretch, err := s.index.Examine(r.Queue, next, r.Until, r.Tags, room)
		if err != nil || stretch.Next == next {
			return next, err
		}
		more := true
		if len(stretch.Hits) > 0 {
			err = s.log.Views.Read(stretch.Segment, func(v *disk.View) error {
				first, last := stretch.Hits[0].Position, stretch.Hits[len(stretch.Hits)-1].Position
				cold := !stretch.Recent && (!v.Cached(int64(first)) || !v.Cached(int64(last)))
				if cold && r.NoWait {
					return ErrCold
				}
				for i, hit := range stretch.Hits {
					if i%prefetchRecords == 0 && !cold {
						prefetch(v, stretch.Hits[i:min(i+prefetchRecords, len(stretch.Hits))])
					}
					next = hit.QueueOffset
					if err := readMessage(v, int64(hit.Position), cold, &m); err != nil {
						return err
					}
					if m.Queue != r.Queue || m.QueueOffset != next {
						return v.Damage(int64(hit.Position), fmt.Sprintf("the index expects offset %d of queue %v here", next, r.Queue))
					}
					if more, next = visit(&m), next+1; !more {
						break
					}
				}
				return nil
			})
		}
		if err != nil || !more {
			return next, s.noteDamage(err)
		}
		next = stretch.Next
	}
	return next, nil
}

const (
	prefetchRecords = 16
	prefetchBytes   = 2 << 10 // of each; the processor follows a longer one by itself
	cacheLineBytes  = 64
)

// prefetch touches records in loops whose loads do not depend on each other, so that the processor
// waits for memory many times at once. A queue's records lie too far apart for it to guess them.
func prefetch(v *disk.View, hits []index.Hit) {
	// A page that cannot be read must fail only the message on it, not those before.
	defer func() { _ = recover() }()
	var (
		sizes [prefetchRecords]int
		sum   byte
	)
	content := v.Mapped()
	for i, hit := range hits {
		if int(hit.Position)+record.HeaderBytes <= len(content) {
			sizes[i] = min(record.Size(content[hit.Position:]), prefetchBytes, len(content)-int(hit.Position))
		}
	}
	for i, hit := range hits {
		for at := sizes[i] - 1; at > 0; at -= cacheLineBytes {
			sum += content[int(hit.Position)+at]
		}
	}
	runtime.KeepAlive(sum)
}

// readRecord returns the checked record at a position.
func readRecord(v *disk.View, at int64, cold bool) (record.Record, error) {
	if cold {
		v.Load(at, record.HeaderBytes)
	}
	header, err := v.Bytes(at, record.HeaderBytes)
	if err != nil {
		return nil, err
	}
	if cold {
		v.Load(at, record.Size(header))
	}
	r, err := v.Bytes(at, record.Size(header))
	if err == nil && !record.Record(r).Intact() {
		err = v.Damage(at, "the record fails its checksum")
	}
	return r, err
}

func readMessage(v *disk.View, at int64, cold bool, m *message.Stored) error {
	r, err := readRecord(v, at, cold)
	if err == nil && r.Message(m) != nil {
		return v.Damage(at, "the index expects a message here")
	}
	return err
}

// ReadAt shows visit the message with the given log offset.
func (s *Store) ReadAt(logOffset int64, visit func(*message.Stored)) error {
	notFound := func() error {
		return refusal.NotFound.Errorf("no message has log offset %d; it has expired, or the id is not from this broker", logOffset)
	}
	defer s.readers.enter().RUnlock()
	place, ok, err := s.index.Near(logOffset)
	if err != nil {
		return err
	} else if !ok {
		return notFound()
	}
	return s.noteDamage(s.log.Views.Read(place.Segment, func(v *disk.View) error {
		at := int64(place.Offset)
		for {
			header, err := v.Bytes(at, record.HeaderBytes)
			if err != nil {
				return err
			}
			if record.Record(header).LogOffset() >= logOffset || record.Size(header) < record.HeaderBytes {
				break
			}
			at += int64(record.Size(header))
		}
		r, err := readRecord(v, at, false)
		if err != nil {
			return err
		} else if r.LogOffset() != logOffset {
			return v.Damage(at, fmt.Sprintf("the index expects log offset %d here", logOffset))
		}
		var m message.Stored
		if r.Message(&m) != nil {
			return notFound()
		}
		visit(&m)
		return nil
	}))
}

// Load fills m with the message that has the given log offset, moving its bytes to the end of
// storage so that it can be used in a transaction. Earlier messages there stay valid.
func (s *Store) Load(logOffset int64, m *message.Stored, storage *buffer.Buffer) error {
	return s.ReadAt(logOffset, func(found *message.Stored) {
		if *m = *found; len(storage.B) == 0 {
			storage.Grow(m.Size())
		}
		storage.B = m.MoveTo(storage.B)
	})
}

// FindKey visits, newest first, the messages of a topic that were stored between two times and
// may have the key, among their keys or as their unique id. The visitor checks which.
func (s *Store) FindKey(topic message.TopicID, key []byte, since, until int64, visit Visitor) (failure error) {
	var m message.Stored
	defer s.readers.enter().RUnlock()
	err := s.index.FindKey(topic, key, since, until, func(place commitlog.Place) (more bool) {
		failure = s.log.Views.Read(place.Segment, func(v *disk.View) error {
			err := readMessage(v, int64(place.Offset), !v.Cached(int64(place.Offset)), &m)
			first, _ := s.Bounds(m.Queue)
			more = err == nil && (m.Queue.Topic != topic || m.QueueOffset < first || m.StoreTime < since || m.StoreTime > until || visit(&m))
			return err
		})
		return more && failure == nil
	})
	return s.noteDamage(errors.Join(err, failure))
}

// Age returns how many files of the log are newer than the one with a queue's message.
func (s *Store) Age(q message.QueueID, offset int64) int {
	defer s.readers.enter().RUnlock()
	var hits [1]index.Hit
	stretch, err := s.index.Examine(q, offset, offset+1, nil, hits[:0])
	if err != nil || len(stretch.Hits) == 0 || stretch.Recent {
		return 0
	}
	return s.log.FilesAfter(stretch.Segment)
}

// TimeAt returns the store time of a queue's message, or of the next if that was lost,
// or 0 if it has none there.
func (s *Store) TimeAt(q message.QueueID, offset int64) (storeTime int64, err error) {
	if first, end := s.Bounds(q); offset >= first {
		_, err = s.Read(Range{Queue: q, From: offset, Until: end, One: true}, func(m *message.Stored) bool {
			storeTime = m.StoreTime
			return false
		})
	}
	return storeTime, err
}

// SearchTime returns the offset of a queue's first message stored at or after a time, or the
// queue's end if there is none.
func (s *Store) SearchTime(q message.QueueID, time int64) (int64, error) {
	low, high := s.Bounds(q)
	for low < high {
		middle := low + (high-low)/2
		stored, err := s.TimeAt(q, middle)
		if err != nil {
			return 0, err
		}
		if stored < time {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, nil
}
