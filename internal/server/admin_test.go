package server_test

import (
	"fmt"
	"testing"

	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/wire"
)

func TestARecreatedTopicIsANewTopic(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.send("orders", 0, "old", "KEYS", "k").OK()
	c.commit("readers", "orders", 0, 1)
	c.Call(wire.DeleteTopicInBroker, fields{"topic": "orders"}, nil).OK()
	b.route("orders").Want(wire.TopicNotExist)
	want(t, "the first offset", c.send("orders", 0, "new", "KEYS", "k").OK().Int("queueOffset"), 0)

	b.cutPower()
	c = b.dial()
	wantBodies(t, c.readAll("orders", 0), "new")
	want(t, "the group's offset", c.offset("readers", "orders", 0), 0)
	byKey := fields{"topic": "orders", "key": "k", "maxNum": 9, "beginTimestamp": 0, "endTimestamp": b.now()}
	wantBodies(t, recordsOf(t, c.Call(wire.QueryMessage, byKey, nil).OK()), "new")
}

func TestTopicSettings(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.Call(wire.UpdateTopic, with(topicFields("orders", 2), fields{"attributes": "+message.type=FIFO,+reserve.time=9"}), nil).OK()
	c.Call(wire.UpdateTopic, with(topicFields("orders", 3), fields{"attributes": "-reserve.time", "order": true}), nil).OK()
	for phrase, changes := range map[string]fields{
		"1 to 8192":      {"readQueueNums": 9000},
		"permission":     {"perm": 16},
		"no attribute":   {"attributes": "+mesage.type=FIFO"},
		"lacks a name":   {"attributes": "+message.type"},
		"only ASCII":     {"topic": "订单"},
		"perm is missin": {"perm": ""},
	} {
		c.Call(wire.UpdateTopic, with(topicFields("orders", 5), changes), nil).Want(wire.InvalidParameter, phrase)
	}
	c.Call(wire.UpdateTopic, with(topicFields("orders", 5), fields{"attributes": "+cleanup.policy=COMPACTION"}), nil).Want(wire.NotSupported)
	c.Call(wire.DeleteTopicInBroker, fields{"topic": "TBW102"}, nil).Want(wire.NoPermission, "system topic")

	b.cutPower()
	var got wire.TopicConfig
	b.dial().Call(wire.GetTopicConfig, fields{"topic": "orders"}, nil).OK().JSON(&got)
	want(t, "the settings", fmt.Sprint(got), "{orders 3 3 6 SINGLE_TAG 0 true map[message.type:FIFO]}")
}

func TestGroupSettingsAndDeletion(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.fill("orders", 0, 5)
	c.Call(wire.UpdateGroupList, nil, `{"groupConfigList":[{"groupName":"kept","retryMaxTimes":3},{"groupName":"wiped"}]}`).OK()
	b.cutPower()
	c = b.dial()
	var got group.Config
	c.Call(wire.GetGroupConfig, fields{"group": "kept"}, nil).OK().JSON(&got)
	want(t, "the settings", fmt.Sprint(got.RetryMaxTimes, got.RetryQueues, got.Consume), "3 1 true")

	for name, left := range map[string]int64{"kept": 4, "wiped": 0} {
		c.commit(name, "orders", 0, 4)
		c.Call(wire.DeleteGroup, fields{"groupName": name, "cleanOffset": name == "wiped"}, nil).OK()
		c.Call(wire.GetGroupConfig, fields{"group": name}, nil).Want(wire.GroupNotExist)
		want(t, name+"'s offset", c.offset(name, "orders", 0), left)
	}
}

func TestProgressReport(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.createTopic("orders", 2)
	c.fill("orders", 1, 5)
	c.commit("readers", "orders", 1, 2)
	var stats wire.ConsumeStats
	c.Call(wire.GetConsumeStats, fields{"consumerGroup": "readers"}, nil).OK().JSON(&stats)
	want(t, "the queues", len(stats.Queues), 2)
	want(t, "the progress", stats.Queues[wire.QueueKey{BrokerName: "broker-a", QueueID: 1, Topic: "orders"}],
		wire.QueueProgress{End: 5, Committed: 2, Pulled: 2, LastConsumed: b.now()})
	c.Call(wire.GetConsumerConns, fields{"consumerGroup": "readers"}, nil).Want(wire.ConsumerNotOnline)
}
