package sim

import (
	"fmt"
	"slices"

	"github.com/apogee/apogee/internal/wire"
)

// A letter is a message in a popper's dead letter topic.
type letter struct {
	message *sent
	stored  int64
}

// seeLetters adds the dead letters of a pull's reply to those known. Their sources must have been read.
func (s *referee) seeLetters(g popper, known []*letter, reply *wire.Command) []*letter {
	end := s.number(reply, "maxOffset")
	s.require(end >= int64(len(known)), ErrLost, "%s ends at %d, and reached %d before", g.deadLetters(), end, len(known))
	for _, r := range s.records(reply) {
		l := &letter{s.sentWith(r.Body), r.StoreTime}
		if r.QueueOffset < int64(len(known)) {
			s.require(*known[r.QueueOffset] == *l, ErrLost, "%s had %v at %d, and now has %v", g.deadLetters(), known[r.QueueOffset].message, r.QueueOffset, l.message)
			continue
		}
		m := l.message
		if known = append(known, l); m.topic.deleted {
			continue
		}
		s.require(m.found != nil, ErrPhantom, "message %v is in %s, and was never in %s", m, g.deadLetters(), m.topic.name)
		s.require(r.ReconsumeTimes == maxAttempts, ErrEarly, "message %v is in %s after %d attempts", m, g.deadLetters(), r.ReconsumeTimes)
		t := m.topic.queues[m.found.queue].lanes[g].task(m.found.offset)
		s.require(t.letter == nil, ErrTwice, "message %v is in %s twice", m, g.deadLetters())
		t.letter = l
		s.Counts["dead letters of "+g.String()]++
	}
	return known
}

// judgeLeases checks all that a popper has been told of a topic. If complete, the topic and the
// dead letters have just been read to their ends.
func (s *referee) judgeLeases(g popper, t *topic, complete bool) {
	for _, q := range t.queues {
		if l := &q.lanes[g]; l.dirty {
			for _, task := range l.tasks {
				for _, d := range task.deliveries {
					s.require(!complete || d.offset < q.end(), ErrLost, "%v is past the queue's end", d)
					if !d.ordered && d.offset < q.end() {
						s.judgePlace(d)
					}
				}
			}
		}
	}
	for _, q := range t.queues {
		if l := &q.lanes[g]; l.dirty && !l.resetting {
			for offset, task := range l.tasks {
				s.judgeDeliveries(task, t.unanswered[g])
				s.judgeEnd(task, t.unanswered[g], complete, lazyName{g, q, offset})
			}
			l.dirty = false
		}
	}
}

type lazyName struct {
	group  popper
	queue  *queue
	offset int
}

func (n lazyName) String() string {
	return fmt.Sprintf("the message at %d in %v, for %v,", n.offset, n.queue, n.group)
}

// judgePlace takes a delivery as a sign that the earlier messages of its message group are finished.
// A FIFO group has a queue's other messages as one more. The topics have no type, so the other
// group keeps message groups in order too, with one message of each to a batch.
func (s *referee) judgePlace(d *delivery) {
	m, g, t := d.message, d.group, d.queue.topic
	d.ordered = true
	s.require(d.queue.seen[d.offset] == m, ErrLost, "%v is not what the queue has there, which is %v", d, d.queue.seen[d.offset])
	if m.key == 0 && g != inTurn {
		return
	}
	ahead, sign := d.got[:slices.Index(d.got, d)], fmt.Sprintf("%v, which follows it, was delivered", d)
	together := false
	for _, q := range t.queues {
		// A reset moves one queue, whatever has been taken from those that grew out of it.
		if q != d.queue && (m.key == 0 || t.wasReset[g] || !isAncestor(q.number, d.queue.number)) {
			continue
		}
		for offset, earlier := range q.seen {
			switch {
			case earlier.key != m.key || earlier.found.logOffset >= m.found.logOffset:
			case g == inTurn && slices.ContainsFunc(ahead, func(other *delivery) bool { return other.message == earlier }):
				together = true
			default:
				q.lanes[g].task(int64(offset)).finish(d.answered, ErrOrder, sign)
			}
		}
	}
	if together {
		s.Counts["messages popped behind another of their group"]++
	}
}

// judgeDeliveries allows for so many receives whose answers were lost.
func (s *referee) judgeDeliveries(t *task, lost int) {
	for i, d := range t.deliveries {
		s.require(t.sign == "" || d.asked.tick < t.finished.tick, t.broken, "%v was delivered after %s", d, t.sign)
		s.require(d.attempt <= min(maxAttempts, len(t.deliveries)+lost), ErrAnswer, "%v counts too many attempts", d)
		if i > 0 {
			before := t.deliveries[i-1]
			s.require(!before.sealed, ErrTwice, "%v was delivered after its acknowledgement was answered", d)
			s.require(d.madeBy() >= before.leaseEnd(), ErrEarly, "%v came at %d, within a lease until %d", d, d.madeBy(), before.leaseEnd())
			s.require(d.attempt > before.attempt || d.attempt == before.attempt && before.uncounted, ErrLost, "%v follows attempt %d", d, before.attempt)
		}
	}
}

// judgeEnd checks that a message which is finished was acknowledged or is a dead letter.
func (s *referee) judgeEnd(t *task, lost int, complete bool, name lazyName) {
	last := new(delivery)
	if len(t.deliveries) > 0 {
		last = t.deliveries[len(t.deliveries)-1]
	}
	if t.letter != nil {
		s.require(!last.sealed, ErrTwice, "%v is a dead letter, and was acknowledged", name)
		s.require(len(t.deliveries)+lost >= maxAttempts, ErrEarly, "%v is a dead letter after %d deliveries", name, len(t.deliveries))
		s.require(t.letter.stored >= last.leaseEnd(), ErrEarly, "%v is a dead letter within its lease", name)
		if t.sign == "" {
			t.finish(s.model.moment(t.letter.stored), ErrTwice, "it became a dead letter")
		}
	}
	if t.sign != "" && !t.excused && (last.ackedAt == 0 || last.ackedAt > t.finished.tick) {
		s.require((t.letter != nil || !complete) && t.finished.wall >= last.leaseEnd(), t.broken, "%v was neither acknowledged nor a dead letter when %s", name, t.sign)
	}
}
