package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/compat/internal/harness"
)

func (s *stream) message(n int) client.Message {
	return client.Message{Topic: s.topic, Body: bodyOf(n, 0), Keys: []string{fmt.Sprint(s.topic, n)}, Tag: fmt.Sprint("tag", n%10), Properties: map[string]string{"n": fmt.Sprint(n % 100)}}
}

func (s *soak) send(st *stream, n int, m client.Message) client.Receipt {
	receipt, err := s.producer.Send(s.Context(), m)
	if s.ok(err) {
		st.settle(n, accepted)
	}
	return receipt
}

// consume has a group with changing members handle a subscription.
func (s *soak) consume(o client.ConsumerOptions, subscription client.Subscription, handler client.Handler) {
	s.churn(func() func() { return s.join(o, subscription, handler) })
}

func (s *soak) join(o client.ConsumerOptions, subscription client.Subscription, handler client.Handler) (leave func()) {
	o.Subscriptions, o.Start = []client.Subscription{subscription}, client.First()
	consumer, err := client.NewConsumer(s.Context(), s.config, o, handler)
	if !s.ok(err) {
		return func() {}
	}
	return func() { s.ok(consumer.Close()) }
}

func (r *reading) handle(_ context.Context, d *client.Delivery) error {
	r.deliver(d.Body)
	return nil
}

func (s *soak) consumeAll(st *stream) {
	r := st.read("all", everything)
	s.consume(client.ConsumerOptions{Group: r.group, Ordered: st.ordered}, client.Subscription{Topic: st.topic}, r.handle)
}

// plain is the load whose latency is watched.
func (s *soak) plain() {
	st := s.newStream("plain", false)
	s.consumeAll(st)
	everyone := st.read("broadcast", everything)
	s.Cleanup(s.join(client.ConsumerOptions{Group: everyone.group, Broadcast: true}, client.Subscription{Topic: st.topic}, everyone.handle))
	s.repeat(200, func() {
		n, began := st.next(), time.Now()
		s.send(st, n, st.message(n))
		s.latencies.add(time.Since(began))
	})
}

func (s *soak) batches() {
	st := s.newStream("batches", false)
	s.consumeAll(st)
	byTag, bySQL := st.read("tag", func(n int) bool { return n%10 == 3 }), st.read("sql", func(n int) bool { return n%100 < 5 })
	s.consume(client.ConsumerOptions{Group: byTag.group}, client.Subscription{Topic: st.topic, Tags: "tag3"}, byTag.handle)
	s.consume(client.ConsumerOptions{Group: bySQL.group}, client.Subscription{Topic: st.topic, SQL: "n < 5"}, bySQL.handle)
	s.repeat(50, func() {
		batch := make([]client.Message, 50)
		for i := range batch {
			batch[i] = st.message(st.next())
		}
		if _, err := s.producer.SendBatch(s.Context(), batch); s.ok(err) {
			for _, m := range batch {
				n, _ := numberOf(m.Body)
				st.settle(n, accepted)
			}
		}
	})
}

func (s *soak) ordered() {
	st := s.newStream("ordered", true)
	s.consumeAll(st)
	s.repeat(100, func() {
		n := st.next()
		m := st.message(n)
		m.OrderKey = keyOf(n)
		s.send(st, n, m)
	})
}

func (s *soak) timers() {
	st := s.newStream("timers", false)
	s.consumeAll(st)
	s.repeat(100, func() {
		n := st.next()
		m := st.message(n)
		due := time.Now().Add(time.Second + time.Duration(n%100)*min(time.Second, *duration/200))
		if n%7 == 0 {
			m.DelayLevel = 1
		} else {
			m.DeliverAt, m.Body = due, bodyOf(n, due.UnixMilli())
		}
		if handle := s.send(st, n, m).RecallHandle; n%7 == 1 {
			if err := s.producer.Recall(s.Context(), handle); !errors.Is(err, client.ErrTooLate) && s.ok(err) {
				st.settle(n, withdrawn)
			}
		}
	})
}

func outcomeOf(n int) (client.Outcome, fate) {
	if n%3 == 0 {
		return client.Rollback, withdrawn
	}
	return client.Commit, accepted
}

func checkBack(_ context.Context, d *client.Delivery) (client.Outcome, error) {
	n, _ := numberOf(d.Body)
	outcome, _ := outcomeOf(n)
	return outcome, nil
}

func (s *soak) transactions() {
	st := s.newStream("transactions", false)
	s.consumeAll(st)
	s.repeat(100, func() {
		n := st.next()
		outcome, fate := outcomeOf(n)
		if n%10 == 0 {
			outcome = client.Unknown // left to the check
		}
		if _, err := s.producer.Transact(s.Context(), st.message(n), func(context.Context, string) (client.Outcome, error) { return outcome, nil }); s.ok(err) {
			st.settle(n, fate)
		}
	})
}

// failures fails every message once, and one in ten until it is a dead letter.
func (s *soak) failures() {
	st := s.newStream("failures", false)
	hopeless := func(n int) bool { return n%10 == 0 }
	retried, dead := st.read("retried", func(n int) bool { return !hopeless(n) }), st.read("dead", hopeless)
	s.consume(client.ConsumerOptions{Group: retried.group, MaxAttempts: 3}, client.Subscription{Topic: st.topic}, func(ctx context.Context, d *client.Delivery) error {
		if n, _ := numberOf(d.Body); hopeless(n) || d.Attempt == 1 {
			return errors.New("not this time")
		}
		return retried.handle(ctx, d)
	})
	s.consume(client.ConsumerOptions{Group: dead.group}, client.Subscription{Topic: "%DLQ%" + retried.group}, dead.handle)
	s.repeat(50, func() {
		n := st.next()
		s.send(st, n, st.message(n))
	})
}

func (s *soak) requestReply() {
	st := s.newStream("requests", false)
	r := st.read("all", everything)
	s.consume(client.ConsumerOptions{Group: r.group}, client.Subscription{Topic: st.topic}, func(ctx context.Context, d *client.Delivery) error {
		r.deliver(d.Body)
		_ = s.producer.Reply(ctx, d, d.Body[:20]) // fails if this is a repeat
		return nil
	})
	s.repeat(20, func() {
		ctx, cancel := context.WithTimeout(s.Context(), harness.Patience)
		defer cancel()
		n := st.next()
		if reply, err := s.producer.Request(ctx, st.message(n)); s.ok(err) && !bytes.Equal(reply.Body, bodyOf(n, 0)[:20]) {
			s.Errorf("request %d got the reply %q", n, reply.Body)
		}
		st.settle(n, accepted)
		s.requests.Add(1)
	})
}
