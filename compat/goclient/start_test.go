package goclient

import (
	"errors"
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/compat/internal/harness"
)

func TestStartingPoint(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		model        consumer.MessageModel
		from         consumer.ConsumeFromWhere
		want         []string
		rocketMQDoes string
	}{
		"clustering from first": {consumer.Clustering, consumer.ConsumeFromFirstOffset, []string{"old", "new"}, ""},
		// Programs that send and then start their consumer rely on this.
		"clustering from last on a young topic": {consumer.Clustering, consumer.ConsumeFromLastOffset, []string{"old", "new"}, ""},
		"clustering from a time": {
			consumer.Clustering, consumer.ConsumeFromTimestamp, []string{"new"},
			"ignores the time and reads a young topic from its start",
		},
		"broadcasting from first":  {consumer.BroadCasting, consumer.ConsumeFromFirstOffset, []string{"old", "new"}, ""},
		"broadcasting from a time": {consumer.BroadCasting, consumer.ConsumeFromTimestamp, []string{"new"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			if tc.rocketMQDoes != "" {
				harness.ApogeeOnly(t, tc.rocketMQDoes)
			}
			s := withTopic(t, 1)
			s.send(s.message("old"))
			since := nextSecond()
			s.send(s.message("new"))
			s.read(0, 2)

			in := s.subscribe("*", consumer.WithConsumerModel(tc.model), consumer.WithConsumeFromWhere(tc.from),
				consumer.WithConsumeTimestamp(since.UTC().Format("20060102150405")))

			in.awaitExactly(harness.Patience, tc.want...)
		})
	}
}

func TestBroadcastingFromLast(t *testing.T) {
	s := withTopic(t, 1)
	s.sendNumbered("old", 5, 1)
	s.read(0, 5)

	s.assertSkipsBacklog(s.subscribe("*", broadcasting, fromLast))
}

func TestClusteringFromLastOnALargeTopic(t *testing.T) {
	harness.ApogeeOnly(t, "decides by whether the first message is still in the page cache")
	s := withTopic(t, 1)
	batch := slices.Repeat([]*primitive.Message{s.message("old")}, 5000)
	for range 1_000_000/len(batch) + 1 {
		s.send(batch...)
	}

	s.assertSkipsBacklog(s.subscribe("*", fromLast))
}

// assertSkipsBacklog keeps sending, since it cannot tell when the consumer has found the queue's end.
func (s *scenario) assertSkipsBacklog(in *inbox) {
	s.t.Helper()
	harness.Await(s.t, harness.Patience, func() error {
		s.send(s.message("new"))
		if len(in.bodies()) == 0 {
			return errors.New("nothing received")
		}
		return nil
	})
	if first := in.bodies()[0]; first != "new" {
		s.t.Errorf("received %q, which was sent before the consumer started", first)
	}
}
