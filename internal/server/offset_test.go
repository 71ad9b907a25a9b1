package server_test

import (
	"testing"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

func (c *client) fill(topic string, queue, count int) {
	c.t.Helper()
	c.Call(wire.SendBatchMessage, with(sendFields(topic, queue), fields{"m": true}), batchOf(make([]string, count)...)).OK()
}

func TestAnOffsetThatAClientWasToldOfSurvivesAPowerCut(t *testing.T) {
	b := start(t)
	c := b.dial()
	for queue := range 3 {
		c.fill("orders", queue, 10)
	}
	riding := fields{"sysFlag": wire.PullHasExpression | wire.PullCommits, "commitOffset": 6}
	c.commit("readers", "orders", 0, 4)
	c.pull("orders", 1, 6, riding).OK()
	want(t, "the offset that rode on a pull", c.offset("readers", "orders", 1), 6)
	c.pull("orders", 2, 6, riding).OK()
	c.Call(wire.UnregisterClient, fields{"clientID": "one", "consumerGroup": "readers"}, nil).OK()

	b.cutPower()
	for queue, offset := range []int64{4, 6, 6} {
		want(t, "the offset", b.dial().offset("readers", "orders", queue), offset)
	}
}

func TestAnOffsetOnAPullIsLoggedSoonAndNeverOvertakesACommit(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.fill("orders", 0, 10)
	c.fill("orders", 1, 10)
	riding := fields{"sysFlag": wire.PullHasExpression | wire.PullCommits, "commitOffset": 3}
	c.pull("orders", 0, 3, riding).OK()
	c.pull("orders", 1, 3, riding).OK()
	c.commit("readers", "orders", 1, 8)
	b.clock.Advance(time.Second)
	c.send("orders", 2, "anything synced later").OK()
	b.cutPower()
	want(t, "queue 0", b.dial().offset("readers", "orders", 0), 3)
	want(t, "queue 1", b.dial().offset("readers", "orders", 1), 8)
}

func TestOddCommits(t *testing.T) {
	c := start(t).dial()
	c.fill("orders", 0, 10)
	for _, tc := range []struct{ commit, stored int64 }{{7, 7}, {-1, 7}, {2, 2}, {99, 10}} {
		c.commit("readers", "orders", 0, tc.commit)
		want(t, "the offset", c.offset("readers", "orders", 0), tc.stored)
	}
	c.Call(wire.UpdateConsumerOffset, with(queueFields("readers", "missing", 0), fields{"commitOffset": 1}), nil).Want(wire.TopicNotExist)
	c.Call(wire.UpdateConsumerOffset, with(queueFields("a\x00b", "orders", 0), fields{"commitOffset": 1}), nil).Want(wire.InvalidParameter)
}

func TestWhereANewGroupStarts(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.fill("orders", 0, 5)
	c.fill("orders", 1, 5)
	want(t, "a young topic", c.offset("early", "orders", 0), 0)
	c.Call(wire.QueryConsumerOffset, with(queueFields("tool", "orders", 0), fields{"setZeroIfNotFound": false}), nil).Want(wire.QueryNotFound)

	timed := pushConsumer("timed", "orders", "*")
	timed.From = "CONSUME_FROM_TIMESTAMP"
	c.heartbeat("one", timed)
	want(t, "a group that asks for a time", c.offset("timed", "orders", 0), noOffset)
	want(t, "its retries", c.offset("timed", "%RETRY%timed", 0), 0)

	b.stop()
	b.clock.Advance(73 * time.Hour)
	b.open()
	c = b.dial()
	want(t, "the early group's other queue", c.offset("early", "orders", 1), 0)
	want(t, "an old topic", c.offset("late", "orders", 0), noOffset)
	c.commit("late", "orders", 0, 5)
	want(t, "its other queue", c.offset("late", "orders", 1), noOffset)
	want(t, "its empty queue", c.offset("late", "orders", 2), 0)

	c.createTopic("orders", 8)
	c.fill("orders", 6, 5)
	want(t, "a queue added since", c.offset("late", "orders", 6), 0)
	want(t, "that queue, for a later group", c.offset("later", "orders", 6), noOffset)
}

func TestAQueueThatAGroupFoundEmptyIsReadFromItsStart(t *testing.T) {
	b := start(t)
	b.dial().send("orders", 0, "makes the topic old").OK()
	c := b.skip(100 * time.Hour)
	want(t, "the offset in the used queue", c.offset("billing", "orders", 0), noOffset)
	want(t, "the offset in the empty queue", c.offset("billing", "orders", 1), 0)
	c.send("orders", 1, "first").OK()
	b.cutPower()
	want(t, "the offset for its next reader", b.dial().offset("billing", "orders", 1), 0)
}
