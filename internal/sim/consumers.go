package sim

import (
	"fmt"
	"math"
	"slices"

	"github.com/apogee/apogee/internal/wire"
)

const noOffset = -1

// A cursor is a group's offset in a queue.
type cursor struct {
	offsets []int64 // that it may be
	passed  int64   // since the last audit, it has held at least the messages from here on
}

func (c *cursor) set(offset int64) {
	c.offsets = nil
	c.allow(offset)
}

func (c *cursor) allow(offset int64) {
	if c.offsets = append(c.offsets, offset); offset == noOffset {
		offset = math.MaxInt64
	}
	c.passed = max(c.passed, offset)
}

func (c *cursor) settle(result outcome, offset int64) {
	if result == succeeded {
		c.set(offset)
	} else {
		c.allow(offset)
	}
}

func (s *sim) auditCursors(q *queue) {
	for i, group := range groups {
		c, f, offset := &q.cursors[i], queueFields(group, q), int64(noOffset)
		f["setZeroIfNotFound"] = false
		if reply := s.ask(wire.QueryConsumerOffset, f, wire.QueryNotFound); reply.Code == wire.Success {
			offset = s.number(reply, "offset")
		}
		s.require(slices.Contains(c.offsets, offset), ErrLost, "group %s is at %d in %v, not one of %v", group, offset, q, c.offsets)
		c.passed = 0
		c.set(offset)
	}
}

// commit commits an offset, and expects the broker to keep stored.
func (s *sim) commit(group string, q *queue, offset, stored int64) {
	f := queueFields(group, q)
	f["commitOffset"] = offset
	s.submit(&request{
		name: fmt.Sprintf("%s commits %d in %v", group, offset, q), code: wire.UpdateConsumerOffset, fields: f,
		settle: func(result outcome, _ *wire.Command) { q.cursor(group).settle(result, stored) },
	})
}

func (q *queue) cursor(group string) *cursor { return &q.cursors[slices.Index(groups[:], group)] }

func (s *sim) commitAny() {
	if q := s.anyQueue(); q != nil {
		offset := pick(s, q.end(), s.random.Int64N(q.end()+1))
		s.commit(plainGroup, q, offset, offset)
	}
}

// catchUp has a group finish a topic, which lets retention have it. It needs an audit first.
func (s *sim) catchUp() {
	t, group := s.anyTopic(), pick(s, groups[:]...)
	s.step(func() {
		for _, q := range t.queues {
			s.commit(group, q, q.end(), q.end())
		}
	})
}

// move sets an offset that may lie outside the queue. It needs an audit first.
func (s *sim) move() {
	q := s.anyQueue()
	if q == nil {
		return
	}
	offset := s.random.Int64N(q.end() + 4)
	if s.oneIn(2) {
		s.commit(plainGroup, q, offset, min(offset, q.end()))
		return
	}
	group := pick(s, groups[:]...)
	s.submit(&request{
		name: fmt.Sprintf("reset %s to %d in %v", group, offset, q), code: wire.ResetOffsets,
		fields: fields{"group": group, "topic": q.topic.name, "queueId": q.number, "offset": offset},
		settle: func(result outcome, _ *wire.Command) {
			q.cursor(group).settle(result, min(max(offset, q.first), q.end()))
			s.Counts["resets"]++
		},
	})
}

// peek reads a queue's end while writes are in flight. Whatever it is shown must last.
func (s *sim) peek() {
	q := s.anyQueue()
	if q == nil {
		return
	}
	from := q.end()
	s.submit(&request{
		name: fmt.Sprintf("pull %v from %d", q, from), code: wire.PullMessage,
		fields: pullFields(auditor, q, from, 32), refusals: []wire.Code{wire.PullNotFound},
		settle: func(result outcome, reply *wire.Command) {
			if result == succeeded {
				s.see(q, from, reply)
			}
		},
	})
}

// consumeInOrder locks a queue, reads on and commits. No key may overtake itself, however the
// topic has grown.
func (s *sim) consumeInOrder() {
	q := s.anyQueue()
	if q == nil {
		return
	}
	s.step(func() { s.lock(q, 0) })
	if s.audit(); !s.trusts(q.locks[0]) {
		return
	}
	from := q.nextInOrder()
	reply := s.ask(wire.PullMessage, pullFields(orderedGroup, q, from, 8), wire.PullNotFound, wire.PullOffsetMoved)
	read := s.see(q, from, reply)
	if reply.Code == wire.PullNotFound && from < q.end() {
		s.Counts["waits for a parent queue"]++
	}
	for _, other := range q.topic.queues {
		for _, unread := range other.seen[other.nextInOrder():] {
			for _, m := range read {
				overtakes := other != q && m.key != 0 && m.key == unread.key && m.found.logOffset > unread.found.logOffset
				s.require(!overtakes, ErrOrder, "message %v in %v came before %v in %v", m, q, unread, other)
			}
		}
	}
	next := from + int64(len(read))
	s.step(func() { s.commit(orderedGroup, q, next, next) })
}

func (q *queue) nextInOrder() int64 { return max(q.cursor(orderedGroup).offsets[0], q.first) }
