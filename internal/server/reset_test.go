package server_test

import (
	"testing"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// reset moves the group "readers" and returns its offset in queue 0.
func (c *client) reset(changes fields) int64 {
	c.t.Helper()
	var body wire.Offsets
	c.Call(wire.ResetOffsets, with(fields{"group": "readers", "topic": "orders", "timestamp": -1, "isForce": true}, changes), nil).OK().JSON(&body)
	return body.Queues[wire.QueueKey{BrokerName: "broker-a", Topic: "orders"}]
}

// commitQuietly commits as a Java consumer does.
func (c *client) commitQuietly(offset int64) {
	c.Header.Flag = wire.FlagOneWay
	c.Send(wire.UpdateConsumerOffset, with(queueFields("readers", "orders", 0), fields{"commitOffset": offset}), nil)
	c.Header.Flag = 0
	c.settle()
}

func TestResetTargets(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.fill("orders", 0, 3)
	b.clock.Advance(time.Second)
	c.fill("orders", 0, 3)
	want(t, "to a time", c.reset(fields{"timestamp": b.now()}), 3)
	want(t, "to the end", c.reset(nil), 6)
	want(t, "past the end", c.reset(fields{"queueId": 0, "offset": 99}), 6)
	want(t, "to an offset", c.reset(fields{"queueId": 0, "offset": 1}), 1)
	c.Header.Version = 409
	want(t, "forwards, unforced, by 4.9", c.reset(fields{"isForce": false}), 1)

	b.cutPower()
	c = b.dial()
	want(t, "the offset", c.offset("readers", "orders", 0), 1)
	c.pull("orders", 0, 4, nil).OK() // it has been told, and seeks
	c.commitQuietly(6)
	want(t, "the offset", c.offset("readers", "orders", 0), 6)
}

func TestAResetMovesALiveConsumerAndIgnoresItsStaleCommits(t *testing.T) {
	b := start(t)
	c, admin := b.dial(), b.dial()
	c.fill("orders", 0, 10)
	held := c.Send(wire.PullMessage, with(pullFields("readers", "orders", 0, 10), fields{"sysFlag": mayWait}), nil)
	c.commitQuietly(10)
	admin.reset(fields{"queueId": 0, "offset": 2})
	wantPull(t, c.Await(held), wire.PullOffsetMoved, 2, "")
	c.commitQuietly(10)
	c.pull("orders", 0, 2, fields{"maxMsgNums": 3}).OK()
	c.commitQuietly(10)
	want(t, "the offset", admin.offset("readers", "orders", 0), 2)
	c.commitQuietly(5)
	want(t, "the offset", admin.offset("readers", "orders", 0), 5)

	b.cutPower() // a reset that has been heeded is over
	b.dial().pull("orders", 0, 7, nil).OK()
}

func TestAResetThatNoClientHasHeardOfSurvivesAPowerCut(t *testing.T) {
	b := start(t)
	b.dial().fill("orders", 0, 10)
	b.dial().reset(fields{"timestamp": 0})
	b.cutPower()
	c := b.dial()
	c.commitQuietly(10)
	wantPull(t, c.pull("orders", 0, 10, nil), wire.PullOffsetMoved, 0, "")
	want(t, "the offset", b.dial().offset("readers", "orders", 0), 0)
	b.dial().commit("readers", "orders", 0, 4) // a tool, with the group offline
	want(t, "the offset", b.dial().offset("readers", "orders", 0), 4)
}

func TestAResetReachesEveryBroadcaster(t *testing.T) {
	b := start(t)
	members, consumer := []*client{b.dial(), b.dial()}, pushConsumer("readers", "orders", "*")
	consumer.Model = wire.Broadcasting
	members[0].heartbeat("a", consumer)
	members[1].heartbeat("b", consumer)
	members[0].fill("orders", 0, 3)
	b.dial().reset(fields{"timestamp": 0})
	for _, c := range members {
		wantPull(t, c.pull("orders", 0, 3, nil), wire.PullOffsetMoved, 0, "")
		c.pull("orders", 0, 0, nil).OK()
		c.pull("orders", 0, 3, nil).Want(wire.PullNotFound)
	}
}

func TestALiveConsumerReadsARecreatedTopicFromItsStart(t *testing.T) {
	b := start(t)
	c, admin := b.dial(), b.dial()
	c.heartbeat("a", pushConsumer("readers", "orders", "*"))
	c.fill("orders", 0, 2)
	held := c.Send(wire.PullMessage, with(pullFields("readers", "orders", 0, 2), fields{"sysFlag": mayWait}), nil)
	c.settle()
	admin.Call(wire.DeleteTopicInBroker, fields{"topic": "orders"}, nil).OK()
	c.Await(held).Want(wire.TopicNotExist)
	for range 20 { // however long it takes
		b.clock.Advance(30 * time.Second)
		c.heartbeat("a", pushConsumer("readers", "orders", "*"))
		c.pull("orders", 0, 2, nil).Want(wire.TopicNotExist)
	}
	b.dial().fill("orders", 0, 5)
	c.commitQuietly(2)
	want(t, "the offset", b.dial().offset("readers", "orders", 0), 0)
	wantPull(t, c.pull("orders", 0, 2, nil), wire.PullOffsetMoved, 0, "")
}

func TestAResetOfABadGroupNameStoresNothing(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.createTopic("orders", 1)
	bad := fields{"group": "a\x00b", "topic": "orders", "timestamp": -1}
	c.Call(wire.ResetOffsets, bad, nil).Want(wire.InvalidParameter, "group name")
	c.Call(wire.ResetOffsets, with(bad, fields{"topic": "TBW102"}), nil).Want(wire.TopicNotExist)
	b.cutPower() // a row with that key would stop the start
	want(t, "a good group's offset", b.dial().offset("readers", "orders", 0), 0)
}

func TestALitePullConsumersPrefetchDoesNotLetItsStaleCommitIn(t *testing.T) {
	b := start(t)
	c, admin, consumer := b.dial(), b.dial(), pushConsumer("readers", "orders", "*")
	consumer.Style = "CONSUME_ACTIVELY"
	c.heartbeat("a", consumer)
	c.fill("orders", 0, 10)
	c.commitQuietly(10)
	admin.reset(fields{"queueId": 0, "offset": 2})
	wantPull(t, c.pull("orders", 0, 10, nil), wire.PullOffsetMoved, 2, "")
	want(t, "the end of the prefetch", c.pull("orders", 0, 2, nil).OK().Int("nextBeginOffset"), 10)
	c.commitQuietly(10)
	want(t, "the offset", admin.offset("readers", "orders", 0), 2)
	b.clock.Advance(30 * time.Second)
	c.commitQuietly(10)
	want(t, "the offset once it has had time", admin.offset("readers", "orders", 0), 10)
}
