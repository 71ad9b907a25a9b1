package server_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

// wantDueAfter checks that the next message of queue 0 arrives after exactly d. Timers fire in due
// order, so one that is due a millisecond sooner shows that this one had its chance to be early.
func (b *broker) wantDueAfter(c *client, topic string, d time.Duration) (*client, wire.Record) {
	b.t.Helper()
	next, markers := c.end(topic, 0), c.end("markers", 0)
	c.send("markers", 0, "", "TIMER_DELAY_MS", fmt.Sprint(d.Milliseconds()-1)).OK()
	c = b.skip(d - time.Millisecond)
	c.await("markers", 0, markers)
	want(b.t, "the queue's end, a millisecond early", c.end(topic, 0), next)
	b.clock.Advance(time.Millisecond)
	records := c.await(topic, 0, next)
	want(b.t, "the messages delivered", len(records), 1)
	return c, records[0]
}

func TestEachKindOfDelayIsExact(t *testing.T) {
	b := start(t)
	c := b.dial()
	const year = 365 * 24 * time.Hour
	for _, tc := range []struct {
		name  string
		value func() any
		delay time.Duration
	}{
		{"DELAY", func() any { return 2 }, 5 * time.Second},
		{"DELAY", func() any { return 99 }, 2 * time.Hour},
		{"TIMER_DELAY_SEC", func() any { return 400 * 86400 }, 400 * 24 * time.Hour},
		{"TIMER_DELAY_MS", func() any { return 1234 }, 1234 * time.Millisecond},
		{"TIMER_DELIVER_MS", func() any { return b.now() + year.Milliseconds() }, year},
	} {
		c.send("orders", 0, tc.name, tc.name, fmt.Sprint(tc.value()), "UNIQ_KEY", tc.name).OK()
		var r wire.Record
		c, r = b.wantDueAfter(c, "orders", tc.delay)
		want(t, "the id", string(r.Properties.Get("UNIQ_KEY")), tc.name)
		want(t, "the store time", r.StoreTime, b.now())
	}
}

func TestLevelsCanBeConfigured(t *testing.T) {
	b := start(t, func(c *server.Config) { c.DelayLevels = "250ms  3D" })
	c := b.dial()
	c.send("orders", 0, "x", "DELAY", "2").OK()
	b.wantDueAfter(c, "orders", 72*time.Hour)
}

func TestOddDelays(t *testing.T) {
	b := start(t)
	c := b.dial()
	for _, pairs := range [][]string{
		{"DELAY", "0"}, {"DELAY", "-3"}, {"TIMER_DELAY_MS", "0"}, {"TIMER_DELAY_SEC", "-9223372036854775808"},
		{"TIMER_DELIVER_MS", fmt.Sprint(b.now())}, {"TIMER_DELAY_SEC", "5", "TIMER_OUT_MS", "1"},
	} {
		c.send("orders", 0, "now", pairs...).OK()
	}
	for _, pairs := range [][]string{
		{"TIMER_DELAY_SEC", "34560001"}, {"TIMER_DELAY_SEC", "9223372036854775807"},
		{"TIMER_DELAY_MS", "9223372036854775807"}, {"TIMER_DELIVER_MS", fmt.Sprint(b.now() * 1000)},
	} {
		c.send("orders", 0, "never", pairs...).Want(wire.MessageIllegal, "400 days")
	}
	c.send("orders", 0, "never", "DELAY", "soon").Want(wire.MessageIllegal, "whole number")
	wantBodies(t, c.readAll("orders", 0), "now now now now now now")
}

func recall(c *client, receipt *wiretest.Reply) *wiretest.Reply {
	return c.Call(wire.RecallMessage, fields{"topic": "orders", "recallHandle": receipt.Fields["recallHandle"]}, nil)
}

func TestRecall(t *testing.T) {
	b := start(t)
	c := b.dial()
	recalled := c.send("orders", 0, "recalled", "TIMER_DELAY_SEC", "5", "UNIQ_KEY", "A", "KEYS", "k").OK()
	kept := c.send("orders", 0, "kept", "TIMER_DELAY_SEC", "5", "UNIQ_KEY", "B", "KEYS", "k").OK()
	wantBodies(t, c.byKey("orders", "k"), "kept recalled")
	want(t, "the id", recall(c, recalled).OK().Fields["msgId"], "A")
	recall(c, recalled).OK()
	wantBodies(t, c.byKey("orders", "k"), "kept")

	b.cutPower()
	c = b.dial()
	b.clock.Advance(5 * time.Second)
	wantBodies(t, c.await("orders", 0, 0), "kept")
	recall(c, kept).Want(wire.IllegalOperation, "too late")
	wantBodies(t, c.byKey("orders", "k"), "kept")
	c.Call(wire.RecallMessage, fields{"topic": "orders", "recallHandle": "junk"}, nil).Want(wire.IllegalOperation, "not a recall handle")
}

func TestAFiredTimerCannotBeRecalledAfterTheClockIsSetBack(t *testing.T) {
	b := start(t)
	c, before := b.dial(), b.clock.Now()
	receipt := c.send("orders", 0, "fired", "TIMER_DELAY_SEC", "5", "UNIQ_KEY", "A").OK()
	b.clock.Advance(5 * time.Second)
	wantBodies(t, c.await("orders", 0, 0), "fired")
	b.stop()
	b.config.Clock = clock.NewFake(before)
	b.open()
	recall(b.dial(), receipt).Want(wire.IllegalOperation, "too late")
}

func TestManyTimersFireOnceInDueOrderThroughRecallsAndPowerCuts(t *testing.T) {
	b := start(t)
	c, random := b.dial(), rand.New(rand.NewPCG(1, 2))
	type timer struct {
		id, delay int
		receipt   *wiretest.Reply
	}
	timers, opaques := make([]timer, 6000), []int32{}
	for i := range timers {
		timers[i] = timer{id: i, delay: 1 + random.IntN(1000)}
		opaques = append(opaques, c.Send(wire.SendMessageV2, sendFields("orders", 0, "TIMER_DELAY_MS", fmt.Sprint(timers[i].delay)), fmt.Sprint(i)))
	}
	for i, opaque := range opaques {
		timers[i].receipt = c.Await(opaque).OK()
	}
	slices.SortStableFunc(timers, func(a, b timer) int { return a.delay - b.delay })

	recalled := map[int]bool{}
	for step := range 10 {
		b.clock.Advance(100 * time.Millisecond)
		for range 10 { // these race their firing
			racer := timers[step*600+random.IntN(600)]
			recalled[racer.id] = recall(c, racer.receipt).Code == wire.Success || recalled[racer.id]
		}
		if step%3 == 0 {
			b.cutPower()
			c = b.dial()
		}
	}
	var bodies []string
	for _, timer := range timers {
		if !recalled[timer.id] {
			bodies = append(bodies, fmt.Sprint(timer.id))
		}
	}
	c.send("orders", 1, "last", "TIMER_DELAY_MS", "1").OK()
	b.clock.Advance(time.Millisecond)
	c.await("orders", 1, 0)
	wantBodies(t, c.readAll("orders", 0), strings.Join(bodies, " "))
}

func TestATimerDoesNotOutliveItsTopic(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.send("orders", 0, "old", "DELAY", "1").OK()
	c.Call(wire.DeleteTopicInBroker, fields{"topic": "orders"}, nil).OK()
	c.send("orders", 0, "new", "DELAY", "2").OK()
	b.clock.Advance(5 * time.Second)
	wantBodies(t, c.await("orders", 0, 0), "new")
}
