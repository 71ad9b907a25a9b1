package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

// This is what clients that pop have been told, in either form of the simulator. Answers overtake
// each other and name messages that no audit has read yet, so most rules wait: see leases_audit.go.

// A popper is a group that pops.
type popper int

const (
	workers popper = iota
	inTurn         // a FIFO group
)

var poppers = [...]popper{workers, inTurn}

func (g popper) String() string      { return [...]string{"workers", "in-turn"}[g] }
func (g popper) deadLetters() string { return message.DeadLetterPrefix + g.String() }

func (g popper) settings() map[string]any {
	return map[string]any{"groupName": g.String(), "retryMaxTimes": maxAttempts - 1, "consumeMessageOrderly": g == inTurn}
}

const maxAttempts = 3

// A moment has a tick, which orders what clients do and learn, and the broker's time.
type moment struct {
	tick int
	wall int64
}

func (m *model) moment(wall int64) moment {
	m.ticks++
	return moment{m.ticks, wall}
}

// A lane is one popper's work in one queue.
type lane struct {
	tasks     []*task // by offset
	committed int64   // as last heard
	held      bool    // the last audit found an offset, which retention must respect
	resetting bool
	dirty     bool // there is something to judge
}

// A task is one message in a lane.
type task struct {
	deliveries []*delivery // in the broker's order
	// finished is when the broker first showed that it was done with the message, and sign is how.
	finished moment
	sign     string
	broken   error // the kind of failure if it was not
	letter   *letter
	excused  bool // it may have been finished by other means
}

func (l *lane) task(offset int64) *task {
	for int64(len(l.tasks)) <= offset {
		l.tasks = append(l.tasks, new(task))
	}
	l.dirty = true
	return l.tasks[offset]
}

func (t *task) finish(at moment, broken error, sign string) {
	if t.sign == "" || at.tick < t.finished.tick {
		t.finished, t.broken, t.sign = at, broken, sign
	}
}

// pass records a sign that every message before an offset is finished.
func (l *lane) pass(offset int64, at moment, sign string) {
	for i := offset - 1; i >= 0; i-- {
		if i >= int64(len(l.tasks)) || l.tasks[i].sign == "" {
			l.task(i).finish(at, ErrLost, sign)
		}
	}
}

// A receive is one request for messages.
type receive struct {
	group           popper
	invisible       int64
	asked, answered moment
	got             []*delivery
}

// A delivery is one that has reached its client.
type delivery struct {
	*receive
	message  *sent
	queue    *queue
	offset   int64
	attempt  int
	poppedAt int64
	receipt  string // if it came by gRPC

	until     int64   // the lease lasts at least so long, by the last answer
	doubts    []int64 // or by a change with no answer, which may arrive at any time
	ackedAt   int     // the tick of the first acknowledgement that may have counted
	uncounted bool    // a change may have said that it was no attempt
	sealed    bool    // one was answered within the lease
	ordered   bool    // its place in its message group has been judged
}

func (d *delivery) String() string {
	return fmt.Sprintf("%v#%d (%v at %d, for %v)", d.message, d.attempt, d.queue, d.offset, d.group)
}

func (d *delivery) task() *task     { return d.queue.lanes[d.group].task(d.offset) }
func (d *delivery) leaseEnd() int64 { return slices.Min(append([]int64{d.until}, d.doubts...)) }

// madeBy is the latest that the broker can have made it. A pop time is never behind the clock.
func (d *delivery) madeBy() int64 { return min(d.poppedAt, d.answered.wall) }

// sentWith returns the message that has a body.
func (s *referee) sentWith(body []byte) *sent {
	id, _, _ := strings.Cut(string(body), " ")
	m := s.model.messages[nameOf(id, 0)]
	s.require(m != nil && m.body == string(body), ErrPhantom, "%.40q was not sent", body)
	return m
}

// deliver records the next message of a receive that has been answered.
func (s *referee) deliver(d *delivery) {
	t := d.task()
	s.require(d.message.topic == d.queue.topic, ErrPhantom, "%v was not sent there", d)
	d.until, d.got = d.asked.wall+d.invisible, append(d.got, d)
	t.deliveries = append(t.deliveries, d)
	slices.SortStableFunc(t.deliveries, func(a, b *delivery) int { return cmp.Compare(a.poppedAt, b.poppedAt) })
	s.Counts["messages popped"]++
	if d.attempt > 1 {
		s.Counts["messages popped again"]++
	}
}

func (s *referee) deliverAll(r *receive, t *topic, reply *wire.Command) {
	for _, record := range s.records(reply) {
		s.require(record.Queue.Number() < len(t.queues), ErrPhantom, "%s has no queue %d", t.name, record.Queue.Number())
		s.deliver(&delivery{
			receive: r, message: s.sentWith(record.Body), queue: t.queues[record.Queue.Number()], offset: record.QueueOffset,
			attempt: int(record.ReconsumeTimes) + 1, poppedAt: s.number(reply, "popTime"),
		})
	}
}

// A verdict is given the outcome of a request about a lease. It has failed if its handle was stale.
type verdict func(result outcome, answered moment)

// acknowledging records an acknowledgement as it is sent. A batch succeeds even with stale handles.
func (s *referee) acknowledging(d *delivery, asked moment, batch bool) verdict {
	d.ackedAt = cmp.Or(d.ackedAt, asked.tick)
	return func(result outcome, answered moment) {
		switch inTime := answered.wall < d.leaseEnd(); {
		case result == failed:
			s.require(!inTime, ErrLost, "the lease of %v has not ended, and its acknowledgement was refused", d)
			if s.Counts["stale handles"]++; d.ackedAt == asked.tick {
				d.ackedAt = 0
			}
		case result == succeeded && (inTime || !batch):
			d.sealed = d.sealed || inTime
			d.task().finish(answered, ErrTwice, "its acknowledgement was answered")
			s.Counts["acknowledgements"]++
		}
	}
}

// changing records a change as it is sent. One that is refused may be a follower's repeat of one
// that was made, so it stays in doubt.
func (s *referee) changing(d *delivery, asked moment, invisible int64, uncounted bool) verdict {
	until := asked.wall + invisible
	d.doubts, d.uncounted = append(d.doubts, until), d.uncounted || uncounted
	return func(result outcome, answered moment) {
		switch result {
		case succeeded:
			at := slices.Index(d.doubts, until)
			d.until, d.doubts, d.queue.lanes[d.group].dirty = until, slices.Delete(d.doubts, at, at+1), true
			s.Counts["leases changed"]++
		case failed:
			s.require(answered.wall >= d.leaseEnd() || d.ackedAt != 0, ErrLost, "the lease of %v has not ended, and its change was refused", d)
			s.Counts["stale handles"]++
		}
	}
}

func hiding(d *delivery, invisible int64, uncounted bool) string {
	return fmt.Sprintf("hide %v for %d ms (uncounted: %v)", d, invisible, uncounted)
}

func popFields(r *receive, t *topic, queue, count int, wait int64) fields {
	return fields{
		"consumerGroup": r.group.String(), "topic": t.name, "queueId": queue, "maxMsgNums": count,
		"invisibleTime": r.invisible, "pollTime": wait, "initMode": 0,
	}
}

func (d *delivery) fields() fields {
	f := queueFields(d.group.String(), d.queue)
	f["offset"], f["extraInfo"] = d.offset, fmt.Sprintf("%d %d %d 0 0 broker %d", d.offset, d.poppedAt, d.invisible, d.queue.number)
	return f
}

func batchOf(deliveries []*delivery) (body wire.BatchAcks) {
	for _, d := range deliveries {
		body.Acks = append(body.Acks, wire.BatchAck{
			Group: d.group.String(), Topic: d.queue.topic.name, Queue: d.queue.number,
			Start: d.offset &^ 7, Bits: []byte{1 << (d.offset & 7)}, PoppedAt: d.poppedAt,
		})
	}
	return body
}

func offsetFields(g popper, q *queue) fields {
	f := queueFields(g.String(), q)
	f["setZeroIfNotFound"] = false
	return f
}
