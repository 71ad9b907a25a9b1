package goclient

import (
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/compat/internal/harness"
)

func TestPullRange(t *testing.T) {
	s := withTopic(t, 1)
	s.sendNumbered("m", 10, 1)
	s.read(0, 10)

	result, err := s.newPullConsumer(s.group).PullFrom(t.Context(), s.queue(0), 3, 4)

	must(t, err)
	equal(t, "bodies", bodies(result.GetMessageExts()), []string{"m3", "m4", "m5", "m6"})
	equal(t, "next, min and max", []int64{result.NextBeginOffset, result.MinOffset, result.MaxOffset}, []int64{7, 0, 10})
}

func TestPullIsHeldUntilAMessageArrives(t *testing.T) {
	s := withTopic(t, 1)
	c := s.newPullConsumer(s.group)
	var result *primitive.PullResult
	answered := make(chan error, 1)
	go func() {
		var err error
		result, err = c.PullFrom(t.Context(), s.queue(0), 0, 32)
		answered <- err
	}()

	select {
	case err := <-answered:
		t.Fatalf("a pull of an empty queue was not held: %v, %v", result, err)
	case <-time.After(time.Second):
	}
	s.send(s.message("wake"))

	select {
	case err := <-answered:
		must(t, err)
		equal(t, "bodies", bodies(result.GetMessageExts()), []string{"wake"})
	case <-time.After(harness.Promptly):
		t.Fatal("a send did not wake the held pull")
	}
}

func TestPollFromASeek(t *testing.T) {
	s := withTopic(t, 1)
	s.sendNumbered("old", 3, 1)
	since := nextSecond()
	recent := s.sendNumbered("new", 2, 1)
	s.read(0, 5)
	c := s.newPullConsumer(s.group)

	offset, err := c.OffsetForTimestamp(s.queue(0), since.UnixMilli())
	must(t, err)
	c.SeekOffset(s.queue(0), offset)
	must(t, c.Assign(s.topic, []*primitive.MessageQueue{s.queue(0)}))

	equal(t, "polled", s.poll(c, 2), recent)
}

func TestPollResumesAtTheCommit(t *testing.T) {
	s := withTopic(t, 1)
	sent := s.sendNumbered("m", 5, 1)
	s.commit(3)

	equal(t, "polled", s.poll(s.newPullConsumer(s.group, s.queue(0)), 2), sent[3:])
}

func (s *scenario) poll(c rocketmq.PullConsumer, count int) []string {
	s.t.Helper()
	var got []string
	for len(got) < count {
		request, err := c.Poll(s.t.Context(), harness.Patience)
		must(s.t, err)
		got = append(got, bodies(request.GetMsgList())...)
		c.ACK(s.t.Context(), request, consumer.ConsumeSuccess)
	}
	return got
}

// commit sets the group's offset in queue 0, and waits for the broker to confirm it.
func (s *scenario) commit(offset int64) {
	s.t.Helper()
	c := s.newPullConsumer(s.group, s.queue(0))
	// The client commits only the queues that it has begun to poll.
	harness.Await(s.t, harness.Patience, func() error {
		must(s.t, c.UpdateOffset(s.queue(0), offset))
		must(s.t, c.PersistOffset(s.t.Context(), s.topic))
		return differ("committed offset", s.committed(), offset)
	})
	must(s.t, c.Shutdown())
}
