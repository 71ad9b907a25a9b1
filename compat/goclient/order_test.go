package goclient

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/compat/internal/harness"
)

const orderKeys = 8

var byHashKey = producer.WithQueueSelector(producer.NewHashQueueSelector())

// orderly adds what an orderly consumer needs. This client starts on a queue only once it has renewed the lock.
func orderly(opts ...consumer.Option) []consumer.Option {
	return append(opts, consumer.WithConsumerOrder(true), consumer.WithRebalanceLockInterval(time.Second))
}

// sendSteps sends step0, step1, ... from first to before end, for each key.
func (s *scenario) sendSteps(first, end int, send func(*primitive.Message) error) {
	s.t.Helper()
	for _, step := range numbered("step", end)[first:] {
		for _, key := range numbered("key", orderKeys) {
			must(s.t, send(primitive.NewMessage(s.topic, []byte(step)).WithShardingKey(key)))
		}
	}
}

func syncSend(p rocketmq.Producer) func(*primitive.Message) error {
	return func(m *primitive.Message) error {
		_, err := p.SendSync(context.Background(), m)
		return err
	}
}

// awaitSteps requires that each key's steps came once and in order.
func (in *inbox) awaitSteps(limit time.Duration, first, end int) {
	in.t.Helper()
	steps := map[string][]string{}
	for _, a := range in.await(limit, (end-first)*orderKeys) {
		steps[a.GetShardingKey()] = append(steps[a.GetShardingKey()], string(a.Body))
	}
	for _, key := range numbered("key", orderKeys) {
		equal(in.t, key, steps[key], numbered("step", end)[first:])
	}
}

func TestOrderByHashKey(t *testing.T) {
	s := withTopic(t, 4)
	p := s.newProducer(byHashKey)

	s.sendSteps(0, 10, syncSend(p))
	s.sendSteps(10, 20, func(m *primitive.Message) error {
		done := make(chan error, 2) // the client can call back twice on a failure
		if err := p.SendAsync(t.Context(), func(_ context.Context, _ *primitive.SendResult, err error) { done <- err }, m); err != nil {
			return err
		}
		return <-done
	})

	in := s.subscribe("*", orderly()...)
	in.awaitSteps(harness.Patience, 0, 20)
	used := map[int]bool{}
	for _, a := range in.arrivals() {
		used[a.Queue.QueueId] = true
	}
	equal(t, "queues used", len(used), 4)
}

func TestOrderOfOneWaySends(t *testing.T) {
	harness.ApogeeOnly(t, "stores one connection's unanswered sends from several threads")
	s := withTopic(t, 4)
	p := s.newProducer(byHashKey)

	s.sendSteps(0, 100, func(m *primitive.Message) error { return p.SendOneWay(t.Context(), m) })

	s.subscribe("*", orderly()...).awaitSteps(harness.Patience, 0, 100)
}

func TestOrderlyHandOver(t *testing.T) {
	s := withTopic(t, 1)
	send := syncSend(s.newProducer(byHashKey))
	// Both members claim every queue, so only the broker's lock keeps them apart.
	greedy := orderly(consumer.WithStrategy(func(_, _ string, all []*primitive.MessageQueue, _ []string) []*primitive.MessageQueue {
		return all
	}))
	owner := s.subscribe("*", greedy...)
	s.sendSteps(0, 5, send)
	owner.awaitSteps(harness.Patience, 0, 5)

	heir := s.subscribe("*", greedy...)
	s.sendSteps(5, 10, send)
	owner.awaitSteps(harness.Patience, 0, 10)
	s.awaitCommitted(10 * orderKeys)
	equal(t, "received without the lock", heir.bodies(), nil)

	must(t, owner.Shutdown())
	s.sendSteps(10, 15, send)
	heir.awaitSteps(harness.Promptly, 10, 15)
}

func TestOrderWhileQueuesAreAdded(t *testing.T) {
	harness.ApogeeOnly(t, "lets a key overtake its backlog in the old queue")
	s := withTopic(t, 2)
	stale := syncSend(s.newProducer(byHashKey))
	s.sendSteps(0, 1, stale)
	first := s.subscribe("*", orderly()...)
	first.awaitSteps(harness.Patience, 0, 1)
	harness.Await(t, harness.Patience, func() error { return differ("lag", first.GetOffsetDiffMap()[s.topic], 0) })
	must(t, first.Shutdown())
	s.sendSteps(1, 20, stale)

	s.createTopic(4)

	producers := []func(*primitive.Message) error{syncSend(s.newProducer(byHashKey)), stale}
	for step := 20; step < 40; step++ {
		s.sendSteps(step, step+1, producers[step%2])
	}
	s.subscribe("*", orderly()...).awaitSteps(harness.Patience, 1, 40)
}

func TestOrderlyExhaustion(t *testing.T) {
	s := withTopic(t, 1)
	s.sendNumbered("m", 3, 1)

	in := s.consume(everything, func(ctx context.Context, m *primitive.MessageExt) consumer.ConsumeResult {
		if string(m.Body) != "m1" {
			return consumer.ConsumeSuccess
		}
		if c, ok := primitive.GetOrderlyCtx(ctx); ok {
			c.SuspendCurrentQueueTimeMillis = 10
		}
		return consumer.SuspendCurrentQueueAMoment
	}, orderly(consumer.WithMaxReconsumeTimes(1))...)

	// This client tries once more than its limit says.
	in.await(harness.Patience, 5)
	equal(t, "tries", fmt.Sprint(in.bodies()), "[m0 m1 m1 m1 m2]")
	equal(t, "dead letter", string(s.deadLetter().Body), "m1")
}
