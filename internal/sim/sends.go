package sim

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

const (
	producerGroup = "producers"
	orderKeys     = 8
)

// A send is a request to store messages, which may be made again.
type send struct {
	kind       string
	messages   []*sent
	properties message.Properties // besides the unique id
	stored     states             // what they are once stored
	delay      time.Duration      // from the attempt that stores them
	noWait     bool
	retried    bool
}

// newSend returns nil if there is no topic.
func (s *sim) newSend(kind string, count int) *send {
	q := s.anyQueue()
	if q == nil {
		return nil
	}
	d, shared := &send{kind: kind, stored: live}, &fate{states: void}
	for range count {
		s.model.lastID++
		id := fmt.Sprint("M", s.model.lastID)
		body := id + " " + strings.Repeat(id, s.random.IntN(pick(s, 10, 10, 50, 400)))
		d.messages = append(d.messages, &sent{fate: shared, id: id, body: body, topic: q.topic, queue: q.number})
	}
	return d
}

func (s *sim) sendPlain() {
	if d := s.newSend("send", 1); d != nil {
		m := d.messages[0]
		m.key = 1 + s.random.IntN(orderKeys)
		m.queue = m.key % len(m.topic.queues)
		d.properties = d.properties.Append(message.MessageGroup, fmt.Sprint(m.key))
		s.attempt(d)
	}
}

func (s *sim) sendBatch() {
	if d := s.newSend("batch", 2+s.random.IntN(4)); d != nil {
		s.attempt(d)
	}
}

func (s *sim) sendWithoutWaiting() {
	if d := s.newSend("no-wait send", 1); d != nil {
		d.noWait, d.properties = true, d.properties.Append(message.Wait, "false")
		s.attempt(d)
	}
}

func (s *sim) sendTimer() {
	d := s.newSend("timer", 1)
	if d == nil {
		return
	}
	d.delay = time.Duration(1+s.random.Int64N(pick(s, time.Second, 10*time.Second, time.Minute, 2*day).Milliseconds())) * time.Millisecond
	switch s.random.IntN(4) {
	case 0:
		d.delay, d.properties = 5*time.Second, d.properties.Append(message.DelayLevel, "2")
	case 1:
		d.properties = d.properties.Append(message.DeliverAt, fmt.Sprint(s.now()+d.delay.Milliseconds()))
	default:
		d.properties = d.properties.Append(message.DelayMillis, fmt.Sprint(d.delay.Milliseconds()))
	}
	d.messages[0].from = s.now() + d.delay.Milliseconds()
	s.attempt(d)
}

func (s *sim) sendHalf() {
	if d := s.newSend("half", 1); d != nil {
		d.stored, d.properties = undecided, d.properties.Append(message.Transactional, "true").Append(message.ProducerGroup, producerGroup)
		s.attempt(d)
	}
}

// sendIllegal sends a message that must be refused, and so never appear.
func (s *sim) sendIllegal() {
	if d := s.newSend("illegal send", 1); d != nil {
		d.stored, d.properties = void, d.properties.Append(message.DelayLevel, "soon")
		s.attempt(d)
	}
}

func (s *sim) attempt(d *send) {
	first := d.messages[0]
	if first.found == nil {
		first.states |= d.stored
	}
	if d.delay > 0 {
		first.until = s.now() + d.delay.Milliseconds()
	}
	r := &request{
		name: fmt.Sprintf("%s %v to %s/%d", d.kind, d.messages, first.topic.name, first.queue), code: wire.SendMessageV2,
		fields: fields{"a": producerGroup, "b": first.topic.name, "e": first.queue, "g": s.now()},
		settle: func(result outcome, reply *wire.Command) { s.judgeSend(d, result, reply) },
	}
	if d.stored == void {
		r.refusals = []wire.Code{wire.MessageIllegal}
	}
	var batch []byte
	for _, m := range d.messages {
		s.model.expect(m)
		properties := message.Properties(nil).Append(message.UniqueID, m.id)
		r.fields["i"], r.body = string(properties)+string(d.properties), m.body
		batch = wire.AppendBatchItem(batch, &message.Message{Body: []byte(m.body), Properties: properties})
	}
	if len(d.messages) > 1 {
		r.code, r.fields["i"], r.fields["m"], r.body = wire.SendBatchMessage, "", true, batch
	}
	s.model.reach(s.now())
	s.submit(r)
}

// position returns where the reply to a send says that it is.
func (s *referee) position(reply *wire.Command) position {
	id, _, _ := strings.Cut(string(reply.Field("msgId")), ",")
	logOffset, err := strconv.ParseInt(id[max(len(id)-16, 0):], 16, 64)
	s.require(err == nil, ErrAnswer, "a message has the id %q", id)
	return position{int(s.number(reply, "queueId")), s.number(reply, "queueOffset"), logOffset}
}

func (s *sim) judgeSend(d *send, result outcome, reply *wire.Command) {
	if result == unknown && !s.disorder.stalled && !s.oneIn(4) {
		s.retries = append(s.retries, func() {
			if d.retried = true; d.messages[0].found != nil {
				s.Counts["retries of a stored send"]++
			}
			s.attempt(d)
		})
	}
	if result != succeeded || d.noWait && s.disorder.unsynced {
		return
	}
	first := d.messages[0]
	s.require(d.stored != void, ErrAnswer, "message %v was accepted", first)
	at := s.position(reply)
	logOffset := at.logOffset
	s.require(d.retried || logOffset > s.model.lastLogOffset, ErrOrder, "message %v has log offset %d, after %d", first, logOffset, s.model.lastLogOffset)
	s.model.lastLogOffset = max(s.model.lastLogOffset, logOffset)
	s.note("  at %v", at)
	switch first.states = d.stored; {
	case d.stored == undecided:
		first.half, s.model.halves = at, append(s.model.halves, first)
	case d.delay > 0:
		if first.recallHandle = string(reply.Field("recallHandle")); first.recallHandle != "" {
			s.model.timers = append(s.model.timers, first)
		}
	default:
		for i, m := range d.messages {
			m.promised = &position{at.queue, at.offset + int64(i), at.logOffset + int64(i)}
			s.require(m.found == nil || *m.found == *m.promised, ErrTwice, "message %v is at %v, and its retry at %v", m, m.found, m.promised)
		}
	}
}
