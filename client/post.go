package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

const avoidTime = 10 * time.Second

// isPassing reports whether the same request may fare better in a moment.
func isPassing(err error) bool {
	return errors.Is(err, ErrUnavailable) || codeOf(err) == wire.SystemError
}

// post sends some of a batch's messages in one request, with its retries. A retry is the same to
// the byte, so that Apogee can tell that it is one.
func (p *Producer) post(b *batch, from, to int, deadline time.Time, failure error) (Receipt, error) {
	s, topic := p.session, b.lane.topic
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	if !isPassing(failure) {
		failure = unavailable("the message was not sent within %s", p.options.Timeout)
	}
	c, failedOn := &call{request: p.requestFor(b, from, to), topic: topic}, ""
	for attempts := 0; ctx.Err() == nil; {
		q, hasOthers := p.choose(b.lane, failedOn)
		if q.Broker == "" {
			failure = errNoQueue(topic)
			_, _ = s.refresh(ctx, topic)
			continue
		}
		c.broker, c.fields[1], c.fields[3] = q.Broker, number(q.ID), q.Broker
		limit := time.Until(deadline)
		if hasOthers && attempts+1 < p.options.Attempts { // one that keeps silent must leave time for the next
			limit /= 2
		}
		attempt, cancel := context.WithTimeout(ctx, limit)
		answer, asked, err := s.try(attempt, c)
		cancel()
		if err == nil || errors.Is(err, ErrNotSafe) {
			return receiptIn(answer, q, b.ids[from*idBytes:to*idBytes]), err
		}
		if asked != "" {
			attempts++
		}
		elsewhere := hasOthers && (errors.Is(err, ErrDenied) || errors.Is(err, ErrNoTopic))
		if !isPassing(err) && !elsewhere {
			return Receipt{}, err
		}
		untried := p.avoid(b.lane, q.Broker)
		if failure, failedOn = err, q.Broker; attempts >= p.options.Attempts || untried {
			s.refreshSoon(topic, b.lane.route)
			if attempts >= p.options.Attempts {
				break
			}
			continue
		}
		// There is nowhere else, so the last attempt is kept for when a failover may be over.
		until := time.Now()
		if asked != "" && attempts > 1 && !elsewhere {
			until = until.Add(time.Until(deadline) / time.Duration(p.options.Attempts-attempts+1))
		}
		for again := true; again && ctx.Err() == nil; again = time.Now().Before(until) && s.addressFor(c) == asked {
			_, _ = s.refresh(ctx, topic)
		}
	}
	return Receipt{}, failure
}

// requestFor leaves the values of its first two fields to be filled: the queue's id and broker.
func (p *Producer) requestFor(b *batch, from, to int) request {
	var start int32
	if from > 0 {
		start = b.entries[from-1].end
	}
	r := request{code: wire.SendBatchMessage, body: b.items.B[start:b.entries[to-1].end], oneWay: b.kind == oneWay, fields: []string{
		"e", "", "n", "", "a", p.options.Group, "b", b.lane.topic, "c", message.TemplateTopic, "d", number(message.DefaultQueues),
		"f", number(b.sysFlag), "g", number(b.born.UnixMilli()), "h", "0", "j", "0", "m", "true",
	}}
	if to-from == 1 {
		var m message.Message
		_, _ = wire.DecodeBatchItem(r.body, &m) // it has just been encoded
		r.code, r.body, r.fields = wire.SendMessageV2, m.Body, append(r.fields[:len(r.fields)-2], "i", string(m.Properties))
	}
	if b.kind == reply {
		r.code = wire.SendReplyV2
	}
	return r
}

// receiptIn takes nil for a one-way send.
func receiptIn(answer *wire.Command, q Queue, ids []byte) Receipt {
	r := Receipt{ID: string(ids), Queue: q}
	if answer != nil {
		params := answer.Params()
		r.Queue.ID, r.Offset = params.IntOr("queueId", q.ID), params.Int64Or("queueOffset", 0)
		r.OffsetID, r.RecallHandle = string(answer.Field("msgId")), string(answer.Field("recallHandle"))
	}
	return r
}

// choose returns the next queue in turn, if it can on a group that has not failed lately, and
// whether another group could take the message.
func (p *Producer) choose(l *lane, failedOn string) (q Queue, hasOthers bool) {
	if l.queue.Topic != "" {
		return l.queue, false
	}
	queues := l.route.current.Load().writable
	if len(queues) == 0 {
		return q, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var fallback Queue
	for range queues {
		l.turn = (l.turn + 1) % len(queues)
		if next := queues[l.turn]; !p.avoids(next.Broker) {
			q = next
			break
		} else if fallback.Broker == "" && next.Broker != failedOn {
			fallback = next
		}
	}
	if q.Broker == "" {
		l.turn = (l.turn + 1) % len(queues)
	}
	return cmp.Or(q, fallback, queues[l.turn]), queues[0].Broker != queues[len(queues)-1].Broker
}

func (p *Producer) avoids(broker string) bool {
	until, failed := p.avoided[broker]
	if failed && time.Now().After(until) {
		delete(p.avoided, broker)
		return false
	}
	return failed
}

// avoid notes a failure, and reports whether the lane has a group that has had none.
func (p *Producer) avoid(l *lane, broker string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.avoided[broker] = time.Now().Add(avoidTime)
	return l.queue.Topic == "" && slices.ContainsFunc(l.route.current.Load().writable, func(q Queue) bool { return !p.avoids(q.Broker) })
}
