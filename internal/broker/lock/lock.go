// Package lock gives each queue to one member of a group at a time, for consuming in order.
//
// Who owns a lock is in the log, so a restart cannot give a queue to a second member while the
// first still trusts its lock. How long it lasts is in memory, so renewing needs no disk.
package lock

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/multimap"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const (
	// Clients renew a lock every 20 s and trust it for 30 s, even when their connection has closed.
	lifetime      = 60 * time.Second
	sweepInterval = time.Second

	// MaxLocks bounds the locks of all groups together.
	MaxLocks = 1_000_000
)

// A Queue names a queue as clients do.
type Queue struct {
	Topic  string
	Number int
}

type lock struct {
	owner   string // a client id
	expires time.Time
	wanted  bool // another member has been refused it
	durable atomic.Bool
}

// A Service is the locks. Start it after the store and close it before.
// It owns the table Locks: group | 0 | topic id (4) | queue (4) → client id.
type Service struct {
	store      *store.Store
	topics     *topic.Registry
	members    *member.Registry
	offsets    *offset.Book
	clock      clock.Clock
	stopSweeps func()

	mu    guard.Mutex // taken before the store's
	locks multimap.Map[string, message.QueueID, *lock]
	count int
	// nextExpiry is no later than any lock's, so that most sweeps have nothing to do.
	nextExpiry time.Time
}

// New returns the locks of a store.
func New(s *store.Store, topics *topic.Registry, members *member.Registry, offsets *offset.Book, c clock.Clock) *Service {
	service := &Service{store: s, topics: topics, members: members, offsets: offsets, clock: c}
	service.stopSweeps = clock.Every(c, sweepInterval, service.sweep)
	return service
}

// Start loads the locks, and gives each its whole lifetime again.
func (s *Service) Start() (malformed error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.store.Scan(store.Locks, nil, nil, func(key, owner []byte) bool {
		group, q, ok := offset.DecodeQueueKey(key)
		if !ok {
			malformed = errors.New("a lock's key is malformed")
			return false
		}
		s.add(group, q, string(owner)).durable.Store(true)
		return true
	})
	return errors.Join(err, malformed)
}

// Close stops locks from expiring.
func (s *Service) Close() { s.stopSweeps() }

func (s *Service) add(group string, q message.QueueID, owner string) *lock {
	if s.locks[group][q] == nil {
		s.count++
	}
	l := &lock{owner: owner, expires: s.clock.Now().Add(lifetime)}
	s.locks.Put(group, q, l)
	return l
}

func (s *Service) resolve(q Queue) *topic.Topic {
	if t := s.topics.Find(q.Topic); t != nil && t.ID != 0 && t.CheckQueue(q.Number) == nil {
		return t
	}
	return nil
}

// Lock grants or renews those of the queues that no other client holds. It calls answer, which
// must not block, once the grants are on disk: at once, if all are renewals.
func (s *Service) Lock(group, client string, queues []Queue, answer func(granted []Queue, err error)) {
	granted, unsure, tx, err := s.grant(group, client, queues)
	if tx == nil {
		answer(granted, err)
		return
	}
	tx.Commit(store.Committed, store.WaiterFunc(func(failure error) {
		for _, l := range unsure {
			l.durable.Store(failure == nil)
		}
		answer(granted, errors.Join(err, failure))
	}))
}

// grant begins a transaction only if a lock is new or not yet on disk. Those are unsure.
func (s *Service) grant(group, client string, queues []Queue) (granted []Queue, unsure []*lock, tx *store.Tx, err error) {
	if err := errors.Join(message.CheckGroupName(group), member.CheckID(client)); err != nil {
		return nil, nil, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now()
	for _, q := range queues {
		t := s.resolve(q)
		if t == nil {
			continue
		}
		id := t.Queue(q.Number)
		l := s.locks[group][id]
		if l != nil && l.owner != client && now.Before(l.expires) {
			l.wanted = true
			continue
		}
		fresh := l == nil || l.owner != client
		if tx == nil && (fresh || !l.durable.Load()) {
			if tx, err = s.store.Begin(); err != nil {
				return nil, nil, nil, err
			}
		}
		if fresh {
			if s.count >= MaxLocks {
				return nil, unsure, tx, refusal.Forbidden.Errorf("this broker has its limit of %d queue locks", MaxLocks)
			}
			if tx.Dropped(t.ID) {
				continue
			}
			if err := s.offsets.MarkLocked(tx, group, t); err != nil {
				return nil, unsure, tx, err
			}
			l = s.add(group, id, client)
			tx.Put(store.Locks, offset.QueueKey(group, id), []byte(client))
		}
		if l.expires, granted = now.Add(lifetime), append(granted, q); !l.durable.Load() {
			unsure = append(unsure, l)
		}
	}
	return granted, unsure, tx, nil
}

// Unlock frees those of the queues that the client holds, and tells the waiter when that is on
// disk, unless it returns an error.
func (s *Service) Unlock(group, client string, queues []Queue, waiter store.Waiter) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var own []message.QueueID
	for _, q := range queues {
		if t := s.resolve(q); t != nil {
			if l := s.locks[group][t.Queue(q.Number)]; l != nil && l.owner == client {
				own = append(own, t.Queue(q.Number))
			}
		}
	}
	return s.release(group, own, waiter)
}

func (s *Service) release(group string, queues []message.QueueID, waiter store.Waiter) error {
	tx, err := s.store.Begin()
	if err != nil {
		return err
	}
	wanted := false
	for _, q := range queues {
		if l := s.locks[group][q]; l != nil {
			wanted, s.count = wanted || l.wanted, s.count-1
			s.locks.Remove(group, q)
			tx.Delete(store.Locks, offset.QueueKey(group, q))
		}
	}
	tx.Commit(store.Committed, waiter)
	if wanted { // or the member that was refused would try again only in 20 s
		s.members.Rebalance(group)
	}
	return nil
}

func (s *Service) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now()
	if now.Before(s.nextExpiry) {
		return
	}
	s.nextExpiry = now.Add(lifetime)
	for group, locks := range s.locks {
		var expired []message.QueueID
		for q, l := range locks {
			if !now.Before(l.expires) {
				expired = append(expired, q)
			} else if l.expires.Before(s.nextExpiry) {
				s.nextExpiry = l.expires
			}
		}
		if len(expired) > 0 && s.release(group, expired, nil) != nil {
			return // the store has stopped
		}
	}
}

// Held reports whether any member of a group holds a lock.
func (s *Service) Held(group string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.locks[group]) > 0
}

// Owner returns the id of the client that holds a queue for a group, or "".
func (s *Service) Owner(group string, q message.QueueID) string {
	owner, _ := s.Holder(group, q)
	return owner
}

// Holder is Owner, with when the lock lapses unless it is renewed.
func (s *Service) Holder(group string, q message.QueueID) (owner string, expires time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.locks[group][q]; l != nil {
		return l.owner, l.expires
	}
	return "", time.Time{}
}
