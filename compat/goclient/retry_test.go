package goclient

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/compat/internal/harness"
)

func reject(context.Context, *primitive.MessageExt) consumer.ConsumeResult {
	return consumer.ConsumeRetryLater
}

// deadLetter waits for the group's only dead letter.
func (s *scenario) deadLetter() *primitive.MessageExt {
	s.t.Helper()
	dead := s.about("%DLQ%" + s.group)
	dead.awaitRoute(1)
	return dead.read(0, 1)[0]
}

func TestConfiguredLevels(t *testing.T) {
	server := harness.Own(t, harness.Options{DelayLevels: "3s 3s 2s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s"})
	start := func(t *testing.T) *scenario {
		t.Parallel()
		s := newScenario(t, server)
		s.createTopic(1)
		return s
	}

	t.Run("a level past the last is the last", func(t *testing.T) {
		s := start(t)
		in, sent := s.subscribe("*"), time.Now()
		s.send(s.message("first").WithDelayTimeLevel(1))
		s.send(s.message("past the last").WithDelayTimeLevel(99))

		in.awaitExactly(harness.Patience, "first", "past the last")
		for _, a := range in.arrivals() {
			delay := map[string]time.Duration{"first": 3 * time.Second, "past the last": time.Second}[string(a.Body)]
			within(t, string(a.Body), a.at, sent.Add(delay), harness.Promptly)
		}
	})

	for _, tc := range []struct{ limit, retries int32 }{{-1, 16}, {2, 2}} {
		t.Run(fmt.Sprint(tc.retries, " retries and a dead letter"), func(t *testing.T) {
			s := start(t)
			sent := s.send(s.message("poison").WithTag("job"))

			in := s.consume(everything, reject, consumer.WithMaxReconsumeTimes(tc.limit))

			in.await(2*harness.Patience, int(tc.retries)+1)
			dead := s.deadLetter()
			equal(t, "dead letter", []string{string(dead.Body), dead.GetTags(), dead.MsgId, dead.GetProperty(primitive.PropertyRetryTopic)},
				[]string{"poison", "job", sent.MsgID, s.topic})
			tries, offsetIDs := in.arrivals(), map[string]bool{}
			for i, a := range tries {
				equal(t, "topic, id and count", []any{a.Topic, a.MsgId, a.retries}, []any{s.topic, sent.MsgID, int32(i)})
				offsetIDs[a.OffsetMsgId] = true
			}
			equal(t, "tries and offset ids", []int{len(tries), len(offsetIDs)}, []int{int(tc.retries) + 1, int(tc.retries) + 1})
			within(t, "the first retry", tries[1].at, tries[0].at.Add(2*time.Second), harness.Patience)
		})
	}
}

func TestFirstRetryIsOnTime(t *testing.T) {
	harness.ApogeeOnly(t, "can leave a new group without its retry topic's route for 30 s")
	s := withTopic(t, 1)
	s.send(s.message("m"))

	tries := s.consume(everything, reject).await(harness.Patience, 2)

	within(t, "the first retry", tries[1].at, tries[0].at.Add(10*time.Second), 5*time.Second)
}

func TestConsumerAsksForNoRetry(t *testing.T) {
	s := withTopic(t, 1)
	s.send(s.message("hopeless"))

	in := s.consume(everything, func(ctx context.Context, _ *primitive.MessageExt) consumer.ConsumeResult {
		if c, ok := primitive.GetConcurrentlyCtx(ctx); ok {
			c.DelayLevelWhenNextConsume = -1
		}
		return consumer.ConsumeRetryLater
	})

	equal(t, "dead letter", string(s.deadLetter().Body), "hopeless")
	equal(t, "tries", in.bodies(), []string{"hopeless"})
}
