package server_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

// half sends a half message and returns the fields that name it in a decision.
func (c *client) half(body string, pairs ...string) fields {
	c.t.Helper()
	receipt := c.send("orders", 0, body, append(pairs, "TRAN_MSG", "true", "PGROUP", "producers", "UNIQ_KEY", body)...).OK()
	return fields{
		"producerGroup": "producers", "commitLogOffset": logOffsetOf(c.t, receipt.Fields["msgId"]),
		"tranStateTableOffset": receipt.Int("queueOffset"),
	}
}

func (c *client) decide(half fields, outcome int) *wiretest.Reply {
	c.t.Helper()
	return c.Call(wire.EndTransaction, with(fields{"commitOrRollback": outcome}, half), nil)
}

// awaitCheck returns the next half that the broker asks about.
func (c *client) awaitCheck() (wire.Record, fields) {
	c.t.Helper()
	check := c.AwaitRequest(wire.CheckTransaction)
	return recordsOf(c.t, check)[0], fields{
		"producerGroup": "producers", "commitLogOffset": check.Int("commitLogOffset"), "tranStateTableOffset": check.Int("tranStateTableOffset"),
	}
}

func TestTheFirstDecisionStands(t *testing.T) {
	b := start(t)
	c := b.dial()
	yes, no := c.half("yes"), c.half("no")
	c.decide(yes, 0).OK()
	want(t, "messages before a commit", c.end("orders", 0), 0)
	wantBodies(t, c.byKey("orders", "yes"), "yes")
	c.decide(with(with(fields{}, yes), fields{"producerGroup": "strangers"}), wire.Commit).Want(wire.IllegalOperation, "no half message")
	c.decide(no, wire.Rollback).OK()

	b.cutPower()
	racers, opaques, won := []*client{b.dial(), b.dial(), b.dial()}, []int32{}, 0
	for _, racer := range racers {
		opaques = append(opaques, racer.Send(wire.EndTransaction, with(fields{"commitOrRollback": wire.Commit}, yes), nil))
	}
	for i, racer := range racers {
		if racer.Await(opaques[i]).Code == wire.Success {
			won++
		}
	}
	want(t, "commits that succeeded", won, 1)

	b.cutPower()
	c = b.dial()
	c.decide(no, wire.Commit).Want(wire.IllegalOperation, "decided already")
	c.decide(yes, wire.Commit).Want(wire.IllegalOperation, "decided already")
	records := c.readAll("orders", 0)
	wantBodies(t, records, "yes")
	want(t, "the sys flag and prepared offset", fmt.Sprint(records[0].SysFlag, records[0].PreparedOffset), fmt.Sprint(8, yes["commitLogOffset"]))
	wantBodies(t, c.byKey("orders", "yes"), "yes")
	wantBodies(t, c.byKey("orders", "no"), "")
}

func TestASecondDecisionIsRefusedOnlyOnceTheFirstIsOnDisk(t *testing.T) {
	var disk slowDisk
	c := start(t, disk.install).dial()
	half := c.half("x")
	disk.Lock()
	first := c.Send(wire.EndTransaction, with(fields{"commitOrRollback": wire.Commit}, half), nil)
	second := c.Send(wire.EndTransaction, with(fields{"commitOrRollback": wire.Rollback}, half), nil)
	c.settle()
	early := len(c.Unclaimed())
	disk.Unlock()
	want(t, "replies before the sync", early, 0)
	c.Await(first).OK()
	c.Await(second).Want(wire.IllegalOperation, "decided already")
}

func TestCheckBackIsOnTimeAndNeedsNoHeartbeat(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.half("usual")
	c.half("immune", "CHECK_IMMUNITY_TIME_IN_SECONDS", "7")
	c.half("eager", "CHECK_IMMUNITY_TIME_IN_SECONDS", "5")
	b.clock.Advance(5 * time.Second)
	for _, name := range []string{"eager", "usual", "immune"} {
		r, half := c.awaitCheck()
		want(t, "the half asked about", string(r.Topic)+" "+string(r.Body), "orders "+name)
		c.decide(half, wire.Commit).OK()
		want(t, "early checks", len(c.Unclaimed()), 0)
		b.clock.Advance(time.Second)
	}
	wantBodies(t, c.readAll("orders", 0), "eager usual immune")
}

func TestTheUndecidedAreKeptAndChecksCountOnlyWhenReceived(t *testing.T) {
	b := start(t)
	b.dial().half("stubborn")
	b.skip(30 * 24 * time.Hour) // with no producer
	var half fields
	for checks := 1; checks <= 17; checks++ {
		c := b.skip(10 * time.Minute)
		c.heartbeat("another-producer")
		b.clock.Advance(time.Second)
		var r wire.Record
		r, half = c.awaitCheck()
		want(t, "the count of checks", string(r.Properties.Get("TRANSACTION_CHECK_TIMES")), fmt.Sprint(checks))
	}
	c := b.dial()
	c.decide(half, wire.Commit).OK()
	wantBodies(t, c.readAll("orders", 0), "stubborn")
}

func TestAHalfMessagesDelayRunsFromItsCommit(t *testing.T) {
	b := start(t)
	c := b.dial()
	half := c.half("later", "DELAY", "2")
	b.clock.Advance(3 * time.Second)
	c.decide(half, wire.Commit).OK()
	b.wantDueAfter(c, "orders", 5*time.Second)
	c = b.dial()
	c.send("orders", 0, "x", "TRAN_MSG", "true").Want(wire.MessageIllegal, "PGROUP")
}
