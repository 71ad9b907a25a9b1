// Package query finds messages and offsets for people and tools: by key, by id and by time.
package query

import (
	"bytes"
	"errors"
	"math"

	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/broker/txn"
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// Limits on the answer to one look-up by key.
const (
	MaxMessages = 1024
	maxBytes    = 8 << 20
)

// A Service answers queries. Set every field.
type Service struct {
	Store        *store.Store
	Topics       *topic.Registry
	Timers       *timer.Service
	Transactions *txn.Service
}

// A Visitor is shown a message, which is valid only during the call.
type Visitor func(*topic.Topic, *message.Stored)

// catchUp waits for the messages that were acknowledged ahead of their sync. A store that has
// stopped has none to come.
func (s *Service) catchUp() { _ = s.Store.Sync() }

// ByLogOffset shows the message that an offset id names.
func (s *Service) ByLogOffset(logOffset int64, visit Visitor) error {
	s.catchUp()
	var t *topic.Topic
	err := s.Store.ReadAt(logOffset, func(m *message.Stored) {
		if t = s.Topics.ByID(m.Queue.Topic); t != nil {
			visit(t, m)
		}
	})
	if err == nil && t == nil {
		return refusal.NotFound.Errorf("the message at log offset %d was deleted with its topic", logOffset)
	}
	return err
}

// A KeyQuery asks for a topic's messages that have a key, or that unique id.
type KeyQuery struct {
	Topic, Key   string
	UniqueOnly   bool
	Since, Until int64 // store times, both included
	MaxMessages  int
}

// ByKey shows the messages that match exactly, newest first. Each is shown once: as held
// until it is delivered, and not at all after a recall or a rollback.
func (s *Service) ByKey(q KeyQuery, visit Visitor) error {
	t, err := s.Topics.Get(q.Topic)
	if err != nil {
		return err
	}
	if q.UniqueOnly {
		// Clients guess the range from the id, by their own clock and time zone.
		q.Since, q.Until = 0, math.MaxInt64
	}
	s.catchUp()
	count, skipped, err := s.findKey(t, q, visit)
	if count == 0 && skipped && err == nil { // it may have been delivered just after the search began
		count, _, err = s.findKey(t, q, visit)
	}
	if count == 0 && err == nil {
		return refusal.NotFound.Errorf("no message of topic %s has the key %.200q in that time range", t.Name, q.Key)
	}
	return err
}

func (s *Service) findKey(t *topic.Topic, q KeyQuery, visit Visitor) (count int, skippedHeld bool, failure error) {
	key, size := []byte(q.Key), 0
	err := s.Store.FindKey(t.ID, key, q.Since, q.Until, func(m *message.Stored) bool {
		labels := m.Properties.Labels()
		matches := bytes.Equal(labels.UniqueID, key)
		for own := range message.SplitKeys(labels.Keys) {
			matches = matches || !q.UniqueOnly && bytes.Equal(own, key)
		}
		if matches && m.Queue.IsHeld() {
			matches, failure = s.Pending(m)
			skippedHeld = skippedHeld || !matches
		}
		if matches && len(m.Audience) == 0 {
			visit(t, m)
			count, size = count+1, size+m.Size()
		}
		return failure == nil && count < min(max(q.MaxMessages, 1), MaxMessages) && size < maxBytes
	})
	return count, skippedHeld, errors.Join(err, failure)
}

// Pending reports whether a held message still waits for its timer or its commit.
func (s *Service) Pending(held *message.Stored) (bool, error) {
	if held.Due == 0 {
		return s.Transactions.Undecided(held.LogOffset), nil
	}
	return s.Timers.Pending(held)
}

// Delivered reports whether a message with this unique id has reached a queue since held was stored.
func (s *Service) Delivered(held *message.Stored, uniqueID []byte) (found bool) {
	err := s.Store.FindKey(held.Queue.Topic, uniqueID, held.StoreTime, math.MaxInt64, func(m *message.Stored) bool {
		found = m.LogOffset > held.LogOffset && !m.Queue.IsHeld() && bytes.Equal(m.Properties.Get(message.UniqueID), uniqueID)
		return !found
	})
	return found && err == nil
}

// Committed reports whether a half message that has been decided was committed.
func (s *Service) Committed(logOffset int64) (committed bool) {
	var half message.Stored
	storage := buffer.Get(0)
	defer storage.Release()
	if s.Store.Load(logOffset, &half, storage) != nil {
		return false
	}
	err := s.Store.FindKey(half.Queue.Topic, half.Properties.Get(message.UniqueID), half.StoreTime, math.MaxInt64, func(m *message.Stored) bool {
		committed = m.PreparedOffset == logOffset
		return !committed
	})
	return committed && err == nil
}

// queue returns a queue's id. One that does not exist is empty, and so is the id returned for it.
func (s *Service) queue(topicName string, index int) message.QueueID {
	if t := s.Topics.Find(topicName); t != nil && index >= 0 {
		return t.Queue(index)
	}
	return message.QueueID{}
}

// Bounds returns the offset of a queue's oldest message, and that which its next will have.
func (s *Service) Bounds(topic string, queue int) (first, end int64) {
	return s.Store.Bounds(s.queue(topic, queue))
}

// OldestTime returns the store time of a queue's oldest message, or 0.
func (s *Service) OldestTime(topic string, queue int) (int64, error) {
	q := s.queue(topic, queue)
	first, _ := s.Store.Bounds(q)
	return s.Store.TimeAt(q, first)
}

// FirstSince returns the offset of the first message stored at or after a time, or the queue's end.
func (s *Service) FirstSince(topic string, queue int, time int64) (int64, error) {
	return s.Store.SearchTime(s.queue(topic, queue), time)
}

// LastUntil returns the offset of the last message stored at or before a time, or the queue's first.
func (s *Service) LastUntil(topic string, queue int, time int64) (int64, error) {
	after, err := s.FirstSince(topic, queue, min(time, math.MaxInt64-1)+1)
	first, _ := s.Bounds(topic, queue)
	return max(after-1, first), err
}
