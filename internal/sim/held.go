package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// These operations concern messages that the broker holds back: timers, halves and retries.

const maxRetries = 2

// recent favours the last few, which are the likeliest to be pending. It may return nil.
func (s *sim) recent(messages []*sent) *sent {
	messages = slices.DeleteFunc(slices.Clone(messages), func(m *sent) bool { return m.topic.deleted })
	if len(messages) == 0 {
		return nil
	}
	return pick(s, messages[max(len(messages)-pick(s, 1, 3, 100), 0):]...)
}

func (s *sim) recall() {
	m := s.recent(s.model.timers)
	if m == nil {
		return
	}
	s.submit(&request{
		name: fmt.Sprint("recall ", m), code: wire.RecallMessage, refusals: []wire.Code{wire.IllegalOperation},
		fields: fields{"topic": m.topic.name, "recallHandle": m.recallHandle},
		settle: func(result outcome, reply *wire.Command) {
			switch {
			case result == succeeded:
				s.require(m.found == nil, ErrPhantom, "message %v was delivered, and its recall succeeded", m)
				m.states = void
				s.Counts["recalls"]++
			case result == failed:
				s.require(m.ripe || m.states&void != 0, ErrLost, "message %v is not due, and its recall was refused: %s", m, reply.Remark)
			case m.found == nil:
				m.states |= void
			}
		},
	})
}

// decideAny may come late, repeat a decision or contradict it.
func (s *sim) decideAny() {
	if m := s.recent(s.model.halves); m != nil {
		s.decide(m, !s.oneIn(3))
	}
}

func (s *sim) decide(m *sent, commit bool) {
	name, decision, then := "commit", wire.Commit, live
	if !commit {
		name, decision, then = "roll back", wire.Rollback, void
	}
	s.submit(&request{
		name: fmt.Sprint(name, " ", m), code: wire.EndTransaction, refusals: []wire.Code{wire.IllegalOperation},
		fields: fields{"producerGroup": producerGroup, "commitOrRollback": decision, "commitLogOffset": m.half.logOffset, "tranStateTableOffset": m.half.offset},
		settle: func(result outcome, reply *wire.Command) {
			switch {
			case result == succeeded:
				s.require(m.states&undecided != 0, ErrTwice, "transaction %v was decided again", m)
				m.states = then
				s.Counts["decisions"]++
			case result == failed:
				m.states &^= undecided
				s.require(m.states != 0, ErrLost, "transaction %v is undecided, and a decision was refused: %s", m, reply.Remark)
				s.Counts["decisions repeated"]++
			case m.states&undecided != 0:
				m.states |= then
			}
		},
	})
}

// judgeChecks checks that the broker has asked only about what may be undecided.
func (s *sim) judgeChecks(c *client) {
	if c == nil {
		return
	}
	for _, check := range c.takeChecks() {
		id := string(check.Field("msgId"))
		m := s.model.messages[nameOf(id, 0)]
		s.require(m != nil && m.states&undecided != 0, ErrPhantom, "the broker asked about transaction %s, which is not open", id)
		s.Counts["checks"]++
	}
}

// sendBack fails a message that a consumer has seen.
func (s *sim) sendBack() {
	queues := slices.DeleteFunc(s.model.queues(), func(q *queue) bool { return q.first == q.end() || q.topic.name == deadLetterTopic })
	if len(queues) == 0 {
		return
	}
	q := pick(s, queues...)
	source := s.recent(q.seen[q.first:])
	if source.sentBack {
		return
	}
	source.sentBack = true
	m := &sent{fate: &fate{states: void | live}, id: source.id, body: source.body, times: source.times + 1, topic: s.model.topic(deadLetterTopic)}
	level := pick(s, -1, 0, 1, 1)
	if level >= 0 && source.times < maxRetries {
		delay := time.Second
		if level == 0 {
			delay = []time.Duration{10 * time.Second, 30 * time.Second}[source.times]
		}
		m.topic, m.from = s.model.topic(retryTopic), s.now()+delay.Milliseconds()
		m.until = m.from
	}
	s.model.expect(m)
	m.topic.sizes = append(m.topic.sizes, 1)
	s.submit(&request{
		name: fmt.Sprintf("send %v back, for %s", source, m.topic.name), code: wire.SendMessageBack,
		fields: fields{"group": plainGroup, "offset": source.found.logOffset, "delayLevel": level, "maxReconsumeTimes": maxRetries},
		settle: func(result outcome, _ *wire.Command) {
			if result == succeeded {
				m.states = live
				s.model.resize(m.topic, 1)
				s.Counts["sends back to "+m.topic.name]++
			}
		},
	})
}
