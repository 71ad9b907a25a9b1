package sim

import (
	"fmt"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

const lockLifetime = time.Minute

// lockers are the members of the ordered group.
var lockers = [...]string{"a", "b"}

// A hold is one member's claim on one queue.
type hold struct {
	trusted  time.Time // by the steady clock: until then, no other may be granted the lock
	possible int64     // by the wall clock: until then, another may be refused it; 0 if it has none
}

func (s *sim) trusts(h hold) bool { return s.clock.steady.Now().Before(h.trusted) }

func (m *model) eachHold(f func(*hold)) {
	for _, q := range m.queues() {
		for i := range q.locks {
			f(&q.locks[i])
		}
	}
}

// restartLocks gives each lock that may be on disk its whole lifetime again.
func (m *model) restartLocks(now int64) {
	m.eachHold(func(h *hold) {
		if h.possible != 0 {
			h.possible = now + lockLifetime.Milliseconds()
		}
	})
}

// distrustLocks follows a jump. A real clock's readings have a monotonic part, by which the broker
// times locks; no fake one's can.
func (m *model) distrustLocks() { m.eachHold(func(h *hold) { h.trusted = time.Time{} }) }

func (s *sim) lockBody(q *queue, member int) wire.LockRequest {
	return wire.LockRequest{
		Group: orderedGroup, ClientID: lockers[member],
		Queues: []wire.Queue{{BrokerName: s.node.config.BrokerName, Topic: q.topic.name, QueueID: q.number}},
	}
}

func (s *sim) lock(q *queue, member int) {
	own, other := &q.locks[member], &q.locks[1-member]
	own.possible = max(own.possible, s.now()+lockLifetime.Milliseconds())
	s.submit(&request{
		name: fmt.Sprintf("%s locks %v", lockers[member], q), code: wire.LockQueues, body: s.lockBody(q, member),
		settle: func(result outcome, reply *wire.Command) {
			if result != succeeded {
				return
			}
			var granted wire.Locks
			if s.decode(reply, &granted); len(granted.Queues) == 0 {
				s.require(other.possible > s.now() && !s.trusts(*own), ErrProgress, "%s was refused the lock of %v, which no other has", lockers[member], q)
				s.Counts["locks refused"]++
				return
			}
			s.require(!s.trusts(*other), ErrLost, "both members have the lock of %v", q)
			own.trusted, *other = s.clock.steady.Now().Add(lockLifetime), hold{}
		},
	})
}

func (s *sim) lockAny() {
	if q := s.anyQueue(); q != nil {
		s.lock(q, s.random.IntN(len(lockers)))
	}
}

func (s *sim) unlockAny() {
	q, member := s.anyQueue(), s.random.IntN(len(lockers))
	if q == nil {
		return
	}
	q.locks[member].trusted = time.Time{}
	s.submit(&request{
		name: fmt.Sprintf("%s unlocks %v", lockers[member], q), code: wire.UnlockQueues, body: s.lockBody(q, member),
		settle: func(result outcome, _ *wire.Command) {
			if result == succeeded {
				q.locks[member] = hold{}
			}
		},
	})
}
