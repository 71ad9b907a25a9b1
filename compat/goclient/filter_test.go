package goclient

import (
	"fmt"
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"

	"github.com/apogee/apogee/compat/internal/harness"
)

func TestSQL92Filter(t *testing.T) {
	s := withTopic(t, 1)
	for _, sale := range [][3]string{
		{"eu", "19.99", "match"}, {"us", "19.99", "region"}, {"eu", "9.5", "cheap"}, {"eu", "many", "not a number"},
		{"", "19.99", "no region"}, {"uk", "19.99", "refund"}, {"uk", "11", "last match"},
	} {
		m := s.message(sale[2]).WithTag(sale[2])
		m.WithProperty("region", sale[0])
		m.WithProperty("price", sale[1])
		s.send(m)
	}

	in := s.consume(consumer.MessageSelector{
		Type: consumer.SQL92, Expression: "region IN ('eu', 'uk') AND price > 10.0 AND TAGS <> 'refund'",
	}, accept)

	in.awaitExactly(harness.Patience, "match", "last match")
}

func TestAPollingConsumerFiltersBySQL92(t *testing.T) {
	harness.ApogeeOnly(t, "believes the client that the expression is a tag, and so skips every message")
	s := withTopic(t, 1)
	for _, price := range []string{"5", "50"} {
		m := s.message(price)
		m.WithProperty("price", price)
		s.send(m)
	}
	c, err := rocketmq.NewPullConsumer(s.consumerOptions(s.group, nil)...)
	must(t, err)
	must(t, c.Subscribe(s.topic, consumer.MessageSelector{Type: consumer.SQL92, Expression: "price > 10"}))
	must(t, c.Start())
	t.Cleanup(func() { _ = c.Shutdown() })

	equal(t, "polled", s.poll(c, 1), []string{"50"})
}

func TestMembersWithDifferentTags(t *testing.T) {
	harness.ApogeeOnly(t, "filters every queue by one member's tags, and so loses the other's messages")
	s := withTopic(t, 4)
	members := map[string]*inbox{"old": s.subscribe("old"), "new": s.subscribe("new")}

	const count = 40
	for i := range count {
		for _, tag := range []string{"old", "new", "unwanted"} {
			m := s.message(fmt.Sprint(tag, i)).WithTag(tag)
			m.Queue = s.queue(i % 4)
			s.send(m)
		}
	}

	// The queues are still changing hands, so a message may come twice.
	for tag, in := range members {
		harness.Await(t, harness.Patience, func() error {
			return differ(tag, slices.Compact(sorted(in.bodies())), sorted(numbered(tag, count)))
		})
	}
	s.about(s.topic).subscribe("new").awaitExactly(harness.Patience, numbered("new", count)...)
}
