package sim

import (
	"testing/synctest"
	"time"
)

// maxSkew keeps a run well short of the 14 days after which a group's hold on messages lapses.
const maxSkew = 4 * day

// A choice is something to do, and its share of the steps.
type choice struct {
	weight int
	do     func(*sim)
}

func (s *sim) choose(choices []choice) {
	total := 0
	for _, c := range choices {
		total += c.weight
	}
	at := s.random.IntN(total)
	for _, c := range choices {
		if at -= c.weight; at < 0 {
			c.do(s)
			return
		}
	}
}

// pipelined are the requests that may be in flight together.
var pipelined = []choice{
	{8, (*sim).sendPlain}, {3, (*sim).sendBatch}, {4, (*sim).sendWithoutWaiting}, {5, (*sim).sendTimer},
	{4, (*sim).sendHalf}, {1, (*sim).sendIllegal}, {5, (*sim).decideAny}, {2, (*sim).recall},
	{3, (*sim).commitAny}, {3, (*sim).peek},
}

func alone(act func(*sim)) func(*sim) { return func(s *sim) { s.step(func() { act(s) }) } }

func afterAudit(do func(*sim)) func(*sim) {
	return func(s *sim) {
		s.audit()
		do(s)
	}
}

var workload = []choice{
	{40, alone((*sim).burst)},
	{6, afterAudit(alone((*sim).sendBack))},
	{5, (*sim).consumeInOrder},
	{3, afterAudit(alone((*sim).move))},
	{4, alone((*sim).lockAny)},
	{2, alone((*sim).unlockAny)},
	{4, alone((*sim).growTopic)},
	{1, alone((*sim).deleteTopic)},
	{8, afterAudit((*sim).wait)},
	{5, afterAudit((*sim).setClock)},
	{3, afterAudit((*sim).catchUp)},
	{4, afterAudit((*sim).stall)},
	{3, alone((*sim).loseReplies)},
	{1, alone((*sim).stop)},
	{2, alone(func(s *sim) { s.losePower(s.planCut()(), "rest") })},
}

func (s *sim) work() {
	switch {
	case s.anyQueue() == nil:
		s.step(s.growTopic)
	case s.popping && s.oneIn(3):
		s.choose(popWorkload)
	default:
		s.choose(workload)
	}
}

// burst sends requests without waiting for replies, while the disk makes some progress.
func (s *sim) burst() {
	for range pick(s, 1, 1, 2, 4, 8) {
		if s.node.process != nil {
			requests := pipelined
			if s.popping && s.oneIn(5) {
				requests = popRequests
			}
			s.choose(requests)
			s.nudgeDisk()
		}
	}
}

func (s *sim) loseReplies() {
	s.burst()
	s.note("hang up")
	s.Counts["lost connections"]++
	s.disorder.unanswered = true
	s.client.hangUp()
	s.runDisk(false)
}

// pass lets time go by, with the disk keeping up. If the broker dies, it is down for the rest.
func (s *sim) pass(d time.Duration) {
	s.step(func() { s.advance(d, func() { s.runDisk(false) }) })
	s.audit()
}

func (s *sim) wait() {
	s.pass(time.Duration(1+s.random.Int64N(pick[int64](s, 100, 2000, 10_000, 70_000))) * time.Millisecond)
}

// setClock gives timers the second that they may take to notice.
func (s *sim) setClock() {
	d := pick(s, day, day, -day)
	if (time.Duration(s.clock.skew.Load()) + d).Abs() > maxSkew {
		d = -d
	}
	if s.jump(d); s.oneIn(2) {
		s.pass(pick(s, time.Second, time.Minute))
		return
	}
	s.step(func() { // requests race the timers and the retention that the jump sets off
		s.advance(time.Second, synctest.Wait)
		for range 3 {
			s.nudgeDisk()
			s.burst()
		}
	})
	s.audit()
}

// stall stops the disk while time goes on, so that requests race the timers that fall due.
func (s *sim) stall() {
	s.step(func() {
		d := pick(s, time.Second, time.Second, time.Second, time.Minute)
		s.Counts["stalls"]++
		s.disorder.stalled = d > time.Second
		s.burst()
		s.advance(d, synctest.Wait)
		s.burst()
	})
	s.audit()
}

// finish stops the faults. Every open transaction must then commit, every timer fire, and every
// message that has been popped and not acknowledged return.
func (s *sim) finish() {
	s.audit()
	s.calm = true
	s.step(s.stop)
	for _, m := range s.model.halves {
		if !m.topic.deleted && m.states&undecided != 0 {
			s.step(func() { s.decide(m, true) })
		}
	}
	s.audit()
	last := max(s.now(), s.leasesEnd)
	for _, m := range s.model.awaited {
		last = max(last, m.until)
	}
	s.jump(time.Duration(last-s.now()) * time.Millisecond)
	s.pass(time.Second)
	s.finishPops()
}
