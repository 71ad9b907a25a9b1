package timer

import (
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const (
	// One transaction fires at most this much, so that sends go on between them.
	roundTimers = 2048
	roundBytes  = 512 << 10
	// From this many on, one DeleteRange is cheaper than a Delete for each.
	rangeTimers = 128

	retryMillis = 1000
)

// A round is timers that are due, with their messages.
type round struct {
	messages []message.Stored
	storage  *buffer.Buffer
	whole    bool  // no row was left out between them
	next     key   // of the first row after them, or just past them if there is none
	nextDue  int64 // of that row
}

// fireDue fires all that is due, in order, and returns when the next is.
func (s *Service) fireDue() (next int64) {
	var now int64
	err := s.store.Update(func(tx *store.Tx) error {
		if now = tx.Now(); s.changedFrom <= s.cursor.due {
			s.cursor = key{due: s.changedFrom}
		}
		s.changedFrom = clock.Never
		return nil
	})
	if err != nil {
		return clock.Never
	}
	r := round{storage: buffer.Get(0)}
	defer r.storage.Release()
	for !s.loop.Stopped() {
		if err := s.collect(&r, now); err != nil {
			s.log.Error("cannot read the timers", "error", err)
			return now + retryMillis
		}
		if len(r.messages) > 0 {
			s.firing.Store(r.messages[0].Due)
		}
		if fired, err := s.fire(&r); err != nil { // the disk is full
			return now + retryMillis
		} else if !fired {
			return now
		}
		if s.cursor = r.next; r.nextDue > now {
			s.firing.Store(0)
			return r.nextDue
		}
	}
	return clock.Never
}

func (s *Service) collect(r *round, now int64) error {
	r.messages, r.storage.B, r.whole, r.next, r.nextDue = r.messages[:0], r.storage.B[:0], true, s.cursor, clock.Never
	r.storage.Grow(2 * roundBytes)
	return s.store.Scan(store.Timers, nil, s.cursor.encode(), func(encoded, row []byte) bool {
		k := decodeKey(encoded)
		if k.due > now || len(r.messages) == roundTimers || len(r.storage.B) >= roundBytes {
			r.next, r.nextDue = k, k.due
			return false
		}
		var m message.Stored
		if err := s.store.Load(k.logOffset, &m, r.storage); !armed(row) || refusal.KindOf(err) == refusal.NotFound {
			// It was recalled, its topic was deleted, or a repair lost it. Only the row is left to delete.
			r.messages = append(r.messages, message.Stored{Message: message.Message{Due: k.due}, Position: message.Position{LogOffset: k.logOffset}})
		} else if err != nil {
			s.log.Error("cannot read a due message; it is kept, and tried again at the next start", "logOffset", k.logOffset, "error", err)
			r.whole = false
		} else {
			r.messages = append(r.messages, m)
		}
		r.next = key{k.due, k.logOffset + 1}
		return true
	})
}

// fire delivers a round, unless its rows have changed since they were read.
func (s *Service) fire(r *round) (fired bool, err error) {
	if len(r.messages) == 0 {
		return true, nil
	}
	tx, err := s.store.BeginWhenRoom()
	if err != nil {
		return false, err
	}
	defer tx.Commit(store.Committed, nil)
	first, last := &r.messages[0], &r.messages[len(r.messages)-1]
	if s.changedFrom <= last.Due {
		return false, nil
	}
	asRange := r.whole && len(r.messages) >= rangeTimers
	if asRange {
		tx.DeleteRange(store.Timers, key{first.Due, first.LogOffset}.encode(), key{last.Due, last.LogOffset + 1}.encode())
	}
	for i := range r.messages {
		m := &r.messages[i]
		if !asRange {
			tx.Delete(store.Timers, key{m.Due, m.LogOffset}.encode())
		}
		if t := s.topics.Live(tx, m.Queue.Topic); t != nil {
			m.Due = 0
			s.Release(tx, t, m)
		}
	}
	return true, nil
}
