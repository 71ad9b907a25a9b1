package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// These operations are those of the groups that pop from one broker.

const (
	// unpopped is left to the groups that pull, so that retention need not wait for the others.
	unpopped = "refunds"
	// keptHandles is how many deliveries a client remembers. It walks away from older ones.
	keptHandles = 24
)

var popRequests = []choice{{5, (*sim).popAny}, {4, (*sim).ackAny}, {1, (*sim).ackSome}, {4, (*sim).changeAny}}

var popWorkload = []choice{{30, alone((*sim).popBurst)}, {3, (*sim).failAll}, {2, (*sim).drainAny}, {1, afterAudit((*sim).resetLane)}}

func (s *sim) startPopping() {
	s.popping = true
	for _, g := range poppers {
		s.askWith(wire.UpdateGroup, nil, g.settings())
	}
}

func (s *sim) moment() moment { return s.model.moment(s.now()) }

func (s *sim) popBurst() {
	for range pick(s, 1, 2, 4) {
		if s.node.process != nil {
			s.choose(popRequests)
			s.nudgeDisk()
		}
	}
}

// anyPopped returns a queue to pop from, or nil.
func (s *sim) anyPopped() *queue {
	queues := slices.DeleteFunc(s.model.queues(), func(q *queue) bool { return q.topic.implicit || q.topic.name == unpopped })
	if len(queues) == 0 {
		return nil
	}
	return pick(s, queues...)
}

func (s *sim) anyInvisible() int64 { return pick[int64](s, 1, 500, 5000, 60_000, 600_000) }

func (s *sim) popAny() {
	if q := s.anyPopped(); q != nil {
		s.pop(pick(s, poppers[:]...), q.topic, pick(s, -1, -1, q.number), pick(s, 1, 3, 8), s.anyInvisible())
	}
}

func (s *sim) pop(g popper, t *topic, queue, count int, invisible int64) *receive {
	r := &receive{group: g, invisible: invisible, asked: s.moment()}
	t.popped[g] = true
	t.unanswered[g]++
	s.submit(&request{
		name: fmt.Sprintf("%v pop %d from %s/%d for %d ms", g, count, t.name, queue, invisible), code: wire.PopMessage,
		fields: popFields(r, t, queue, count, 0), refusals: []wire.Code{wire.PollingTimeout},
		settle: func(result outcome, reply *wire.Command) {
			s.leasesEnd = max(s.leasesEnd, s.now()+invisible) // not before, since a stall may hold it up
			if result == unknown {
				s.Counts["pops with no answer"]++
				return
			}
			r.answered = s.moment()
			t.unanswered[g]--
			s.deliverAll(r, t, reply)
			s.note("  %v", r.got)
			s.handles = append(s.handles, r.got...)
		},
	})
	return r
}

// anyHandle may return one that has been used, or nil.
func (s *sim) anyHandle() *delivery {
	s.handles = slices.DeleteFunc(s.handles[max(len(s.handles)-keptHandles, 0):], func(d *delivery) bool {
		return d.queue.topic.deleted || d.ackedAt != 0 && !s.oneIn(4)
	})
	if len(s.handles) == 0 {
		return nil
	}
	return pick(s, s.handles[max(len(s.handles)-pick(s, 4, keptHandles), 0):]...)
}

func (s *sim) aboutLease(name string, code wire.Code, f fields, judge verdict) {
	s.submit(&request{
		name: name, code: code, fields: f, refusals: []wire.Code{wire.NoMessage},
		settle: func(result outcome, _ *wire.Command) { judge(result, s.moment()) },
	})
}

func (s *sim) ackAny() {
	if d := s.anyHandle(); d != nil {
		s.aboutLease(fmt.Sprint("ack ", d), wire.AckMessage, d.fields(), s.acknowledging(d, s.moment(), false))
	}
}

func (s *sim) ackSome() {
	if d := s.anyHandle(); d != nil {
		s.ackAll(slices.DeleteFunc(slices.Clone(d.got), func(other *delivery) bool { return !slices.Contains(s.handles, other) }))
	}
}

func (s *sim) ackAll(deliveries []*delivery) {
	var verdicts []verdict
	for _, d := range deliveries {
		verdicts = append(verdicts, s.acknowledging(d, s.moment(), true))
	}
	s.submit(&request{
		name: fmt.Sprint("ack ", deliveries), code: wire.BatchAckMessage, body: batchOf(deliveries),
		settle: func(result outcome, _ *wire.Command) {
			for _, judge := range verdicts {
				judge(result, s.moment())
			}
			s.Counts["batches of acknowledgements"]++
		},
	})
}

func (s *sim) changeAny() {
	if d := s.anyHandle(); d != nil {
		invisible, uncounted := pick(s, 0, s.anyInvisible()), s.oneIn(4)
		if s.change(d, invisible, uncounted); s.oneIn(3) { // as a client or a follower repeats what seems lost
			s.change(d, invisible, uncounted)
		}
	}
}

func (s *sim) change(d *delivery, invisible int64, uncounted bool) {
	f := d.fields()
	f["invisibleTime"], f["suspend"] = invisible, uncounted
	judge := s.changing(d, s.moment(), invisible, uncounted)
	s.aboutLease(hiding(d, invisible, uncounted), wire.ChangeInvisibleTime, f, func(result outcome, answered moment) {
		s.leasesEnd = max(s.leasesEnd, answered.wall+invisible)
		judge(result, answered)
	})
}

// popAnd pops from a topic, and answers for what comes. It reports whether anything did.
func (s *sim) popAnd(g popper, t *topic, count int, answer func([]*delivery)) bool {
	var r *receive
	if s.step(func() { r = s.pop(g, t, -1, count, 5000) }); len(r.got) > 0 {
		s.step(func() { answer(r.got) })
	}
	return len(r.got) > 0
}

// failAll gives messages back until they have had their attempts.
func (s *sim) failAll() {
	q, g := s.anyPopped(), pick(s, poppers[:]...)
	giveBack := func(got []*delivery) {
		for _, d := range got {
			s.change(d, 0, false)
		}
	}
	for more, i := q != nil, 0; more && i <= maxAttempts; i++ {
		more = s.popAnd(g, q.topic, 2, giveBack)
	}
}

func (s *sim) drain(g popper, t *topic) {
	for more := true; more; {
		more = s.popAnd(g, t, 32, s.ackAll)
	}
}

// drainAny lets retention have what the groups that pull are done with.
func (s *sim) drainAny() {
	if q := s.anyPopped(); q != nil {
		s.drain(pick(s, poppers[:]...), q.topic)
	}
}

// resetLane repeats a reset until it is answered. It needs an audit first.
func (s *sim) resetLane() {
	q, g := s.anyPopped(), pick(s, poppers[:]...)
	if q == nil {
		return
	}
	l, to := &q.lanes[g], s.random.Int64N(q.end()+1)
	l.resetting, q.topic.popped[g], q.topic.wasReset[g] = true, true, true
	s.handles = slices.DeleteFunc(s.handles, func(d *delivery) bool { return d.queue == q && d.group == g })
	for l.resetting {
		s.step(func() {
			s.submit(&request{
				name: fmt.Sprintf("reset %v to %d in %v", g, to, q), code: wire.ResetOffsets,
				fields: fields{"group": g.String(), "topic": q.topic.name, "queueId": q.number, "offset": to},
				settle: func(result outcome, _ *wire.Command) {
					if result == succeeded {
						*l = lane{}
						for offset := range max(to, q.first) {
							l.task(offset).excused = true
						}
						l.pass(to, s.moment(), "a reset passed it")
						s.Counts["resets of a group that pops"]++
					}
				},
			})
		})
	}
}

// trimLanes is told of each message that retention has taken.
func (s *sim) trimLanes(q *queue, offset int64) {
	for _, g := range poppers {
		if l := &q.lanes[g]; l.held && !l.resetting {
			l.task(offset).finish(s.moment(), ErrLost, "retention took it")
			s.Counts["messages trimmed after a group had popped them"]++
		} else {
			l.task(offset).excused = true
		}
	}
}

func (s *sim) auditLeases(g popper) {
	for _, q := range s.model.queues() {
		if !q.topic.popped[g] {
			continue
		}
		l, reply := &q.lanes[g], s.ask(wire.QueryConsumerOffset, offsetFields(g, q), wire.QueryNotFound)
		s.require(reply.Code == wire.Success || !l.held, ErrLost, "group %v has no offset in %v", g, q)
		if l.held = reply.Code == wire.Success; l.held {
			l.committed = s.number(reply, "offset")
			l.pass(l.committed, s.moment(), "the committed offset passed it")
		}
	}
	from := int64(max(len(s.letters[g])-1, 0))
	reply := s.ask(wire.PullMessage, pullFields(auditor, newQueue(g.deadLetters()), from, 1024), wire.PullNotFound, wire.PullOffsetMoved, wire.TopicNotExist)
	if reply.Code != wire.TopicNotExist {
		s.letters[g] = s.seeLetters(g, s.letters[g], reply)
	}
	s.require(reply.Code != wire.TopicNotExist || len(s.letters[g]) == 0, ErrLost, "%s is gone", g.deadLetters())
	for _, t := range s.model.topics {
		if t.popped[g] {
			s.judgeLeases(g, t, true)
		}
	}
}

// finishPops needs every lease to have ended. Each group's offset must then reach each queue's end.
func (s *sim) finishPops() {
	behind := func() (lanes []string) {
		for _, q := range s.model.queues() {
			for _, g := range poppers {
				if at := q.lanes[g].committed; q.topic.popped[g] && at < q.end() {
					lanes = append(lanes, fmt.Sprintf("%v at %d in %v", g, at, q))
				}
			}
		}
		return lanes
	}
	// An added queue waits for its parent's offset, which follows a moment after the acknowledgements.
	for round := 0; len(behind()) > 0; round++ {
		s.require(round < maxQueues, ErrProgress, "messages do not return: %q", behind())
		for _, t := range s.model.topics {
			for _, g := range poppers {
				if t.popped[g] {
					s.drain(g, t)
				}
			}
		}
		s.pass(time.Second)
	}
}

// endLeases precedes a jump back, which need not revive a lease that has lapsed.
func (m *model) endLeases(now int64) {
	for _, q := range m.queues() {
		for _, g := range poppers {
			for _, t := range q.lanes[g].tasks {
				for _, d := range t.deliveries {
					if d.leaseEnd() <= now {
						d.until = 0
					}
				}
			}
		}
	}
}
