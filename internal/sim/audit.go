package sim

import (
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/wire"
)

// audit lets the broker finish its work, reads all that it has, and compares that with the model.
// Afterwards the model knows each queue and offset exactly.
func (s *sim) audit() {
	for s.runDisk(false); s.revive(); {
		s.runDisk(false)
	}
	s.judgeChecks(s.client)
	for _, t := range s.model.topics {
		s.auditTopic(t)
	}
	var ends []int64
	for _, q := range s.model.queues() {
		s.auditQueue(q)
		s.auditCursors(q)
		ends = append(ends, q.first, q.end())
	}
	if s.popping {
		for _, g := range poppers {
			s.auditLeases(g)
		}
	}
	s.note("audit: queues span %v", ends)
	s.Counts["audits"]++
	s.model.latest = s.now()
	s.model.awaited = slices.DeleteFunc(s.model.awaited, func(m *sent) bool {
		if m.found != nil || m.topic.deleted {
			return true
		}
		if m.until <= s.now() {
			m.states &^= live
			s.require(m.states != 0, ErrLost, "message %v is not in %s", m, m.topic.name)
		}
		return m.states == void
	})
}

func (s *sim) auditTopic(t *topic) {
	var config wire.TopicConfig
	if reply := s.ask(wire.GetTopicConfig, fields{"topic": t.name}, wire.TopicNotExist); reply.Code == wire.Success {
		s.decode(reply, &config)
	}
	s.require(slices.Contains(t.sizes, config.WriteQueues), ErrLost, "topic %s has %d queues, not one of %v", t.name, config.WriteQueues, t.sizes)
	s.model.resize(t, config.WriteQueues)
}

func queueFields(group string, q *queue) fields {
	return fields{"consumerGroup": group, "topic": q.topic.name, "queueId": q.number}
}

func pullFields(group string, q *queue, offset int64, count int) fields {
	f := queueFields(group, q)
	f["queueOffset"], f["maxMsgNums"], f["sysFlag"], f["subscription"] = offset, count, wire.PullHasExpression, "*"
	return f
}

// auditor is a group that commits nothing, so nothing is held for it or from it.
const auditor = "auditor"

func (s *sim) auditQueue(q *queue) {
	for next := q.first; ; {
		reply := s.ask(wire.PullMessage, pullFields(auditor, q, next, 1024), wire.PullNotFound, wire.PullOffsetMoved)
		first, end := s.number(reply, "minOffset"), s.number(reply, "maxOffset")
		s.require(end >= q.end(), ErrLost, "%v ends at %d, and reached %d before", q, end, q.end())
		if s.judgeTrim(q, first); next < first {
			next = first
			continue
		}
		read := s.see(q, next, reply)
		s.require(len(read) > 0 || next == end, ErrLost, "%v has nothing at %d, and ends at %d", q, next, end)
		if next += int64(len(read)); next >= end {
			return
		}
	}
}

// judgeTrim checks that retention had the right to move a queue's start.
func (s *sim) judgeTrim(q *queue, first int64) {
	s.require(first >= q.first, ErrPhantom, "%v starts at %d, and started at %d before", q, first, q.first)
	s.require(first <= q.end(), ErrLost, "%v starts at %d, and was read only up to %d", q, first, q.end())
	for ; q.first < first; q.first++ {
		m := q.seen[q.first]
		s.require(s.model.latest-m.stored >= q.topic.retention.Milliseconds(), ErrLost, "message %v left %v within its retention", m, q)
		for i, c := range q.cursors {
			s.require(c.passed > q.first, ErrLost, "message %v left %v before group %s had read it", m, q, groups[i])
		}
		s.trimLanes(q, q.first)
		s.Counts["messages trimmed"]++
	}
}

// see checks the messages of a pull's reply, and returns them.
func (s *referee) see(q *queue, from int64, reply *wire.Command) (read []*sent) {
	for i, r := range s.records(reply) {
		id, _, _ := strings.Cut(string(r.Body), " ")
		m, at := s.model.messages[nameOf(id, r.ReconsumeTimes)], position{q.number, r.QueueOffset, r.LogOffset}
		s.require(at.offset == from+int64(i), ErrOrder, "%v gave offset %d for %d", q, at.offset, from+int64(i))
		s.require(m != nil && m.body == string(r.Body) && m.topic == q.topic, ErrPhantom, "%v has %.40q at %d, which was not sent there", q, r.Body, at.offset)
		if at.offset < q.end() {
			was := q.seen[at.offset]
			s.require(was.is(m) && *was.found == at && was.stored == r.StoreTime, ErrLost, "%v had %v at %d, and now has %v", q, was, at.offset, m)
		} else {
			if m.found != nil && m.spares > 0 {
				m.spares--
				m = &sent{fate: m.fate, id: m.id, times: m.times, body: m.body, topic: m.topic, queue: m.queue, twinOf: m}
				s.Counts["repeats stored again in "+q.topic.name]++
			}
			s.judgeDelivery(q, m, at, r.StoreTime)
		}
		read = append(read, m)
	}
	return read
}

func (s *referee) judgeDelivery(q *queue, m *sent, at position, stored int64) {
	s.require(m.found == nil, ErrTwice, "message %v is in %s at %v and at %v", m, q.topic.name, m.found, at)
	s.require(m.states&live != 0, ErrPhantom, "message %v is in %v, but was refused, recalled, not committed or found missing", m, q)
	s.require(m.from == 0 || m.ripe && stored >= m.from, ErrEarly, "message %v was due at %d and came at %d", m, m.from, stored)
	s.require(m.promised == nil || *m.promised == at, ErrLost, "message %v was promised at %v and is at %v", m, m.promised, at)
	s.require(isAncestor(q.number, m.queue), ErrPhantom, "message %v was sent to queue %d and is in %v", m, m.queue, q)
	m.states, m.found, m.stored, q.seen = live, &at, stored, append(q.seen, m)
	s.Counts["messages delivered"]++
	if m.from != 0 {
		s.Counts["timers fired"]++
	}
}

// isAncestor reports whether a queue may stand in for another while a topic doubles.
func isAncestor(queue, of int) bool {
	for size := maxQueues; size > 0 && queue != of; size /= 2 {
		of %= size
	}
	return queue == of
}
