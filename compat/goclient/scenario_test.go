package goclient

import (
	"crypto/rand"
	"fmt"
	"math"
	mathrand "math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/compat/internal/harness"
)

const brokerName = "broker-a"

// A scenario gives a test a topic and a group that nothing else uses, and clients that
// each have their own connections and are shut down when the test ends.
type scenario struct {
	t            *testing.T
	server       *harness.Server
	topic, group string
	admin        admin.Admin
	producer     rocketmq.Producer // sends to the queue that a message names
}

func newScenario(t *testing.T, server *harness.Server) *scenario {
	t.Helper()
	s := &scenario{t: t, server: server, topic: unique("topic"), group: unique("group")}
	s.admin = s.newAdmin()
	s.producer = s.newProducer(producer.WithQueueSelector(producer.NewManualQueueSelector()))
	return s
}

// withTopic starts a scenario on the shared server and creates its topic.
func withTopic(t *testing.T, queues int) *scenario {
	t.Helper()
	s := newScenario(t, harness.Shared(t))
	s.createTopic(queues)
	return s
}

func (s *scenario) resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{s.server.Namesrv})
}

func (s *scenario) newAdmin() admin.Admin {
	s.t.Helper()
	a, err := admin.NewAdmin(admin.WithResolver(s.resolver()))
	must(s.t, err)
	s.t.Cleanup(func() { _ = a.Close() })
	return a
}

func (s *scenario) newProducer(opts ...producer.Option) rocketmq.Producer {
	s.t.Helper()
	p, err := rocketmq.NewProducer(s.producerOptions(opts)...)
	must(s.t, err)
	must(s.t, p.Start())
	s.t.Cleanup(func() { _ = p.Shutdown() })
	return p
}

func (s *scenario) producerOptions(opts []producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNsResolver(s.resolver()),
		producer.WithGroupName(unique("producer")),
		producer.WithInstanceName(unique("client")),
		producer.WithSendMsgTimeout(20 * time.Second),
	}, opts...)
}

// about returns the scenario with another topic, and a new group to read it.
func (s *scenario) about(topic string) *scenario {
	other := *s
	other.topic, other.group = topic, unique("group")
	return &other
}

func (s *scenario) consumerOptions(group string, opts []consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNsResolver(s.resolver()),
		consumer.WithGroupName(group),
		consumer.WithInstance(unique("client")),
		// From last, a consumer of an empty queue can skip what is sent while it starts.
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, opts...)
}

// newPullConsumer returns a consumer that polls these queues, and pulls any other on request.
func (s *scenario) newPullConsumer(group string, assigned ...*primitive.MessageQueue) rocketmq.PullConsumer {
	s.t.Helper()
	c, err := rocketmq.NewPullConsumer(s.consumerOptions(group, nil)...)
	must(s.t, err)
	must(s.t, c.Assign(s.topic, assigned))
	must(s.t, c.Start())
	s.t.Cleanup(func() { _ = c.Shutdown() })
	return c
}

// createTopic creates or changes the topic, and waits for its route to agree.
func (s *scenario) createTopic(queues int) {
	s.t.Helper()
	must(s.t, s.admin.CreateTopic(s.t.Context(), admin.WithTopicCreate(s.topic), admin.WithBrokerAddrCreate(s.server.Broker),
		admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues)))
	s.awaitRoute(queues)
}

func (s *scenario) awaitRoute(queues int) {
	s.t.Helper()
	harness.Await(s.t, harness.Patience, func() error {
		// Apogee lends Go clients a route for a missing topic, so the route alone proves nothing.
		if !s.listed(s.topic) {
			return fmt.Errorf("%s is not listed", s.topic)
		}
		fresh := s.newAdmin() // an admin keeps the first route that it gets
		defer func() { _ = fresh.Close() }()
		route, err := fresh.FetchPublishMessageQueues(s.t.Context(), s.topic)
		if err != nil {
			return err
		}
		return differ("queues in the route", len(route), queues)
	})
}

func (s *scenario) listed(topic string) bool {
	s.t.Helper()
	list, err := s.admin.FetchAllTopicList(s.t.Context())
	must(s.t, err)
	return slices.Contains(list.TopicList, topic)
}

func (s *scenario) queue(id int) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: s.topic, BrokerName: brokerName, QueueId: id}
}

// message is addressed to queue 0.
func (s *scenario) message(body string) *primitive.Message {
	m := primitive.NewMessage(s.topic, []byte(body))
	m.Queue = s.queue(0)
	return m
}

// send sends one message, or several as a batch.
func (s *scenario) send(messages ...*primitive.Message) *primitive.SendResult {
	s.t.Helper()
	result, err := s.producer.SendSync(s.t.Context(), messages...)
	must(s.t, err)
	equal(s.t, "status", result.Status, primitive.SendOK)
	return result
}

// sendNumbered sends prefix0, prefix1, ... in turn to the first few queues, and returns those bodies.
func (s *scenario) sendNumbered(prefix string, count, queues int) []string {
	s.t.Helper()
	sent := numbered(prefix, count)
	for i, body := range sent {
		m := s.message(body)
		m.Queue = s.queue(i % queues)
		s.send(m)
	}
	return sent
}

// read waits until a queue holds exactly count messages, and returns them.
func (s *scenario) read(queueID, count int) []*primitive.MessageExt {
	s.t.Helper()
	reader := s.newPullConsumer(unique("reader"))
	defer func() { _ = reader.Shutdown() }()
	harness.Await(s.t, harness.Patience, func() error {
		return differ("messages in the queue", s.end(reader, queueID), count)
	})
	return s.readUpTo(reader, queueID, count)
}

// end is the offset after a queue's last message. This client can only ask by time.
func (s *scenario) end(reader rocketmq.PullConsumer, queueID int) int {
	s.t.Helper()
	offset, err := reader.OffsetForTimestamp(s.queue(queueID), math.MaxInt64)
	must(s.t, err)
	return int(offset)
}

// readUpTo reads a queue from its start, and requires offsets without gaps.
func (s *scenario) readUpTo(reader rocketmq.PullConsumer, queueID, end int) []*primitive.MessageExt {
	s.t.Helper()
	var messages []*primitive.MessageExt
	for len(messages) < end {
		result, err := reader.PullFrom(s.t.Context(), s.queue(queueID), int64(len(messages)), 32)
		must(s.t, err)
		if len(result.GetMessageExts()) == 0 {
			s.t.Fatalf("nothing at offset %d of %d: status %v", len(messages), end, result.Status)
		}
		for _, m := range result.GetMessageExts() {
			equal(s.t, "queue offset", m.QueueOffset, int64(len(messages)))
			messages = append(messages, m)
		}
	}
	return messages
}

func unique(prefix string) string { return prefix + "-" + rand.Text()[:12] }

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return names
}

func bodies(messages []*primitive.MessageExt) []string {
	var texts []string
	for _, m := range messages {
		texts = append(texts, string(m.Body))
	}
	return texts
}

func sorted(texts []string) []string { return slices.Sorted(slices.Values(texts)) }

// noise is text that does not compress, the same for the same seed.
func noise(seed, length int) string {
	var key [32]byte
	copy(key[:], fmt.Sprint(seed))
	bytes := make([]byte, length)
	_, _ = mathrand.NewChaCha8(key).Read(bytes)
	return string(bytes)
}

// nextSecond waits for the clock to reach its next whole second, and returns that.
func nextSecond() time.Time {
	next := time.Now().Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(next) + time.Millisecond)
	return next
}

func differ[T any](what string, got, want T) error {
	if reflect.DeepEqual(got, want) {
		return nil
	}
	return fmt.Errorf("%s: got %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(want))
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	must(t, differ(what, got, want))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
