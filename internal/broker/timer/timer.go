// Package timer holds messages back until they are due.
//
// A delayed message is stored in a hidden queue, with a row that says when it is due. Firing
// copies it to its real queue and deletes the row in one transaction, so it happens once.
// Pending timers cost disk, not memory.
package timer

import (
	"bytes"
	"encoding/binary"
	"log/slog"
	"sync/atomic"

	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// A Service is the broker's timers. Start it after the store and close it before.
// It owns the table Timers, big-endian: due time (8) | log offset (8) → topic id (4), then a 1 if recalled.
type Service struct {
	// Released is told, in the transaction, where a held message has arrived. Set it before Start.
	Released func(tx *store.Tx, t *topic.Topic, m *message.Message, at message.Position)

	store  *store.Store
	topics *topic.Registry
	growth *growth.Service
	levels Levels
	clock  clock.Clock
	log    *slog.Logger
	loop   *clock.Loop

	// changedFrom is the earliest due time of any row put or deleted since the loop last waited for
	// the log. What it has read from there on may be out of date. The store's transaction guards it.
	changedFrom int64
	// cursor is the loop's own: no row is before it. Scanning from there skips deleted rows.
	cursor key
	// firing is the due time of the timers that the loop is at, or has failed at, or 0.
	firing atomic.Int64
}

type key struct{ due, logOffset int64 }

func (k key) encode() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(k.due)), uint64(k.logOffset))
}

func decodeKey(b []byte) key {
	return key{int64(binary.BigEndian.Uint64(b)), int64(binary.BigEndian.Uint64(b[8:]))}
}

func valueOf(id message.TopicID) []byte { return binary.BigEndian.AppendUint32(nil, uint32(id)) }

// recalled ends the row of a recalled timer, which stays until it is due. Were it deleted, only the
// clock could tell a repeated recall from one that comes too late, and the clock can be set back.
const recalled = 1

func armed(row []byte) bool { return len(row) == 4 }

// Row returns the row that makes a held message due at a time.
func Row(due int64, held message.Position) (encoded, value []byte) {
	return key{due, held.LogOffset}.encode(), valueOf(held.Queue.Topic)
}

// DecodeRow reads a row of Timers.
func DecodeRow(encoded, value []byte) (due, logOffset int64, id message.TopicID, pending bool) {
	k := decodeKey(encoded)
	return k.due, k.logOffset, message.TopicID(binary.BigEndian.Uint32(value)), armed(value)
}

// New returns the timers of a store.
func New(s *store.Store, topics *topic.Registry, g *growth.Service, levels Levels, c clock.Clock, log *slog.Logger) *Service {
	return &Service{store: s, topics: topics, growth: g, levels: levels, clock: c, log: log, loop: clock.NewLoop(c)}
}

// Start begins firing.
func (s *Service) Start() { s.loop.Start(s.fireDue) }

// Close stops firing.
func (s *Service) Close() { s.loop.Close() }

// Deliver appends a message to a queue: now, or if m.Due is set, then.
func (s *Service) Deliver(tx *store.Tx, t *topic.Topic, queue int, m *message.Message) message.Position {
	if m.Due == 0 {
		return tx.Append(s.growth.Route(tx, t, queue), m)
	}
	held := tx.Append(t.Queue(queue).Held(), m)
	key, value := Row(m.Due, held)
	tx.Put(store.Timers, key, value)
	s.changedFrom = min(s.changedFrom, m.Due)
	s.loop.WakeBy(m.Due)
	return held
}

// Release is Deliver for a message that a timer or a transaction has held.
func (s *Service) Release(tx *store.Tx, t *topic.Topic, m *message.Stored) {
	if at := s.Deliver(tx, t, m.Queue.Number(), &m.Message); m.Due == 0 {
		s.growth.Released(tx, m, at)
		s.Released(tx, t, &m.Message, at)
	}
}

// Pending reports whether a held message still waits for its time.
func (s *Service) Pending(m *message.Stored) (bool, error) {
	row, err := s.store.Get(store.Timers, key{m.Due, m.LogOffset}.encode())
	return armed(row), err
}

// Recall cancels the timer of the message with this unique id and due time. It succeeds only if
// the message will never be delivered.
func (s *Service) Recall(t *topic.Topic, uniqueID string, due int64) error {
	var keys []key
	err := s.store.FindKey(t.ID, []byte(uniqueID), 0, clock.Never, func(m *message.Stored) bool {
		if m.Queue.IsHeld() && m.Due == due && string(m.Properties.Get(message.UniqueID)) == uniqueID {
			keys = append(keys, key{due, m.LogOffset})
		}
		return true
	})
	if err != nil {
		return err
	} else if len(keys) == 0 {
		return refusal.Settled.Errorf("topic %s has no timer for message %.100q; check the recall handle", t.Name, uniqueID)
	}
	return s.recall(t, uniqueID, keys)
}

// Cancel is Recall for one held message.
func (s *Service) Cancel(t *topic.Topic, held *message.Stored) error {
	return s.recall(t, string(held.Properties.Get(message.UniqueID)), []key{{held.Due, held.LogOffset}})
}

func (s *Service) recall(t *topic.Topic, uniqueID string, keys []key) error {
	return s.store.Update(func(tx *store.Tx) (err error) {
		for _, k := range keys {
			if row := tx.Get(store.Timers, k.encode()); row == nil {
				err = refusal.Settled.Errorf("it is too late to recall message %s: its time has passed", uniqueID)
			} else if armed(row) {
				tx.Put(store.Timers, k.encode(), append(valueOf(t.ID), recalled))
				s.changedFrom = min(s.changedFrom, k.due)
			}
		}
		return err
	})
}

// Forget removes the timers of a deleted topic. Any that a crash leaves are dropped when due.
func (s *Service) Forget(id message.TopicID) error {
	own := valueOf(id)
	return s.store.PurgeIf(store.Timers, nil, func(value []byte) bool { return bytes.HasPrefix(value, own) })
}

// Each shows visit the timers in order, from a due time and a log offset on, until it returns false.
func (s *Service) Each(due, logOffset int64, visit func(due, logOffset int64, id message.TopicID, pending bool) bool) error {
	return s.store.Scan(store.Timers, nil, key{due, logOffset}.encode(), func(encoded, row []byte) bool {
		return visit(DecodeRow(encoded, row))
	})
}

// NextDue returns when the first timer that has not been recalled is due, or clock.Never.
func (s *Service) NextDue() (next int64, err error) {
	next = clock.Never
	err = s.Each(0, 0, func(due, _ int64, _ message.TopicID, pending bool) bool {
		if pending {
			next = due
		}
		return !pending
	})
	return next, err
}

// Lateness returns for how many milliseconds the first timer has been due and not delivered.
func (s *Service) Lateness(now int64) int64 {
	if due := s.firing.Load(); due != 0 {
		return max(now-due, 0)
	}
	return 0
}
