package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

const mayWait = wire.PullHasExpression | wire.PullMayWait

func wantPull(t *testing.T, reply *wiretest.Reply, code wire.Code, next int64, bodies string) {
	t.Helper()
	want(t, "nextBeginOffset", reply.Want(code).Int("nextBeginOffset"), next)
	wantBodies(t, recordsOf(t, reply), bodies)
}

func TestPullOutcomes(t *testing.T) {
	c := start(t).dial()
	for _, tag := range []string{"a", "b", "", "é", "a"} {
		c.send("orders", 0, "tag-"+tag, "TAGS", tag).OK()
	}
	wantPull(t, c.pull("orders", 0, 0, fields{"subscription": " a ||é|| "}), wire.Success, 5, "tag-a tag-é tag-a")
	wantPull(t, c.pull("orders", 0, 0, fields{"subscription": "b"}), wire.Success, 5, "tag-b")
	wantPull(t, c.pull("orders", 0, 0, fields{"subscription": "z", "sysFlag": mayWait}), wire.PullRetryImmediately, 5, "")
	wantPull(t, c.pull("orders", 0, 1, fields{"maxMsgNums": 2}), wire.Success, 3, "tag-b tag-")
	wantPull(t, c.pull("orders", 0, 1, fields{"maxMsgNums": 0}), wire.Success, 2, "tag-b")
	wantPull(t, c.pull("orders", 0, 1, fields{"maxMsgBytes": 1}), wire.Success, 2, "tag-b")
	wantPull(t, c.pull("orders", 0, 5, nil), wire.PullNotFound, 5, "")
	wantPull(t, c.pull("orders", 0, 6, nil), wire.PullOffsetMoved, 5, "")
	wantPull(t, c.pull("orders", 0, -1, nil), wire.PullOffsetMoved, 0, "")
	c.pull("orders", 4, 0, nil).Want(wire.InvalidParameter, "no queue 4")
	c.pull("missing", 0, 0, nil).Want(wire.TopicNotExist)
	c.pull("orders", 0, 0, fields{"subscription": "||"}).Want(wire.SubscriptionInvalid, "names no tag")
	c.pull("orders", 0, 0, fields{"consumerGroup": "a b"}).Want(wire.InvalidParameter, "group name")
}

func TestAPullOfLargeMessagesFitsAFrame(t *testing.T) {
	c, body := start(t).dial(), strings.Repeat("x", 4<<20)
	for range 5 {
		c.send("orders", 0, body).OK()
	}
	wantPull(t, c.pull("orders", 0, 0, fields{"maxMsgBytes": 1<<31 - 1}), wire.Success, 1, body)
}

func TestAHeldPullWakesForAMatchOnly(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.createTopic("orders", 2)
	held := c.Send(wire.PullMessage, with(pullFields("readers", "orders", 0, 0), fields{"subscription": "paid", "sysFlag": mayWait}), nil)
	c.send("orders", 1, "elsewhere", "TAGS", "paid").OK()
	c.send("orders", 0, "unwanted", "TAGS", "new").OK()
	c.send("orders", 0, "wanted", "TAGS", "paid").OK()
	wantPull(t, c.Await(held), wire.Success, 2, "wanted")
}

func TestAStopAnswersHeldPulls(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.createTopic("orders", 1)
	held := c.Send(wire.PullMessage, with(pullFields("readers", "orders", 0, 0), fields{"sysFlag": mayWait}), nil)
	c.settle()
	b.shutDown()
	c.Await(held).Want(wire.ServiceNotAvailable, "stopping")
}

func TestAHeldPullEndsOnTime(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.createTopic("orders", 1)
	held := c.Send(wire.PullMessage, with(pullFields("readers", "orders", 0, 0), fields{"sysFlag": mayWait}), nil)
	c.settle()
	b.clock.Advance(15*time.Second - time.Millisecond)
	c.settle()
	want(t, "early replies", len(c.Unclaimed()), 0)
	b.clock.Advance(time.Millisecond)
	wantPull(t, c.Await(held), wire.PullNotFound, 0, "")
}

func TestEveryArrivalWakesItsPull(t *testing.T) {
	b := start(t)
	producer, consumer := b.dial(), b.dial()
	producer.createTopic("orders", 1)
	for i := range int64(300) { // the clock stands still, so a lost wake-up would hang
		sent := producer.Send(wire.SendMessageV2, sendFields("orders", 0), fmt.Sprint(i))
		wantPull(t, consumer.pull("orders", 0, i, fields{"sysFlag": mayWait}), wire.Success, i+1, fmt.Sprint(i))
		producer.Await(sent).OK()
	}
}

func TestAPushPullUsesItsOwnConnectionsSubscription(t *testing.T) {
	b := start(t)
	java, golang := b.dial(), b.dial()
	golang.Header.Language = wire.Go
	java.send("orders", 0, "A", "TAGS", "a").OK()
	java.send("orders", 0, "B", "TAGS", "b").OK()
	push := func(group string, version int) fields {
		return fields{"consumerGroup": group, "sysFlag": 0, "subVersion": version, "expressionType": "TAG"}
	}
	// Before a heartbeat, only a client that filters again may be sent everything.
	wantPull(t, java.pull("orders", 0, 0, push("j", 1)), wire.Success, 2, "A B")
	golang.pull("orders", 0, 0, push("g", 0)).Want(wire.SubscriptionNotExist)

	java.heartbeat("java", pushConsumer("j", "orders", "a"))
	golang.heartbeat("go", pushConsumer("g", "orders", "b"))
	wantPull(t, java.pull("orders", 0, 0, push("j", 1)), wire.Success, 2, "A")
	wantPull(t, golang.pull("orders", 0, 0, push("g", 0)), wire.Success, 2, "B")
	// A version that no heartbeat has announced neither stalls nor skips.
	wantPull(t, java.pull("orders", 0, 0, push("j", 2)), wire.Success, 2, "A B")
}

func TestPermissionsStopPulls(t *testing.T) {
	c := start(t).dial()
	c.send("orders", 0, "x").OK()
	c.Call(wire.UpdateGroup, nil, `{"groupName":"paused","consumeEnable":false}`).OK()
	c.pull("orders", 0, 0, fields{"consumerGroup": "paused"}).Want(wire.NoPermission, "may not consume")

	c.Call(wire.UpdateGroup, nil, `{"groupName":"narrow","consumeBroadcastEnable":false}`).OK()
	c.pull("orders", 0, 0, fields{"consumerGroup": "narrow"}).OK()
	broadcaster := pushConsumer("narrow", "orders", "*")
	broadcaster.Model = wire.Broadcasting
	c.heartbeat("one", broadcaster)
	c.pull("orders", 0, 0, fields{"consumerGroup": "narrow"}).Want(wire.NoPermission, "may not broadcast")

	c.Call(wire.UpdateTopic, with(topicFields("orders", 4), fields{"perm": 2}), nil).OK()
	c.pull("orders", 0, 0, nil).Want(wire.NoPermission, "may not be read")
}

func TestSearchByTime(t *testing.T) {
	b := start(t)
	c, first := b.dial(), b.now()
	for range 3 { // two messages each at 0, 1000 and 2000 ms
		c.send("orders", 0, "x").OK()
		c.send("orders", 0, "y").OK()
		b.clock.Advance(time.Second)
	}
	for _, tc := range []struct{ at, lower, upper int64 }{{-1, 0, 0}, {0, 0, 1}, {1, 2, 1}, {1000, 2, 3}, {2001, 6, 5}} {
		search := with(queueFields("", "orders", 0), fields{"timestamp": first + tc.at})
		want(t, fmt.Sprint("the first since ", tc.at), c.Call(wire.SearchOffsetByTime, search, nil).OK().Int("offset"), tc.lower)
		search["boundaryType"] = "UPPER"
		want(t, fmt.Sprint("the last until ", tc.at), c.Call(wire.SearchOffsetByTime, search, nil).OK().Int("offset"), tc.upper)
	}
	want(t, "the oldest time", c.Call(wire.GetEarliestStoreTime, queueFields("", "orders", 0), nil).OK().Int("timestamp"), first)
}

func TestPipelinedPullsAreAnsweredAheadOfAStalledSendAndAHalfSentFrame(t *testing.T) {
	var disk slowDisk
	c := start(t, disk.install).dial()
	body := strings.Repeat("x", 100<<10)
	c.send("orders", 0, body).OK()
	disk.Lock()
	defer disk.Unlock()

	var frames []byte
	var pulls []int32
	addPulls := func(n int) {
		for range n {
			frame, opaque := c.Encode(wire.PullMessage, pullFields("readers", "orders", 0, 0), nil)
			frames, pulls = append(frames, frame...), append(pulls, opaque)
		}
	}
	addPulls(101) // more than the socket's buffers hold
	send, _ := c.Encode(wire.SendMessageV2, sendFields("orders", 1), "stalled")
	frames = append(frames, send...)
	addPulls(1)
	c.Write(append(frames, send[:20]...))
	for _, opaque := range pulls {
		wantPull(t, c.Await(opaque), wire.Success, 1, body)
	}
}

// The Go client and Java 4.9 send no heartbeat on a new connection, but do when a rebalance changes their queues.
func TestAClientThatPullsBeforeItsHeartbeatIsToldToRebalance(t *testing.T) {
	c := start(t).dial()
	c.Header.Language = wire.Go
	c.createTopic("orders", 4)
	for queue := range 4 {
		c.pull("orders", queue, 0, asPushed).Want(wire.SubscriptionNotExist)
	}
	want(t, "the group", c.AwaitRequest(wire.NotifyMembersChanged).Fields["consumerGroup"], "billing")
	want(t, "further notices", len(c.Unclaimed()), 0)
}
