package server_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

func lockRequest(group, id string, queues ...int) wire.LockRequest {
	body := wire.LockRequest{Group: group, ClientID: id}
	for _, queue := range queues {
		body.Queues = append(body.Queues, wire.Queue{BrokerName: "broker-a", Topic: "orders", QueueID: queue})
	}
	return body
}

// lock returns the queues of the topic "orders" that were granted.
func (c *client) lock(group, id string, queues ...int) string {
	c.t.Helper()
	var locks wire.Locks
	c.Call(wire.LockQueues, nil, lockRequest(group, id, queues...)).OK().JSON(&locks)
	var granted []int
	for _, q := range locks.Queues {
		granted = append(granted, q.QueueID)
	}
	return fmt.Sprint(granted)
}

func TestALockOutlivesItsConnectionAndAPowerCut(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.createTopic("orders", 3)
	want(t, "a's locks", c.lock("billing", "a", 0, 1, 7), "[0 1]")
	want(t, "another group's", c.lock("audit", "b", 0), "[0]")
	b.clock.Advance(50 * time.Second)
	b.cutPower()
	c = b.dial()
	b.clock.Advance(59 * time.Second)
	want(t, "b's locks", c.lock("billing", "b", 0, 1, 2), "[2]")
	want(t, "a's renewal", c.lock("billing", "a", 1), "[1]")
	b.clock.Advance(time.Second)
	want(t, "b's locks after 60 s", c.lock("billing", "b", 0, 1), "[0]")
}

func TestAMemberThatWasRefusedHearsWhenTheLockIsFree(t *testing.T) {
	b := start(t)
	owner, heir := b.dial(), b.dial()
	heir.heartbeat("b", wire.ConsumerData{Group: "billing"})
	heir.wantMembers("billing", "[b]")
	owner.createTopic("orders", 1)
	owner.lock("billing", "a", 0)
	heir.Call(wire.UnlockQueues, nil, lockRequest("billing", "b", 0)).OK()
	want(t, "the heir's locks", heir.lock("billing", "b", 0), "[]")
	owner.Call(wire.UnlockQueues, nil, lockRequest("billing", "a", 0)).OK()
	heir.AwaitRequest(wire.NotifyMembersChanged)
	want(t, "the heir's locks", heir.lock("billing", "b", 0), "[0]")
}

func TestARenewalNeedsNoDisk(t *testing.T) {
	var disk slowDisk
	c := start(t, disk.install).dial()
	c.createTopic("orders", 1)
	c.lock("billing", "a", 0)
	disk.Lock()
	defer disk.Unlock()
	c.Send(wire.SendMessageV2, sendFields("orders", 0), "stalled")
	want(t, "the renewal", c.lock("billing", "a", 0), "[0]")
}

func TestStrictOrderIsInTheRouteAfterARestart(t *testing.T) {
	b := start(t)
	conf := func() string {
		var route wire.Route
		b.route("orders").OK().JSON(&route)
		return route.OrderConf
	}
	b.dial().createTopic("orders", 2)
	want(t, "an ordinary topic's", conf(), "")
	b.dial().Call(wire.UpdateTopic, with(topicFields("orders", 4), fields{"order": true}), nil).OK()
	b.cutPower()
	want(t, "an ordered topic's", conf(), "broker-a:4")
	wiretest.Dial(t, b.Namesrv).Call(wire.PutKVConfig, fields{"namespace": "ORDER_TOPIC_CONFIG", "key": "orders", "value": "broker-b:4;broker-a:2;"}, nil).OK()
	want(t, "with an operator's entry", conf(), "broker-b:4;broker-a:4")
}

// cutDone waits until a send to a new queue stays there.
func (c *client) cutDone(queue int) {
	c.t.Helper()
	eventually(c.t, "the cut is logged", func() bool {
		return c.send("orders", queue, "probe", "TAGS", "probe").OK().Int("queueId") == int64(queue)
	})
}

func TestANewQueueWaitsForItsParent(t *testing.T) {
	b := start(t)
	c, ordered := b.dial(), fields{"consumerGroup": "billing", "subscription": "k"}
	c.createTopic("orders", 2)
	c.lock("billing", "a", 0, 1)
	c.send("orders", 1, "1", "TAGS", "k").OK()
	c.createTopic("orders", 4)
	want(t, "the queue of a send before the cut", c.send("orders", 3, "2", "TAGS", "k").OK().Int("queueId"), 1)
	b.clock.Advance(65 * time.Second)
	c.cutDone(2)
	c.send("orders", 3, "3", "TAGS", "k").OK()
	c.send("orders", 1, "another key").OK()

	b.cutPower()
	c = b.dial()
	wantBodies(t, c.readAll("orders", 3), "3") // other groups are not held
	c.commit("billing", "orders", 1, 1)
	wantPull(t, c.pull("orders", 3, 0, ordered), wire.PullNotFound, 0, "")
	held := c.Send(wire.PullMessage, with(pullFields("billing", "orders", 3, 0), fields{"sysFlag": mayWait}), nil)
	c.commit("billing", "orders", 1, 2)
	b.clock.Advance(time.Second)
	wantPull(t, c.Await(held), wire.Success, 1, "3")
}

func TestAnOrderedGroupThatComesAfterTheGrowthWaitsOnlyForEarlierRecords(t *testing.T) {
	c := start(t).dial()
	c.createTopic("orders", 1)
	c.send("orders", 0, "1").OK()
	c.createTopic("orders", 2)
	c.send("orders", 1, "2").OK()
	c.send("orders", 0, "3").OK()
	c.lock("billing", "a", 0, 1)
	want(t, "the queue of a later send", c.send("orders", 1, "4").OK().Int("queueId"), 1)
	for _, tc := range []struct {
		consumed, next int64
		code           wire.Code
		bodies         string
	}{{0, 0, wire.PullNotFound, ""}, {1, 1, wire.Success, "2"}, {2, 2, wire.Success, "2 4"}} {
		c.commit("billing", "orders", 0, tc.consumed)
		wantPull(t, c.pull("orders", 1, 0, fields{"consumerGroup": "billing"}), tc.code, tc.next, tc.bodies)
	}
}

func TestAChangeThatWouldReorderIsRefused(t *testing.T) {
	c := start(t).dial()
	c.createTopic("orders", 3)
	c.lock("billing", "a", 0)
	c.createTopic("orders", 4) // it is still empty
	c.send("orders", 0, "x").OK()
	c.Call(wire.UpdateTopic, topicFields("orders", 6), nil).Want(wire.InvalidParameter, "group billing", "such as 8")
	c.Call(wire.UpdateTopic, topicFields("orders", 2), nil).Want(wire.InvalidParameter, "such as 4")
	c.Call(wire.UpdateTopic, with(topicFields("orders", 4), fields{"writeQueueNums": 0}), nil).OK()
	c.Call(wire.UpdateTopic, topicFields("orders", 6), nil).Want(wire.InvalidParameter, "such as 8")
	c.Call(wire.UpdateTopic, with(topicFields("orders", 6), fields{"force": true}), nil).OK()
}

// Producers learn of each growth up to 30 s late, and the consumer reads queues in any order.
func TestNoKeyIsReorderedThroughRepeatedGrowth(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			b := start(t)
			c, random := b.dial(), rand.New(rand.NewPCG(seed, 0))
			c.createTopic("orders", 4)
			c.lock("billing", "a", 0)
			var (
				queues, routes = 4, [2]int{4, 4}
				sent, received [32]int
				offsets        [16]int64
				backlog        int
			)
			consume := func(queue int) {
				reply := c.pull("orders", queue, offsets[queue], fields{"consumerGroup": "billing", "maxMsgNums": 3})
				for _, r := range recordsOf(t, reply) {
					var key, n int
					_, _ = fmt.Sscan(string(r.Body), &key, &n)
					want(t, fmt.Sprint("the next message of key ", key), n, received[key])
					received[key]++
					backlog--
				}
				offsets[queue] = reply.Int("nextBeginOffset")
				c.commit("billing", "orders", queue, offsets[queue])
			}
			secondGrowth := 40 + random.IntN(100) // before the first cut, or after
			for second := range 280 {
				if second == 20 || second == secondGrowth {
					queues *= 2
					c.createTopic("orders", queues)
				}
				if routes[0] = queues; second%30 == 19 {
					routes[1] = queues
				}
				if second == 50 {
					b.cutPower()
					c = b.dial()
				}
				for range 3 {
					key := random.IntN(len(sent))
					c.send("orders", key%routes[random.IntN(2)], fmt.Sprint(key, sent[key])).OK()
					sent[key]++
					backlog++
				}
				consume(random.IntN(queues))
				b.clock.Advance(time.Second)
			}
			for round := 0; backlog > 0 && round < 10_000; round++ {
				consume(15 - round%16)
			}
			want(t, "the messages received", received, sent)
			want(t, "whether the last queue was used", offsets[15] > 0, true)
		})
	}
}

func TestANewQueueWaitsForAMessageThatWasHeldPastTheCut(t *testing.T) {
	b := start(t)
	c, ordered := b.dial(), fields{"consumerGroup": "billing", "subscription": "k"}
	c.createTopic("orders", 1)
	c.lock("billing", "a", 0)
	half := c.half("1", "TAGS", "k")
	c.createTopic("orders", 2)
	b.clock.Advance(65 * time.Second)
	c.cutDone(1)
	cut := c.end("orders", 0)
	c.commit("billing", "orders", 0, cut)
	b.cutPower()
	c = b.dial()
	c.decide(half, wire.Commit).OK()
	next := c.send("orders", 1, "2", "TAGS", "k").OK().Int("queueOffset")
	wantPull(t, c.pull("orders", 1, next, ordered), wire.PullNotFound, next, "")

	b.cutPower()
	c = b.dial()
	wantPull(t, c.pull("orders", 1, next, ordered), wire.PullNotFound, next, "")
	c.decide(c.half("sent after the cut"), wire.Commit).OK()
	c.send("orders", 1, "3", "TAGS", "k").OK()
	c.commit("billing", "orders", 0, cut+1)
	wantPull(t, c.pull("orders", 1, next, ordered), wire.Success, next+2, "2 3")
}
