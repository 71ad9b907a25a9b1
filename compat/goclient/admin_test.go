package goclient

import (
	"errors"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/admin"

	"github.com/apogee/apogee/compat/internal/harness"
)

func TestAddQueues(t *testing.T) {
	s := withTopic(t, 1)
	s.send(s.message("kept"))

	s.createTopic(3)

	s.sendNumbered("m", 3, 3)
	equal(t, "old queue", bodies(s.read(0, 2)), []string{"kept", "m0"})
	equal(t, "new queue", bodies(s.read(2, 1)), []string{"m2"})
	clusters, err := s.admin.FetchClusterList(s.topic)
	must(t, err)
	equal(t, "clusters", clusters, []string{"DefaultCluster"})
}

func TestRecreatedTopicStartsEmpty(t *testing.T) {
	s := withTopic(t, 1)
	s.sendNumbered("old", 3, 1)
	s.commit(3)

	// On RocketMQ a registration already on its way can bring the route back.
	harness.Await(t, harness.Patience, func() error {
		must(t, s.admin.DeleteTopic(t.Context(), admin.WithTopicDelete(s.topic), admin.WithBrokerAddrDelete(s.server.Broker)))
		return differ("listed", s.listed(s.topic), false)
	})
	s.createTopic(1)

	// More than before, so that a stale offset would be valid and skip some.
	sent := s.sendNumbered("new", 5, 1)
	equal(t, "stored", bodies(s.read(0, 5)), sent)
	s.subscribe("*").awaitExactly(harness.Patience, sent...)
}

func TestConsumerCreatesItsGroup(t *testing.T) {
	s := withTopic(t, 1)

	s.subscribe("*")

	harness.Await(t, harness.Patience, func() error {
		groups, err := s.admin.GetAllSubscriptionGroup(t.Context(), s.server.Broker, harness.Patience)
		must(t, err)
		config, ok := groups.SubscriptionGroupTable[s.group]
		if !ok {
			return errors.New("the group is not listed")
		}
		return differ("settings", []any{config.GroupName, config.ConsumeEnable, config.RetryMaxTimes}, []any{s.group, true, 16})
	})
}
