package server_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/wire"
)

func TestAStalledMessageGroupHoldsUpOnlyItself(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, classic *client) {
		classic.createTyped("orders", 1, "FIFO")
		want(t, "whether a new group of a FIFO topic is FIFO", s.subscribe(pb.ClientType_SIMPLE_CONSUMER, "*").settings.GetSubscription().GetFifo(), true)
		s.send("a1", inGroup("a"))
		stalled := s.expect("a1")
		for i := 1; i <= 3; i++ {
			s.send(fmt.Sprint("a", i+1), inGroup("a"))
			s.send(fmt.Sprint("b", i), inGroup("b"))
		}
		s.ack(s.expectInOrder("b1 b2 b3")...)
		m.restart()
		s.expect("")
		s.change(stalled[0], 0)
		s.ack(s.expectInOrder("a1#2")...) // alone, so that the rest keep their attempts
		got := s.expectInOrder("a2 a3 a4")
		s.ack(got[1])
		s.change(got[0], 0)
		s.expect("") // somebody may be at work on a4
		time.Sleep(invisible)
		s.ack(s.expectInOrder("a2#2")...)
		s.expectInOrder("a4#2")
	})
}

func TestAFIFOPushConsumerGetsOneMessageGroupAtATime(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, classic *client) {
		classic.createTopic("orders", 1)
		classic.configureGroup(map[string]any{"consumeMessageOrderly": true, "retryMaxTimes": 0})
		s.send("a1 a2", inGroup("a"))
		s.send("b1 b2", inGroup("b"))
		s.send("a3", inGroup("a"))
		first := s.expectInOrder("a1 a2", pushed)
		s.expectInOrder("b1 b2", pushed)
		s.ack(first[1])
		time.AfterFunc(time.Second, func() { s.change(first[0], time.Second) })
		want(t, "the wait for a1 to be given up", took(func() { s.expect("a3", pushed, waiting(10*time.Second)) }), 2*time.Second)
		wantBodies(t, classic.readAll("%DLQ%readers", 0), "a1")
	})
}

func TestMessageGroupsKeepTheirOrderWithNothingSetUp(t *testing.T) {
	withSDK(t, func(_ *testing.T, _ *machine, s *sdk, _ *client) {
		s.send("a1 a2", inGroup("a"))
		s.send("x y")
		got := s.expect("a1 x y") // its consumers work on a batch all at once
		s.expect("")
		s.ack(got[0])
		s.expect("a2")
	})
}

// A sequence checks that the messages "key/n" of each key are first finished in order.
type sequence struct {
	t          *testing.T
	sent, done map[string]int
}

func newSequence(t *testing.T) *sequence { return &sequence{t, map[string]int{}, map[string]int{}} }

func (q *sequence) send(s *sdk, key string) {
	q.t.Helper()
	q.sent[key]++
	s.send(fmt.Sprintf("%s/%d", key, q.sent[key]), inGroup(key))
}

// work finishes a batch's messages, but gives up on a key now and then.
func (q *sequence) work(s *sdk, random *rand.Rand, wishes ...wish) {
	q.t.Helper()
	failed := map[string]bool{}
	for _, m := range s.receive(wishes...) {
		key, _, _ := strings.Cut(string(m.GetBody()), "/")
		if failed[key] = failed[key] || random.IntN(8) == 0; failed[key] {
			s.change(m, time.Duration(random.IntN(1500))*time.Millisecond)
			continue
		}
		q.done[key]++
		want(q.t, "the next message", string(m.GetBody()), fmt.Sprintf("%s/%d", key, q.done[key]))
		s.ack(m)
	}
}

func (q *sequence) finish(s *sdk, random *rand.Rand) {
	q.t.Helper()
	for deadline := time.Now().Add(20 * time.Minute); fmt.Sprint(q.sent) != fmt.Sprint(q.done); q.work(s, random, waiting(5*time.Second)) {
		if time.Now().After(deadline) {
			q.t.Fatalf("sent %v, and finished %v", q.sent, q.done)
		}
	}
	s.expect("", waiting(5*time.Second))
}

func TestOrderSurvivesFailuresRestartsAndAddedQueues(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			withSDK(t, func(t *testing.T, m *machine, s *sdk, classic *client) {
				random, q, queues := rand.New(rand.NewPCG(seed, 0)), newSequence(t), 2
				classic.createTopic("orders", queues)
				classic.configureGroup(map[string]any{"consumeMessageOrderly": seed%2 == 0, "retryMaxTimes": 1000})
				s.subscribe(pb.ClientType_SIMPLE_CONSUMER, "*")
				for step := range 400 {
					time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
					if q.send(s, fmt.Sprint("key", random.IntN(12))); step%5 == 0 {
						q.work(s, random, atMost(int32(1+random.IntN(5))))
					}
					if step == 20 || step == 130 {
						queues *= 2
						m.dial().Call(wire.UpdateTopic, topicFields("orders", queues), nil).OK()
					} else if step%190 == 96 {
						m.restart()
					}
				}
				q.finish(s, random)
				want(t, "whether the last queue is in use", m.dial().end("orders", 7) > 0, true)
			})
		})
	}
}
