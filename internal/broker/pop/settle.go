package pop

import (
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// A lease that has lapsed can still be answered for, until the message is delivered again.

var errStale = refusal.StaleHandle.Errorf("the receipt handle is out of date: the message has been delivered again, " +
	"or its group has been reset. Ask for a longer invisible time")

// withEntry calls f with the entry of a delivery, or with nil if the group is done with the message.
func (s *Service) withEntry(group string, h Handle, f func(*lane, *entry) error) error {
	sub := s.find(h.Topic, subscriptionKey{group, h.Lite != ""})
	if sub == nil {
		if h.Lite != "" && s.Topics.ByID(h.Topic) != nil {
			return f(nil, nil)
		}
		return errStale
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	l := sub.lites[h.Lite]
	if h.Lite == "" {
		l = sub.queue(h.Queue)
	} else if l == nil { // it is in memory for as long as it has a lease
		return f(nil, nil)
	}
	if l == nil || h.Offset >= l.frontier || h.Offset < 0 {
		return errStale
	}
	e := l.find(h.Offset)
	if e != nil && (e.poppedAt != h.PoppedAt || h.PoppedAt == 0) {
		return errStale
	}
	return f(l, e)
}

// Ack says that a group is done with some messages. It returns why any cannot be acknowledged, or
// nil if all are, and tells the waiter when that is on disk. After an error it does neither.
func (s *Service) Ack(group string, handles []Handle, waiter store.Waiter) (refused []error, err error) {
	tx, err := s.Store.Begin()
	if err != nil {
		return nil, err
	}
	defer tx.Commit(store.Committed, waiter)
	for i, h := range handles {
		err := s.withEntry(group, h, func(l *lane, e *entry) error {
			if e != nil {
				s.erase(tx, l, h.Offset)
			}
			return nil
		})
		if err != nil {
			if refused == nil {
				refused = make([]error, len(handles))
			}
			refused[i] = err
		}
	}
	return refused, nil
}

// A Change says when a message is to be delivered again, unless it is acknowledged first.
type Change struct {
	Invisible time.Duration // from now
	Uncounted bool          // the delivery was no attempt
}

// Change changes a lease, whose handle stays as it is. It tells the waiter when that is on disk,
// unless it returns an error.
func (s *Service) Change(group string, h Handle, c Change, waiter store.Waiter) error {
	if c.Invisible < 0 || c.Invisible > MaxInvisible {
		return refusal.Invalid.Errorf("a message cannot be invisible for %s; use 0 to %s", c.Invisible, MaxInvisible)
	}
	tx, err := s.Store.Begin()
	if err != nil {
		return err
	}
	err = s.withEntry(group, h, func(l *lane, e *entry) error {
		if e == nil {
			return refusal.StaleHandle.Errorf("the message has been acknowledged already")
		}
		// Some push consumers report a failure with no delay, and would use up their attempts at once.
		if c.Invisible == 0 && e.owner != 0 && !c.Uncounted {
			c.Invisible = s.Groups.Settings(group).Backoff(s.Levels).After(int(e.attempts))
		}
		e.givenBack = e.givenBack || e.owner != 0 && !c.Uncounted // a lease that renews itself is changed for no other reason
		l.reschedule(tx, e, tx.Now()+c.Invisible.Milliseconds(), c.Uncounted)
		return nil
	})
	if err != nil {
		waiter = nil
	}
	tx.Commit(store.Committed, waiter)
	return err
}

func (l *lane) reschedule(tx *store.Tx, e *entry, at int64, uncounted bool) {
	if e.visibleAt, e.owner = at, 0; uncounted && e.attempts > 0 && !l.uncounted[e.offset] {
		e.attempts--
		l.noteUncounted(e.offset)
	}
	l.changed(e)
	l.put(tx, e)
}

// Release gives up leases whose messages never reached a receiver.
func (s *Service) Release(group string, handles []Handle) {
	tx, err := s.Store.Begin()
	if err != nil {
		return // they lapse under the next leader
	}
	defer tx.Commit(store.Committed, nil)
	for _, h := range handles {
		_ = s.withEntry(group, h, func(l *lane, e *entry) error { // one that is stale has been seen to
			if e != nil && e.visibleAt != 0 {
				l.reschedule(tx, e, 0, true)
			}
			return nil
		})
	}
}

// Bury sets a message aside as a dead letter, and returns once that is on disk. With a stale
// handle it does nothing, and succeeds: SDKs try again for ever otherwise.
func (s *Service) Bury(group string, h Handle) error {
	var (
		from *lane
		m    *message.Stored
	)
	_ = s.withEntry(group, h, func(l *lane, e *entry) error {
		if e != nil {
			from = l
		}
		return nil
	})
	if from == nil {
		return s.Store.Sync()
	}
	err := s.read(from, h.Offset, func(found *message.Stored) {
		m = new(*found)
		m.MoveTo(make([]byte, 0, m.Size()))
	})
	if err != nil {
		return err
	}
	return s.Store.UpdateWhenRoom(func(tx *store.Tx) (failure error) {
		_ = s.withEntry(group, h, func(l *lane, e *entry) error {

			if t := s.Topics.Live(tx, h.Topic); e != nil && m != nil && t != nil {
				failure = s.Retries.Bury(tx, group, t, m, int(e.attempts))
			}
			if e != nil && failure == nil {
				s.erase(tx, l, h.Offset)
			}
			return nil
		})
		return failure
	})
}
