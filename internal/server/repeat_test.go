package server_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

func TestARetryAfterALostReplyGetsTheFirstResult(t *testing.T) {
	for name, loseReply := range map[string]func(*broker, *client){
		"the connection closes": func(b *broker, c *client) { c.hangUp(b) },
		"the power is cut":      func(b *broker, _ *client) { b.cutPower() },
		"the connection closes, and the broker restarts": func(b *broker, c *client) {
			c.hangUp(b)
			b.skip(time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			c := b.dial()
			batch := wire.AppendBatchItem(nil, &message.Message{Body: []byte("b1"), Properties: properties("UNIQ_KEY", "B1")})
			batch = wire.AppendBatchItem(batch, &message.Message{Body: []byte("b2"), Properties: properties("UNIQ_KEY", "B2")})
			first := c.send("orders", 0, "pay", "UNIQ_KEY", "A").OK()
			c.send("orders", 0, "one", "UNIQ_KEY", "C").OK()
			c.Call(wire.SendBatchMessage, with(sendFields("orders", 0), fields{"m": true}), batch).OK()
			timer := c.send("orders", 0, "later", "UNIQ_KEY", "D", "TIMER_DELAY_SEC", "60").OK()
			half := c.half("half")
			b.clock.Advance(time.Second)
			loseReply(b, c)

			c = b.dial()
			retry := c.send("orders", 1, "pay", "UNIQ_KEY", "A").OK()
			want(t, "the log offset", logOffsetOf(t, retry.Fields["msgId"]), logOffsetOf(t, first.Fields["msgId"]))
			want(t, "the queue", retry.Int("queueId"), 0)
			want(t, "the batch's offset", c.Call(wire.SendBatchMessage, with(sendFields("orders", 0), fields{"m": true}), batch).OK().Int("queueOffset"), 2)
			want(t, "the timer's handle", c.send("orders", 0, "later", "UNIQ_KEY", "D", "TIMER_DELAY_SEC", "60").OK().Fields["recallHandle"], timer.Fields["recallHandle"])
			want(t, "the half's offset", c.half("half")["commitLogOffset"], half["commitLogOffset"])

			c.send("orders", 0, "pay", "UNIQ_KEY", "A").OK() // its reply arrived, so this is on purpose
			c.send("orders", 0, "two", "UNIQ_KEY", "C").OK()
			c.send("other", 0, "pay", "UNIQ_KEY", "A").OK()
			wantBodies(t, c.readAll("orders", 0), "pay one b1 b2 pay two")
			wantBodies(t, c.readAll("orders", 1), "")
			wantBodies(t, c.readAll("other", 0), "pay")
		})
	}
}

func TestADeliberateResendIsStored(t *testing.T) {
	for name, between := range map[string]func(*broker, *client){
		"while the first connection lives": func(*broker, *client) {},
		"after a clean restart":            func(b *broker, _ *client) { b.skip(0) },
		"after a late close": func(b *broker, c *client) {
			b.clock.Advance(10 * time.Second)
			c.hangUp(b)
		},
		"after a goodbye": func(b *broker, c *client) {
			c.Call(wire.UnregisterClient, fields{"clientID": "a", "producerGroup": "producers"}, nil).OK()
			c.hangUp(b)
		},
		"long after a close": func(b *broker, c *client) {
			c.hangUp(b)
			b.clock.Advance(5 * time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			c := b.dial()
			c.send("orders", 0, "x", "UNIQ_KEY", "A").OK()
			between(b, c)
			want(t, "the second offset", b.dial().send("orders", 0, "x", "UNIQ_KEY", "A").OK().Int("queueOffset"), 1)
		})
	}
}

func TestARetryDuringAStallIsStoredOnceAndABurstWhole(t *testing.T) {
	var disk slowDisk
	b := startAlone(t, disk.install) // it counts goroutines
	c, other := b.dial(), b.dial()
	c.createTopic("orders", 1)
	disk.Lock()
	for _, id := range []string{"burst", "burst", "burst", "elsewhere", "timed-out"} {
		c.Send(wire.SendMessageV2, sendFields("orders", 0, "UNIQ_KEY", id), id)
	}
	c.settle()
	elsewhere := other.Send(wire.SendMessageV2, sendFields("orders", 0, "UNIQ_KEY", "elsewhere"), "elsewhere")
	timedOut := c.Send(wire.SendMessageV2, with(sendFields("orders", 0, "UNIQ_KEY", "timed-out"), fields{"g": 1_700_000_003_000}), "timed-out")
	eventually(t, "both retries wait for the first sends", func() bool { return goroutinesIn("send.(*Service).repeats") >= 2 })
	disk.Unlock()
	want(t, "the offset", other.Await(elsewhere).OK().Int("queueOffset"), 3)
	want(t, "the offset", c.Await(timedOut).OK().Int("queueOffset"), 4)
	wantBodies(t, c.readAll("orders", 0), "burst burst burst elsewhere timed-out")
}

func TestARetryIsStoredAfterARollbackARecallOrACheck(t *testing.T) {
	b := start(t)
	c := b.dial()
	rolledBack, asked := c.half("rolled back"), c.half("asked", "CHECK_IMMUNITY_TIME_IN_SECONDS", "0")
	c.awaitCheck()
	c.decide(rolledBack, wire.Rollback).OK()
	recalled := c.send("orders", 0, "x", "UNIQ_KEY", "D", "DELAY", "1").OK()
	recall(c, recalled).OK()
	c.hangUp(b)

	c = b.dial()
	want(t, "the same half", c.half("rolled back")["commitLogOffset"] == rolledBack["commitLogOffset"], false)
	want(t, "the same half", c.half("asked", "CHECK_IMMUNITY_TIME_IN_SECONDS", "0")["commitLogOffset"] == asked["commitLogOffset"], false)
	c.send("orders", 0, "x", "UNIQ_KEY", "D", "DELAY", "1").OK()
	b.clock.Advance(time.Second)
	wantBodies(t, c.await("orders", 0, 0), "x")
}

func goroutinesIn(function string) int {
	stacks := make([]byte, 8<<20)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), function+"(")
}
