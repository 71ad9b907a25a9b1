package server_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/wire"
)

func (c *client) sendBack(r wire.Record, changes fields) {
	c.t.Helper()
	c.Call(wire.SendMessageBack, with(fields{"group": "billing", "offset": r.LogOffset, "delayLevel": 0}, changes), nil).OK()
}

func TestSixteenRetriesThenADeadLetter(t *testing.T) {
	b := start(t)
	c := b.dial()
	firstID := c.send("orders", 0, "poison", "UNIQ_KEY", "ID1", "TAGS", "t").OK().Fields["msgId"]
	r := c.readAll("orders", 0)[0]
	levels, _ := timer.ParseLevels(timer.DefaultLevels)
	want(t, "the first and last delay", fmt.Sprint(levels[2], levels[17]), "10s 2h0m0s")
	for retry := range 16 {
		c.sendBack(r, nil)
		c, r = b.wantDueAfter(c, "%RETRY%billing", levels[2+retry])
		want(t, "reconsume times", int(r.ReconsumeTimes), retry+1)
	}
	c.sendBack(r, nil)
	b.cutPower()
	dead := b.dial().readAll("%DLQ%billing", 0)
	wantBodies(t, dead, "poison")
	for name, value := range map[string]string{"UNIQ_KEY": "ID1", "TAGS": "t", "RETRY_TOPIC": "orders", "ORIGIN_MESSAGE_ID": firstID} {
		want(t, name, string(dead[0].Properties.Get(name)), value)
	}
}

func TestAConsumerChoosesItsLevelAndLimit(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.decide(c.half("committed"), wire.Commit).OK() // its TRAN_MSG must not make the retry a half
	c.sendBack(c.readAll("orders", 0)[0], fields{"delayLevel": 1})
	c, r := b.wantDueAfter(c, "%RETRY%billing", time.Second)
	c.sendBack(r, fields{"maxReconsumeTimes": 1})
	c.sendBack(r, fields{"delayLevel": -1})
	wantBodies(t, c.readAll("%DLQ%billing", 0), "committed committed")
	c.Call(wire.SendMessageBack, fields{"group": "billing", "offset": 1}, nil).Want(wire.QueryNotFound)
}

func TestDirectSendsToARetryTopic(t *testing.T) {
	b := start(t)
	c := b.dial()
	direct := func(body string, times int) {
		t.Helper()
		sent := sendFields("%RETRY%billing", 0, "DELAY", "3", "TRAN_MSG", "true", "UNIQ_KEY", "same")
		c.Call(wire.SendMessageV2, with(sent, fields{"j": times, "l": 2}), body).OK()
	}
	direct("again", 2)
	direct("exhausted", 3)
	c.createTopic("orders", 1)
	c.lock("billing", "a", 0)
	direct("orderly", 2)
	wantBodies(t, c.readAll("%DLQ%billing", 0), "exhausted orderly")
	_, r := b.wantDueAfter(c, "%RETRY%billing", 10*time.Second)
	want(t, "the retry", string(r.Body), "again")
}

func TestASendBackThatACrashLeftUnansweredIsStoredOnce(t *testing.T) {
	b := start(t)
	c := b.dial()
	for range 2 { // one message object, sent twice on purpose
		c.send("orders", 0, "twin", "UNIQ_KEY", "ID1").OK()
	}
	c.send("orders", 0, "dead", "UNIQ_KEY", "ID2").OK()
	records := c.readAll("orders", 0)
	for range 2 {
		c.sendBack(records[0], nil)
		c.sendBack(records[2], fields{"delayLevel": -1})
		b.cutPower()
		c = b.dial()
	}
	c.sendBack(records[1], nil)
	c.send("markers", 0, "", "TIMER_DELAY_MS", "10001").OK()
	b.clock.Advance(11 * time.Second)
	c.await("markers", 0, 0)
	wantBodies(t, c.readAll("%RETRY%billing", 0), "twin twin")
	wantBodies(t, c.readAll("%DLQ%billing", 0), "dead")
}
