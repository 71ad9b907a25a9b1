//go:build unix

package chaos

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/compat/internal/harness"
)

const queuesPerGroup = 2

func createTopics(t *testing.T, c *harness.Cluster, topics []string) {
	t.Helper()
	groups, err := c.Status()
	must(t, err)
	a, err := admin.NewAdmin(admin.WithResolver(primitive.NewPassthroughResolver(c.NameServers)))
	must(t, err)
	defer func() { _ = a.Close() }()
	for _, topic := range topics {
		for _, g := range groups {
			harness.Await(t, harness.Patience, func() error {
				return a.CreateTopic(t.Context(), admin.WithTopicCreate(topic), admin.WithBrokerAddrCreate(g.Copies[0].Address),
					admin.WithReadQueueNums(queuesPerGroup), admin.WithWriteQueueNums(queuesPerGroup), admin.WithOrder(kindOf(topic) == ordered))
			})
		}
	}
}

// readTopics pulls every queue from its start, with a new client.
func readTopics(t *testing.T, c *harness.Cluster, topics []string) (stored history) {
	t.Helper()
	groups, err := c.Status()
	must(t, err)
	reader, err := rocketmq.NewPullConsumer(consumer.WithNsResolver(primitive.NewPassthroughResolver(c.NameServers)),
		consumer.WithGroupName("audit-"+rand.Text()), consumer.WithInstance(rand.Text()))
	must(t, err)
	must(t, reader.Assign(topics[0], nil))
	must(t, reader.Start())
	defer func() { _ = reader.Shutdown() }()
	for _, topic := range topics {
		for _, g := range groups {
			for id := range queuesPerGroup {
				stored = append(stored, readQueue(t, reader, &primitive.MessageQueue{Topic: topic, BrokerName: g.Name, QueueId: id})...)
			}
		}
	}
	return stored
}

func readQueue(t *testing.T, reader rocketmq.PullConsumer, q *primitive.MessageQueue) (stored history) {
	t.Helper()
	var end int64
	harness.Await(t, harness.Patience, func() (err error) {
		end, err = reader.OffsetForTimestamp(q, 1<<62) // this client can only ask by time
		return err
	})
	for int64(len(stored)) < end {
		var messages []*primitive.MessageExt
		harness.Await(t, harness.Patience, func() error {
			result, err := reader.PullFrom(t.Context(), q, int64(len(stored)), 1024)
			if err != nil {
				return err
			} else if messages = result.GetMessageExts(); len(messages) == 0 {
				return fmt.Errorf("%v has nothing at offset %d of %d", q, len(stored), end)
			}
			return nil
		})
		for _, m := range messages {
			if m.QueueOffset != int64(len(stored)) {
				t.Fatalf("%v has offset %d where %d should be", q, m.QueueOffset, len(stored))
			}
			stored = append(stored, event{verb: "stored", topic: q.Topic, body: parseBody(string(m.Body)), queue: queueName(q), offset: m.QueueOffset})
		}
	}
	return stored
}
