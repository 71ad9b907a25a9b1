package goclient

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/compat/internal/harness"
)

// An inbox is a push consumer and what it has received.
type inbox struct {
	rocketmq.PushConsumer
	t *testing.T

	judge judge

	mu       sync.Mutex
	received []arrival
}

// A judge says whether consuming a message worked.
type judge func(context.Context, *primitive.MessageExt) consumer.ConsumeResult

func accept(context.Context, *primitive.MessageExt) consumer.ConsumeResult {
	return consumer.ConsumeSuccess
}

// An arrival is one delivery. It copies the count, which an orderly consumer raises in place.
type arrival struct {
	*primitive.MessageExt
	at      time.Time
	retries int32
}

// subscribe starts a push consumer in the scenario's group.
func (s *scenario) subscribe(tags string, opts ...consumer.Option) *inbox {
	s.t.Helper()
	return s.consume(consumer.MessageSelector{Type: consumer.TAG, Expression: tags}, accept, opts...)
}

var everything = consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}

func (s *scenario) consume(selector consumer.MessageSelector, j judge, opts ...consumer.Option) *inbox {
	s.t.Helper()
	// One goroutine keeps a queue in order, so a message's arrival proves that no earlier one is on its way.
	c, err := rocketmq.NewPushConsumer(s.consumerOptions(s.group, append(opts, consumer.WithConsumeGoroutineNums(1)))...)
	must(s.t, err)
	in := &inbox{PushConsumer: c, t: s.t, judge: j}
	must(s.t, c.Subscribe(s.topic, selector, in.receive))
	must(s.t, c.Start())
	s.t.Cleanup(func() { _ = c.Shutdown() })
	return in
}

func (in *inbox) receive(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, m := range messages {
		in.received = append(in.received, arrival{m, time.Now(), m.ReconsumeTimes})
	}
	return in.judge(ctx, messages[0]), nil
}

func (in *inbox) arrivals() []arrival {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.received)
}

// await waits for at least this many deliveries, and returns all so far.
func (in *inbox) await(limit time.Duration, count int) []arrival {
	in.t.Helper()
	harness.Await(in.t, limit, func() error { return differ("deliveries", min(len(in.arrivals()), count), count) })
	return in.arrivals()
}

func (in *inbox) bodies() (texts []string) {
	for _, a := range in.arrivals() {
		texts = append(texts, string(a.Body))
	}
	return texts
}

// awaitExactly waits for these bodies, in any order, and requires that nothing else came and nothing twice.
func (in *inbox) awaitExactly(limit time.Duration, want ...string) {
	in.t.Helper()
	harness.Await(in.t, limit, func() error {
		got := in.bodies()
		for _, body := range want {
			if !slices.Contains(got, body) {
				return fmt.Errorf("%q is not among the %d received: %.500s", body, len(got), fmt.Sprint(got))
			}
		}
		return nil
	})
	equal(in.t, "received", sorted(in.bodies()), sorted(want))
}

// awaitCommitted waits until the broker has this as the group's offset in queue 0.
func (s *scenario) awaitCommitted(offset int64) {
	s.t.Helper()
	harness.Await(s.t, harness.Patience, func() error {
		return differ("committed offset", s.committed(), offset)
	})
}

// committed asks through a new consumer, because each remembers the first answer that it gets.
func (s *scenario) committed() int64 {
	s.t.Helper()
	c := s.newPullConsumer(s.group)
	defer func() { _ = c.Shutdown() }()
	offset, err := c.CurrentOffset(s.queue(0))
	must(s.t, err)
	return offset
}
