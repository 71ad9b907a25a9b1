package server_test

import (
	"testing"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

var asPushed = fields{"consumerGroup": "billing", "sysFlag": 0, "subVersion": 1}

// rivals starts a member that wants tag a and reads queue 0, and one that wants b and reads queue 1.
func rivals(b *broker) (wantsA, wantsB *client) {
	wantsA, wantsB = b.dial(), b.dial()
	wantsA.heartbeat("a", pushConsumer("billing", "orders", "a"))
	wantsB.heartbeat("b", pushConsumer("billing", "orders", "b"))
	wantsB.pull("orders", 1, 0, asPushed).Want(wire.PullNotFound)
	for _, tag := range []string{"a", "b", "neither", "a"} {
		wantsA.send("orders", 0, tag, "TAGS", tag, "KEYS", "k").OK()
	}
	return wantsA, wantsB
}

func TestWhatAnotherMemberWantsIsPostedToItsQueue(t *testing.T) {
	b := start(t)
	wantsA, _ := rivals(b)
	wantPull(t, wantsA.pull("orders", 0, 0, asPushed), wire.Success, 4, "a a")

	b.cutPower()
	c := b.dial()
	c.heartbeat("b", pushConsumer("billing", "orders", "b"))
	wantPull(t, c.pull("orders", 1, 0, asPushed), wire.Success, 1, "b")
	wantPull(t, c.pull("orders", 1, 0, nil), wire.PullRetryImmediately, 1, "") // another group
	wantBodies(t, c.byKey("orders", "k"), "a neither b a")
}

func TestACopyFollowsItsReaderWhenQueuesMove(t *testing.T) {
	wantsA, wantsB := rivals(start(t))
	wantsA.pull("orders", 0, 0, asPushed).OK()
	wantsB.pull("orders", 2, 0, asPushed).Want(wire.PullNotFound)
	wantPull(t, wantsA.pull("orders", 1, 0, asPushed), wire.PullRetryImmediately, 1, "")
	wantPull(t, wantsB.pull("orders", 2, 0, asPushed), wire.Success, 1, "b")
}

// A client that gives up a queue leaves its last pull held there.
func TestAPullLeftOnAQueueThatHasMovedCopiesNothing(t *testing.T) {
	wantsA, wantsB := rivals(start(t))
	left := wantsA.Send(wire.PullMessage, with(with(pullFields("", "orders", 1, 0), asPushed), fields{"sysFlag": wire.PullMayWait}), nil)
	wantsA.settle()
	wantsB.pull("orders", 1, 0, asPushed).Want(wire.PullNotFound)
	var batch []byte
	for _, tag := range []string{"a", "b"} {
		batch = wire.AppendBatchItem(batch, &message.Message{Body: []byte(tag), Properties: properties("TAGS", tag)})
	}
	wantsB.Call(wire.SendBatchMessage, with(sendFields("orders", 1), fields{"m": true}), batch).OK()
	wantPull(t, wantsA.Await(left), wire.Success, 1, "a")
	want(t, "the queue's end", wantsB.end("orders", 1), 2)
}

func TestInAnOrderedGroupItWaitsInstead(t *testing.T) {
	b := start(t)
	wantsA, wantsB := rivals(b)
	wantsA.lock("billing", "a", 0)
	wantPull(t, wantsA.pull("orders", 0, 0, asPushed), wire.Success, 1, "a")
	wantPull(t, wantsA.pull("orders", 0, 1, asPushed), wire.PullNotFound, 1, "")
	want(t, "copies", wantsA.end("orders", 1), 0)

	held := wantsA.Send(wire.PullMessage, with(with(pullFields("", "orders", 0, 1), asPushed), fields{"sysFlag": wire.PullMayWait}), nil)
	wantsA.settle()
	wantsB.heartbeat("b", pushConsumer("billing", "orders", " a"))
	b.clock.Advance(time.Second)
	wantPull(t, wantsA.Await(held), wire.Success, 4, "a")
}

func TestAStrangerIsNotSentWhatItMightDrop(t *testing.T) {
	b := start(t)
	rivals(b)
	b.dial().pull("orders", 0, 0, asPushed).Want(wire.SubscriptionNotExist)
}

func TestSQL92(t *testing.T) {
	c := start(t).dial()
	for _, amount := range []string{"5", "50", "500"} {
		c.send("orders", 0, amount, "amount", amount).OK()
	}
	consumer := pushConsumer("billing", "orders", "amount BETWEEN 10 AND 100")
	consumer.Subscriptions[0].Language = "SQL92"
	c.Header.Language = wire.Go
	c.heartbeat("go", consumer)
	wantPull(t, c.pull("orders", 0, 0, with(fields{"expressionType": "TAG"}, asPushed)), wire.Success, 3, "50")
	wantPull(t, c.pull("orders", 0, 0, fields{"expressionType": "SQL92", "subscription": "amount > 5"}), wire.Success, 3, "50 500")
	bad := wire.ClientCheck{Subscription: wire.Subscription{Language: "SQL92", Expression: "amount != 5"}}
	c.Call(wire.CheckClientConfig, nil, bad).Want(wire.SubscriptionInvalid, "column 8")
}

func TestSQL92ThatTheGoPullConsumerCallsATag(t *testing.T) {
	c := start(t).dial()
	c.send("orders", 0, "small", "amount", "5", "TAGS", "env=test").OK()
	c.send("orders", 0, "large", "amount", "50", "TAGS", "b").OK()
	c.Header.Language, c.Header.Version = wire.Go, 317
	pull := func(expression string) *wiretest.Reply {
		return c.pull("orders", 0, 0, fields{"expressionType": "TAG", "subscription": expression})
	}
	pull("amount > 10").Want(wire.SubscriptionNotExist)
	wantPull(t, pull("b"), wire.Success, 2, "large")
	wantPull(t, pull("a || b"), wire.Success, 2, "large")

	consumer := pushConsumer("readers", "orders", "amount > 10")
	consumer.Subscriptions[0].Language = "SQL92"
	c.heartbeat("go", consumer)
	wantPull(t, pull("amount > 10"), wire.Success, 2, "large")
	wantPull(t, pull("env=test"), wire.Success, 2, "small")
}

func TestAMixedGroupSkipsNothingWhileItsMembersReturnFromARestart(t *testing.T) {
	b := start(t)
	rivals(b)
	for _, restart := range []func(){b.cutPower, func() { b.skip(0) }} {
		restart()
		first := b.dial()
		first.heartbeat("a", pushConsumer("billing", "orders", "a"))
		wantPull(t, first.pull("orders", 0, 0, asPushed), wire.Success, 1, "a")
	}
	b.clock.Advance(40 * time.Second) // the other never came
	b.dial().send("orders", 2, "anything synced later").OK()
	b.cutPower()
	alone := b.dial()
	alone.heartbeat("a", pushConsumer("billing", "orders", "a"))
	wantPull(t, alone.pull("orders", 0, 0, asPushed), wire.Success, 4, "a a")
}
